"""Refuses recorded observations whose changes are lost when they are rounded to float32."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces as gym

from rollick.base.errors import InputError
from rollick.data.datasets.values import Values, size_of
from rollick.data.rounding import Changes, lost_in_float32
from rollick.data.spaces import Spaces


class Ranges:
    """The lowest and the highest of each Box value in a dataset's observations, as the files hold them."""

    def __init__(self, spaces: Spaces) -> None:
        parts = spaces.observations.parts
        self._is_box = [isinstance(part.space, gym.Box) and not part.is_image for part in parts]
        size = sum(size_of(part.space) for part, is_box in zip(parts, self._is_box, strict=True) if is_box)
        self._low = np.full(size, np.inf)
        self._high = np.full(size, -np.inf)
        self._changes = Changes(size)
        self._rounded: list[Values] = []  # some rows that float32 may not hold, for their columns' names

    def add(self, parts: Sequence[Values]) -> None:
        """`parts` are those of `encode_inputs`, which has checked them."""
        boxes = [values for values, is_box in zip(parts, self._is_box, strict=True) if is_box]
        if all(np.can_cast(values.array.dtype, np.float32) for values in boxes):
            return
        rows = np.concatenate([values.array for values in boxes], axis=1, dtype=np.float64)
        self._low = np.minimum(self._low, rows.min(axis=0))
        self._high = np.maximum(self._high, rows.max(axis=0))
        self._changes.add(rows[:-1], rows[1:])
        self._rounded = boxes

    def check(self, name: str) -> None:
        lost = lost_in_float32(self._low, self._high) if self._rounded else None
        if lost is None:
            lost = self._changes.first_lost()
        if lost is None:
            return
        labels = [values.label(index) for values in self._rounded for index in range(values.array.shape[1])]
        raise InputError(
            f"In {name}, {labels[lost]} goes from {self._low[lost]} to {self._high[lost]}. Rollick computes in "
            "float32, which loses such small changes of a large number. Subtract the offset, or leave the value out "
            "of the observation. If its changes do not matter, set data.round_observations=true."
        )
