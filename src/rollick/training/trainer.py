"""The trainer: collect, learn, log, save."""

import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from rollick.base.errors import RollickError, RunError, brief
from rollick.base.seeds import derive_seed
from rollick.base.version import __version__
from rollick.config.given import Overrides, Source
from rollick.config.run import Config, StopConfig
from rollick.config.stored_config import config_text
from rollick.data.segment import Segment
from rollick.envs.env import Resumed
from rollick.envs.make import Factory
from rollick.policies.policy import Policy
from rollick.remote_learner.errors import ServerFailure
from rollick.runs import checkpoint, locate
from rollick.runs.lock import FolderLost
from rollick.runs.metrics_log import Metrics
from rollick.training.callbacks import Callback, CallbackList, notify
from rollick.training.interrupts import Interrupts, Terminated, exception_for
from rollick.training.opening import Caller, OpenRun, open_again, open_new
from rollick.training.policy_trainer import PolicyTrainer
from rollick.training.stopping import limits_reached


class Trainer:
    """A run, for those who own the loop: call `step()` and `save()` as you like, and `close()` at the end.

    Within `with`, Ctrl-C, SIGTERM and SIGHUP raise their exception between steps, and leaving it saves.

    It takes what `rollick.train` takes, and makes the run's folder at once. Another tool's file must be converted
    first: pass `rollick.convert(file).settings`.
    """

    config: Config
    metrics: Metrics
    """The latest iteration's."""
    checkpoint: Path | None
    """The latest that was saved or restored."""
    resume: Resumed | None
    """After `restore`: how the envs came back."""
    _pause: StopConfig | None = None
    """Where a sweep's scheduler wants to see the run. Unlike `stop`, it is not a part of the run."""

    def __init__(
        self,
        config: Source,
        /,
        overrides: Overrides = None,
        *,
        out: str | os.PathLike[str] | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
        _is_trial: bool = False,
    ) -> None:
        self._take_on(open_new(config, overrides, out, self._as_caller(callbacks, _interrupts, trust_code, _is_trial)))

    @classmethod
    def restore(
        cls,
        path: str | os.PathLike[str],
        /,
        overrides: Overrides = None,
        *,
        env: str | Factory | None = None,
        callbacks: Sequence[Callback] = (),
        trust_code: bool = False,
        _interrupts: Interrupts | None = None,
        _is_trial: bool = False,
    ) -> Self:
        """Continues a run from a checkpoint. The folder is not changed until all of it has loaded."""
        self = cls.__new__(cls)
        self._take_on(open_again(path, overrides, env, self._as_caller(callbacks, _interrupts, trust_code, _is_trial)))
        return self

    def _as_caller(
        self, callbacks: Sequence[Callback], interrupts: Interrupts | None, trust_code: bool, is_trial: bool
    ) -> Caller:
        self._takes_signals = interrupts is None
        self._interrupts = interrupts or Interrupts(overrule=False)
        return Caller(
            lambda config: CallbackList(config.callbacks, callbacks, self), self._interrupts, trust_code, is_trial
        )

    def _take_on(self, run: OpenRun) -> None:
        self.config, self.changes, self.resume = run.plan.config, run.plan.changes, run.resume
        self.folder, self.parts, self.trackers, self.scores = run.folder, run.parts, run.trackers, run.tally.scores
        self._run_id, self._hooks, self._tally = run.run_id, run.hooks, run.tally
        self.metrics = self.saved_metrics = run.metrics
        self._callbacks = run.hooks
        self.checkpoint = run.checkpoint
        self._closed = self._broken = False
        self._can_rescue = False
        """Stays set if the envs or a learner's server fail, which leaves the learner whole."""
        self._has_failed_to_write = False

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def uri(self) -> str | None:
        """Where `storage` mirrors the run."""
        return self.folder.mirror.uri if self.folder.mirror else None

    @property
    def policy(self) -> Policy:
        """The policy that is being trained, or the first of them: it changes with each step."""
        return self.parts.learning.policy

    @property
    def policies(self) -> dict[str, Policy]:
        """All that are being trained, by name."""
        return {name: learning.policy for name, learning in self.parts.learners.learnings.items()}

    @property
    def stopped_by(self) -> str | None:
        """The limit of `stop` that the run has reached, "gate" or "callback". `step()` itself takes no notice."""
        # Warm-up steps count only once their iteration is whole, or an interrupted run would end without it.
        counted = self.metrics if self.metrics["iteration"] else self.metrics | {"steps": 0, "episodes": 0}
        reached = limits_reached(self.config.stop, counted, settled=self.scores.settled)
        reached += ["gate"] if (league := self.parts.learners.league) and league.ended_because else []
        reached += ["scheduler"] if self._pause and limits_reached(self._pause, counted, settled=False) else []
        return "callback" if self._hooks.stop_requested else reached[0] if reached else None

    def step(self) -> Metrics:
        """One iteration: collects a segment and learns from it. Returns the metrics, which are also logged."""
        with self._interrupts.deferred():
            if self.catch_up() and self._iterate():
                self.catch_up()
        return dict(self.metrics)

    def _iterate(self) -> bool:
        """False if it was interrupted, at a point from which a checkpoint continues exactly."""
        learners, iteration = self.parts.learners, self.metrics["iteration"]
        self._broken = True  # until the iteration is whole
        self._has_failed_to_write = False
        times, outcome = {"time/collect": 0.0, "time/learn": 0.0, "time/sync": 0.0}, None
        while outcome is None:
            steps_before, segments = self._tally.steps, self._collect(times, learners.policy_trainer_in(iteration))
            if segments is None:
                self.metrics = self.metrics | {"steps": self._tally.steps, **self.scores.metrics()}
                self._broken = False
                return False
            started = time.perf_counter()
            try:
                outcome = learners.learn(segments, steps_before, self._interrupts.requested)
            except ServerFailure as error:
                self._tally.steps, self._can_rescue = steps_before, True
                self._blame_the_signal(error)
                raise
        learned, gradient_steps, diverged = outcome
        self._tally.updates += gradient_steps
        self._tally.steps += gradient_steps if self.parts.is_offline else 0
        times["time/learn"] = time.perf_counter() - started
        if learners.league:
            learners.league.count_iteration(diverged=diverged)
            learned |= learners.league.metrics()
            times["time/gate"] = 0.0

        counts = {"steps": self._tally.steps, "iteration": iteration + 1, "seconds": self._seconds()}
        learned |= self.parts.placement.metrics()
        self.metrics = {**counts, "updates": self._tally.updates, **self.scores.metrics(), **times, **learned}
        self._broken, self._tally.is_unreported = False, True
        return True

    @contextmanager
    def _risking_the_envs(self) -> Iterator[None]:
        """For work that leaves the learner alone. After a failure in here, only `rescue` and `close` work."""
        was_broken = self._broken
        self._broken = self._can_rescue = True
        try:
            with self._interrupts.watchdog.watching(True):
                yield
        except Terminated:
            raise
        except (Exception, SystemExit) as error:
            self._blame_the_signal(error)
            raise
        self._broken = was_broken
        self._can_rescue = False

    def _blame_the_signal(self, error: BaseException) -> None:
        """One that goes to the whole job also ends the processes that the envs or the learner talk to."""
        if self._interrupts.requested():
            logging.getLogger("rollick").info("After the signal: %s", brief(error, 200))
            raise exception_for(self._interrupts.signal_number) from error

    def _seconds(self) -> float:
        return self._tally.seconds(self.metrics["seconds"])

    def catch_up(self) -> bool:
        """Holds a gate or an evaluation that is due, and logs the metrics that waited. False if it was interrupted.

        `step` calls it, first for the evaluation at step 0 or for what a signal cut short.
        """
        self._check_usable()
        with self._interrupts.deferred():
            if not (self._hold_gate() and self._evaluate()):
                return False
            if self._tally.is_unreported:
                self._tally.is_unreported = False
                self._report()
        return True

    def _evaluate(self) -> bool:
        started, learners, steps = self._seconds(), self.parts.learners, self._tally.steps
        if not self._tally.is_unreported:
            return True
        if not self._tally.evaluations.is_due(steps, is_last=self.stopped_by is not None):
            return True
        for own in learners.learnings.values():  # so that a resumed run explores as an unbroken one does
            own.learner.prepare(steps)
        with self._risking_the_envs():
            finished = self.parts.placement.examine(learners.table.policies, self._interrupts.requested)
        if finished is None:
            return False
        found = self._tally.evaluations.add(finished, steps, learners.is_learner, learners.roles)
        now = self._seconds()
        self.metrics = self.metrics | found | {"seconds": now, "time/eval": now - started}
        return True

    @property
    def is_best(self) -> bool:
        """Whether the present weights were evaluated, and none did better. In self-play the gate decides that."""
        return not self.parts.learners.league and self._tally.evaluations.is_best_at(self._tally.steps)

    def _hold_gate(self) -> bool:
        league, iteration = self.parts.learners.league, self.metrics["iteration"]
        if not league or not league.is_due:
            return True
        started = self._seconds()
        with self._risking_the_envs():
            games = league.play_gate(self._interrupts.requested)
        if games is None:
            return False
        self._broken = True  # until the weights are whole
        found = league.act_on(games, iteration, self._tally.steps)
        now = self._seconds()
        self.metrics = self.metrics | found | league.metrics() | {"seconds": now, "time/gate": now - started}
        self._broken = False
        if games.rolls_back:
            with self._risking_the_envs():  # new episodes, without the rows that the discarded weights played
                self.parts.placement.start(derive_seed(self.config.seed, "rollback", iteration))
        return True

    def _finish(self) -> None:
        """At a stop: holds the last gate of self-play, unless a signal has come, and saves what is new."""
        league = self.parts.learners.league
        if league and league.is_unjudged:
            with self._risking_the_envs():
                games = league.play_gate(self._interrupts.requested)
            if games:
                league.note_last_gate(games, self.metrics["iteration"], self._tally.steps)
                self.metrics = dict(self.metrics)  # so that a checkpoint at this step does not count as current
        if self.saved_metrics is not self.metrics:
            self.save()

    def _collect(
        self, times: dict[str, float], learning: Mapping[str, PolicyTrainer]
    ) -> dict[str, list[Segment]] | None:
        """The segments of the policies that are learning. None if it was interrupted."""
        learners = self.parts.learners
        for own in learners.learnings.values():
            own.learner.prepare(self._tally.steps)
        with self._risking_the_envs():
            started = time.perf_counter()
            self.parts.placement.submit(learners.table.policies, learners.league.chances if learners.league else ())
            submitted = time.perf_counter()
            results = self.parts.placement.wait(self._interrupts.requested)
            times["time/sync"] += submitted - started
            times["time/collect"] += time.perf_counter() - submitted
            if self._hooks.on_episode_end:  # before anything is counted, since a callback may fail too
                first = self.scores.recent.total
                for _, finished in results:
                    numbers = range(first, first + len(finished.length))
                    for episode in finished.episodes(numbers, self.parts.env.agents):
                        notify(self._hooks.on_episode_end, episode)
                    first += len(finished.length)
        segments = {name: [own.segments[name] for own in results if name in own.segments] for name in learning}
        for _, finished in results:
            self.scores.add(finished, learners.is_learner, learners.roles)
        self._tally.steps += sum(segment.steps() for own in segments.values() for segment in own)
        return segments if results else None

    def _report(self) -> None:
        hooks = self._hooks
        try:
            if hooks.on_iteration and self.metrics["iteration"]:
                with self._interrupts.watchdog.watching(True):
                    notify(hooks.on_iteration, self.metrics | hooks.logged_means())
        finally:  # the iteration is whole, whatever became of the callbacks
            if hooks.logged:  # a new dict, so that a checkpoint that a callback has just saved is not current
                self.metrics = self.metrics | hooks.logged_means()
            hooks.logged.clear()
            if self.folder.is_open:
                self._tally.is_unreported = True  # if the line cannot be written, a resume writes it
                self.folder.log(self.metrics)
                self._tally.is_unreported = False
        self.trackers.report()

    def save(self) -> Path:
        """Writes a checkpoint, and returns its folder."""
        self._check_usable()
        with self._interrupts.deferred():
            with self._risking_the_envs():
                self.parts.placement.settle()  # here, or an env's fault would pass for a state that cannot be saved
                parts = self.parts.pack()
            keep = self.config.checkpoint.keep
            return self._write(parts, None if keep == "all" else keep)

    def rescue(self) -> Path | None:
        """After a failure: a checkpoint of the last whole iteration, if there is one and the learner is unharmed.

        If the envs failed, one that it writes lacks them, and so resumes as "fresh". No other is replaced or removed
        for such a one.
        """
        if self._closed or self._has_failed_to_write or not self.folder.is_open or not self.metrics["iteration"]:
            return None
        if not all(np.isfinite(array).all() for own in self.policies.values() for array in own.weights().values()):
            return None  # the failure came from learning that had diverged
        if not self._broken:
            try:
                return self.checkpoint if self.saved_metrics is self.metrics else self.save()
            except BaseException:
                if not self._can_rescue:
                    raise
        if not self._can_rescue:
            return None
        if existing := locate.list_checkpoints(self.path).get(self._tally.steps):
            return existing
        # Not `parts.pack`, which would ask broken envs, or workers that may never answer, for their state.
        return self._write(self.parts.learners.pack(), keep=None)

    def _write(self, parts: dict[str, bytes], keep: int | None) -> Path:
        league = self.parts.learners.league
        facts = {
            "rollick": __version__,
            "run_id": self._run_id,
            "steps": self._tally.steps,
            "iteration": self.metrics["iteration"],
            **self.scores.facts(league.latest_champion if league else None),
            **({} if league else self._tally.evaluations.facts(self._tally.steps)),
            **self.parts.learners.facts(),
        }
        contents = {checkpoint.CONFIG: config_text(self.config).encode(), **self._tally.pack(self.metrics)}
        self._has_failed_to_write = True  # so that `rescue` repeats no write that failed, or that Ctrl-C gave up
        with self._interrupts.watchdog.watching(False):
            self.checkpoint = self.folder.add_checkpoint(facts, contents | parts, keep, self.parts.learners.pieces())
        self._has_failed_to_write = False
        self.saved_metrics = self.metrics
        with self._interrupts.watchdog.watching(True):
            notify(self._hooks.on_checkpoint, self.checkpoint)
        return self.checkpoint

    def _check_usable(self) -> None:
        if self._closed:
            raise RunError("This trainer is closed. Trainer.restore(path) continues its run.")
        if self._broken:
            raise RunError(
                "This trainer is in the middle of a step, or its last one failed. Use Trainer.restore(path)."
            )

    def close(self, **outcome: Any) -> None:
        """Saves what is new, waits for uploads, closes the envs and releases the folder. `outcome` goes to run.json."""
        if self._closed:
            return
        with self._interrupts.deferred():
            try:
                if self._broken:
                    self.rescue()
                elif self.folder.is_open:
                    self._finish()
            except BaseException as error:
                self._close_after(error)
                raise
            self._release(outcome)

    def _close_after(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            text = self.trackers.without_passwords(f"{type(error).__name__}: {error}")
            outcome = {"status": "failed", "error": text}
        else:
            outcome = {"status": "interrupted"}
        try:
            with suppress(FolderLost):  # if the folder was moved, the checkpoint is in its new place
                self.rescue()
        except Exception as later:  # the first failure is the one to raise
            error.add_note(f"What was learned since the last checkpoint could not be saved: {later}")
        finally:
            self._release(outcome)

    def _leave_the_envs_behind(self) -> None:
        """The watchdog calls it, in its own thread, before it ends a process whose main thread is stuck."""
        self._interrupts.hold()
        self.rescue()
        self._release({"status": "interrupted", "stopped_by": "interrupt"}, close_parts=False)
        self.trackers.close()  # if the main thread is stuck in closing the envs

    def _release(self, outcome: dict[str, Any], *, close_parts: bool = True) -> None:
        if self._closed:
            return
        self._closed = True
        with ExitStack() as closing:
            closing.callback(self._hooks.release, self)
            closing.callback(self.trackers.close, **outcome)
            if close_parts:
                closing.callback(self._close_parts)
            closing.callback(self.folder.close)
            if self.folder.is_open:
                with suppress(RollickError):  # on a full disk, the error that matters has been raised already
                    self.folder.update_record(**({"status": "closed", "steps": self._tally.steps} | outcome))

    def _close_parts(self) -> None:
        try:
            with self._interrupts.watchdog.watching(True):
                self.parts.close()
        except BaseException:
            if not self._interrupts.requested():  # after a signal, an env's processes may be gone or stuck
                raise

    def __enter__(self) -> Self:
        self._interrupts.watchdog.before_exit = self._leave_the_envs_behind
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
            self._interrupts.watchdog.before_exit = lambda: None  # a cycle would keep the replay in memory
            if self._takes_signals:
                self._interrupts.__exit__()
        if self._takes_signals and not error:
            self._interrupts.raise_once()
