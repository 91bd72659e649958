"""The policy of TD3: an actor that gives one action, to which Gaussian noise is added for exploration."""

import math
from typing import Any, Self

from rollick.data.actions import ActionRange
from rollick.data.spaces import Spaces
from rollick.kernels.random import normal, uniform
from rollick.kernels.routines import Routine, routine
from rollick.networks.config import NetConfig
from rollick.networks.spec import NetworkSpec
from rollick.policies.distributions import Draws, within
from rollick.policies.squashed import TanhPolicy, actor_and_critics
from rollick.policies.standard import Build

UNIFORM = 1e9
"""An `exploration` so large stands for uniformly random actions."""


class Deterministic(TanhPolicy):
    """`exploration` is the noise's standard deviation, where the bounds are -1 and 1. It gives no log-probabilities."""

    kind = "deterministic"

    def sampler(self, draws: Draws) -> Routine:
        return Routine(_draw, draws, self.spaces.actions.range())

    @staticmethod
    def specs(net: NetConfig, spaces: Spaces, twin_critics: bool) -> list[NetworkSpec]:
        return actor_and_critics("td3", net, spaces, spaces.action_size, critics=2 if twin_critics else 1)

    def describe(self) -> dict[str, Any]:
        has_twins = len(self.critics.spec.outputs) == 2
        return {**super().describe(), "twin_critics": has_twins, "exploration_noise": self.exploration}

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        policy = cls(build(cls.specs(net, spaces, bool(description["twin_critics"]))))
        policy.exploration = float(description["exploration_noise"])
        return policy


@routine
def _draw(first: int, stop: int, draws: Draws, limits: ActionRange) -> None:
    streams = draws.streams
    exploration = draws.exploration[0]
    for row in range(first, stop):
        for index in range(len(limits.low) if draws.active[row] else 0):
            value = math.tanh(draws.outputs[row, index])
            if len(streams):
                is_uniform = exploration >= UNIFORM
                value = 2 * uniform(streams, row) - 1 if is_uniform else value + exploration * normal(streams, row)
            draws.sample[row, index] = min(max(value, -1.0), 1.0)
            draws.action[row, index] = within(limits, index, draws.sample[row, index])
