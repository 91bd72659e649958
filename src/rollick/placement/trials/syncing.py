"""Copies a trial's folder to a node that cannot see the driver's disk, and copies back what the trial writes."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rollick.base.config_files import holds_secrets
from rollick.runs import checkpoint, files


def _listing(folder: Path) -> dict[str, tuple[int, int, int]]:
    """Each file's inode, size and time of change. Hidden files are locks and unfinished writes, and are left out."""
    listing = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in [Path(parent, name) for name in names if not name.startswith(".")]:
            with suppress(FileNotFoundError):  # an old checkpoint is being removed
                stat = path.stat()
                listing[str(path.relative_to(folder))] = stat.st_ino, stat.st_size, stat.st_mtime_ns
    return listing


def _write(folder: Path, name: str, content: bytes) -> None:
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    files.write_durably(folder / name, content, is_private=name == checkpoint.CONFIG and holds_secrets(content))


def _staging_folder(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.incoming{files.UNFINISHED}")


class SyncServer:
    """An actor on the driver's node. It serves the trials' folders, and tells busy trials of an interrupt."""

    _is_interrupted = False

    def interrupt(self) -> None:
        self._is_interrupted = True

    def is_interrupted(self) -> bool:
        return self._is_interrupted

    def names(self, folder: Path) -> list[str]:
        return list(_listing(folder))

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def stage(self, folder: Path, name: str, content: bytes | str) -> None:
        """`content` may be the name of a file that is here already, since checkpoints share their replay files."""
        path = _staging_folder(folder) / name
        path.unlink(missing_ok=True)
        if isinstance(content, bytes):
            _write(_staging_folder(folder), name, content)
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            files.link_or_copy(folder / content, path)

    def commit(self, folder: Path, changed: list[str], removed: list[str]) -> None:
        """A checkpoint counts once it has its manifest, so those come last, and old checkpoints go only then."""
        (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
        for name in sorted(changed, key=lambda name: name.endswith(checkpoint.MANIFEST)):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (_staging_folder(folder) / name).replace(folder / name)
        shutil.rmtree(_staging_folder(folder), ignore_errors=True)
        for path in map(folder.joinpath, removed):
            is_rewritten = any(name.startswith(f"checkpoints/{path.parent.name}/") for name in changed)
            if path.parent.parent == folder / "checkpoints" and not is_rewritten:
                checkpoint.remove_checkpoint(path.parent)
            path.unlink(missing_ok=True)


class Syncer:
    """On a trial's node: copies the driver's folder `remote` to `local`. `call` calls a method of the `SyncServer`."""

    def __init__(self, call: Callable[..., Any], remote: Path, local: Path) -> None:
        self._call = call
        self._remote = remote
        self._local = local
        for name in call("names", remote):
            _write(local, name, call("read", remote / name))
        if local.exists():
            (local / "checkpoints").mkdir(exist_ok=True)
        self._synced = _listing(local)

    def sync_up(self) -> None:
        """Sends what has changed since the last call. If it fails, as when a file vanishes, the next sends it all."""
        present = _listing(self._local)
        synced_names = {identity: name for name, identity in self._synced.items()}
        changed = [name for name, identity in present.items() if self._synced.get(name) != identity]
        for name in changed:
            content = synced_names.get(present[name]) or (self._local / name).read_bytes()
            self._call("stage", self._remote, name, content)
        if changed:
            self._call("commit", self._remote, changed, list(self._synced.keys() - present.keys()))
            self._synced = present


@contextmanager
def repeating(function: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `function` in a thread, with pauses of `seconds`, until the block ends."""
    ended = threading.Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            with suppress(Exception):  # the next call may succeed
                function()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
