"""Files that an evaluation writes: each appears whole or not at all, and replaces no other."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rollick.base.errors import InputError, RunError
from rollick.runs.files import UNFINISHED


def checked_path(given: str | os.PathLike[str], flag: str, suffixes: Sequence[str]) -> Path:
    """Refuses, before anything is played, a name that could not be written afterwards."""
    path = Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (never raises)
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag}: end the name {os.fspath(given)} in {' or '.join(suffixes)}.")
    if os.path.lexists(path):
        raise InputError(f"{os.fspath(given)} exists already. Choose another name, or remove it first.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (probe := _draft_for(path)).touch()
        probe.unlink()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot write {os.fspath(given)}: {getattr(error, 'strerror', error)}.") from None
    return path


def _draft_for(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}{UNFINISHED}")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}.") from None


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """A hidden name to write to. It becomes `path` unless an exception comes."""
    draft = _draft_for(path)
    try:
        yield draft
        with writing(path):
            if os.path.lexists(path):
                kept = draft.rename(path.with_stem(f"{path.stem}-{secrets.token_hex(4)}"))
                raise RunError(f"{path} appeared during the evaluation, so the result is in {kept}.")
            draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
