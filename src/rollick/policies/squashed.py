"""The policy of SAC: a Gaussian whose samples tanh squashes into the bounds, with its twin critics."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.base.errors import InputError
from rollick.data.actions import ActionRange
from rollick.data.descriptions import summary
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.compiler import bind, kernel
from rollick.kernels.random import Streams, normal, uniform
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import critics_spec, describe, refuse_rnn, standard_spec
from rollick.policies.distributions import HALF_LOG_TAU, NO_STREAMS, checked_streams
from rollick.policies.policy import Decision
from rollick.policies.standard import Build, StandardPolicy

LEAST_LOG_STD, MOST_LOG_STD = -20.0, 2.0
LOG_2 = math.log(2)


def actor_and_critics(name: str, net: NetConfig, spaces: Spaces, outputs: int, critics: int) -> list[NetworkSpec]:
    """For the algorithm `name`, whose actor has so many outputs, and keeps its actions within bounds by tanh."""
    space = summary(spaces.action)
    if spaces.actions.elements:
        other = "ppo" if spaces.actions.box_size else "dqn or ppo"
        raise InputError(f"{name} needs Box actions, but these are {space}. Use algo={other}.")
    if not spaces.actions.range().bounded.all():
        raise InputError(
            f"{name} needs finite bounds on every action value, and {space} lacks some (1e9 and beyond count as none). "
            "Give the space bounds, or use algo=ppo."
        )
    if net.shared:
        raise InputError(f"net.shared does not apply to {name}, whose critics take the action. Set net.shared=false.")
    refuse_rnn(net, name)
    actor = standard_spec(net, spaces, {"actor": outputs}, head_gain=net.actor_gain)
    critics_phrase = "two critics" if critics > 1 else "a critic"
    description = f"{describe(net, spaces, has_critic=True)}, an actor and {critics_phrase}"
    return [dataclasses.replace(actor, description=description), critics_spec(net, spaces, critics)]


class TanhPolicy(StandardPolicy):
    """Its likeliest action is the tanh of the actor's first outputs. Its samples lie between -1 and 1."""

    def __init__(self, networks: Sequence[Network], draw: Any) -> None:
        """`draw` is a kernel with the signature of `_draw`."""
        super().__init__(networks)
        self.actor, self.critics = networks
        matrix = np.zeros((2, 2), np.float32)
        like = (1.0, matrix, np.zeros(2, bool), NO_STREAMS, matrix, matrix, matrix[0])
        self._draw = bind(draw, self.spaces.actions.range(), like=like)

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        rows = len(active)
        outputs = self.actor.infer(self.standardise(inputs))
        if len(outputs) != rows:
            raise ValueError(f"{len(outputs)} observations do not fit {rows} rows")
        shape = rows, self.spaces.action_size
        results = np.zeros(shape, np.float32), np.zeros(shape, np.float32), np.zeros(rows, np.float32)
        given = outputs, np.ascontiguousarray(active, bool), checked_streams(streams, rows)
        self._draw(float(self.exploration), *given, *results)
        return Decision(*results)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        """Of the likeliest action, by the lower critic. In SAC it includes the entropy bonus of later steps."""
        inputs = self.standardise(inputs)
        action = np.tanh(self.actor.infer(inputs)[:, : self.spaces.action_size])
        values: Floats = self.critics.infer(inputs, action).min(axis=1)
        return values * np.float32(self.reward_statistics.unit[0])


class SquashedGaussian(TanhPolicy):
    """The actor gives a mean for each value, and then a log deviation. While `exploration` is 1 it acts uniformly."""

    kind = "squashed_gaussian"

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks, _draw)

    @staticmethod
    def specs(net: NetConfig, spaces: Spaces) -> list[NetworkSpec]:
        return actor_and_critics("sac", net, spaces, 2 * spaces.action_size, critics=2)

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        return cls(build(cls.specs(net, spaces)))


@kernel
def _draw(
    limits: ActionRange,
    exploration: float,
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
            if active[row] and exploration >= 1 and len(streams):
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
