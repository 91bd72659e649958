"""A stored config.yaml or sweep.yaml has two forms: the local one, with its secrets, and the one that is shared."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base import yaml_text
from rollick.base.errors import InputError
from rollick.base.passwords import may_hold_secrets, without_secrets
from rollick.base.secret_values import filled_in, missing_secrets


def _parse(data: bytes) -> yaml_text.Document:
    return yaml_text.parse(data.decode(errors="replace"), "The stored config")


def shared_form(data: bytes) -> bytes:
    """The same bytes, unless they hold a secret."""
    if not may_hold_secrets(data.decode(errors="replace")):  # parsing is slow
        return data
    values = _parse(data).value
    shared = without_secrets(values)
    has_changed = repr(shared) != repr(values)  # compared as text, since NaN does not equal itself
    return yaml_text.dump(shared).encode() if has_changed and isinstance(shared, dict) else data


def holds_secrets(data: bytes) -> bool:
    try:
        return shared_form(data) != data
    except InputError:  # a damaged config may hold some
        return True


def with_local_secrets(shared: Any, local: Path) -> Any:
    """`shared`, with the secrets that the file `local` has for it. Those that it lacks are asked for when needed."""
    if missing_secrets(shared):
        with suppress(InputError):
            return filled_in(shared, yaml_text.read_file(local).value)
    return shared


def local_form(data: bytes, local: Path) -> bytes:
    """A config that was fetched to replace the file `local`, with the secrets that this has for it."""
    with suppress(InputError):
        document = _parse(data)
        # Format 1 stored the texts None and NaN without quotes, and the folder may no longer tell its format.
        if isinstance(document.value, dict) and (document.unquoted or missing_secrets(document.value)):
            return yaml_text.dump(with_local_secrets(document.value, local)).encode()
    return data
