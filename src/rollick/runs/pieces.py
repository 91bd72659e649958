"""Pieces are a checkpoint's large files, such as parts of a replay buffer. Unchanged ones are linked, not rewritten."""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.runs import files


def listing_of(data: bytes) -> dict[str, Any]:
    """A file's entry in a manifest."""
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class PieceWriter:
    """Remembers the checkpoint that a run last wrote or was restored from. Within a run, a name means one content."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[Path, tuple[int, int], dict[str, Any]]] = {}
        """Each piece's path, its stamp then, and its entry in the manifest."""

    def remember(self, folder: Path, listed: Mapping[str, dict[str, Any]]) -> None:
        self._known = {}
        for name, listing in listed.items():
            with suppress(OSError):
                self._known[name] = folder / name, _stamp(folder / name), listing

    def write(self, folder: Path, name: str, make: Callable[[], bytes]) -> dict[str, Any]:
        """Returns the piece's entry in the manifest."""
        if name in self._known:
            earlier, stamp, listing = self._known[name]
            with suppress(OSError):  # The earlier file may be gone, or the file system may have no links.
                if _stamp(earlier) == stamp:
                    os.link(earlier, folder / name)
                    return listing
        data = make()
        files.write_durably(folder / name, data)
        return listing_of(data)
