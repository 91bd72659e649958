"""Finds the values of a config that stand for several, such as `{grid: [1, 2]}`, and puts one in each place."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rollick.base.config import Key, Origins, located_name
from rollick.base.errors import InputError, brief, nearest

LISTS = ("grid", "zip", "choice")
RANGES = ("uniform", "loguniform", "integer")
KINDS = LISTS + RANGES
MOST_POINTS = 10_000
_IN_OTHER_TOOLS = {"grid_search": "grid", "randint": "integer", "int": "integer", "categorical": "choice"}


class Dimension(NamedTuple):
    key: Key
    """An index in a list counts as a key."""
    kind: str
    values: Any
    """The options, or a range's two ends."""

    @property
    def name(self) -> str:
        return ".".join(self.key)

    def check(self, origins: Origins) -> None:
        values = self.values
        start = f"{located_name(self.key, origins)}:"
        if self.kind in LISTS:
            if not isinstance(values, list) or not values:
                example = f"{{{self.kind}: [1, 2]}}"
                raise InputError(f"{start} a {self.kind} is a list of values, as in {example}, not {brief(values)}.")
            if next(dimensions(values, self.key), None):
                raise InputError(f"{start} one search space cannot hold another. tune.points gives each case its own.")
            return
        what = "whole numbers" if self.kind == "integer" else "numbers"
        is_pair = isinstance(values, list) and len(values) == 2
        if not (is_pair and all(_is_number(end, self.kind == "integer") for end in values) and values[0] < values[1]):
            raise InputError(f"{start} {self.kind} takes two {what}, the lower first, not {brief(values)}.")
        if self.kind == "loguniform" and values[0] <= 0:
            raise InputError(f"{start} loguniform takes numbers above 0, not {brief(values)}.")


def _is_number(value: Any, is_whole: bool) -> bool:
    is_number = type(value) in (int, float) and abs(value) < 2**63  # which NaN is not
    return is_number and (not is_whole or value == int(value))


def is_written_as_space(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and next(iter(value)) in KINDS


def is_space(value: Any, key: Key) -> bool:
    return is_written_as_space(value) and bool(key) and not _has_users_keys(key)


def _has_users_keys(key: Key) -> bool:
    """Whether the user chooses the keys of this section. One of those may well be called grid."""
    is_section = key[-1] in ("kwargs", "policies") or key[-2:] in (("stop", "metric"), ("net", "encoders"))
    return is_section and "kwargs" not in key[:-1]


def dimensions(value: Any, key: Key = ()) -> Iterator[Dimension]:
    """In the order of the config. They are not checked."""
    if is_space(value, key):
        yield Dimension(key, *next(iter(value.items())))
    else:
        for name, item in children(value):
            yield from dimensions(item, (*key, name))


def children(value: Any) -> list[tuple[str, Any]]:
    """The items of a section by name, or of a list by index."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    return [(str(name), item) for name, item in value.items()] if isinstance(value, dict) else []


def near_misses(values: dict[str, Any], origins: Origins) -> Iterator[str]:
    """A sentence on each value that seems meant as a search space, and is none."""
    for key, value in leaves(values):
        kind = _IN_OTHER_TOOLS.get(key[-1]) or nearest(key[-1], KINDS, likeness=0.75)
        if kind and isinstance(value, list) and (within := key[:-1]) and not _has_users_keys(within):
            name = located_name(within, origins)
            yield f"{name} is no search space. For one, write {{{kind}: [...]}} with no other key."


def with_values(value: Any, chosen: Mapping[str, Any], key: Key = ()) -> Any:
    """A copy in which each space that `chosen` names is replaced."""
    if is_space(value, key):
        return chosen.get(".".join(key), value)
    if isinstance(value, dict):
        return {name: with_values(item, chosen, (*key, str(name))) for name, item in value.items()}
    if isinstance(value, list):
        return [with_values(item, chosen, (*key, str(place))) for place, item in enumerate(value)]
    return value


def leaves(values: dict[str, Any], within: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each setting with its key. A space is one."""
    for name, value in values.items():
        key = (*within, str(name))
        if isinstance(value, dict) and value and not is_space(value, key):
            yield from leaves(value, key)
        else:
            yield key, value


def check_count(count: int) -> None:
    if count > MOST_POINTS:
        raise InputError(f"The grids have {count:,} combinations, and the limit is {MOST_POINTS:,}.")
