"""Finds values whose changes are lost in float32, as those of a time stamp are."""

import numpy as np

from rollick.base.arrays import Doubles

_LEAST_LEVELS = 16
"""So many float32 numbers must lie between a value's lowest and highest."""
_FLOAT64_NOISE = 1e-13
_SOLVER_NOISE = 1e-4
_ENOUGH_CHANGES = 20


def lost_in_float32(low: Doubles, high: Doubles) -> int | None:
    """The first column whose range, from `low` to `high`, float32 cannot resolve.

    A body at rest in a simulator trembles in its last digits. So a tiny range counts only if no column is resolved.
    """
    size = np.maximum(np.abs(low), np.abs(high))
    span = high - low
    varies = span > _FLOAT64_NOISE * size
    is_lost = varies & (span < _LEAST_LEVELS * np.finfo(np.float32).eps * size)
    if (varies & ~is_lost).any():
        is_lost &= span > _SOLVER_NOISE
    return int(is_lost.argmax()) if is_lost.any() else None


class Changes:
    """Counts each column's changes from one step to the next.

    A clock that starts at any time of day has a wide range, and float32 still loses its seconds.
    """

    def __init__(self, columns: int) -> None:
        self._seen = np.zeros(columns, np.int64)
        self._lost = np.zeros(columns, np.int64)

    def add(self, before: Doubles, after: Doubles) -> None:
        """Both have a row for each step. A row of NaN counts for nothing."""
        change = np.abs(after - before)
        is_seen = change > _SOLVER_NOISE
        self._seen += is_seen.sum(axis=0)
        self._lost += (is_seen & (change < np.abs(after) * np.finfo(np.float32).eps / 2)).sum(axis=0)

    def first_lost(self) -> int | None:
        """The first column most of whose changes are smaller than the gap between float32 numbers."""
        is_lost = (self._lost >= _ENOUGH_CHANGES) & (2 * self._lost > self._seen)
        return int(is_lost.argmax()) if is_lost.any() else None
