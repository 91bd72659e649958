"""Prepares the usual image observation, a stack of four grey frames, for a convolution."""

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Bytes
from rollick.kernels.compiler import inner, kernel

PLANES = 4


def interleaved(rows: Bytes) -> Bytes:
    """Turns bytes [row, plane x pixel] into bytes [row, pixel x plane]."""
    planes = _planes(rows)
    result = np.empty(planes.shape[::2], np.uint32)
    _interleave_bytes(planes, result)
    return result.view(np.uint8)


def interleaved_bf16(rows: Bytes) -> NDArray[np.int16]:
    """The same, as the bits of bf16 numbers."""
    planes = _planes(rows)
    result = np.empty(planes.shape[::2], np.uint64)
    _interleave_bf16(planes, result)
    return result.view(np.int16)


def _planes(rows: Bytes) -> Bytes:
    if rows.dtype != np.uint8 or rows.ndim != 2 or rows.shape[1] % PLANES:
        raise ValueError(f"rows of {rows.dtype} with shape {rows.shape} are not {PLANES} planes of bytes")
    return np.ascontiguousarray(rows).reshape(len(rows), PLANES, rows.shape[1] // PLANES)


@kernel
def _interleave_bytes(planes: Bytes, result: NDArray[np.uint32]) -> None:
    for row in range(len(result)):
        for pixel in range(result.shape[1]):
            lower = planes[row, 0, pixel] | planes[row, 1, pixel] << 8
            result[row, pixel] = lower | planes[row, 2, pixel] << 16 | planes[row, 3, pixel] << 24


@inner
def _bits(byte: int) -> np.uint64:
    """bf16 is the upper half of a float32."""
    return np.uint64(np.float32(byte).view(np.uint32)) >> np.uint64(16)


@kernel
def _interleave_bf16(planes: Bytes, result: NDArray[np.uint64]) -> None:
    for row in range(len(result)):
        for pixel in range(result.shape[1]):
            lower = _bits(planes[row, 0, pixel]) | _bits(planes[row, 1, pixel]) << np.uint64(16)
            upper = _bits(planes[row, 2, pixel]) | _bits(planes[row, 3, pixel]) << np.uint64(16)
            result[row, pixel] = lower | upper << np.uint64(32)
