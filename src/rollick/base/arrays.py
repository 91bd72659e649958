"""Names for array types, and aligned allocation."""

import ctypes
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
NamedArrays = dict[str, Array]
State = dict[str, Any]
"""Nested dicts and lists of arrays and plain values: what a checkpoint can hold."""

CACHE_LINE_BYTES = 64
FLOAT32_MAX = float(np.finfo(np.float32).max)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE_BYTES
    return raw[start : start + size_bytes].view(dtype).reshape(shape)


def address_of(array: Array) -> int:
    """Of its first element. NumPy's C interface puts that first in the object; `array.ctypes` is five times slower."""
    return ctypes.c_ssize_t.from_address(id(array) + object.__basicsize__).value


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def spread_order(count: int) -> Integers:
    """The numbers below `count`, such that those in any stretch of it lie evenly among all. It follows no period."""
    golden = np.arange(count) * (5**0.5 - 1) / 2 % 1
    return golden.argsort().argsort()
