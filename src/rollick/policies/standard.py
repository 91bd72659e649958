"""What Rollick's own policies share: networks, an observation normaliser, and being rebuilt from a description."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, NamedArrays
from rollick.data.histories import RecurrentInputs, state_before
from rollick.data.returns import RewardShaping
from rollick.data.spaces import Inputs, Spaces
from rollick.data.transitions import Transitions
from rollick.kernels.random import Streams
from rollick.kernels.routines import Routine
from rollick.networks.build import build_networks
from rollick.networks.config import NetConfig
from rollick.networks.layers import Custom
from rollick.networks.network import Hardware, Network, check_shapes, copy_into
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import unseen_by_actor
from rollick.policies.distributions import Draws, new_draws
from rollick.policies.moments import CLIP
from rollick.policies.normaliser import ObservationNormaliser, from_format_1
from rollick.policies.policy import Decision, Policy
from rollick.policies.reward_statistics import RewardStatistics

Build = Callable[[list[NetworkSpec]], list[Network]]


class StandardPolicy(Policy):
    kind: ClassVar[str]

    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__(networks[0].spec.spaces)
        self.networks = networks
        self.acting_output = networks[0].spec.outputs[0]
        """It acts by this output of the first network."""
        self.state_size = sum(network.state_size for network in networks)
        self.net = networks[0].spec.net
        self.unseen_by_actor = frozenset(part.path for part in unseen_by_actor(self.net, self.spaces))
        self.observation_normaliser = ObservationNormaliser(self.spaces.observation_size)
        self.reward_statistics = RewardStatistics()
        self.raw_columns = sorted({column for network in networks for column in _raw_columns(network.spec)})
        self._statistics = self.observation_normaliser.arrays("observation_normaliser")
        self._statistics |= self.reward_statistics.arrays("rewards")
        self._statistics["masked"] = np.zeros(1, np.uint8)

    @property
    def expects_masks(self) -> bool:
        return bool(self._statistics["masked"][0])

    def note_masks(self) -> None:
        """It has learned from steps at which a choice was forbidden, so it was never taught to avoid those."""
        self._statistics["masked"][0] = 1

    @abstractmethod
    def sampler(self, draws: Draws) -> Routine:
        """What turns the network's outputs into actions."""

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        outputs, next_state = self.step(self.standardise(inputs), first, state, self.acting_output)
        draws = new_draws(self.spaces.actions, outputs, inputs.mask, active, streams)
        draws.exploration[0] = self.exploration
        self.sampler(draws).run(0, len(active))
        return Decision(draws.action, draws.sample, draws.log_prob, next_state)

    def step(self, standardised: Inputs, first: Flags, state: Floats, output: str) -> tuple[Floats, Floats | None]:
        """The first network's output, and the next state. Recurrent critics follow too, so that replay has theirs."""
        acting, *others = self.networks
        outputs, next_state = acting.step(standardised, first, state[:, : acting.state_size], output)
        if next_state is None or self.state_size == acting.state_size:
            return outputs, next_state
        one_step = standardised, np.ones(len(first), np.int64), state_before(first, state)
        states = [network.device.to_numpy(network.burn_in(*one_step)) for network in others if network.state_size]
        return outputs, np.hstack([next_state, *states])

    def standardise(self, inputs: Inputs) -> Inputs:
        if not self.observation_normaliser.fitted:
            return inputs
        if isinstance(inputs, RecurrentInputs):
            past = inputs.history
            history = past._replace(burn_in=self.standardise(past.burn_in), steps=self.standardise(past.steps))
            return RecurrentInputs(self.standardise(Inputs(*inputs)), history)
        values = self.observation_normaliser.standardise(inputs.observation)
        if self.raw_columns:
            values[:, self.raw_columns] = inputs.observation[:, self.raw_columns]
        return Inputs(values, inputs.pixels, inputs.mask)

    def scaling(self) -> Doubles:
        """What `standardise` does, for acting outside Python: [3, value] of shifts, factors, and limits to clip at."""
        normaliser = self.observation_normaliser
        shift, deviation = normaliser.shift_and_scale()
        scaling = np.array([shift, 1 / deviation, np.full_like(shift, CLIP if normaliser.fitted else np.inf)])
        scaling[:, self.raw_columns] = [[0.0], [1.0], [np.inf]]
        return scaling

    def standardise_batch(self, batch: Transitions) -> Transitions:
        if not self.observation_normaliser.fitted:
            return batch
        inputs = self.standardise(batch.inputs)
        following = inputs if batch.following is batch.inputs else self.standardise(batch.following)
        return batch._replace(inputs=inputs, following=following)

    def limit_rewards(self, rewards: Floats, shaping: RewardShaping, steps: int = 1) -> Floats:
        """With `algo.reward.clip=auto`, limits the outliers among shaped rewards, each a sum over so many steps."""
        return self.reward_statistics.limit(rewards, steps) if shaping.clip == "auto" else rewards

    @property
    def parameters(self) -> NamedArrays:
        return {name: array for network in self.networks for name, array in network.parameters.items()}

    def weights(self) -> NamedArrays:
        return {name: array.copy() for name, array in (self.parameters | self._statistics).items()}

    def load_weights(self, weights: NamedArrays) -> None:
        parameters = {name: array for network in self.networks for name, array in network.arrays.items()}
        if unknown := sorted(weights.keys() - parameters.keys() - self._statistics.keys()):
            raise ValueError(f"this network has no array {unknown[0]}")
        check_shapes(parameters, weights)
        if "rewards.unit" not in weights:
            weights = from_format_1(weights, self._statistics) | RewardStatistics().arrays("rewards")
        copy_into(self._statistics, weights)
        for network in self.networks:
            network.load_weights(weights)

    def describe(self) -> dict[str, Any]:
        return {"kind": self.kind, "spaces": self.spaces.describe(), "net": self.net.shape()}

    @classmethod
    @abstractmethod
    def _rebuild(cls, description: dict[str, Any], net: NetConfig, spaces: Spaces, build: Build) -> Self:
        """Without its weights."""

    @classmethod
    def from_description(cls, description: dict[str, Any], weights: NamedArrays) -> Self:
        """The policy in float32 on the CPU, and on Rollick's kernels if they can serve it, whatever trained it."""
        net = NetConfig.model_validate({**description["net"], "precision": "float32"})

        def build(specs: list[NetworkSpec]) -> list[Network]:
            is_too_large = sum(spec.cost().parameters for spec in specs) > sum(array.size for array in weights.values())
            if is_too_large and not any(has_user_module(spec) for spec in specs):
                raise ValueError("the network is described as larger than its weights")
            return build_networks(specs, Hardware(threads=None), seed=None)

        policy = cls._rebuild(description, net, Spaces.from_description(description["spaces"]), build)
        policy.load_weights(weights)
        return policy

    def __reduce__(self) -> tuple[Any, ...]:
        # Its kernels hold addresses that mean nothing in another process.
        state = {"version": self.version, "origin": self.origin}
        return type(self).from_description, (self.describe(), self.weights()), state


def has_user_module(spec: NetworkSpec) -> bool:
    return any(isinstance(layer, Custom) for layer, _ in spec.layers())


def _raw_columns(spec: NetworkSpec) -> list[int]:
    """The observation's values that are never standardised: a user's module may take them as flags or indices."""
    blocks = [block for block in spec.blocks if any(isinstance(layer, Custom) for layer in block.layers)]
    parts = [part for block in blocks for part in spec.inputs_of(block) if not isinstance(part, str)]
    whole = [part for part in parts if not part.is_image and part.space.dtype.kind != "f"]
    return [column for part in whole for column in range(part.start, part.stop)]
