"""The numbers that an env puts in `info`, gathered over each episode."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from rollick.envs.env import Env

MOST_KEYS, DEEPEST = 256, 4
Numbers = dict[str, float]
"""Of one episode, as KEY/sum, KEY/mean and KEY/last."""
_SCALARS = (int, float, np.integer, np.floating, np.bool_)


def numbers_in(info: Mapping[Any, Any], prefix: str = "", depth: int = DEEPEST) -> Iterator[tuple[str, float]]:
    """A flag counts as 0 or 1. The keys of nested dicts are joined with dots."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.shape == ():
            value = value[()]
        if isinstance(value, _SCALARS):
            if abs(value) < 1e300 if isinstance(value, int) else math.isfinite(value):
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, dict) and depth > 1:
            yield from numbers_in(value, f"{prefix}{key}.", depth - 1)


class InfoStatistics:
    """For one episode in each env. A key's mean is over the steps that have it."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._running: list[dict[str, list[float]]] = [{} for _ in range(env.count)]

    def after_tick(self) -> None:
        if not any(infos := self._env.infos):
            return
        # A vector env may show one step in two ticks, with the same infos.
        is_shown = self._env.timestep.due.reshape(len(infos), -1).any(axis=1) & ~self._env.paused
        for index in np.flatnonzero(is_shown).tolist():
            running = self._running[index]
            for key, value in numbers_in(infos[index]):
                if (own := running.get(key)) is not None:
                    own[:] = own[0] + value, own[1] + 1, value
                elif len(running) < MOST_KEYS:
                    running[key] = [value, 1, value]

    def of(self, index: int) -> Numbers:
        return {
            f"{key}/{kind}": value
            for key, (total, count, last) in self._running[index].items()
            for kind, value in (("sum", total), ("mean", total / count), ("last", last))
        }


def by_name(episodes: Iterable[Numbers]) -> dict[str, list[float]]:
    """An episode that lacks a key has no mean; its sum and last value are 0, as for a rare success."""
    found, count = defaultdict(list), 0
    for numbers in episodes:
        count += 1
        for name, value in numbers.items():
            found[name].append(value)
    return {name: own if name.endswith("/mean") else own + [0.0] * (count - len(own)) for name, own in found.items()}


def averaged(episodes: Iterable[Numbers]) -> Numbers:
    return {name: math.fsum(own) / len(own) for name, own in by_name(episodes).items()}
