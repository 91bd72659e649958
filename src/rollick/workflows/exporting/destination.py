"""The exported file's place: it appears whole or not at all, and replaces nothing."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from rollick.base.errors import InputError, RunError, brief
from rollick.runs import files
from rollick.runs.storage import uris


def checked_destination(file: str | os.PathLike[str]) -> Path:
    """Refuses a bad place before any work is done."""
    text = os.fspath(file)
    if uris.is_uri(text):
        raise InputError("The exported file cannot be a URI. Export to a local file, and copy that.")
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (never raises)
    if path.suffix.lower() != ".onnx" or "\0" in text:
        raise InputError(f"Cannot export to {brief(text, 200)}: name a file that ends in .onnx, after the run.")
    try:
        with suppress(FileNotFoundError):
            path.lstat()
            raise InputError(f"{text} exists already. Choose another name, or remove it first.")
        (draft := _draft_for(path)).touch(exist_ok=False)
        draft.unlink()
    except OSError as error:
        reason = f"there is no folder {path.parent}" if isinstance(error, FileNotFoundError) else error.strerror
        raise InputError(f"Cannot export to {text}: {reason}.") from None
    return path


def _draft_for(path: Path) -> Path:
    return path.with_name(f".{path.name[:40]}.{secrets.token_hex(4)}{files.UNFINISHED}")


def write_new(path: Path, data: bytes) -> None:
    draft = _draft_for(path)
    try:
        files.write_durably(draft, data)
        try:
            os.link(draft, path)  # unlike a rename, this never replaces a file
        except OSError:  # the name is taken, or the file system has no links
            if os.path.lexists(path):
                raise InputError(f"{path} appeared during the export, and was left as it is.") from None
            draft.rename(path)
    except OSError as error:
        raise RunError(f"Cannot write {path}: {error.strerror or error}. No file was written.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    files.sync_folder(path.parent)
