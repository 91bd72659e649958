"""Groups of named arrays, laid one after another in a single buffer, so that they are sent in one piece."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.base.arrays import CACHE_LINE_BYTES, Bytes, NamedArrays, round_up

Offsets = dict[str, tuple[str, tuple[int, ...], int]]
"""By name: the dtype, the shape and the offset."""
Layout = dict[str, Offsets]


def plan_layout(groups: Mapping[str, NamedArrays]) -> tuple[Layout, int]:
    """Where each array goes, and the buffer's size in bytes."""
    layout: Layout = {group: {} for group in groups}
    end = 0
    for group, arrays in groups.items():
        for name, array in arrays.items():
            if array.dtype.hasobject:
                raise TypeError(f"{name} is an array of Python objects, which cannot go to another process")
            layout[group][name] = array.dtype.str, array.shape, end
            end += round_up(array.nbytes, CACHE_LINE_BYTES)
    return layout, end


def views(buffer: Any, offsets: Offsets) -> NamedArrays:
    return {
        name: np.ndarray(shape, dtype, buffer, offset) if math.prod(shape) else np.empty(shape, dtype)
        for name, (dtype, shape, offset) in offsets.items()
    }


def flatten(groups: Mapping[str, NamedArrays]) -> tuple[Layout, Bytes]:
    layout, size = plan_layout(groups)
    buffer = np.zeros(size, np.uint8)
    for group, offsets in layout.items():
        for name, view in views(buffer, offsets).items():
            view[...] = groups[group][name]
    return layout, buffer


def unflatten(layout: Layout, buffer: Bytes) -> dict[str, NamedArrays]:
    return {group: views(buffer, offsets) for group, offsets in layout.items()}
