"""The lock of a run's or a sweep's folder."""

import os
from contextlib import suppress
from pathlib import Path

import filelock

from rollick.base.errors import InputError, RunError
from rollick.runs import files

LOCK = ".lock"


class FolderLost(RunError):
    """The path no longer leads to the folder that was locked."""


class FolderLock:
    """It goes with the folder if that is moved, while a writer goes by the path. So writers `check` before they write.

    `kind` is run or sweep.
    """

    def __init__(self, folder: Path, kind: str) -> None:
        self._folder = folder
        self._kind = kind
        self._lock = filelock.FileLock(folder / LOCK, thread_local=False)
        self._locked_file: os.stat_result | None = None

    @property
    def is_locked(self) -> bool:
        return self._lock.is_locked

    def acquire(self) -> None:
        try:
            self._lock.acquire(blocking=False)
            # The lock keeps the file open, so no other file is given its inode.
            self._locked_file = self._locked_file or (self._folder / LOCK).stat()
        except filelock.Timeout:
            raise InputError(
                f"The {self._kind} {self._folder} is in use: another process is training it. Stop that first."
            ) from None
        except OSError as error:
            raise InputError(f"Cannot write to the {self._kind} {self._folder}: {error.strerror}.") from None

    def release(self) -> None:
        self._lock.release()

    def is_in_place(self) -> bool:
        assert self._locked_file is not None
        with files.writing(self._folder):
            try:
                return os.path.samestat(self._locked_file, (self._folder / LOCK).stat())
            except (FileNotFoundError, NotADirectoryError):
                return False

    def place(self) -> Path | None:
        """Where the folder is now. None if it was removed, or moved to another file system."""
        if self.is_in_place():
            return self._folder
        import psutil

        assert self._locked_file is not None
        with suppress(OSError, psutil.Error):
            for opened in psutil.Process().open_files():
                file = Path(opened.path)
                if file.name == LOCK and os.path.samestat(self._locked_file, file.stat()):
                    return file.parent
        return None

    def check(self) -> None:
        if not self.is_in_place():
            raise FolderLost(
                f"The folder {self._folder}, or its {LOCK}, was moved or removed while this {self._kind} was writing "
                "to it, so nothing more is written there. If it was moved, `rollick resume` continues it in its new "
                "place."
            )
