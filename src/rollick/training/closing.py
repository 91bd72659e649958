"""Closes a trainer: at its end, after a failure, or from the watchdog's thread while an env hangs."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from rollick.base.errors import RollickError
from rollick.runs.lock import FolderLost
from rollick.training.hooks.hook import Hook
from rollick.training.opening import OpenRun
from rollick.training.saving import Saver

NOT_SAVED = "What was learned since the last checkpoint could not be saved"


@dataclass
class Closer:
    run: OpenRun
    hooks: Sequence[Hook]
    saver: Saver
    takes_signals: bool
    """If not, the trainer's caller has installed the signal handlers, and raises their exception."""

    def enter(self) -> None:
        self.run.interrupts.watchdog.before_exit = self._close_without_the_envs
        if self.takes_signals:
            self.run.interrupts.__enter__()

    def exit(self, error: BaseException | None) -> None:
        interrupts = self.run.interrupts
        interrupts.hold()
        try:
            if error:
                self._close_after(error)
            else:
                self.close({})
        finally:
            interrupts.watchdog.before_exit = lambda: None  # a cycle would keep the replay buffer in memory
            if self.takes_signals:
                interrupts.__exit__()
        if self.takes_signals and not error:
            interrupts.raise_once()

    def finish(self) -> None:
        """At a stop: lets the hooks finish, and saves what is new."""
        for hook in self.hooks:
            hook.finish()
        if self.saver.has_unsaved_work:
            self.saver.save()

    def close(self, outcome: dict[str, Any]) -> None:
        run = self.run
        if run.recovery.is_closed:
            return
        with run.interrupts.deferred():
            try:
                if run.recovery.is_broken:
                    self.saver.rescue()
                elif run.folder.is_open:
                    self.finish()
            except BaseException as error:
                self._close_after(error)
                raise
            self._release(outcome)

    def _close_after(self, error: BaseException) -> None:
        outcome = {"status": "interrupted"}
        if isinstance(error, Exception):
            text = self.run.trackers.without_passwords(f"{type(error).__name__}: {error}")
            outcome = {"status": "failed", "error": text}
        try:
            with suppress(FolderLost):  # if the folder was moved, the checkpoint is in its new place
                self.saver.rescue()
        except Exception as later:  # the first failure is the one to raise
            error.add_note(f"{NOT_SAVED}: {later}")
        finally:
            self._release(outcome)

    def _close_without_the_envs(self) -> None:
        """The watchdog calls it, in its own thread, before it ends a process whose main thread is stuck."""
        self.run.interrupts.hold()
        self.saver.rescue()
        self._release({"status": "interrupted", "stopped_by": "interrupt"}, close_parts=False)
        self.run.trackers.close()  # if the main thread is stuck in closing the envs

    def _release(self, outcome: dict[str, Any], *, close_parts: bool = True) -> None:
        run = self.run
        if run.recovery.is_closed:
            return
        run.recovery.is_closed = True
        with ExitStack() as closing:
            closing.callback(run.callbacks.release)
            closing.callback(run.trackers.close, **outcome)
            if close_parts:
                closing.callback(self._close_parts)
            closing.callback(run.folder.close)
            if run.folder.is_open:
                with suppress(RollickError):  # on a full disk, the error that matters has been raised already
                    run.folder.update_record(**({"status": "closed", "steps": run.state.steps} | outcome))

    def _close_parts(self) -> None:
        try:
            with self.run.interrupts.watchdog.watching(True):
                self.run.parts.close()
        except BaseException:
            if not self.run.interrupts.requested():  # after a signal, an env's processes may be gone or stuck
                raise
