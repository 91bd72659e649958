"""The Policy role: observations in, actions out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Flags, Floats, NamedArrays
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.kernels.random import Streams


class Decision(NamedTuple):
    """A policy's answer for each row. Rows that were not active may hold anything finite."""

    action: Floats  # [row, value]: scaled and clipped, ready for `Env.step`
    sample: Floats  # [row, value]: as drawn, which is what `log_prob` is of
    log_prob: Floats  # [row]
    state: Floats | None = None  # [row, state_size], after this decision
    extras: Mapping[str, Array] = MappingProxyType({})  # more arrays over the rows, to be recorded


class Policy(ABC):
    """Chooses actions, normalising and scaling included. It knows nothing of learning."""

    state_size = 0
    """The floats of recurrent state per agent."""
    version = 0
    """How many times a learner has changed the weights."""
    origin: Any = None
    """Set by `rollick.load`: where it came from, so that `rollick.evaluate` can make its env."""

    def __init__(self, spaces: Spaces) -> None:
        self.spaces = spaces

    @abstractmethod
    def act(self, observation: Floats, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        """Decides for the `active` rows. A recurrent policy forgets its state in rows that are `first`.

        Each row draws from its own stream. With no streams, it takes the most likely action.
        """

    def estimate_values(self, observation: Floats, first: Flags, state: Floats) -> Floats:
        """The critic's estimate for each row, in reward units."""
        raise InputError(f"{type(self).__name__} has no critic.")

    def weights(self) -> NamedArrays:
        """Copies of all that was learned, normaliser statistics included."""
        return {}

    def load_weights(self, weights: NamedArrays) -> None:
        if weights:
            raise InputError(f"{type(self).__name__} has no weights to load.")

    def describe(self) -> dict[str, Any]:
        """JSON values from which a standard policy is rebuilt. One of kind "custom" is built by its algorithm."""
        return {"kind": "custom", "spaces": self.spaces.describe()}

    def predict(
        self,
        observation: Any,
        state: Floats | None = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, Floats | None]:
        """Actions ready for `env.step`, for one raw observation or a batch, and the next recurrent state.

        With `deterministic=False`, draws are seeded from NumPy's global generator.
        """
        if action_masks is not None:
            raise InputError("This policy was trained without action masks, and cannot apply one.")
        rows, first, state, batched = self._inputs(observation, state, episode_start)
        streams = None if deterministic else np.random.randint(0, 2**64, len(rows), np.uint64)
        decision = self.act(rows, first, state, np.ones(len(rows), bool), streams)
        actions = self.spaces.decode(decision.action)
        if batched:
            return actions, decision.state
        return actions[0] if self.spaces.choices else actions[0, ...], decision.state

    def value(self, observation: Any, state: Floats | None = None, episode_start: Any = None) -> Any:
        """The critic's estimate for one raw observation or a batch, in the reward units it was trained on."""
        rows, first, state, batched = self._inputs(observation, state, episode_start)
        values = self.estimate_values(rows, first, state)
        return values if batched else float(values[0])

    def _inputs(self, observation: Any, state: Floats | None, episode_start: Any) -> tuple[Floats, Flags, Floats, bool]:
        try:
            rows, batched = self.spaces.encode(observation)
        except ValueError as error:
            raise InputError(f"The {error}.") from None
        if not np.isfinite(rows).all():
            raise InputError("The observation holds NaN or an infinite value.")
        first = np.full(len(rows), state is None)
        if episode_start is not None:
            first |= np.asarray(episode_start, bool)
        if state is None:
            state = np.zeros((len(rows), self.state_size), np.float32)
        return rows, first, state, batched
