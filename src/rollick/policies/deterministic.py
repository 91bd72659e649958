"""The policy of TD3: an actor that gives one action, to which Gaussian noise is added for exploration."""

import math
from collections.abc import Sequence
from typing import Any, Self

from rollick.base.arrays import Flags, Floats
from rollick.data.actions import ActionRange
from rollick.data.spaces import Spaces
from rollick.kernels.compiler import kernel
from rollick.kernels.random import Streams, normal, uniform
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.policies.squashed import TanhPolicy, actor_and_critics
from rollick.policies.standard import Build

UNIFORM = 1e9
"""An `exploration` so large stands for uniformly random actions."""


class Deterministic(TanhPolicy):
    """`exploration` is the noise's standard deviation, where the bounds are -1 and 1. It gives no log-probabilities."""

    kind = "deterministic"

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks, _draw)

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


@kernel
def _draw(
    limits: ActionRange,
    exploration: float,
    outputs: Floats,
    active: Flags,
    streams: Streams,
    action: Floats,
    sample: Floats,
    _log_prob: Floats,
) -> None:
    for row in range(len(outputs)):
        for index in range(len(limits.low)):
            value = math.tanh(outputs[row, index]) if active[row] else 0.0
            if active[row] and len(streams):
                is_uniform = exploration >= UNIFORM
                value = 2 * uniform(streams, row) - 1 if is_uniform else value + exploration * normal(streams, row)
            sample[row, index] = min(max(value, -1.0), 1.0)
            scaled = limits.centre[index] + limits.radius[index] * sample[row, index]
            action[row, index] = min(max(scaled, limits.low[index]), limits.high[index])
