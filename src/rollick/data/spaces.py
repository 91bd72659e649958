"""One agent's spaces, and the rows that stand for its observations."""

import functools
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Array, Bytes, Flags, Floats
from rollick.base.errors import InputError
from rollick.data import descriptions
from rollick.data.actions import Actions
from rollick.data.descriptions import Space, summary
from rollick.data.nesting import Path
from rollick.data.observations import MASK_KEY, Observations

MAX_STATE_SIZE = 2**24


class Inputs(NamedTuple):
    """What a policy sees, a row for each agent. An array that the spaces do not need has no columns."""

    observation: Floats  # [row, value]: all but the images
    pixels: Bytes  # [row, pixel]
    mask: Flags  # [row, choice]: which choices are allowed

    def arrays(self) -> tuple[Array, ...]:
        """For a loop that treats them alike. To a type checker, the fields have no common type but `object`."""
        return self

    def take(self, rows: Any) -> "Inputs":
        return Inputs(self.observation[rows], self.pixels[rows], self.mask[rows])


class Spaces:
    """An observation space and an action space. `observations` and `actions` say how each lies in a row."""

    def __init__(self, observation: Space, action: Space, state_size: int = 0) -> None:
        self.observation = observation
        self.action = action
        self.state_size = state_size
        self.observations = Observations(observation, state_size)
        self.actions = Actions(action)
        self.observation_size = self.observations.size
        self.pixel_size = self.observations.pixel_size
        self.action_size = self.actions.size
        self.choices = self.actions.choices
        self.widths = self.observation_size, self.pixel_size, self.choices
        """The widths of the arrays of `Inputs`."""
        if not self.observation_size + self.pixel_size or not self.action_size:
            raise InputError(f"The env's spaces hold no values: {self}.")
        if self.observations.has_mask and not self.choices:
            raise InputError(f'The observation has an "{MASK_KEY}", which does not apply to Box actions. Rename it.')

    def __str__(self) -> str:
        return f"observations {summary(self.observation)}, actions {summary(self.action)}"

    def without_state(self) -> "Spaces":
        return Spaces(self.observation, self.action) if self.state_size else self

    def blank_inputs(self, *shape: int) -> Inputs:
        """Rows of zeros in which every action is allowed."""
        values = np.zeros((*shape, self.observation_size), np.float32)
        pixels = np.zeros((*shape, self.pixel_size), np.uint8)
        return Inputs(values, pixels, np.ones((*shape, self.choices), bool))

    def encode(self, observation: Any, mask: Any = None, optional: Container[Path] = ()) -> tuple[Inputs, bool]:
        """Rows for one observation or a batch, and whether it was a batch. Raises ValueError for a misfit.

        `mask` takes the place of the observation's own. Parts that are `optional` may be missing, and are then zero.
        """
        values, pixels, batched = self.observations.encode(observation, optional)
        if mask is None and self.observations.has_mask:
            if not isinstance(observation, Mapping) or observation.get(MASK_KEY) is None:
                raise ValueError(f"observation[{MASK_KEY!r}] is missing")
            mask = observation[MASK_KEY]
        if mask is None:
            return Inputs(values, pixels, np.ones((len(values), self.choices), bool)), batched
        return Inputs(values, pixels, self.actions.encode_mask(mask, len(values) if batched else None)), batched

    def describe(self) -> dict[str, Any]:
        """Both spaces as JSON values."""
        both = {"observation": descriptions.describe(self.observation), "action": descriptions.describe(self.action)}
        return both | ({"state_size": self.state_size} if self.state_size else {})

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        both = descriptions.build(description["observation"]), descriptions.build(description["action"])
        state_size = int(description.get("state_size", 0))
        if not 0 <= state_size <= MAX_STATE_SIZE:
            raise ValueError(f"an env's state has at most {MAX_STATE_SIZE:,} values")
        return cls(*both, state_size)

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for these spaces means the same in `other`. Observation bounds may differ."""
        return self._meaning == other._meaning

    def check_fits(self, other: "Spaces", what: str) -> None:
        if not self.fits(other):
            has = "other action bounds, or another order or type of values" if str(self) == str(other) else other
            raise InputError(f"{what} was made for {self}, but this env has {has}.")

    @functools.cached_property
    def _meaning(self) -> object:
        return self.observations.meaning(), self.actions.meaning()
