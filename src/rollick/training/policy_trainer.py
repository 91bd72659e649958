"""Takes one policy's segments to its buffer, and the buffer's batches to its learner."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from rollick.algos.learner import Algorithm, Learner, Setup, Update
from rollick.algos.ppo import PPO
from rollick.base.group import ALONE
from rollick.data.segment import Segment
from rollick.policies.preprocessing import Preprocessed, PreprocessedSource, Preprocessor


def as_learner_sees_it(setup: Setup) -> tuple[Setup, Preprocessor | None]:
    """A learner and its buffer work behind `net.preprocessor`, and know nothing of it."""
    if not setup.net.preprocessor:
        return setup, None
    preprocessor = Preprocessor(setup.net.preprocessor, setup.spaces)
    if open_raw := setup.open_data:
        setup = dataclasses.replace(setup, open_data=lambda: PreprocessedSource(open_raw(), preprocessor))
    return dataclasses.replace(setup, spaces=preprocessor.spaces, frames=1), preprocessor


class PolicyTrainer:
    def __init__(self, name: str, algorithm: Algorithm, setup: Setup, closing: ExitStack) -> None:
        self.name = name
        self.algorithm = algorithm
        self.setup, self._preprocessor = as_learner_sees_it(setup)
        self.learner = learner = self._make_learner()
        closing.callback(learner.close)
        for updater in learner.updaters.values() if setup.group.size > 1 else ():
            updater.group = setup.group
        self.buffer = algorithm.make_buffer(self.setup)
        closing.callback(self.buffer.close)
        is_built_in = type(learner).__module__.startswith("rollick.") and not algorithm.is_offline
        self._awaits_gpu_check = is_built_in and learner.chosen().get("device", "cpu").startswith("cuda")
        self.policy = Preprocessed(learner.policy, self._preprocessor) if self._preprocessor else learner.policy

    def _make_learner(self) -> Learner:
        if self.setup.on_device and isinstance(self.algorithm, PPO):
            from rollick.algos.device_ppo import DevicePPO

            self.algorithm = DevicePPO()
        return self.algorithm.make_learner(self.setup)

    def _preprocessed(self, segment: Segment) -> Segment:
        return self._preprocessor.apply_to_segment(segment) if self._preprocessor else segment

    def fit_normalisers(self, segments: Sequence[Segment]) -> bool:
        """Fits the learner's normalisers, if it still needs that. If True, the segments are not learned from."""
        if not self.learner.needs_warm_up:
            return False
        if not all(self.setup.group.counts(sum(segment.steps() for segment in segments))):
            return False
        for segment in segments:
            self.learner.warm_up(self._preprocessed(segment))
        return True

    def learn(self, segments: Sequence[Segment], steps: int) -> tuple[dict[str, float], int]:
        """Returns the means of the updates' metrics, and the gradient steps. Schedules go by `steps`."""
        version = self.learner.policy.version
        updates = self._run_updates(segments, steps)
        metrics: dict[str, list[float]] = defaultdict(list)
        for update in updates:
            for name, value in update.metrics.items():
                metrics[name].append(float(value))
        # With a replay buffer, the lag is that of the segments as they arrive.
        if self.algorithm.is_asynchronous and segments and "policy_lag" not in metrics:
            metrics["policy_lag"] = [segment.lag_behind(version) for segment in segments]
        means = {name: sum(values) / len(values) for name, values in metrics.items()}
        return means, sum(update.gradient_steps for update in updates)

    def _run_updates(self, segments: Sequence[Segment], steps: int) -> list[Update]:
        learner, buffer = self.learner, self.buffer
        buffer.begin_iteration(steps)
        for segment in map(self._preprocessed, segments):
            learner.observe(buffer.for_statistics(segment))
            buffer.add(segment)
        updates = []
        while buffer.ready():
            batch = buffer.sample()
            if self._awaits_gpu_check:
                from rollick.training.gpu_check import compare_with_cpu

                compare_with_cpu(self.algorithm, dataclasses.replace(self.setup, group=ALONE), learner, batch, steps)
                self._awaits_gpu_check = False
            update = learner.update(batch, steps)
            if update.priorities is not None:
                buffer.reprioritize(batch, update.priorities)
            updates.append(update)
        return learner.read_metrics(updates)  # until now they may be tensors on a device

    def drop_batches(self) -> None:
        """Drops those that a failed iteration left unlearned, since no checkpoint can hold them."""
        self.buffer.drop_pending()
