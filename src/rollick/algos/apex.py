"""Ape-X (Horgan et al., 2018): DQN whose collectors do not wait, each have an epsilon, and compute priorities."""

import math
from typing import Any

import numpy as np

from rollick.algos.dqn import DQN, DQNConfig
from rollick.algos.learner import Setup
from rollick.base.arrays import NamedArrays
from rollick.base.config import Count, NotNegative, Positive
from rollick.base.schedules import Share
from rollick.data.histories import after_state
from rollick.data.replay.config import ReplayConfig
from rollick.data.returns import n_step_errors, prepare_n_step_errors
from rollick.data.segment import PRIORITY, Segment
from rollick.networks.network import Network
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

    def __init__(self, networks: list[Network], config: ApexConfig) -> None:
        super().__init__(networks, config.head)
        self._config = config
        prepare_n_step_errors()

    def exploration_in(self, collector: int, collectors: int) -> float:
        """From epsilon down to epsilon ** (1 + spread). One collector alone takes the mean over that range."""
        epsilon = self.exploration
        spread = self._config.epsilon_spread
        if collectors > 1:
            return float(epsilon ** (1 + spread * collector / (collectors - 1)))
        fall = spread * math.log(epsilon) if epsilon else 0.0
        return epsilon * math.expm1(fall) / fall if fall else epsilon

    def review(self, segment: Segment) -> NamedArrays:
        """Each row's n-step error by this collector's weights, as its first priority in the replay buffer."""
        config = self._config
        rows = segment.rows
        if not config.replay.prioritized:
            return {}
        inputs = rows.inputs()
        if self.state_size:
            inputs = after_state(inputs, rows.first.ravel(), segment.state.reshape(rows.first.size, -1))
        with np.errstate(over="ignore", invalid="ignore"):
            values = self.values_of(inputs, rows.action.reshape(rows.last.size, -1))
        taken, best = (array.reshape(rows.last.shape) for array in values)
        rewards = self.limit_rewards(config.reward.apply(rows.reward), config.reward)
        errors = n_step_errors(segment, rewards, taken, best, config.gamma, config.n_step)
        errors /= np.float32(self.reward_statistics.unit[0])
        # Whether learning has diverged is for the learner to find, since self-play recovers from that.
        return {PRIORITY: np.abs(np.nan_to_num(errors, posinf=0.0, neginf=0.0))}

    def __reduce__(self) -> tuple[Any, ...]:
        return QPolicy.from_description, *super().__reduce__()[1:]


class Apex(DQN):
    Config = ApexConfig
    is_asynchronous = True

    def policy_on(self, networks: list[Network], setup: Setup) -> ApexPolicy:
        return ApexPolicy(networks, setup.algo)
