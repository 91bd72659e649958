"""An actor-critic MLP, apart from how it is computed: its layers, their names and their first weights."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats, NamedArrays
from rollick.data.spaces import Spaces
from rollick.policies.config import NetConfig

ACTOR_HEAD, CRITIC_HEAD, LOG_STD = "actor.head", "critic.head", "log_std"
# A small actor head starts the policy out nearly uniform (Andrychowicz et al., 2021).
_GAINS = {ACTOR_HEAD: 0.01, CRITIC_HEAD: 1.0}


class Layer(NamedTuple):
    """Its arrays are `{name}.weight` [outputs, inputs] and `{name}.bias` [outputs]."""

    name: str
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Architecture:
    inputs: int
    hidden: tuple[int, ...]
    activation: str
    shared: bool
    outputs: int
    """The actor's: logits, or the means of a Gaussian."""
    gaussian: bool

    @classmethod
    def of(cls, net: NetConfig, spaces: Spaces) -> "Architecture":
        outputs, gaussian = spaces.choices or spaces.action_size, not spaces.choices
        return cls(spaces.observation_size, tuple(net.hidden), net.activation, net.shared, outputs, gaussian)

    def __str__(self) -> str:
        layers = f"{'x'.join(map(str, self.hidden))} {self.activation}" if self.hidden else "linear"
        trunks = "one shared trunk" if self.shared else "separate actor and critic"
        return f"MLP {layers}, {trunks}, {self.parameter_count():,} parameters"

    def trunks(self) -> list[list[Layer]]:
        """The hidden layers of each trunk. The actor's is the first, and the critic's the last."""
        sizes = list(enumerate(itertools.pairwise((self.inputs, *self.hidden))))
        names = ["trunk"] if self.shared else ["actor", "critic"]
        return [[Layer(f"{name}.{index}", *pair) for index, pair in sizes] for name in names]

    def heads(self) -> list[Layer]:
        features = (self.inputs, *self.hidden)[-1]
        return [Layer(ACTOR_HEAD, features, self.outputs), Layer(CRITIC_HEAD, features, 1)]

    def layers(self) -> list[Layer]:
        return [*itertools.chain(*self.trunks()), *self.heads()]

    def parameter_count(self) -> int:
        return sum((layer.inputs + 1) * layer.outputs for layer in self.layers()) + self.gaussian * self.outputs

    def initial_weights(self, seed: int, log_std: float) -> NamedArrays:
        """Orthogonal weights (Saxe et al., 2014) and zero biases: the same for every backend."""
        generator = np.random.default_rng(seed)
        weights = {LOG_STD: np.full(self.outputs, log_std, np.float32)} if self.gaussian else {}
        for name, inputs, outputs in self.layers():
            basis, triangle = np.linalg.qr(generator.standard_normal((max(inputs, outputs), min(inputs, outputs))))
            basis *= np.sign(np.diag(triangle)) * _GAINS.get(name, 1.0 if self.activation == "none" else math.sqrt(2))
            weights[f"{name}.weight"] = (basis if outputs >= inputs else basis.T).astype(np.float32)
            weights[f"{name}.bias"] = np.zeros(outputs, np.float32)
        return weights


class Network(ABC):
    """One backend's computation of an architecture. Inputs are normalised rows of float32."""

    backend: str
    parameters: NamedArrays
    """Live views of the weights, by name."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @abstractmethod
    def actor(self, inputs: Floats) -> Floats:
        """Logits or means, [row, output]."""

    @abstractmethod
    def critic(self, inputs: Floats) -> Floats:
        """Normalised values, [row]."""


def copy_into(targets: NamedArrays, sources: NamedArrays) -> None:
    """Copies arrays by name, after checking that every one is there with its shape."""
    for name in targets:
        if name not in sources or sources[name].shape != targets[name].shape:
            raise ValueError(f"the array {name} is missing or does not have the shape {targets[name].shape}")
    for name in targets:
        targets[name][...] = sources[name]
