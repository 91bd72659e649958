"""Ape-X (Horgan et al., 2018): DQN whose collectors do not wait, explore each at its own rate, and rate their rows."""

import math
from typing import Any

import numpy as np

from rollick.algos.dqn import DQN, head_of
from rollick.algos.dqn.config import DQNConfig
from rollick.algos.learner import Setup
from rollick.base.arrays import NamedArrays
from rollick.base.config import Count, NotNegative, Positive
from rollick.base.schedules import Share
from rollick.data.replay.config import ReplayConfig
from rollick.data.returns import n_step_errors
from rollick.data.segment import PRIORITY, Segment, example_segment
from rollick.networks.towers import Towers
from rollick.policies.q_policy import QPolicy


class _PrioritisedReplay(ReplayConfig):
    prioritized: bool = True


class ApexConfig(DQNConfig):
    """docs/guides/asynchronous.md explains the keys."""

    name: str = "apex"
    minibatch: Count = 256
    updates_per_step: Positive = 0.03125
    replay: _PrioritisedReplay = _PrioritisedReplay()
    epsilon: Share = 0.4
    epsilon_spread: NotNegative = 7.0
    dueling: bool = True


class ApexPolicy(QPolicy):
    """It is stored as any other of DQN."""

    def __init__(self, network: Towers, setup: Setup) -> None:
        super().__init__(network, head_of(setup))
        self._config: ApexConfig = setup.algo
        rows = (segment := example_segment(setup.spaces)).rows
        n_step_errors(segment, rows.reward, rows.reward, rows.reward, 1.0, 1)

    def exploration_in(self, collector: int, collectors: int) -> float:
        """From epsilon down to epsilon ** (1 + spread). One collector alone takes the mean over that range."""
        epsilon, spread = self.exploration, self._config.epsilon_spread
        if collectors > 1:
            return float(epsilon ** (1 + spread * collector / (collectors - 1)))
        fall = spread * math.log(epsilon) if epsilon else 0.0
        return epsilon * math.expm1(fall) / fall if fall else epsilon

    def review(self, segment: Segment) -> NamedArrays:
        """Each row's n-step error by this collector's weights, so that replay need not guess at a first priority."""
        config, rows = self._config, segment.rows
        if not config.replay.prioritized:
            return {}
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.values_of(rows.inputs(), rows.action.reshape(rows.last.size, -1))
        taken, best = (own.reshape(rows.last.shape) for own in values)
        rewards = config.reward.apply(rows.reward)
        if config.reward.clip == "auto":
            rewards = self.reward_statistics.limit(rewards)
        errors = n_step_errors(segment, rewards, taken, best, config.gamma, config.n_step)
        errors /= np.float32(self.reward_statistics.unit[0])
        # Whether learning has diverged is for the learner to find, since self-play recovers from that.
        return {PRIORITY: np.abs(np.nan_to_num(errors, posinf=0.0, neginf=0.0))}

    def __reduce__(self) -> tuple[Any, ...]:
        return QPolicy.from_description, *super().__reduce__()[1:]


class Apex(DQN):
    Config = ApexConfig
    is_asynchronous = True

    def _policy_on(self, network: Towers, setup: Setup) -> QPolicy:
        return ApexPolicy(network, setup)
