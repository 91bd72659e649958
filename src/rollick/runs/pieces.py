"""Pieces are a checkpoint's large files, such as parts of a replay buffer. Unchanged ones are linked, not rewritten."""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from rollick.runs import files


class _Known(NamedTuple):
    listing: dict[str, Any]
    stamp: tuple[int, int]


def listing_of(data: bytes) -> dict[str, Any]:
    """A file's entry in a manifest."""
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class PieceWriter:
    """Remembers the checkpoint that a run last wrote or was restored from. Within a run, a name means one content."""

    def __init__(self) -> None:
        self._folder, self._known = Path(), dict[str, _Known]()

    def remember(self, folder: Path, listed: Mapping[str, dict[str, Any]]) -> None:
        self._folder, self._known = folder, {}
        for name, listing in listed.items():
            with suppress(OSError):
                self._known[name] = _Known(listing, _stamp(folder / name))

    def write(self, folder: Path, makers: Mapping[str, Callable[[], bytes]]) -> dict[str, dict[str, Any]]:
        """One at a time, so that they are never all in memory. Returns the manifest's entries."""
        listed = {}
        for name, make in makers.items():
            if self._link(name, folder):
                listed[name] = self._known[name].listing
            else:
                files.write_durably(folder / name, data := make())
                listed[name] = listing_of(data)
        return listed

    def _link(self, name: str, folder: Path) -> bool:
        """False too if the earlier file has been changed or removed since, or the file system has no links."""
        with suppress(OSError):
            if name in self._known and _stamp(self._folder / name) == self._known[name].stamp:
                os.link(self._folder / name, folder / name)
                return True
        return False
