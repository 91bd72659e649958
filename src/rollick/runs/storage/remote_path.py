"""A file or folder in a storage, with the few operations that runs need. None of them expands wildcards."""

import os
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from rollick.runs import files
from rollick.runs.storage.store import S3_SCHEMES, StorageError, Store

_ABSENT = (FileNotFoundError, NotADirectoryError)


@dataclass(frozen=True, repr=False)
class RemotePath:
    store: Store
    parts: tuple[str, ...] = ()

    def __truediv__(self, name: str) -> "RemotePath":
        return RemotePath(self.store, (*self.parts, name))

    def __str__(self) -> str:
        return self._below(self.store.uri)

    def __repr__(self) -> str:
        return f"RemotePath({str(self)!r})"

    def _below(self, root: str) -> str:
        return "/".join([root.removesuffix("/"), *self.parts]) if self.parts else root

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> "RemotePath":
        """It never leads out of the store's URI."""
        return RemotePath(self.store, self.parts[:-1])

    @property
    def local_path(self) -> Path | None:
        """Where it is, if the storage is a folder on this machine."""
        return Path(str(self).partition("://")[2]) if self.store.is_local else None

    def _entries(self, *, deep: bool) -> dict[str, Any]:
        """By their paths from here. A folder that does not exist has none."""
        with suppress(*_ABSENT), self.store.using(f"list {self}", *_ABSENT) as (filesystem, root):
            filesystem.invalidate_cache()
            path = self._below(root)
            listed = filesystem.find(path, detail=True).values() if deep else filesystem.ls(path, detail=True)
            prefix = path.strip("/") + "/"
            named = {entry["name"].strip("/"): entry for entry in listed}
            return {name.removeprefix(prefix): entry for name, entry in named.items() if name.startswith(prefix)}
        return {}

    def check_reachable(self) -> None:
        """It need not exist yet. A name inside it is listed, since it may itself hold thousands of runs."""
        with suppress(FileNotFoundError), self.store.using(f"use {self}", FileNotFoundError) as (filesystem, root):
            filesystem.ls((self / "-")._below(root))

    def names(self) -> list[str]:
        return sorted(self._entries(deep=False))

    def sizes(self) -> dict[str, int]:
        """The files in this folder. A name that could lead elsewhere when it is joined is left out."""
        entries = {name: entry for name, entry in self._entries(deep=False).items() if _is_plain(name)}
        return {name: entry.get("size") or 0 for name, entry in entries.items() if entry["type"] != "directory"}

    def sizes_by_folder(self) -> dict[str, dict[str, int]]:
        """The `sizes` of each folder in this one."""
        if not self.store.has_buckets:  # here `find` would take a failure for an empty folder
            return {name: (self / name).sizes() for name in self.names() if _is_plain(name)}
        folders: dict[str, dict[str, int]] = {}
        for path, entry in self._entries(deep=True).items():
            folder, _, name = path.partition("/")
            if _is_plain(folder) and _is_plain(name) and entry["type"] != "directory":
                folders.setdefault(folder, {})[name] = entry.get("size") or 0
        return folders

    def size(self) -> int | None:
        """None unless it is a file."""
        with suppress(*_ABSENT), self.store.using(f"read {self}", *_ABSENT) as (filesystem, root):
            filesystem.invalidate_cache()
            entry = filesystem.info(self._below(root))
            return int(entry["size"]) if entry["type"] == "file" else None
        return None

    def read(self, most_bytes: int, start: int = 0) -> bytes | None:
        """None if it is gone. Ask for the size first: S3 refuses to read from the end of a file."""
        with suppress(*_ABSENT), self.store.using(f"read {self}", *_ABSENT) as (filesystem, root):
            return bytes(filesystem.cat_file(self._below(root), start=start, end=start + most_bytes))
        return None

    def write(self, data: bytes) -> None:
        """Readers find the old content or the new, never a part."""
        with self.store.using(f"write {self}") as (filesystem, root):
            path = self._below(root)
            if self.store.has_buckets:
                filesystem.pipe_file(path, data)
                return
            self._make_folders(filesystem, root)
            draft = (self.parent / f".{self.name}.{self.store.draft_mark}{files.UNFINISHED}")._below(root)
            if self.store.is_local:
                files.write_durably(Path(draft), data)
            else:
                filesystem.pipe_file(draft, data)
            self._move(filesystem, draft, path)

    def replace_with(self, draft: "RemotePath") -> None:
        """Moves a whole file here. It fails if that file is gone."""
        with self.store.using(f"write {self}") as (filesystem, root):
            self._make_folders(filesystem, root)
            self._move(filesystem, draft._below(root), self._below(root))

    def _move(self, filesystem: Any, source: str, path: str) -> None:
        if self.store.is_local:
            files.sync_folder(Path(source).replace(path).parent)
        elif self.store.has_buckets:
            filesystem.cp_file(source, path)
            filesystem.rm_file(source)
        else:
            _rename_over(filesystem, source, path)

    def create(self, data: bytes) -> bool:
        """Writes it unless it exists. Of two who try at once, one succeeds, on a storage that can see to that."""
        if self.size() is not None:
            return False
        try:
            with self.store.using(f"write {self}") as (filesystem, root):
                if not self.store.has_buckets:
                    filesystem.makedirs(self._below(root).rpartition("/")[0], exist_ok=True)
                if self.store.is_local:
                    with Path(self._below(root)).open("xb") as file:
                        file.write(data)
                else:
                    filesystem.pipe_file(self._below(root), data, mode="create")
        except StorageError:  # someone was first, or it knows no exclusive write, or the next write fails likewise
            if self.size() is None:
                self.write(data)
        return self.read(len(data) + 1) == data

    def append(self, data: bytes) -> bool:
        """False, with nothing written, on a storage that is not known to append reliably."""
        if not self.store.is_local and self.store.scheme not in S3_SCHEMES:
            return False
        with self.store.using(f"write {self}") as (filesystem, root), filesystem.open(self._below(root), "ab") as file:
            file.write(data)
        return True

    def copy_from(self, source: "RemotePath") -> bool:
        """Copies within the storage. False if that did not work, and the content must be sent instead."""
        with suppress(StorageError), self.store.using(f"write {self}") as (filesystem, root):
            self._make_folders(filesystem, root)
            if self.store.is_local:
                link = Path(self._below(root)).with_name(f".{secrets.token_hex(4)}{files.UNFINISHED}")
                os.link(source._below(root), link)
                link.replace(self._below(root))
                link.unlink(missing_ok=True)  # it stays if both were one file already
                return True
            with suppress(NotImplementedError):  # This is no reason to connect anew.
                filesystem.cp_file(source._below(root), self._below(root))
                return True
        return False

    def remove(self) -> None:
        with suppress(*_ABSENT), self.store.using(f"remove {self}", *_ABSENT) as (filesystem, root):
            filesystem.rm_file(self._below(root))

    def remove_empty_folder(self) -> None:
        if not self.store.has_buckets:
            with suppress(OSError), self.store.using(f"remove {self}", OSError) as (filesystem, root):
                filesystem.rmdir(self._below(root))

    def _make_folders(self, filesystem: Any, root: str) -> None:
        """Never the storage's own: if that is gone, a disk is not mounted, and files would land beneath it."""
        for depth in range(1, len(self.parts)):
            folder = RemotePath(self.store, self.parts[:depth])._below(root)
            if not self.store.has_buckets and not filesystem.isdir(folder):
                filesystem.mkdir(folder, create_parents=False)


def _rename_over(filesystem: Any, draft: str, path: str) -> None:
    """Not every rename replaces a file: some filesystems raise an error then, and WebHDFS's silently does nothing."""

    def is_renamed() -> bool:
        filesystem.invalidate_cache()
        try:
            filesystem.info(draft)  # `exists` would take any failure for a missing file
        except FileNotFoundError:
            return True
        return False

    try:
        filesystem.mv(draft, path)
    except FileNotFoundError:  # the draft has been cleared away, which is no rename
        raise
    except OSError:
        pass
    if is_renamed():
        return
    with suppress(FileNotFoundError):
        filesystem.rm_file(path)
    filesystem.mv(draft, path)
    if not is_renamed():
        raise OSError("the filesystem did not rename the file")


def _is_plain(name: str) -> bool:
    return re.fullmatch(r"\.?\w[\w.-]*", name) is not None


Place = Path | RemotePath
"""Where a run or a checkpoint is read from."""
AnyPlace = TypeVar("AnyPlace", bound=Place)
