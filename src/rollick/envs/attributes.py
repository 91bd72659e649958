"""The small, plain attributes of an env and its wrappers, by which the effect of a user's method is recorded."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rollick.envs.adapters.adapter import envs_within

MAX_VALUES = 1000
"""In one attribute. A larger one is taken for data, which would be slow to compare and to store."""
Attributes = dict[str, Any]
"""By Class.name."""


def layers_of(env: Any) -> list[Any]:
    """From the outermost wrapper to the env itself."""
    layers = list(envs_within(env))
    inner = getattr(env, "unwrapped", env)
    if not layers or layers[-1] is not inner:
        layers.append(inner)
    return layers


def _is_small_and_plain(value: Any) -> bool:
    waiting = [value]
    room = MAX_VALUES
    while waiting and room >= 0:
        part = waiting.pop()
        if type(part) in (list, tuple, dict):
            room -= len(part) + 1
            waiting += [] if room < 0 else [*part, *part.values()] if isinstance(part, dict) else part
        elif isinstance(part, np.ndarray | np.generic) and part.dtype.kind in "biuf":
            room -= part.size
        elif part is not None and type(part) not in (bool, int, float, str):
            return False
    return room >= 0


def _plain_attributes(env: Any) -> Iterator[tuple[str, Any]]:
    for layer in layers_of(env):
        for name, value in getattr(layer, "__dict__", {}).items():
            if _is_small_and_plain(value):
                yield f"{type(layer).__name__}.{name}", value


def snapshot(env: Any) -> Attributes:
    return copy.deepcopy(dict(_plain_attributes(env)))


def _differences(values: Mapping[str, Any], others: Mapping[str, Any]) -> Attributes:
    return {
        key: value
        for key, value in values.items()
        if key not in others or not data_equivalence(value, others[key], exact=True)
    }


def changed_since(before: Attributes, env: Any) -> Attributes:
    return _differences(dict(_plain_attributes(env)), before)


def restore(env: Any, wanted: Attributes) -> None:
    """One that has its value already is left alone, since it may be a view of a simulator's memory."""
    layers = {type(layer).__name__: layer for layer in layers_of(env)}
    for key, value in _differences(wanted, dict(_plain_attributes(env))).items():
        owner, _, name = key.partition(".")
        if owner in layers:
            vars(layers[owner])[name] = value
