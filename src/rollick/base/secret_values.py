"""The values that a shared config lacks: those of environment variables, and the secrets that were left out."""

import copy
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from rollick.base import passwords
from rollick.base.config import Key
from rollick.base.errors import InputError, brief
from rollick.base.passwords import FROM_VARIABLE, HIDDEN, secrets_in, without_secrets


def is_reference(value: object) -> bool:
    return isinstance(value, dict) and list(value) == [FROM_VARIABLE]


def references(value: Any, key: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The name in each `{from_env_var: NAME}`, with its key."""
    if is_reference(value):
        yield key, value[FROM_VARIABLE]
    elif isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from references(item, (*key, str(name)))


def _read(name: object, key: Key) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # The name is not quoted, since a shell may have put the secret in its place.
        raise InputError(f"{'.'.join(key)}.{FROM_VARIABLE} takes the name of a variable, as in API_KEY, with no $.")
    value = os.environ.get(name)
    if not value:
        raise InputError(f"{'.'.join(key)} comes from the environment variable {brief(name)}, which is not set.")
    passwords.remember(value, ("secret",))
    return value


def _replace_references(value: Any, key: Key, replacement: Callable[[object, Key], str]) -> Any:
    """A copy with `replacement(NAME, key)` in the place of each `{from_env_var: NAME}`."""
    if is_reference(value):
        return replacement(value[FROM_VARIABLE], key)
    if isinstance(value, dict):
        return {name: _replace_references(item, (*key, str(name)), replacement) for name, item in value.items()}
    if isinstance(value, list):
        return [_replace_references(item, (*key, str(index)), replacement) for index, item in enumerate(value)]
    return copy.deepcopy(value)


def arguments_from(kwargs: dict[str, Any], section: str) -> dict[str, Any]:
    """What the user's code is called with: a copy of the `kwargs` of `section`, with the variables' values.

    They are read here, in the process that needs them, so that no config ever holds them.
    """
    key = (section, "kwargs")
    require_secrets(kwargs, key)
    passwords.remember(kwargs, key)
    return {name: _replace_references(value, (*key, str(name)), _read) for name, value in kwargs.items()}


def missing_secrets(value: Any, key: Key = ()) -> list[str]:
    """The dotted keys at which a secret has been left out."""
    return list(dict.fromkeys(".".join(path) for path, secret in secrets_in(value, key) if secret == HIDDEN))


def require_secrets(value: Any, key: Key = ()) -> None:
    missing = missing_secrets(value, key)
    if not missing:
        return
    first = missing[0]
    is_in_a_list = re.match(r"((eval\.)?env\.wrappers|callbacks)\.", first)
    how = f"as in {first}=..., or as {first}.{FROM_VARIABLE}=NAME to read it from an environment variable"
    if is_in_a_list:
        how = f"within the whole list, as in {is_in_a_list[1]}=[...]"
    raise InputError(
        f"The secret in {' and '.join(missing)} is missing: only the config.yaml where a run was made holds it, and "
        f"checkpoints and storage have {HIDDEN}. Give the whole value again, {how}."
    )


def _stands_for(shared: Any, complete: Any, key: Key) -> bool:
    """Whether `complete`, or the variable that it names, holds what is hidden in `shared`."""
    if is_reference(complete):
        complete = os.environ.get(str(complete[FROM_VARIABLE]), HIDDEN)
    return bool(without_secrets(complete, key) == shared)


def filled_in(shared: Any, source: Any, key: Key = ()) -> Any:
    """`shared`, with each value that lacks a secret taken from `source`, if that differs in nothing else.

    So a password is never put into another address than its complete.
    """
    if isinstance(shared, dict) and isinstance(source, dict):
        return {name: filled_in(item, source.get(name), (*key, str(name))) for name, item in shared.items()}
    if missing_secrets(shared, key) and _stands_for(shared, source, key):
        return source
    if isinstance(shared, list) and isinstance(source, list) and len(shared) == len(source):
        return [filled_in(item, complete, key) for item, complete in zip(shared, source, strict=True)]
    return shared


def with_secrets_of(earlier: Any, later: Any) -> Any:
    """For comparing two configs: a secret that is given again, or has been renewed, is no change."""
    return filled_in(without_secrets(earlier), later)


def comparable(value: Any) -> Any:
    """A copy that is the same whatever the secrets are, and whichever variables hold them."""
    return without_secrets(_replace_references(value, (), lambda *_: HIDDEN))
