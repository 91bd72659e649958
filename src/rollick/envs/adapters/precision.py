"""Watches an env's first observations for values whose changes are lost in float32."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from rollick.data.nesting import part_at
from rollick.data.rounding import Changes, lost_in_float32
from rollick.data.spaces import Spaces

_MIN_OBSERVATIONS, _MIN_STEPS = 500, 32


class PrecisionWatch:
    """Keeps the range and the step sizes of each Box value in the observations of `count` envs."""

    def __init__(self, spaces: Spaces, count: int) -> None:
        self._parts = [part for part in spaces.observations.parts if isinstance(part.space, Box) and not part.is_image]
        self._low = np.full(spaces.observation_size, np.inf)
        self._high = np.full(spaces.observation_size, -np.inf)
        self._latest = np.full((count if self._parts else 0, spaces.observation_size), np.nan)
        self._changes = Changes(spaces.observation_size)
        self._remaining = max(_MIN_OBSERVATIONS, _MIN_STEPS * count) if self._parts else 0
        self._has_wide_values = False
        self.problem: str | None = None
        """Names a value that float32 cannot resolve, once enough have been seen."""

    @property
    def is_done(self) -> bool:
        return self._remaining <= 0

    def add(self, observations: Any, rows: slice) -> None:
        """Adds the observations of the envs in `rows`, which are known to fit the space."""
        latest = self._latest[rows]
        before = latest.copy()
        for part in self._parts:
            values = np.asarray(part_at(observations, part.path))
            self._has_wide_values |= not np.can_cast(values.dtype, np.float32)
            latest[:, part.start : part.stop] = values.reshape(len(latest), part.stop - part.start)
        np.minimum(self._low, latest.min(axis=0), out=self._low)
        np.maximum(self._high, latest.max(axis=0), out=self._high)
        with np.errstate(invalid="ignore"):  # infinities are refused elsewhere
            self._changes.add(before, latest)
        self._remaining -= len(latest)
        if self.is_done and self._has_wide_values:
            self._find_problem()

    def _find_problem(self) -> None:
        is_seen = np.isfinite(self._low) & np.isfinite(self._high)
        low, high = np.where(is_seen, self._low, 0), np.where(is_seen, self._high, 0)
        column = lost_in_float32(low, high)
        how = ""
        if column is None:
            column = self._changes.first_lost()
            how = " in small steps"
        if column is not None:
            part = next(part for part in self._parts if part.start <= column < part.stop)
            name = f"value {column - part.start} of its {part.label}"
            self.problem = f"{name} went from {low[column]} to {high[column]}{how}"
