"""Named arrays in memory that several processes map.

The memory has no name, so the system frees it with its last user, however that ends. It does not count against
/dev/shm, which containers keep small.
"""

import mmap
import os
import tempfile
from collections.abc import Mapping
from typing import Self

from rollick.base.arrays import NamedArrays, round_up
from rollick.placement.ipc.flat_arrays import Layout, plan_layout, views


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
        layout, end = plan_layout(groups)
        if end > len(self._memory):
            os.ftruncate(self.descriptor, round_up(end + end // 8, mmap.PAGESIZE))  # untouched pages cost nothing
        for group, targets in self.read(layout).items():
            for name, view in targets.items():
                view[...] = groups[group][name]
        return layout

    def read(self, layout: Layout) -> dict[str, NamedArrays]:
        """Views, which the next `write` changes."""
        if (size := os.fstat(self.descriptor).st_size) > len(self._memory):
            self._memory = mmap.mmap(self.descriptor, size)
            self._views.clear()
        for group, offsets in layout.items():
            if group not in self._views or self._views[group][0] != offsets:
                self._views[group] = offsets, views(self._memory, offsets)
        return {group: dict(self._views[group][1]) for group in layout}

    def close(self) -> None:
        self._memory = b""  # it is unmapped with its last view
        self._views.clear()
        os.close(self.descriptor)
