"""The training loop: collect segments, learn from them, and log."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from rollick.collect.collector import Collected
from rollick.config.given import Overrides, Source
from rollick.config.run import Config, StopConfig
from rollick.data.segment import Segment
from rollick.envs.env import Resumed
from rollick.envs.make import Factory
from rollick.policies.policy import Policy
from rollick.runs.metrics_log import Metrics
from rollick.training.callbacks import Callback
from rollick.training.closing import Closer
from rollick.training.hooks.remote_learning import RemoteLearning
from rollick.training.hooks.selfplay import SelfPlay
from rollick.training.interrupts import Interrupts
from rollick.training.opening import Caller, OpenRun, open_again, open_new
from rollick.training.reporting import evaluate_and_log
from rollick.training.saving import Saver


class Trainer:
    """A run, for those who write their own loop: call `step()` and `save()` as you like, and `close()` at the end.

    Within `with`, Ctrl-C, SIGTERM and SIGHUP raise their exception between steps, and leaving it saves.

    It takes what `rollick.train` takes, and makes the run's folder at once. Another tool's file must be converted
    first: pass `rollick.convert(file).settings`.
    """

    config: Config
    resume: Resumed | None
    """After `restore`: how the envs came back."""
    _pause: StopConfig | None = None
    """Where a sweep's scheduler pauses the run. Unlike `stop`, it is not stored."""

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
        caller = Caller(self, callbacks, _interrupts or Interrupts(overrule=False), trust_code, _is_trial)
        self._set_up(open_new(config, overrides, out, caller), takes_signals=_interrupts is None)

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
        caller = Caller(self, callbacks, _interrupts or Interrupts(overrule=False), trust_code, _is_trial)
        self._set_up(open_again(path, overrides, env, caller), takes_signals=_interrupts is None)
        return self

    def _set_up(self, run: OpenRun, *, takes_signals: bool) -> None:
        self.config, self.changes, self.resume = run.plan.config, run.plan.changes, run.resume
        self.folder, self.parts, self.trackers, self.scores = run.folder, run.parts, run.trackers, run.state.scores
        self._state, self._callbacks, self._interrupts = run.state, run.callbacks, run.interrupts
        self._run = run
        self._hooks = [hook(run) for hook in (SelfPlay, RemoteLearning) if hook.is_needed(self.config)]
        self._saver = Saver(run)
        self._closer = Closer(run, self._hooks, self._saver, takes_signals=takes_signals)

    def step(self) -> Metrics:
        """One iteration: collects a segment and learns from it. Returns the metrics, which are also logged."""
        with self._interrupts.deferred():
            if not self.catch_up():
                return dict(self.metrics)
            with self._run.recovery.around_iteration():
                segments = self._collect()
                if not segments:  # a signal has come, and a checkpoint from here continues exactly
                    return self._state.interrupt_iteration()
                metrics = self._learn(segments)
                for hook in self._hooks:
                    metrics |= hook.after_iteration()
                self._state.finish_iteration(metrics | self.parts.placement.metrics())
            self.catch_up()
        return dict(self.metrics)

    def _collect(self) -> dict[str, list[Segment]]:
        """The segments to learn from, by policy. A policy's first ones may go to its normalisers instead."""
        state, learners = self._state, self.parts.learners
        to_learn: dict[str, list[Segment]] = {}
        while not to_learn and (results := self._run_collectors()):
            state.steps_before_collection = state.steps
            for trainer in learners.trainers_in_turn(self.metrics["iteration"]):
                segments = [result.segments[trainer.name] for result in results if trainer.name in result.segments]
                state.steps += sum(segment.steps() for segment in segments)
                if not trainer.warm_up(segments):
                    to_learn[trainer.name] = segments
        return to_learn

    def _run_collectors(self) -> list[Collected]:
        """A result from each collector, whether in this process or in workers. It is empty if a signal has come."""
        state, learners, placement = self._state, self.parts.learners, self.parts.placement
        learners.prepare(state.steps)
        with self._run.recovery.around_envs():
            with state.timing("time/sync"):
                placement.submit(learners.table.policies, learners.opponent_chances)
            with state.timing("time/collect"):
                results = placement.wait(self._interrupts.requested)
            # This comes before anything is counted, since a callback may fail too.
            self._callbacks.announce_episodes(results, self.scores.recent.total, self.parts.env.agents)
        for result in results:
            self.scores.add(result.finished, learners.is_trained, learners.specs)
        return results

    def _learn(self, segments: Mapping[str, list[Segment]]) -> Metrics:
        state, trainers = self._state, self.parts.learners.trainers
        metrics: Metrics = {}
        gradient_steps = 0
        with state.timing("time/learn"), ExitStack() as hooks:
            for hook in self._hooks:
                hooks.enter_context(hook.around_learning())
            for name in segments:
                means, count = trainers[name].learn(segments[name], state.steps_before_collection)
                gradient_steps += count
                prefix = f"policy/{name}/learn" if len(trainers) > 1 else "learn"
                metrics |= {f"{prefix}/{key}": value for key, value in means.items()}
        state.updates += gradient_steps
        if self.parts.is_offline:
            state.steps += gradient_steps
        return metrics

    def catch_up(self) -> bool:
        """Runs a self-play gate or an evaluation that is due, and logs the iteration. False if it was interrupted.

        `step` calls it before it collects too, for the evaluation at step 0 or for what a signal cut short.
        """
        self._run.recovery.check_usable()
        with self._interrupts.deferred():
            return all(hook.catch_up() for hook in self._hooks) and evaluate_and_log(self._run, self._pause)

    @property
    def metrics(self) -> Metrics:
        """The latest iteration's."""
        return self._state.metrics

    @metrics.setter
    def metrics(self, metrics: Metrics) -> None:
        self._state.metrics = metrics

    @property
    def checkpoint(self) -> Path | None:
        """The latest that was saved or restored."""
        return self._run.checkpoint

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
        return {name: trainer.policy for name, trainer in self.parts.learners.trainers.items()}

    @property
    def stopped_by(self) -> str | None:
        """Why your loop should end, or None to go on. `step()` itself takes no notice.

        It is the key of `stop` whose limit is reached (such as "steps"), "callback", or in self-play "gate".
        """
        return self._run.stop_reason(self._pause)

    @property
    def is_best(self) -> bool:
        """Whether the present weights were evaluated, and none did better. In self-play the gate decides that."""
        return not self.config.selfplay and self._state.evaluations.is_best_at(self._state.steps)

    def save(self) -> Path:
        """Writes a checkpoint, and returns its folder."""
        return self._saver.save()

    def rescue(self) -> Path | None:
        """After a failure: a checkpoint of the last whole iteration, if there is one and the learner is unharmed."""
        return self._saver.rescue()

    def close(self, **outcome: Any) -> None:
        """Saves what is new, waits for uploads, closes the envs and releases the folder. `outcome` goes to run.json."""
        self._closer.close(outcome)

    def __enter__(self) -> Self:
        self._closer.enter()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._closer.exit(error)
