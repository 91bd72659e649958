"""Files that the user asked for: each appears whole or not at all, and replaces no other."""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rollick.base.errors import InputError, RunError, brief

UNFINISHED = ".unfinished"


def checked_path(given: str | os.PathLike[str], suffixes: Sequence[str]) -> Path:
    """Refuses, before any work is done, a name that could not be written afterwards. It makes missing folders."""
    text = os.fspath(given)
    if re.match(r"\w\w+://", text):
        raise InputError(f"Cannot write {brief(text, 200)}: it is a URI. Write a local file, and copy that.")
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (never raises)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"Cannot write {brief(text, 200)}: end the name in {' or '.join(suffixes)}.")
    if os.path.lexists(path):
        raise InputError(f"{text} exists already. Choose another name, or remove it first.")
    make_room(path)
    return path


def make_room(path: Path) -> None:
    """Makes the missing folders, and tries whether a file can be written there."""
    try:
        with suppress(FileNotFoundError):
            path.lstat()  # fails for a name that is too long, or that lies below a file
        path.parent.mkdir(parents=True, exist_ok=True)
        probe = draft_for(path)
        probe.touch(exist_ok=False)
        probe.unlink()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {path}: {getattr(error, 'strerror', error)}.") from None


def draft_for(path: Path) -> Path:
    """A hidden temporary name beside `path`."""
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}{UNFINISHED}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}. No file was written.") from None


@contextmanager
def drafted(path: Path, *, may_replace: bool = False) -> Iterator[Path]:
    """A hidden name to write to. It becomes `path` unless an exception comes."""
    draft = draft_for(path)
    try:
        yield draft
        publish(draft, path, may_replace=may_replace)
    finally:
        with suppress(OSError):
            draft.unlink()


def publish(draft: Path, path: Path, *, may_replace: bool = False) -> None:
    """Gives a whole draft its name. If that has been taken meanwhile, the work is kept under another."""
    with writing(path):
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if may_replace:
            draft.replace(path)
        elif not _take_name(draft, path):
            kept = draft.rename(path.with_stem(f"{path.stem}-{secrets.token_hex(4)}"))
            raise RunError(f"{path} appeared meanwhile and was left as it is, so the result is in {kept}.")
    sync_folder(path.parent)


def _take_name(draft: Path, path: Path) -> bool:
    try:
        os.link(draft, path)  # unlike a rename, this never replaces a file
    except OSError:  # the name is taken, or the file system has no links
        if os.path.lexists(path):
            return False
        draft.rename(path)
    return True


def sync_folder(folder: Path) -> None:
    """Makes the names in a folder survive a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
