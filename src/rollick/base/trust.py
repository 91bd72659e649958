"""The rule on code named in a stored run: it is imported only if this user made the run, or says so.

Making a run leaves a mark outside the run folder for each piece of code that it names: a hash of the run's
id, the name and its arguments. A run from elsewhere, or one whose names were edited, has no such mark.
An address or an environment variable that a run names is treated alike, since it could take the user's tokens.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from rollick.base.errors import InputError, brief, warn
from rollick.base.passwords import HIDDEN, secrets_in, without_secrets


class NamedCode(NamedTuple):
    key: str
    name: str
    arguments: Any


def _mark(run_id: str, code: NamedCode) -> Path:
    folder = os.environ.get("ROLLICK_STATE_DIR") or platformdirs.user_state_dir("rollick")
    digest = hashlib.sha256(json.dumps([run_id, *code]).encode()).hexdigest()
    return Path(folder) / "trusted" / digest


def _marks(run_id: str, code: NamedCode) -> list[Path]:
    """Each secret has its own, since a checkpoint's config lacks them, or gets those that the run has now."""
    values = [code.name, code.arguments]
    secrets = [NamedCode(code.key, secret, key) for key, secret in secrets_in(values) if secret != HIDDEN]
    return [_mark(run_id, piece) for piece in (NamedCode(code.key, *without_secrets(values)), *secrets)]


def _is_known(run_id: str, code: NamedCode) -> bool:
    """A run of format 1 has one mark, made with its secrets."""
    return any(all(map(os.path.exists, marks)) for marks in (_marks(run_id, code), [_mark(run_id, code)]))


def remember(run_id: str, code: Iterable[NamedCode]) -> None:
    """Records that this user named this code for this run."""
    try:
        for piece in code:
            for mark in _marks(run_id, piece):
                mark.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                mark.touch()
    except OSError as error:
        warn(f"Cannot record this run as yours ({error}), so reopening it will need --trust-code.")


def require(run_id: str, code: Iterable[NamedCode], source: str) -> None:
    """Refuses any of `code` that `remember` has not seen for this run."""
    unknown = [piece for piece in code if not _is_known(run_id, piece)]
    if unknown:
        listed = "".join(f"\n  {piece.key}: {brief(piece.name, 200)}" for piece in unknown)
        raise InputError(
            f"{source} names code to import, an address to contact or a variable to read, and you did not make this "
            f"run on this machine with it:{listed}\nIf you trust it, pass --trust-code (in Python, trust_code=True), "
            f"or name it yourself, as in {unknown[0].key}=..."
        )
