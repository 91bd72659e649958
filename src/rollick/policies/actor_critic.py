"""The policy of PPO and of offline learning: normalisers, a network and an action distribution."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from rollick.base.arrays import Array, Doubles, Flags, Floats, Integers, NamedArrays
from rollick.base.device import DeviceArray
from rollick.base.errors import InputError
from rollick.base.group import ALONE, Group
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.routines import Routine
from rollick.networks.config import NetConfig
from rollick.networks.network import Network
from rollick.networks.standard import actor_critic_spec
from rollick.policies.distributions import Draws, log_probabilities, sampler_of, softmax_of_allowed
from rollick.policies.normaliser import ValueNormaliser
from rollick.policies.standard import Build, StandardPolicy

CRITIC_HEAD = ("critic.head.weight", "critic.head.bias")


class ActorCritic(StandardPolicy):
    kind = "actor_critic"
    has_critic = True
    """False if only the actor was trained."""

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks)
        [self.network] = networks
        self.value_heads = self.network.spec.widths["critic"]
        self.value_normaliser = ValueNormaliser(self.value_heads)
        self._statistics |= self.value_normaliser.arrays("value_normaliser")

    def log_std(self) -> Floats:
        return self.network.device.to_numpy(self.network.log_std)

    def sampler(self, draws: Draws) -> Routine:
        return sampler_of(self.spaces.actions, self.log_std(), draws)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        if not self.has_critic:
            raise InputError("This policy was cloned from actions alone, so it has no critic.")
        values, _ = self.network.step(self.standardise(inputs), first, state, "critic")
        return self.value_normaliser.restore(values)[:, 0]

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats | None:
        if not self.spaces.choices:
            return None
        logits = self.network.step(self.standardise(inputs), first, state, "actor")[0][:, : self.spaces.choices]
        return softmax_of_allowed(self.spaces.actions, logits, inputs.mask)

    def _log_probs(self, inputs: Inputs, first: Flags, state: Floats, action: Doubles) -> Array:
        """At a bound it is the Gaussian's density, and not the mass that clipping gathers there."""
        actions = self.spaces.actions
        outputs, _ = self.network.step(self.standardise(inputs), first, state, "actor")
        sample = np.hstack([action[:, : actions.elements], actions.samples_of(action)]).astype(np.float32)
        log_probs = log_probabilities(actions, outputs, self.log_std(), inputs.mask, sample, np.arange(len(first)))
        is_allowed = actions.of_choices(inputs.mask, action).all(axis=1)
        return np.where(is_allowed, log_probs - actions.log_volume(), -np.inf)

    def values_along(self, standardised: Inputs, segment: Segment) -> Floats:
        """Values [row, head] in reward units, for the inputs of a whole segment."""
        return self.value_normaliser.restore(self.network.along(standardised, segment, "critic"))

    def update_popart(self, returns: Floats, rows: Integers, group: Group = ALONE) -> None:
        """Updates the value normaliser, and rescales the critic's head so that its estimates stay put.

        This is PopArt (van Hasselt et al., 2016). `returns` is [row, head].
        """
        before = self.value_normaliser.shift_and_scale()
        self.value_normaliser.update(returns, rows, group)
        self.rescale_critic(before, self.value_normaliser.shift_and_scale())

    def rescale_critic(self, before: tuple[DeviceArray, DeviceArray], after: tuple[DeviceArray, DeviceArray]) -> None:
        """Each is a shift and a scale of the value normaliser."""
        old_shift, old_scale, shift, scale = map(self.network.device.put, (*before, *after))
        weight, bias = (self.network.arrays[name] for name in CRITIC_HEAD)
        weight[...] = weight * (old_scale / scale)[:, None]
        bias[...] = (old_scale * bias + old_shift - shift) / scale

    def with_own_heads(self, weights: NamedArrays) -> NamedArrays:
        """Another policy's weights, with as many value heads as this one has. Those that it lacks stay as they are."""
        present = self.weights()
        fitted = dict(weights)
        for name in (*CRITIC_HEAD, "value_normaliser.mean", "value_normaliser.variance"):
            fitted[name] = np.concatenate([weights[name][: self.value_heads], present[name][len(weights[name]) :]])
        return fitted

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "value_heads": self.value_heads, "has_critic": self.has_critic}

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        policy = cls(build([actor_critic_spec(net, spaces, int(description["value_heads"]))]))
        policy.has_critic = bool(description["has_critic"])
        return policy
