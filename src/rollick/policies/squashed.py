"""The policy of SAC: a Gaussian whose samples tanh squashes into the bounds, with its twin critics."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rollick.base.arrays import Array, Doubles, Flags, Floats
from rollick.base.errors import InputError
from rollick.data.actions import ActionRange
from rollick.data.descriptions import summary
from rollick.data.histories import after_state
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import normal, uniform
from rollick.kernels.routines import Routine, routine
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.recurrent_spec import RecurrentSpec, replayed_state_size
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import describe, replay_spec
from rollick.policies.distributions import HALF_LOG_TAU, Draws, within
from rollick.policies.standard import Build, StandardPolicy

LEAST_LOG_STD, MOST_LOG_STD = -20.0, 2.0
LOG_2 = math.log(2)
_NEAREST_TO_A_BOUND = 1 - 1e-7


def actor_and_critics(
    name: str, net: NetConfig, spaces: Spaces, outputs: int, critics: int, critic_outputs: int = 1
) -> list[NetworkSpec]:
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
    actor = replay_spec(net, spaces, {"actor": outputs}, head_gain=net.actor_gain)
    heads = {f"q{number + 1}": critic_outputs for number in range(critics)}
    head_gain = 1.0 if critic_outputs == 1 else 0.1  # a distribution starts nearly uniform
    values = replay_spec(net, spaces, heads, takes_action=True, head_gain=head_gain)
    if isinstance(values, RecurrentSpec):
        values = dataclasses.replace(values, state_start=replayed_state_size([actor]))
    critics_phrase = "two critics" if critics > 1 else "a critic"
    description = f"{describe(net, spaces, has_critic=True)}, an actor and {critics_phrase}"
    return [dataclasses.replace(actor, description=description), values]


class TanhPolicy(StandardPolicy):
    """Its likeliest action is the tanh of the actor's first outputs. Its samples lie between -1 and 1."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        self.actor, self.critics = networks

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        """Of the likeliest action, by the lower critic. In SAC it includes the entropy bonus of later steps."""
        return self._q_values(inputs, first, state, None)

    def _q_values(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles | None) -> Floats:
        inputs = after_state(self.standardise(inputs), first, state)
        if action is None:
            sample = np.tanh(self.actor.infer(inputs)[:, : self.spaces.action_size])
        else:
            sample = self.spaces.actions.samples_of(action).clip(-1, 1).astype(np.float32)
        values: Floats = self.values_from(self.critics.infer(inputs, sample)).min(axis=1)
        return values * np.float32(self.reward_statistics.unit[0])

    def values_from(self, critic_outputs: Floats) -> Floats:
        """[row, critic]"""
        return critic_outputs


class SquashedGaussian(TanhPolicy):
    """The actor gives a mean for each value, and then a log deviation. While `exploration` is 1 it acts uniformly."""

    kind = "squashed_gaussian"

    def sampler(self, draws: Draws) -> Routine:
        return Routine(_draw, draws, self.spaces.actions.range())

    def _log_probs(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles) -> Array:
        outputs = self.actor.infer(after_state(self.standardise(inputs), first, state))
        mean, log_std = np.split(outputs.astype(np.float64), 2, axis=1)
        log_std = log_std.clip(LEAST_LOG_STD, MOST_LOG_STD)
        sample = self.spaces.actions.samples_of(action)
        inside = sample.clip(-_NEAREST_TO_A_BOUND, _NEAREST_TO_A_BOUND)
        noise = (np.arctanh(inside) - mean) / np.exp(log_std)
        log_densities = -(0.5 * noise**2 + log_std + HALF_LOG_TAU + np.log1p(-(inside**2))).sum(axis=1)
        is_within_bounds = (abs(sample - inside) < 1e-5).all(axis=1)
        return np.where(is_within_bounds, log_densities - self.spaces.actions.log_volume(), -np.inf)

    @staticmethod
    def specs(net: NetConfig, spaces: Spaces) -> list[NetworkSpec]:
        return actor_and_critics("sac", net, spaces, 2 * spaces.action_size, critics=2)

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        return cls(build(cls.specs(net, spaces)))


@routine
def _draw(first: int, stop: int, draws: Draws, limits: ActionRange) -> None:
    streams = draws.streams
    size = len(limits.low)
    for row in range(first, stop):
        if not draws.active[row]:
            continue
        draws.log_prob[row] = 0.0
        for index in range(size):
            if draws.exploration[0] >= 1 and len(streams):
                draws.sample[row, index] = 2 * uniform(streams, row) - 1
                draws.log_prob[row] -= LOG_2
            else:
                log_std = min(max(draws.outputs[row, size + index], LEAST_LOG_STD), MOST_LOG_STD)
                noise = normal(streams, row) if len(streams) else 0.0
                free = draws.outputs[row, index] + math.exp(log_std) * noise
                draws.sample[row, index] = math.tanh(free)
                log_slope = 2 * (LOG_2 - abs(free) - math.log1p(math.exp(-2 * abs(free))))
                draws.log_prob[row] -= 0.5 * noise * noise + log_std + HALF_LOG_TAU + log_slope
            draws.action[row, index] = within(limits, index, draws.sample[row, index])
