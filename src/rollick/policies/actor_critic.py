"""The policy of on-policy algorithms: normalisers, a network and an action distribution."""

from typing import Any

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import Streams
from rollick.policies.architecture import CRITIC_HEAD, Architecture
from rollick.policies.config import NetConfig
from rollick.policies.distributions import Sampler
from rollick.policies.network import Hardware, Network, check_shapes, copy_into, make_network
from rollick.policies.normaliser import Normaliser
from rollick.policies.policy import Decision, Policy


class ActorCritic(Policy):
    kind = "actor_critic"

    def __init__(self, network: Network) -> None:
        architecture = network.architecture
        super().__init__(architecture.spaces)
        self.network, self.state_size = network, network.state_size
        self.unseen_by_actor = frozenset(part.path for part in architecture.critic_only)
        self.observation_normaliser = Normaliser(self.spaces.observation_size)
        self.value_normaliser = Normaliser(architecture.value_heads)
        self._raw_columns = architecture.raw_columns()
        self._sampler = Sampler(self.spaces.actions)
        self._statistics = {
            **self.observation_normaliser.arrays("observation_normaliser"),
            **self.value_normaliser.arrays("value_normaliser"),
            "masked": np.zeros(1, np.uint8),
        }

    @property
    def expects_masks(self) -> bool:
        return bool(self._statistics["masked"][0])

    def note_masks(self) -> None:
        """It has learned from rows in which a choice was forbidden, so it was never taught to avoid those."""
        self._statistics["masked"][0] = 1

    def standardise(self, inputs: Inputs) -> Inputs:
        if not self.observation_normaliser.fitted:
            return inputs
        values = self.observation_normaliser.standardise(inputs.observation)
        if self._raw_columns.size:
            values[:, self._raw_columns] = inputs.observation[:, self._raw_columns]
        return Inputs(values, inputs.pixels, inputs.mask)

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        outputs, next_state = self.network.actor(self.standardise(inputs), first, state)
        action, sample, log_prob = self._sampler.draw(outputs, self.network.log_std(), inputs.mask, active, streams)
        return Decision(action, sample, log_prob, next_state)

    def estimate_values(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        return self.value_normaliser.restore(self.network.critic(self.standardise(inputs), first, state))[:, 0]

    def values_along(self, standardised: Inputs, segment: Segment) -> Floats:
        """Values [row, head] in reward units, for the inputs of a whole segment."""
        return self.value_normaliser.restore(self.network.critic_along(standardised, segment))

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

    def weights(self) -> NamedArrays:
        return {name: array.copy() for name, array in (self.network.parameters | self._statistics).items()}

    def load_weights(self, weights: NamedArrays) -> None:
        parameters = self.network.parameters
        if unknown := sorted(weights.keys() - parameters.keys() - self._statistics.keys()):
            raise ValueError(f"this network has no array {unknown[0]}")
        check_shapes(parameters, weights)
        copy_into(self._statistics, weights)
        self.network.write({name: weights[name] for name in parameters})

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
        architecture = self.network.architecture
        net, heads = architecture.net.shape(), architecture.value_heads
        return {"kind": self.kind, "spaces": self.spaces.describe(), "net": net, "value_heads": heads}

    @classmethod
    def from_description(cls, description: dict[str, Any], weights: NamedArrays) -> "ActorCritic":
        """The policy in float32 on the CPU, and on Rollick's kernels if they can serve it, whatever trained it."""
        net = NetConfig.model_validate({**description["net"], "precision": "float32"})
        architecture = Architecture(
            net, Spaces.from_description(description["spaces"]), int(description["value_heads"])
        )
        is_custom = net.module or any(plan.kind == "custom" for plan in architecture.encoders)
        if not is_custom and architecture.cost().parameters > sum(array.size for array in weights.values()):
            raise ValueError("the network is described as larger than its weights")
        policy = cls(make_network(architecture, Hardware(threads=None), seed=None))
        policy.load_weights(weights)
        return policy

    def __reduce__(self) -> tuple[Any, ...]:
        # Its kernels hold addresses that mean nothing in another process.
        state = {"version": self.version, "origin": self.origin}
        return ActorCritic.from_description, (self.describe(), self.weights()), state
