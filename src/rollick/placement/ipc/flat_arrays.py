"""Groups of named arrays, laid one after another in a single buffer, so that they cross in one piece."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.base.arrays import CACHE_LINE_BYTES, Bytes, NamedArrays, round_up

Places = dict[str, tuple[str, tuple[int, ...], int]]
"""By name: the dtype, the shape and the offset."""
Layout = dict[str, Places]


def lay_out(groups: Mapping[str, NamedArrays]) -> tuple[Layout, int]:
    """Where each goes, and the bytes that they take."""
    layout: Layout = {group: {} for group in groups}
    end = 0
    for group, arrays in groups.items():
        for name, array in arrays.items():
            if array.dtype.hasobject:
                raise TypeError(f"{name} is an array of Python objects, which cannot go to another process")
            layout[group][name] = array.dtype.str, array.shape, end
            end += round_up(array.nbytes, CACHE_LINE_BYTES)
    return layout, end


def views(buffer: Any, places: Places) -> NamedArrays:
    return {
        name: np.ndarray(shape, dtype, buffer, offset) if math.prod(shape) else np.empty(shape, dtype)
        for name, (dtype, shape, offset) in places.items()
    }


def flatten(groups: Mapping[str, NamedArrays]) -> tuple[Layout, Bytes]:
    layout, size = lay_out(groups)
    buffer = np.zeros(size, np.uint8)
    for group, places in layout.items():
        for name, view in views(buffer, places).items():
            view[...] = groups[group][name]
    return layout, buffer


def unflatten(layout: Layout, buffer: Bytes) -> dict[str, NamedArrays]:
    return {group: views(buffer, places) for group, places in layout.items()}
