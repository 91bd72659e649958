"""What the surrogate loss takes and gives, on either backend."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Bytes, Flags, Floats, Integers, NamedArrays, State
from rollick.data.sequences import Packed
from rollick.data.transitions import Transitions
from rollick.networks.network import Network

MAX_LOG_RATIO = 20.0
"""Probability ratios are capped here, far past any clip, so that one wild row cannot overflow float32."""


class Batch(NamedTuple):
    """A segment's rows, flattened and ready for the loss. Values are in the critic's normalised units."""

    observation: Floats
    pixels: Bytes
    mask: Flags  # with no columns if nothing is forbidden
    action: Floats
    log_prob: Floats
    advantage: Floats
    value: Floats  # [row, head]: for the env's rewards, and then for the novelty bonus if there is one
    target: Floats


class Coefficients(NamedTuple):
    """The loss's settings during one update. A clip that is off is infinite."""

    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    bounds: float


class Losses(NamedTuple):
    """Means over a minibatch, without their coefficients, and the norm of the gradient before clipping."""

    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    bounds_loss: float
    clip_fraction: float
    grad_norm: float


class Surrogate(ABC):
    """The loss's gradient for one network, and Adam's step along it."""

    def __init__(self, network: Network, bounds_start: float) -> None:
        """The bounds loss starts at `bounds_start`, where an action's bounds are -1 and 1."""
        self.spaces = network.architecture.spaces
        self.soft_bounds = np.where(self.spaces.actions.range().bounded, bounds_start, np.inf).astype(np.float32)

    @abstractmethod
    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        """Sets what `compute_gradients` works on."""

    @abstractmethod
    def compute_gradients(self, rows: Integers) -> Losses:
        """Fills `gradients` for these rows of the batch."""

    def compute_gradients_along(self, packed: Packed, acted: Integers) -> Losses:
        """The same for a recurrent network. The loss is over `packed.rows[acted]`."""
        raise NotImplementedError("this backend has no recurrent networks")

    @abstractmethod
    def add_cloning_gradients(self, shown: Transitions) -> tuple[float, float]:
        """Adds to `gradients` those of the mean of -weight * log p(action). Returns that loss, and the new norm."""

    @abstractmethod
    def apply_gradients(self, step: int, scale: float, rate: float) -> None:
        """Takes Adam's step of that number, with the gradients multiplied by `scale`."""

    @abstractmethod
    def gradients(self) -> NamedArrays:
        """Named and shaped as the network's parameters."""

    @abstractmethod
    def moments(self) -> State:
        """Adam's `first_moments` and `second_moments`, each named and shaped as the network's parameters."""

    @abstractmethod
    def load_moments(self, state: State) -> None: ...
