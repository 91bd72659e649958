"""Writes files so that a crash leaves the old content or the new, never a part."""

import itertools
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rollick.base.config_files import holds_secrets
from rollick.base.errors import InputError, RunError
from rollick.base.new_files import UNFINISHED as UNFINISHED
from rollick.base.new_files import sync_folder as sync_folder


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Reports a failure to write, such as a full disk, as the run's failure."""
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write {path}: {error.strerror or error}. Earlier checkpoints are whole; once that is "
            "fixed, `rollick resume` continues the run."
        ) from None


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Reports a failure of the file system as bad input. It is for places where no work is at stake yet."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot {action}: {error.strerror}.") from None


def write_durably(path: Path, data: bytes, *, is_private: bool = False) -> None:
    """A private file can be read by its owner alone, from its first moment."""
    if is_private:
        path.unlink(missing_ok=True)
        path.touch(mode=0o600, exist_ok=False)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def link_or_copy(source: Path, path: Path) -> None:
    """For a file that never changes."""
    try:
        os.link(source, path)
    except OSError:
        write_durably(path, source.read_bytes())


def replace_file(path: Path, data: bytes, *, is_private: bool = False) -> None:
    draft = path.with_name(f".{path.name}{UNFINISHED}")
    with writing(path):
        try:
            write_durably(draft, data, is_private=is_private)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def replace_config(path: Path, data: bytes) -> None:
    """For a local config.yaml or sweep.yaml, the only files that may hold secrets."""
    replace_file(path, data, is_private=holds_secrets(data))


def timed_names(label: str) -> Iterator[str]:
    """Names to try for a new folder: the label with the time, and then that with ever higher numbers."""
    stem = f"{label}-{time.strftime('%Y%m%d-%H%M%S')}".lstrip("-")
    return itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))


def to_json(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which NaN and infinity become null."""
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:
        finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
        return json.dumps(finite, indent=indent)


def json_bytes(value: Any) -> bytes:
    """A whole JSON file."""
    return to_json(value, indent=2).encode() + b"\n"
