"""What Rollick's own policies share: networks, an observation normaliser, and being rebuilt from a description."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rollick.base.arrays import NamedArrays
from rollick.data.spaces import Inputs, Spaces
from rollick.networks.architecture import Architecture
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware, Module, check_shapes, copy_into
from rollick.policies.normaliser import ObservationNormaliser, from_format_1
from rollick.policies.policy import Policy
from rollick.policies.reward_statistics import RewardStatistics


class StandardPolicy(Policy):
    kind: ClassVar[str]

    def __init__(self, modules: Sequence[Module]) -> None:
        self.modules, self.architecture = modules, modules[0].architecture
        super().__init__(self.architecture.spaces)
        self.unseen_by_actor = frozenset(part.path for part in self.architecture.critic_only)
        self.observation_normaliser = ObservationNormaliser(self.spaces.observation_size)
        self.reward_statistics = RewardStatistics()
        self._raw_columns = self.architecture.raw_columns()
        self._statistics = self.observation_normaliser.arrays("observation_normaliser")
        self._statistics |= self.reward_statistics.arrays("rewards")
        self._statistics["masked"] = np.zeros(1, np.uint8)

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

    @property
    def parameters(self) -> NamedArrays:
        return {name: array for module in self.modules for name, array in module.parameters.items()}

    def weights(self) -> NamedArrays:
        return {name: array.copy() for name, array in (self.parameters | self._statistics).items()}

    def load_weights(self, weights: NamedArrays) -> None:
        parameters = self.parameters
        if unknown := sorted(weights.keys() - parameters.keys() - self._statistics.keys()):
            raise ValueError(f"this network has no array {unknown[0]}")
        check_shapes(parameters, weights)
        if "rewards.unit" not in weights:
            weights = from_format_1(weights, self._statistics) | RewardStatistics().arrays("rewards")
        copy_into(self._statistics, weights)
        for module in self.modules:
            module.write({name: weights[name] for name in module.parameters})

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "spaces": self.spaces.describe(), "net": self.architecture.net.shape()}

    @classmethod
    @abstractmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, stored_values: int) -> Self:
        """Without its weights. It calls `check_size` before it allocates anything."""

    @classmethod
    def from_description(cls, description: dict[str, Any], weights: NamedArrays) -> Self:
        """The policy in float32 on the CPU, and on Rollick's kernels if they can serve it, whatever trained it."""
        net = NetConfig.model_validate({**description["net"], "precision": "float32"})
        spaces = Spaces.from_description(description["spaces"])
        policy = cls._rebuild(description, net, spaces, sum(array.size for array in weights.values()))
        policy.load_weights(weights)
        return policy

    def __reduce__(self) -> tuple[Any, ...]:
        # Its kernels hold addresses that mean nothing in another process.
        state = {"version": self.version, "origin": self.origin}
        return type(self).from_description, (self.describe(), self.weights()), state


GUEST = Hardware(threads=None)
"""For a policy that is loaded into the user's program."""


def check_size(architecture: Architecture, parameters: int, stored_values: int) -> None:
    is_custom = architecture.net.module or any(plan.kind == "custom" for plan in architecture.encoders)
    if not is_custom and parameters > stored_values:
        raise ValueError("the network is described as larger than its weights")
