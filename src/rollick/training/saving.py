"""Saves and closes a trainer: at its end, after a failure, or from the watchdog's thread while an env hangs."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from rollick.base.errors import LearnerLost, RollickError
from rollick.base.version import __version__
from rollick.config.stored_config import config_text
from rollick.runs import checkpoint, locate
from rollick.runs.lock import FolderLost
from rollick.training.callbacks import notify
from rollick.training.opening import OpenRun

NOT_SAVED = "What was learned since the last checkpoint could not be saved"


class SavableRun(OpenRun):
    def save(self) -> Path:
        """Writes a checkpoint, and returns its folder."""
        self._recovery.check_usable()
        with self._interrupts.deferred():
            with self._recovery.around_envs():
                self.parts.placement.pause()  # here, or an env's fault would pass for a state that cannot be saved
                contents = self.parts.pack()
                theirs, pieces = self._followers.pack() if self._followers else ({}, {})
            try:
                return self._write(contents | theirs, self.config.checkpoint.limit, pieces)
            except LearnerLost:  # while it was sending its replay buffer
                self._recovery.has_failed_to_write = False
                self._recovery.is_broken = self._recovery.can_rescue = True
                raise

    def rescue(self) -> Path | None:
        """After a failure: a checkpoint of the last whole iteration, if there is one and the learner is unharmed.

        If the envs failed, the checkpoint lacks them, and resumes as "fresh". It then replaces no other.
        """
        recovery = self._recovery
        if recovery.is_closed or recovery.has_failed_to_write or not self.folder.is_open:
            return None
        weights = (array for policy in self.policies.values() for array in policy.weights().values())
        if not self.metrics["iteration"] or not all(np.isfinite(array).all() for array in weights):
            return None
        if not recovery.is_broken:
            try:
                return self.save() if self._state.has_unsaved_work else self.checkpoint
            except BaseException:
                if not recovery.can_rescue:
                    raise
        if not recovery.can_rescue:
            return None
        # Not `parts.pack`, which would ask broken envs, or workers that may never answer, for their state.
        self._state.steps = self.metrics["steps"]  # the failed iteration's are not counted
        for trainer in self.parts.learners.trainers.values():
            trainer.drop_batches()
        existing = locate.list_checkpoints(self.path).get(self._state.steps)
        return existing or self._write(self.parts.learners.pack(), None, {})

    def _write(self, contents: dict[str, bytes], keep: int | None, pieces: Mapping[str, Callable[[], bytes]]) -> Path:
        """`pieces` are those of the other learners."""
        state, learners = self._state, self.parts.learners
        manifest = {
            "rollick": __version__,
            "run_id": self._run_id,
            "steps": state.steps,
            "iteration": state.metrics["iteration"],
            **state.scores.facts(learners.league.latest_champion if learners.league else None),
            **({} if learners.league else state.evaluations.facts(state.steps)),
            **learners.facts(),
        }
        contents = {checkpoint.CONFIG: config_text(self.config).encode(), **state.pack(), **contents}
        self._recovery.has_failed_to_write = True
        with self._interrupts.watchdog.watching(False):
            self.checkpoint = self.folder.add_checkpoint(manifest, contents, keep, {**learners.pieces(), **pieces})
        self._recovery.has_failed_to_write = False
        state.saved_metrics = state.metrics
        with self._interrupts.watchdog.watching(True):
            notify(self._callbacks.on_checkpoint, self.checkpoint)
        return self.checkpoint

    def _finish(self) -> None:
        """At a stop: lets the hooks finish, and saves what is new."""
        for hook in self._hooks:
            hook.finish()
        if self._state.has_unsaved_work:
            self.save()

    def close(self, **outcome: Any) -> None:
        """Saves what is new, waits for uploads, closes the envs and releases the folder. `outcome` goes to run.json."""
        if self._recovery.is_closed:
            return
        with self._interrupts.deferred():
            try:
                if self._recovery.is_broken:
                    self.rescue()
                elif self.folder.is_open:
                    self._finish()
            except BaseException as error:
                self._close_after(error)
                raise
            self._release(outcome)

    def _close_after(self, error: BaseException) -> None:
        outcome = {"status": "interrupted"}
        if isinstance(error, Exception):
            text = self.trackers.without_passwords(f"{type(error).__name__}: {error}")
            outcome = {"status": "failed", "error": text}
        try:
            with suppress(FolderLost):  # if the folder was moved, the checkpoint is in its new place
                self.rescue()
        except Exception as later:  # the first failure is the one to raise
            error.add_note(f"{NOT_SAVED}: {later}")
        finally:
            self._release(outcome)

    def _close_without_the_envs(self) -> None:
        """The watchdog calls it, in its own thread, before it ends a process whose main thread is stuck."""
        self._interrupts.hold()
        self.rescue()
        self._release({"status": "interrupted", "stopped_by": "interrupt"}, close_parts=False)
        self.trackers.close()  # if the main thread is stuck in closing the envs

    def _release(self, outcome: dict[str, Any], *, close_parts: bool = True) -> None:
        if self._recovery.is_closed:
            return
        self._recovery.is_closed = True
        with ExitStack() as closing:
            closing.callback(self._callbacks.release)
            closing.callback(self.trackers.close, **outcome)
            if close_parts:
                closing.callback(self._follower_resources.close)
                closing.callback(self._close_parts)
            closing.callback(self.folder.close)
            if self.folder.is_open:
                with suppress(RollickError):  # on a full disk, the error that matters has been raised already
                    self.folder.update_record(**({"status": "closed", "steps": self._state.steps} | outcome))

    def _close_parts(self) -> None:
        try:
            with self._interrupts.watchdog.watching(True):
                self.parts.close()
        except BaseException:
            if not self._interrupts.requested():  # after a signal, an env's processes may be gone or stuck
                raise

    def __enter__(self) -> Self:
        self._interrupts.watchdog.before_exit = self._close_without_the_envs
        if self._takes_signals:
            self._interrupts.__enter__()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._interrupts.hold()
        try:
            if error:
                self._close_after(error)
            else:
                self.close()
        finally:
            self._interrupts.watchdog.before_exit = lambda: None  # a cycle would keep the replay buffer in memory
            if self._takes_signals:
                self._interrupts.__exit__()
        if self._takes_signals and not error:
            self._interrupts.raise_once()
