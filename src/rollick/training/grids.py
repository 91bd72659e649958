"""Settings whose value is `{grid: [...]}` stand for each of those values in turn."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from rollick.base.config import Key
from rollick.base.errors import InputError, brief
from rollick.training.layers import Layer, from_mapping

GRID, MOST_POINTS = "grid", 10_000


def _is_grid(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == [GRID]


def leaves(values: dict[str, Any], within: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Each setting with its key. A grid is one."""
    for name, value in values.items():
        if isinstance(value, dict) and value and not _is_grid(value):
            yield from leaves(value, (*within, str(name)))
        else:
            yield (*within, str(name)), value


def has_grid(settings: Layer) -> bool:
    return any(_is_grid(value) for _, value in leaves(settings.values))


def _with_choices(value: Any, key: Key, chosen: dict[Key, Any]) -> Any:
    if key in chosen:
        return chosen[key]
    if not isinstance(value, dict):
        return value
    return {name: _with_choices(item, (*key, str(name)), chosen) for name, item in value.items()}


def points(settings: Layer) -> list[Layer]:
    """Every combination. The last grid varies fastest."""
    grids = {key: value[GRID] for key, value in leaves(settings.values) if _is_grid(value)}
    if not grids:
        return [settings]
    for key, values in grids.items():
        if not isinstance(values, list) or not values:
            raise InputError(
                f"{'.'.join(key)}: a grid is a list of values, as in {{grid: [1, 2]}}, not {brief(values)}."
            )
    if (count := math.prod(map(len, grids.values()))) > MOST_POINTS:
        raise InputError(f"The grids have {count:,} combinations, and the limit is {MOST_POINTS:,}.")
    choices = (dict(zip(grids, values, strict=True)) for values in itertools.product(*grids.values()))
    return [from_mapping(_with_choices(settings.values, (), chosen)) for chosen in choices]
