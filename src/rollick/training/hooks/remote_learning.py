"""Undoes an iteration in which the learner server failed, and logs what the requests cost."""

from collections.abc import Iterator
from contextlib import contextmanager

from rollick.config.run import Config
from rollick.remote_learner.errors import ServerFailure
from rollick.runs.metrics_log import Metrics
from rollick.training.hooks.hook import Hook
from rollick.training.opening import OpenRun


class RemoteLearning(Hook):
    def __init__(self, run: OpenRun) -> None:
        self._run = run
        self._trainers = run.parts.learners.remote_trainers
        for trainer in self._trainers:
            trainer.interrupted = run.interrupts.requested

    @staticmethod
    def is_needed(config: Config) -> bool:
        return bool(config.learner.url)

    @contextmanager
    def around_learning(self) -> Iterator[None]:
        for trainer in self._trainers:
            trainer.can_undo = False
        try:
            yield
        except ServerFailure as error:
            for trainer in self._trainers:
                if trainer.can_undo:
                    trainer.undo()
            self._run.state.steps = self._run.state.steps_before_collection
            self._run.recovery.can_rescue = True
            self._run.recovery.blame_the_signal(error)
            raise

    def after_iteration(self) -> Metrics:
        """The times and sizes of the requests, summed over the policies."""
        by_policy = [trainer.remote.take_metrics() for trainer in self._trainers]
        return {name: sum(metrics[name] for metrics in by_policy) for name in by_policy[0]}
