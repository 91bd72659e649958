"""Prepares the commonest picture, a stack of four grey frames, for a convolution in bf16."""

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Bytes
from rollick.kernels.compiler import inner, kernel

PLANES = 4


def interleaved_bf16(rows: Bytes) -> NDArray[np.int16]:
    """Turns bytes [row, plane x pixel] into the bits of bf16 numbers [row, pixel x plane]."""
    if rows.dtype != np.uint8 or rows.ndim != 2 or rows.shape[1] % PLANES:
        raise ValueError(f"rows of {rows.dtype} with shape {rows.shape} are not {PLANES} planes of bytes")
    result = np.empty((len(rows), rows.shape[1] // PLANES), np.uint64)
    _interleave(np.ascontiguousarray(rows).reshape(len(rows), PLANES, result.shape[1]), result)
    return result.view(np.int16)


@inner
def _bits(byte: int) -> np.uint64:
    """bf16 is the upper half of a float32."""
    return np.uint64(np.float32(byte).view(np.uint32)) >> np.uint64(16)


@kernel
def _interleave(planes: Bytes, result: NDArray[np.uint64]) -> None:
    for row in range(len(result)):
        for pixel in range(result.shape[1]):
            lower = _bits(planes[row, 0, pixel]) | _bits(planes[row, 1, pixel]) << np.uint64(16)
            upper = _bits(planes[row, 2, pixel]) | _bits(planes[row, 3, pixel]) << np.uint64(16)
            result[row, pixel] = lower | upper << np.uint64(32)
