"""What learning from fresh rollouts takes, with or without an actor: the statistics, a warm-up, and minibatches."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from rollick.algos.learner import Learner, Setup, Update
from rollick.algos.statistics import Statistics, sample_of
from rollick.base.arrays import Floats, Integers, NamedArrays, State
from rollick.base.errors import Diverged, RunError
from rollick.base.group import Group
from rollick.base.schedules import Adaptive, rate_at
from rollick.data.returns import prepare_advantages
from rollick.data.segment import Segment, SegmentShape
from rollick.data.spaces import Inputs
from rollick.kernels.random import Shuffler
from rollick.networks.updater import Metrics, fetch_metrics
from rollick.policies.moments import prepare_summary
from rollick.policies.standard import StandardPolicy


class RolloutLearner(Learner):
    """A subclass sets `updaters["policy"]`, and writes `learn` and `fit_value_scale`."""

    policy: StandardPolicy

    def __init__(self, setup: Setup, policy: StandardPolicy, sequence_length: int) -> None:
        self.config: Any = setup.algo
        self.policy = policy
        self.backend = policy.networks[0].backend
        self.group = setup.group
        self.statistics = Statistics(policy, self.config.normalize_observations, setup.group)
        span = sequence_length if policy.state_size else self.config.rollout + 1
        self.segment_shape = SegmentShape(self.config.rollout, sequence_length=span)
        self.needs_warm_up = True
        prepare_advantages()
        prepare_summary()

    @abstractmethod
    def learn(self, segment: Segment, rows: Integers, inputs: Inputs, rewards: Floats, steps: int) -> Metrics:
        """One update. `rows` are those that acted, `inputs` are normalised, and `rewards` are [row, column]."""

    @abstractmethod
    def fit_value_scale(self, batch: Segment) -> None:
        """Called in the warm-up, unless inherited values suit these rewards. The outputs carry over, in new units."""

    def update(self, batch: Segment, steps: int) -> Update:
        policy = self.policy
        rows = np.flatnonzero(batch.acted())
        if not all(self.group.counts(len(rows))):
            return Update({}, 0)
        lr = self.lr_at(steps)
        steps_before = self.updaters["policy"].steps
        raw = batch.rows.inputs()
        rewards = self.rewards_of(batch, rows, update_statistics=lr > 0)
        metrics = self.learn(batch, rows, policy.standardise(raw), rewards, steps)
        if lr > 0:  # this comes last, so that a rollout is learned from as the policy saw it
            self.statistics.note_masks(raw, rows)
            if self.statistics.normalises and policy.observation_normaliser.fitted:
                self.statistics.add_rows(raw.observation, rows, batch.rows.first.reshape(-1))
        policy.version += 1
        return Update({"lr": lr, **metrics}, self.updaters["policy"].steps - steps_before)

    def lr_at(self, steps: int) -> float:
        assert not isinstance(self.config.lr, Adaptive)  # only PPO has that
        return self.adjust_rate(rate_at(self.config.lr, steps))

    def rewards_of(self, segment: Segment, rows: Integers, *, update_statistics: bool) -> Floats:
        shaped = self.config.reward.apply(segment.rows.reward)
        if update_statistics:
            arrived = rows + len(segment.length)  # the next row of the same column
            self.policy.reward_statistics.update(
                *self.group.joined(shaped.take(arrived), segment.rows.last.take(arrived))
            )
        return self.policy.limit_rewards(shaped, self.config.reward)

    def fetch(self, history: list[Metrics]) -> list[Metrics]:
        return fetch_metrics(history, self.updaters.values())

    def warm_up(self, batch: Segment) -> None:
        if not all(self.group.counts(batch.steps())):
            return
        sample = self.statistics.pooled(sample_of(batch, self.config.reward))
        has_new_rewards = True
        if self.statistics.may_be_another_task:
            has_new_rewards = self.statistics.refit(sample)
        else:
            self.statistics.add_observations(sample)
        self.policy.reward_statistics.update(sample.reward, sample.last)
        if has_new_rewards:
            self.fit_value_scale(batch)
        self.needs_warm_up = False

    def expect_another_task(self) -> None:
        self.statistics.may_be_another_task = True
        self.needs_warm_up = self.config.lr != 0

    def start_from(self, weights: NamedArrays) -> None:
        self.statistics.start_from(weights)
        self.needs_warm_up = False

    def state_dict(self) -> State:
        state = self.updaters["policy"].state_dict()
        state["optimiser_steps"] = state.pop("steps")
        state["needs_warm_up"] = self.needs_warm_up
        state["may_be_another_task"] = self.statistics.may_be_another_task
        return state

    def load_state_dict(self, state: State) -> None:
        self.updaters["policy"].load_state_dict(state | {"steps": state["optimiser_steps"]})
        self.needs_warm_up = state["needs_warm_up"]
        self.statistics.may_be_another_task = bool(state.get("may_be_another_task"))


def minibatches(shuffler: Shuffler, rows: Integers, size: int, epochs: int, group: Group) -> Iterator[Integers]:
    """They are equal to within a row, so none is dropped and no tiny one takes a noisy step."""
    counts = group.counts(len(rows))
    count = min(-(-sum(counts) // (size * group.size)), *counts)
    for order in shuffler.shuffles(rows, epochs):
        yield from np.array_split(order, count)


def minibatch_of(setup: Setup) -> int:
    return int(min(setup.algo.minibatch, setup.algo.rollout * setup.columns))


def rollout_bytes(setup: Setup) -> dict[str, int]:
    segment = SegmentShape(setup.algo.rollout).size_bytes(setup.columns, setup.spaces)
    return {"the rollouts of env.count x algo.rollout": 3 * segment + 32 * setup.algo.rollout * setup.columns}


def check_estimates(values: Floats, advantages: Floats) -> None:
    if not np.isfinite(values).all():
        raise Diverged("Learning diverged: the critic's values are not finite. Lower algo.lr.")
    if not np.isfinite(advantages).all():
        raise RunError("The returns are too large for float32. Scale the rewards down with algo.reward.scale.")


def means_of(history: list[Metrics]) -> Metrics:
    """The total "loss" is left out, since its terms say more."""
    return {
        name: math.fsum([metrics[name] for metrics in history]) / len(history) for name in history[0] if name != "loss"
    }
