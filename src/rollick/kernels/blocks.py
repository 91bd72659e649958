"""Moves rows into and out of a block.

A block holds the activations of up to 64 rows, feature by feature, with `stride` floats from one feature to the next.
Vectors then run along the rows, so layers of any size need no padding, and weights need no transposed copy.
"""

import numpy as np

from rollick.base.arrays import Array, Integers
from rollick.kernels.routines import pointer, routine

MAX_BLOCK_ROWS = 64


@routine
def gather(
    rows: int,
    picks: int,
    source: int,
    source_row: int,
    block: int,
    stride: int,
    columns: Integers,
    like: Array,
    unit: float,
) -> None:
    """block[feature, row] = source[picks[row], columns[feature]] * unit. The source has the dtype of `like`."""
    picked = pointer(picks, np.int64)
    values = pointer(source, like.dtype)
    features = pointer(block, np.float32)
    for feature in range(len(columns)):
        column = columns[feature]
        for row in range(rows):
            features[feature * stride + row] = np.float32(values[picked[row] * source_row + column]) * np.float32(unit)


@routine
def scatter(rows: int, picks: int, target: int, target_row: int, block: int, stride: int, count: int) -> None:
    """target[picks[row], feature] = block[feature, row], unless that pick is negative."""
    picked = pointer(picks, np.int64)
    values = pointer(target, np.float32)
    features = pointer(block, np.float32)
    for row in range(rows):
        if picked[row] >= 0:
            for feature in range(count):
                values[picked[row] * target_row + feature] = features[feature * stride + row]
