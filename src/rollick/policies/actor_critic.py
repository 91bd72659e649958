"""The policy of PPO and of offline learning: normalisers, a network and an action distribution."""

from typing import Any, Self

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.base.errors import InputError
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import Streams
from rollick.networks.architecture import CRITIC_HEAD, Architecture
from rollick.networks.config import NetConfig
from rollick.networks.network import Network, make_network
from rollick.policies.distributions import Sampler, softmax_of_allowed
from rollick.policies.normaliser import ValueNormaliser
from rollick.policies.policy import Decision
from rollick.policies.standard import GUEST, StandardPolicy, check_size


class ActorCritic(StandardPolicy):
    kind = "actor_critic"
    has_critic = True
    """False if only the actor was trained."""

    def __init__(self, network: Network) -> None:
        super().__init__([network])
        self.network, self.state_size = network, network.state_size
        self.value_normaliser = ValueNormaliser(self.architecture.value_heads)
        self._sampler = Sampler(self.spaces.actions)
        self._statistics |= self.value_normaliser.arrays("value_normaliser")

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        outputs, next_state = self.network.actor(self.standardise(inputs), first, state)
        action, sample, log_prob = self._sampler.draw(outputs, self.network.log_std(), inputs.mask, active, streams)
        return Decision(action, sample, log_prob, next_state)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        if not self.has_critic:
            raise InputError("This policy was cloned from actions alone, so it has no critic.")
        return self.value_normaliser.restore(self.network.critic(self.standardise(inputs), first, state))[:, 0]

    def probabilities(self, inputs: Inputs, first: Flags, state: Floats) -> Floats | None:
        if not self.spaces.choices:
            return None
        logits = self.network.actor(self.standardise(inputs), first, state)[0][:, : self.spaces.choices]
        return softmax_of_allowed(self.spaces.actions, logits, inputs.mask)

    def values_along(self, standardised: Inputs, segment: Segment) -> Floats:
        """Values [row, head] in reward units, for the inputs of a whole segment."""
        return self.value_normaliser.restore(self.network.along(standardised, segment, actor=False)[1])

    def track_returns(self, returns: Floats, rows: Integers) -> None:
        """Updates the value normaliser, and rescales the critic's head so that its estimates stay put.

        This is PopArt (van Hasselt et al., 2016). `returns` is [row, head].
        """
        old_shift, old_scale = self.value_normaliser.shift_and_scale()
        self.value_normaliser.update(returns, rows)
        shift, scale = self.value_normaliser.shift_and_scale()
        parameters, weight, bias = self.network.parameters, f"{CRITIC_HEAD}.weight", f"{CRITIC_HEAD}.bias"
        rescaled = parameters[weight] * (old_scale / scale)[:, None]
        self.network.write({weight: rescaled, bias: (old_scale * parameters[bias] + old_shift - shift) / scale})

    def with_own_heads(self, weights: NamedArrays) -> NamedArrays:
        """Another policy's weights, with as many value heads as this one has. Those that it lacks stay as they are."""
        own, fitted = self.weights(), dict(weights)
        for name in (
            f"{CRITIC_HEAD}.weight",
            f"{CRITIC_HEAD}.bias",
            "value_normaliser.mean",
            "value_normaliser.variance",
        ):
            fitted[name] = np.concatenate([weights[name][: len(own[name])], own[name][len(weights[name]) :]])
        return fitted

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "value_heads": self.architecture.value_heads, "has_critic": self.has_critic}

    @classmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, stored_values: int) -> Self:
        architecture = Architecture(net, spaces, int(description["value_heads"]))
        check_size(architecture, architecture.cost().parameters, stored_values)
        policy = cls(make_network(architecture, GUEST, seed=None))
        policy.has_critic = bool(description["has_critic"])
        return policy
