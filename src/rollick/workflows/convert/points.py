"""Combines a file's configs into one sweep: the keys that they share, and a point of overrides for each."""

import json
from collections.abc import Iterator
from typing import Any

from rollick.base.errors import InputError
from rollick.config.search_spaces import MOST_POINTS, is_written_as_space


def check_count(count: int, file_name: str) -> None:
    if count > MOST_POINTS:
        size = f"{count:,}" if count < 10**15 else "over 10^15"
        raise InputError(f"{file_name} holds {size} configs, and the limit is {MOST_POINTS:,}. Shorten its lists.")


def nested(dotted: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in dotted.items():
        *sections, name = key.split(".")
        place = result
        for section in sections:
            place = place.setdefault(section, {})
        place[name] = value
    return result


def _leaves(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The values by dotted key. A schedule counts as one value, and so does a section with user-chosen keys."""
    for name, value in values.items():
        is_section = isinstance(value, dict) and value and "schedule" not in value
        if is_section and name not in ("kwargs", "metric", "encoders"):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def distinct(configs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return list({json.dumps(sorted(_leaves(config))): config for config in configs}.values())


def as_one(configs: list[dict[str, Any]], seeds: int) -> dict[str, Any]:
    flat = [dict(_leaves(config)) for config in configs]
    shared = {key: value for key, value in flat[0].items() if all(key in one and one[key] == value for one in flat)}
    tune: dict[str, Any] = {"seeds": seeds} if seeds > 1 else {}
    if len(configs) > 1:
        tune["points"] = [{key: value for key, value in config.items() if key not in shared} for config in flat]
    return nested(shared) | ({"tune": tune} if tune else {})


def split_search(values: dict[str, Any], *, at_top: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
    """Splits overrides into plain ones, and those for `tune`: its own section and any search spaces."""
    plain: dict[str, Any] = {}
    searched: dict[str, Any] = {}
    for name, value in values.items():
        if (at_top and name == "tune") or is_written_as_space(value):
            searched[name] = value
        elif isinstance(value, dict) and value:
            for target, inner in zip((plain, searched), split_search(value, at_top=False), strict=True):
                if inner:
                    target[name] = inner
        else:
            plain[name] = value
    return plain, searched


def without(config: dict[str, Any], searched: dict[str, Any]) -> dict[str, Any]:
    """Removes the values that are searched over, so that a search space is not merged into a schedule."""
    return {
        name: without(value, searched[name]) if name in searched and isinstance(value, dict) else value
        for name, value in config.items()
        if not is_written_as_space(searched.get(name)) or (isinstance(value, dict) and "schedule" not in value)
    }
