"""Groups of named arrays, laid one after another in a single buffer, so that they are sent in one piece."""

import math
import mmap
import os
import tempfile
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from rollick.base.arrays import CACHE_LINE_BYTES, Bytes, NamedArrays, round_up

Offsets = dict[str, tuple[str, tuple[int, ...], int]]
"""By name: the dtype, the shape and the offset."""
Layout = dict[str, Offsets]


def _plan_layout(groups: Mapping[str, NamedArrays]) -> tuple[Layout, int]:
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


def _views(buffer: Any, offsets: Offsets) -> NamedArrays:
    return {
        name: np.ndarray(shape, dtype, buffer, offset) if math.prod(shape) else np.empty(shape, dtype)
        for name, (dtype, shape, offset) in offsets.items()
    }


def flatten(groups: Mapping[str, NamedArrays]) -> tuple[Layout, Bytes]:
    layout, size = _plan_layout(groups)
    buffer = np.zeros(size, np.uint8)
    for group, offsets in layout.items():
        for name, view in _views(buffer, offsets).items():
            view[...] = groups[group][name]
    return layout, buffer


def unflatten(layout: Layout, buffer: Bytes) -> dict[str, NamedArrays]:
    return {group: _views(buffer, offsets) for group, offsets in layout.items()}


class SharedArrays:
    """A buffer that grows as needed, and that several processes map. One writes, and sends the others the layout.

    It has no name, so the system frees it with its last user, however that ends. It does not count against /dev/shm,
    which containers keep small.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._memory: mmap.mmap | bytes = b""
        self._views: dict[str, tuple[object, NamedArrays]] = {}  # kept, since most layouts repeat
        self._last_layout: Layout = {}

    @classmethod
    def create(cls) -> Self:
        if hasattr(os, "memfd_create"):
            return cls(os.memfd_create("rollick"))
        with tempfile.TemporaryFile() as file:
            return cls(os.dup(file.fileno()))

    def write(self, groups: Mapping[str, NamedArrays]) -> Layout:
        """A layout that equals the last is the same object, so that it need not be sent or checked again."""
        layout, end = _plan_layout(groups)
        if layout == self._last_layout:
            layout = self._last_layout
        if end > len(self._memory):
            os.ftruncate(self.descriptor, round_up(end + end // 8, mmap.PAGESIZE))  # untouched pages cost nothing
        for group, targets in self.read(layout).items():
            for name, view in targets.items():
                view[...] = groups[group][name]
        return layout

    def read(self, layout: Layout) -> dict[str, NamedArrays]:
        """Views, which the next `write` changes."""
        if layout and layout is not self._last_layout:
            self._map(layout)
        return {group: dict(self._views[group][1]) for group in layout}

    def _map(self, layout: Layout) -> None:
        if (size := os.fstat(self.descriptor).st_size) > len(self._memory):
            self._memory = mmap.mmap(self.descriptor, size)
            self._views.clear()
        for group, offsets in layout.items():
            if group not in self._views or self._views[group][0] != offsets:
                self._views[group] = offsets, _views(self._memory, offsets)
        self._last_layout = layout

    def close(self) -> None:
        self._memory = b""  # it is unmapped with its last view
        self._views.clear()
        os.close(self.descriptor)
