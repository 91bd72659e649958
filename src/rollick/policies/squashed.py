"""The policy of SAC: a Gaussian whose samples tanh squashes into the bounds, with its twin critics."""

import math
from typing import Any, Self

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.base.errors import InputError
from rollick.data.actions import ActionRange
from rollick.data.descriptions import summary
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.compiler import bind, kernel
from rollick.kernels.random import Streams, normal, uniform
from rollick.networks.architecture import Architecture
from rollick.networks.config import NetConfig
from rollick.networks.towers import Layout, Towers, make_towers, refuse_memory, twin_critics
from rollick.policies.distributions import HALF_LOG_TAU, NO_STREAMS, checked_streams
from rollick.policies.policy import Decision
from rollick.policies.standard import GUEST, StandardPolicy, check_size

LEAST_LOG_STD, MOST_LOG_STD = -20.0, 2.0
LOG_2 = math.log(2)


def squashed_layouts(architecture: Architecture) -> list[Layout]:
    """The actor, whose outputs are a mean for each value and then a log deviation for each; and the critics."""
    actions, space = architecture.spaces.actions, summary(architecture.spaces.action)
    if actions.elements:
        other = "ppo" if actions.box_size else "dqn or ppo"
        raise InputError(f"sac needs Box actions, but these are {space}. Use algo={other}.")
    if not actions.range().bounded.all():
        raise InputError(
            f"sac needs finite bounds on every action value, and {space} lacks some (1e9 and beyond count as none). "
            "Give the space bounds, or use algo=ppo."
        )
    if architecture.net.shared:
        raise InputError("net.shared does not apply to sac, whose critics take the action too. Set net.shared=false.")
    refuse_memory(architecture, "sac")
    actor = Layout(architecture, {"actor": 2 * actions.box_size}, architecture.net.actor_gain)
    return [actor, twin_critics(architecture)]


class SquashedGaussian(StandardPolicy):
    """Its samples are the squashed ones. While `exploration` is 1 they are uniform."""

    kind = "squashed_gaussian"

    def __init__(self, actor: Towers, critics: Towers) -> None:
        super().__init__([actor, critics])
        self.actor, self.critics = actor, critics
        matrix, vector = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
        like = (True, matrix, np.zeros(2, bool), NO_STREAMS, matrix, matrix, vector)
        self._draw = bind(_draw, self.spaces.actions.range(), like=like)

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        rows, outputs = len(active), self.actor.infer(self.standardise(inputs))
        if len(outputs) != rows:
            raise ValueError(f"{len(outputs)} observations do not fit {rows} rows")
        shape = rows, self.spaces.action_size
        results = np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(rows, np.float32)
        given = outputs, np.ascontiguousarray(active, bool), checked_streams(streams, rows)
        self._draw(self.exploration >= 1, *given, *results)
        return Decision(*results)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        """Of the likeliest action, by the lower critic. It includes the entropy bonus of later steps."""
        inputs = self.standardise(inputs)
        action = np.tanh(self.actor.infer(inputs)[:, : self.spaces.action_size])
        values: Floats = self.critics.infer(inputs, action).min(axis=1)
        return values * np.float32(self.reward_statistics.unit[0])

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, stored_values: int) -> Self:
        layouts = squashed_layouts(Architecture(net, spaces))
        check_size(layouts[0].architecture, sum(layout.parameter_count() for layout in layouts), stored_values)
        return cls(*make_towers(layouts, GUEST, None))


@kernel
def _draw(
    limits: ActionRange,
    is_uniform: bool,
    outputs: Floats,
    active: Flags,
    streams: Streams,
    action: Floats,
    sample: Floats,
    log_prob: Floats,
) -> None:
    size = len(limits.low)
    for row in range(len(outputs)):
        for index in range(size):
            if active[row] and is_uniform and len(streams):
                sample[row, index] = 2 * uniform(streams, row) - 1
                log_prob[row] -= LOG_2
            elif active[row]:
                log_std = min(max(outputs[row, size + index], LEAST_LOG_STD), MOST_LOG_STD)
                noise = normal(streams, row) if len(streams) else 0.0
                free = outputs[row, index] + math.exp(log_std) * noise
                sample[row, index] = math.tanh(free)
                log_slope = 2 * (LOG_2 - abs(free) - math.log1p(math.exp(-2 * abs(free))))
                log_prob[row] -= 0.5 * noise * noise + log_std + HALF_LOG_TAU + log_slope
            scaled = limits.centre[index] + limits.radius[index] * sample[row, index]
            action[row, index] = min(max(scaled, limits.low[index]), limits.high[index])
