"""Finds the places in a config's values that name code. The values need not be valid."""

import copy
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rollick.base import imports
from rollick.base.config import Key
from rollick.base.passwords import FROM_VARIABLE
from rollick.base.secret_values import comparable, references
from rollick.base.trust import NamedCode

LISTS: tuple[Key, ...] = (("callbacks",), ("env", "wrappers"), ("eval", "env", "wrappers"))
"""Each entry is a name, or a section with `id` and `kwargs`."""


class _Place(NamedTuple):
    """The name of the code is `holder[slot]`."""

    key: Key
    holder: Any
    slot: str | int
    arguments: Any


def names_a_function(frozen: object) -> bool:
    """Whether a policy's `frozen` names a function, rather than a run's folder."""
    return isinstance(frozen, str) and re.fullmatch(r"(.*\.py|[\w.]+):[\w.]+", frozen) is not None


def short_for(key: Key) -> str | None:
    """The key inside this section that a bare name stands for, as `env: X` does for `env.id`."""
    if key[:1] == ("policies",) and key[2:3] in (("algo",), ("net",)):
        key = key[2:]
    if key == ("eval", "env"):
        return "id"
    if len(key) == 1:
        return {"env": "id", "algo": "name"}.get(key[0])
    is_network = key in (("net", "encoder"), ("net", "module"), ("net", "preprocessor"))
    is_rnd_encoder = key[:2] == ("algo", "rnd") and key[3:] == ("encoder",)
    return "id" if is_network or is_rnd_encoder or key[:-1] == ("net", "encoders") else None


def _places(value: Any, key: Key) -> Iterator[_Place]:
    if isinstance(value, list) and key in LISTS:
        for index, entry in enumerate(value):
            if not isinstance(entry, dict):
                yield _Place(key, value, index, {})
            elif "id" in entry:
                yield _Place(key, entry, "id", entry.get("kwargs") or {})
    if isinstance(value, dict):
        if (slot := short_for(key)) and slot in value:
            yield _Place(key, value, slot, {} if slot == "name" else value.get("kwargs") or {})
        for name, item in value.items():
            inner = (*key, str(name))
            is_frozen = len(inner) == 3 and inner[::2] == ("policies", "frozen") and names_a_function(item)
            if is_frozen or inner == ("policy_mapping",) or (short_for(inner) and not isinstance(item, dict)):
                yield _Place(inner, value, name, {})
            yield from _places(item, inner)


def named_code(values: dict[str, Any]) -> list[NamedCode]:
    """All that using these settings would import."""
    named = [NamedCode(".".join(place.key), place.holder[place.slot], place.arguments) for place in _places(values, ())]
    return [code for code in named if imports.names_code(code.name)]


def named_variables(value: Any, key: Key = ()) -> Iterator[NamedCode]:
    """All that using these settings would read. The other arguments count too: they may say where a value is sent."""
    if isinstance(value, dict):
        for name, item in value.items():
            if name == "kwargs":  # with or without an id, which another source may give
                for inner, variable in references(item, (*key, name)):
                    yield NamedCode(".".join(inner), f"{{{FROM_VARIABLE}: {variable}}}", item)
            else:
                yield from named_variables(item, (*key, str(name)))
    elif isinstance(value, list):
        for item in value:
            yield from named_variables(item, key)


def rename_code(values: dict[str, Any], rename: Callable[[str], str]) -> None:
    for place in list(_places(values, ())):
        if imports.names_code(name := place.holder[place.slot]):
            place.holder[place.slot] = rename(name)


def without_code_names(values: dict[str, Any]) -> dict[str, Any]:
    """A copy for comparing settings, in which code may have moved or been renamed, and secrets renewed."""
    return with_code_unnamed(comparable(values))


def with_code_unnamed(values: dict[str, Any]) -> dict[str, Any]:
    values = copy.deepcopy(values)
    rename_code(values, lambda _: "your code")
    return values
