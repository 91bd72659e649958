"""Lends a task's folder to a node that cannot see the driver's disk, and takes back what the task writes."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base.config_files import holds_secrets
from rollick.runs import checkpoint, files

_INCOMING = f".incoming{files.UNFINISHED}"
_Identity = tuple[int, int, int]


def _listing(folder: Path) -> dict[str, _Identity]:
    """Hidden files are locks and drafts. One that goes while it is listed was a checkpoint's, and is not missed."""
    found = {}
    for parent, below, names in os.walk(folder):
        below[:] = [name for name in below if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):
                facts = path.stat()
                found[str(path.relative_to(folder))] = facts.st_ino, facts.st_size, facts.st_mtime_ns
    return found


def _is_private(name: str, content: bytes) -> bool:
    return name == checkpoint.CONFIG and holds_secrets(content)


class SyncServer:
    """On the driver's node."""

    def names(self, folder: Path) -> list[str]:
        return list(_listing(folder))

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def receive(self, folder: Path, name: str, content: bytes | str) -> None:
        """`content` may be the name of a file that is here already, as checkpoints share their replay files."""
        (path := folder.with_name(f".{folder.name}{_INCOMING}") / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, bytes):
            files.write_durably(path, content, is_private=_is_private(name, content))
        else:
            files.link_or_copy(folder / content, path)

    def commit(self, folder: Path, changed: list[str], gone: list[str]) -> None:
        """A checkpoint counts once it has its manifest, so those come last, and old checkpoints go only then."""
        incoming = folder.with_name(f".{folder.name}{_INCOMING}")
        (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        for name in sorted(changed, key=lambda name: name.endswith(checkpoint.MANIFEST)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (incoming / name).replace(folder / name)
        shutil.rmtree(incoming, ignore_errors=True)
        for path in (folder / name for name in gone):
            if path.parent.parent == folder / "checkpoints" and not any(
                name.startswith(f"checkpoints/{path.parent.name}/") for name in changed
            ):
                checkpoint.remove_checkpoint(path.parent)
            path.unlink(missing_ok=True)


class Syncer:
    """On the other node. `ask` calls a method of the Lender."""

    def __init__(self, ask: Callable[..., Any], theirs: Path, own: Path) -> None:
        self._ask, self._theirs, self._own = ask, theirs, own
        for name in ask("names", theirs):
            (own / name).parent.mkdir(parents=True, exist_ok=True)
            content = ask("read", theirs / name)
            files.write_durably(own / name, content, is_private=_is_private(name, content))
        if own.exists():
            (own / "checkpoints").mkdir(exist_ok=True)
        self._returned = _listing(own)

    def give_back(self) -> None:
        """What has changed since the last time. If files go meanwhile, it is left for the next."""
        present, known = _listing(self._own), {identity: name for name, identity in self._returned.items()}
        changed = [name for name, identity in present.items() if self._returned.get(name) != identity]
        try:
            for name in changed:
                self._ask("receive", self._theirs, name, known.get(present[name]) or (self._own / name).read_bytes())
        except FileNotFoundError:
            return
        if changed:
            self._ask("commit", self._theirs, changed, list(self._returned.keys() - present.keys()))
            self._returned = present
