"""The policy of on-policy algorithms: normalisers, a network and an action distribution."""

from typing import Any

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.data.spaces import Spaces
from rollick.kernels.random import Streams
from rollick.policies.compiled_network import CompiledNetwork
from rollick.policies.config import NetConfig
from rollick.policies.distributions import Sampler
from rollick.policies.network import CRITIC_HEAD, LOG_STD, Architecture, Network, copy_into
from rollick.policies.normaliser import Normaliser
from rollick.policies.policy import Decision, Policy


class ActorCritic(Policy):
    kind = "actor_critic"

    def __init__(self, spaces: Spaces, network: Network) -> None:
        super().__init__(spaces)
        self.network = network
        self.observation_normaliser = Normaliser(spaces.observation_size)
        self.value_normaliser = Normaliser(1)
        self._sampler = Sampler(spaces, network.parameters.get(LOG_STD))
        self._arrays = (
            network.parameters
            | self.observation_normaliser.arrays("observation_normaliser")
            | self.value_normaliser.arrays("value_normaliser")
        )

    def act(self, observation: Floats, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        outputs = self.network.actor(self.observation_normaliser.standardise(observation))
        return self._sampler.draw(outputs, active, streams)

    def estimate_values(self, observation: Floats, first: Flags, state: Floats) -> Floats:
        return self.values_of(self.observation_normaliser.standardise(observation))

    def values_of(self, inputs: Floats) -> Floats:
        """Values in reward units, for observations that are already standardised."""
        shift, scale = self.value_normaliser.shift_and_scale()
        return self.network.critic(inputs) * np.float32(scale) + np.float32(shift)

    def track_returns(self, returns: Floats, rows: Integers) -> None:
        """Updates the value normaliser, and rescales the critic's head so that its estimates stay put.

        This is PopArt (van Hasselt et al., 2016).
        """
        old_shift, old_scale = self.value_normaliser.shift_and_scale()
        self.value_normaliser.update(returns.reshape(-1, 1), rows)
        shift, scale = self.value_normaliser.shift_and_scale()
        weight, bias = (self.network.parameters[f"{CRITIC_HEAD}.{part}"] for part in ("weight", "bias"))
        weight *= old_scale / scale
        bias[0] = (old_scale * float(bias[0]) + old_shift - shift) / scale

    def weights(self) -> NamedArrays:
        return {name: array.copy() for name, array in self._arrays.items()}

    def load_weights(self, weights: NamedArrays) -> None:
        if unknown := sorted(weights.keys() - self._arrays.keys()):
            raise ValueError(f"this network has no array {unknown[0]}")
        copy_into(self._arrays, weights)

    def describe(self) -> dict[str, Any]:
        shape = self.network.architecture
        net = {"hidden": list(shape.hidden), "activation": shape.activation, "shared": shape.shared}
        return {"kind": self.kind, "spaces": self.spaces.describe(), "net": net}

    @classmethod
    def from_description(cls, description: dict[str, Any], weights: NamedArrays) -> "ActorCritic":
        """The policy on the compiled backend, whichever trained it."""
        spaces = Spaces.from_description(description["spaces"])
        architecture = Architecture.of(NetConfig.model_validate(description["net"]), spaces)
        if architecture.parameter_count() > sum(array.size for array in weights.values()):
            raise ValueError("the network is described as larger than its weights")
        policy = cls(spaces, CompiledNetwork(architecture))
        policy.load_weights(weights)
        return policy

    def __reduce__(self) -> tuple[Any, ...]:
        # Its kernels hold addresses that mean nothing in another process.
        state = {"version": self.version, "origin": self.origin}
        return ActorCritic.from_description, (self.describe(), self.weights()), state
