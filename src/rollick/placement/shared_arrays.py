"""Named arrays in memory that several processes map.

The memory has no name, so the system frees it with its last user, however that ends. It does not count against
/dev/shm, which containers keep small.
"""

import math
import mmap
import os
import tempfile
from collections.abc import Mapping
from typing import Self

import numpy as np

from rollick.base.arrays import CACHE_LINE_BYTES, Array, NamedArrays, round_up

Layout = dict[str, dict[str, tuple[str, tuple[int, ...], int]]]
"""By group and name: the dtype, the shape and the offset."""


class SharedArrays:
    """One process writes, and sends the layout; the others then read. It grows as needed."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory: mmap.mmap | bytes = b""
        self._views: dict[str, tuple[object, NamedArrays]] = {}  # kept, since most layouts repeat

    @classmethod
    def create(cls) -> Self:
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("rollick"))
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    def write(self, groups: Mapping[str, NamedArrays]) -> Layout:
        layout: Layout = {group: {} for group in groups}
        end = 0
        for group, arrays in groups.items():
            for name, array in arrays.items():
                if array.dtype.hasobject:
                    raise TypeError(f"{name} is an array of Python objects, which cannot go to another process")
                layout[group][name] = array.dtype.str, array.shape, end
                end += round_up(array.nbytes, CACHE_LINE_BYTES)
        if end > len(self._memory):
            os.ftruncate(self.descriptor, round_up(end + end // 8, mmap.PAGESIZE))  # untouched pages cost nothing
        for group, views in self.read(layout).items():
            for name, view in views.items():
                view[...] = groups[group][name]
        return layout

    def read(self, layout: Layout) -> dict[str, NamedArrays]:
        """Views, which the next `write` changes."""
        if (size := os.fstat(self.descriptor).st_size) > len(self._memory):
            self._memory, self._views = mmap.mmap(self.descriptor, size), {}
        for group, places in layout.items():
            if group not in self._views or self._views[group][0] != places:
                self._views[group] = places, {name: self._view(*place) for name, place in places.items()}
        return {group: dict(self._views[group][1]) for group in layout}

    def _view(self, dtype: str, shape: tuple[int, ...], offset: int) -> Array:
        return np.ndarray(shape, dtype, self._memory, offset) if math.prod(shape) else np.empty(shape, dtype)

    def close(self) -> None:
        self._memory, self._views = b"", {}  # it is unmapped with its last view
        os.close(self.descriptor)
