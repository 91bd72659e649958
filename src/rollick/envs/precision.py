"""Watches an env's first observations for values whose changes are lost in float32."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rollick.data.rounding import lost_in_float32
from rollick.data.spaces import Spaces

_LEAST_OBSERVATIONS, _LEAST_STEPS = 500, 32


class PrecisionWatch:
    """For the observations of `count` envs."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self._parts = [part for part in spaces.observations.parts if isinstance(part.space, Box) and not part.is_image]
        self._low = np.full(spaces.observation_size, np.inf)
        self._high = np.full(spaces.observation_size, -np.inf)
        self._left = max(_LEAST_OBSERVATIONS, _LEAST_STEPS * count) if self._parts else 0
        self._has_wide_values = False
        self.loss: str | None = None
        """Names a value that float32 cannot resolve, once enough have been seen."""

    @property
    def is_done(self) -> bool:
        return self._left <= 0

    def add(self, observations: Any, count: int) -> None:
        """One observation or a batch, which is known to fit the space."""
        for part in self._parts:
            values = observations
            for key in part.path:
                values = values[key]
            values = np.asarray(values)
            self._has_wide_values |= not np.can_cast(values.dtype, np.float32)
            values = values.astype(np.float64).reshape(count, part.stop - part.start)
            low, high = self._low[part.start : part.stop], self._high[part.start : part.stop]
            np.minimum(low, values.min(axis=0), out=low)
            np.maximum(high, values.max(axis=0), out=high)
        self._left -= count
        if self.is_done and self._has_wide_values:
            self._judge()

    def _judge(self) -> None:
        is_seen = np.isfinite(self._low) & np.isfinite(self._high)
        low, high = np.where(is_seen, self._low, 0), np.where(is_seen, self._high, 0)
        column = lost_in_float32(low, high)
        if column is not None:
            part = next(part for part in self._parts if part.start <= column < part.stop)
            self.loss = f"value {column - part.start} of its {part.label} went from {low[column]} to {high[column]}"
