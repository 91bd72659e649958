"""The numbers that an env puts in `info`, gathered over each episode."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rollick.envs.env import Env

_MAX_KEYS = 256
_MAX_LOGGED_KEYS = 64
_MAX_DEPTH = 4
_SUCCESS_KEYS = ("is_success", "success")
Numbers = dict[str, float]
"""Of one episode, as KEY/sum, KEY/mean and KEY/last."""
_SCALARS = (int, float, np.integer, np.floating, np.bool_)


def numbers_in(info: Mapping[Any, Any], prefix: str = "", depth: int = _MAX_DEPTH) -> Iterator[tuple[str, float]]:
    """A flag counts as 0 or 1. The keys of nested dicts are joined with dots."""
    for key, value in info.items():
        if isinstance(value, np.ndarray) and value.shape == ():
            value = value[()]
        if isinstance(value, _SCALARS):
            is_finite = abs(value) < 1e300 if isinstance(value, int) else math.isfinite(value)
            if is_finite:
                yield f"{prefix}{key}", float(value)
        elif isinstance(value, dict) and depth > 1:
            yield from numbers_in(value, f"{prefix}{key}.", depth - 1)


def last_numbers(info: Mapping[Any, Any]) -> Numbers:
    """What training keeps of an episode's last info."""
    if not info:
        return {}
    success = {key: info[key] for key in _SUCCESS_KEYS if key in info}  # first, so that the limit spares it
    return dict(itertools.islice(numbers_in(success | dict(info)), _MAX_LOGGED_KEYS))


class RecentNumbers:
    """The `last_numbers` of the latest episodes, as metrics. An episode that lacks a key counts as 0."""

    def __init__(self, episodes: int) -> None:
        self.recent: deque[Numbers] = deque(maxlen=episodes)
        self.metrics: dict[str, float] = {}

    def add(self, episodes: Sequence[Numbers]) -> None:
        self.recent.extend(episodes)
        if not episodes or not (self.metrics or any(episodes)):
            return
        keys = dict.fromkeys(key for numbers in self.recent for key in numbers)
        means = {
            key: math.fsum(numbers.get(key, 0.0) for numbers in self.recent) / len(self.recent)
            for key in itertools.islice(keys, _MAX_LOGGED_KEYS)
        }
        # A key that has become rare stays, at 0.
        self.metrics = dict.fromkeys(itertools.islice(self.metrics, _MAX_LOGGED_KEYS), 0.0)
        self.metrics |= {f"info/{key}/last": mean for key, mean in means.items()}
        if success := next((name for key in _SUCCESS_KEYS if (name := f"info/{key}/last") in self.metrics), None):
            self.metrics["success_rate"] = self.metrics[success]

    def state_dict(self) -> dict[str, Any]:
        return {"recent": list(self.recent), "metrics": self.metrics}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.recent.extend(state["recent"])
        self.metrics = dict(state["metrics"])


class InfoStatistics:
    """For one episode in each env. A key's mean is over the steps that have it."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._running: list[dict[str, tuple[float, int, float]]] = [{} for _ in range(env.count)]

    def after_tick(self) -> None:
        if not any(infos := self._env.infos):
            return
        # A vector env may show one step in two ticks, with the same infos.
        is_shown = self._env.timestep.due.reshape(len(infos), -1).any(axis=1) & ~self._env.paused
        for index in np.flatnonzero(is_shown).tolist():
            running = self._running[index]
            for key, value in numbers_in(infos[index]):
                if key in running or len(running) < _MAX_KEYS:
                    total, count, _ = running.get(key, (0.0, 0, 0.0))
                    running[key] = total + value, count + 1, value

    def of(self, index: int) -> Numbers:
        return {
            f"{key}/{kind}": value
            for key, (total, count, last) in self._running[index].items()
            for kind, value in (("sum", total), ("mean", total / count), ("last", last))
        }


def by_name(episodes: Iterable[Numbers]) -> dict[str, list[float]]:
    """An episode that lacks a key has no mean; its sum and last value are 0, as for a rare success."""
    episodes = list(episodes)
    names = dict.fromkeys(name for numbers in episodes for name in numbers)
    return {
        name: [numbers.get(name, 0.0) for numbers in episodes if name in numbers or not name.endswith("/mean")]
        for name in names
    }


def averaged(episodes: Iterable[Numbers]) -> Numbers:
    return {name: math.fsum(values) / len(values) for name, values in by_name(episodes).items()}
