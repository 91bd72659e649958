"""Finds values whose changes are lost in float32, as those of a time stamp are."""

import numpy as np

from rollick.base.arrays import Doubles

_LEAST_LEVELS = 16
"""So many float32 numbers must lie between a value's lowest and highest."""
_FLOAT64_NOISE = 1e-13
_SOLVER_NOISE = 1e-4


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
