"""A policy trainer whose updates are done by the server at `learner.url`."""

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from rollick.algos.learner import Learner, Update
from rollick.data.datasets.source import Source
from rollick.data.segment import Segment
from rollick.remote_learner.config import LearnerConfig
from rollick.remote_learner.messages import RateChange
from rollick.runs import trees
from rollick.training.policy_trainer import PolicyTrainer


class RemotePolicyTrainer(PolicyTrainer):
    interrupted: Callable[[], bool] = bool
    """Ends the wait for the server."""
    can_undo = False
    rate_change: Callable[[], RateChange] = RateChange
    """Self-play lowers the learning rate after a rollback."""
    _learner_reads_data = False

    def _make_learner(self) -> Learner:
        """Notes whether the learner itself opens the config's `data`, since the server then needs a copy."""

        def open_data() -> Source:
            assert self.setup.open_data is not None
            self._learner_reads_data = True
            return self.setup.open_data()

        watched = dataclasses.replace(self.setup, open_data=open_data if self.setup.open_data else None)
        return self.algorithm.make_learner(watched)

    def connect(self, config: LearnerConfig, run: str, closing: ExitStack) -> None:
        from rollick.remote_learner.client import RemoteLearner

        self.remote = RemoteLearner(
            config, run, self.name, self.learner, self.buffer, self.setup, reads_data=self._learner_reads_data
        )
        closing.callback(self.remote.close)

    def _run_updates(self, segments: Sequence[Segment], steps: int) -> list[Update]:
        self.can_undo = True
        self._buffer_before = trees.pack(self.buffer.state_dict()) if self.algorithm.is_offline else None
        self.buffer.begin_iteration(steps)
        observed = []
        for segment in map(self._preprocessed, segments):
            observed.append(self.buffer.for_statistics(segment))
            self.buffer.add(segment)
        return self.remote.learn(observed, steps, self.rate_change(), self.interrupted)

    def undo(self) -> None:
        """Takes back the latest `learn`, whole or not. A replay buffer keeps the new steps, with no update pending."""
        self.remote.undo()
        self.drop_batches()
        if self._buffer_before:
            self.buffer.load_state_dict(trees.unpack(self._buffer_before))
