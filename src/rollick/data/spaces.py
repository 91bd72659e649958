"""Turns an env's observations into rows of float32, and rows of float32 into its actions."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import FLOAT32_MAX, Array, Floats
from rollick.base.errors import InputError, brief

Space = gym.Space[Any]
_ARRAY_SPACES = (gym.Box, gym.Discrete, gym.MultiDiscrete, gym.MultiBinary)
# Envs write "no bound" as the largest number of their dtype as often as they write infinity.
_NO_BOUND_FROM = 1e9


class _Part(NamedTuple):
    """One array inside an observation, and its columns in a row."""

    path: tuple[Any, ...]
    space: Any
    start: int
    stop: int

    @property
    def label(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)


class ActionRange(NamedTuple):
    """A Box action is `clip(centre + radius * sample, low, high)`, for each of its values."""

    centre: Floats
    radius: Floats
    low: Floats
    high: Floats
    bounded: Array


class Spaces:
    """One agent's observation and action space.

    In a row, Box and MultiBinary values stand as they are, and Discrete and MultiDiscrete values are one-hot.
    A Discrete action is its index from 0, and a Box action is its values.
    """

    def __init__(self, observation: Space, action: Space) -> None:
        self.observation, self.action = observation, action
        self._parts: list[_Part] = []
        self.observation_size = 0
        for path, space in _leaves(observation, ()):
            start = self.observation_size
            self.observation_size += _flat_size(space)
            self._parts.append(_Part(path, space, start, self.observation_size))
        if not isinstance(action, gym.Discrete | gym.Box):
            raise InputError(
                f"The env's action space is {summary(action)}, and {type(action).__name__} actions are not "
                "supported. Use Discrete or Box actions, through a gymnasium.ActionWrapper if need be."
            )
        self.choices = int(action.n) if isinstance(action, gym.Discrete) else 0
        """How many Discrete actions there are; 0 for Box actions."""
        self.action_size = math.prod(action.shape or ())
        if not self.observation_size or not self.action_size:
            raise InputError(f"The env's spaces hold no values: {self}.")

    def __str__(self) -> str:
        return f"observations {summary(self.observation)}, actions {summary(self.action)}"

    def action_range(self) -> ActionRange:
        """Samples from -1 to 1 span a value's bounds. One that lacks a bound is not scaled."""
        if not isinstance(self.action, gym.Box):
            return ActionRange(*np.zeros((4, 1), np.float32), np.zeros(1, bool))  # type: ignore[call-arg]
        low, high = (np.ravel(bound).astype(np.float64) for bound in (self.action.low, self.action.high))
        low[low <= -_NO_BOUND_FROM], high[high >= _NO_BOUND_FROM] = -np.inf, np.inf
        low, high = np.minimum(low, FLOAT32_MAX), np.maximum(high, -FLOAT32_MAX)
        bounded = np.isfinite(low) & np.isfinite(high)
        bottom, top = np.where(bounded, low, -1.0), np.where(bounded, high, 1.0)
        # With one bound, start at the nearest allowed value: otherwise every sample might be clipped alike.
        centre = np.clip((bottom + top) / 2, low, high)
        return ActionRange(*np.array([centre, (top - bottom) / 2, low, high], np.float32), bounded)  # type: ignore[call-arg]

    def encode(self, observation: Any) -> tuple[Floats, bool]:
        """Rows for one observation or a batch, and whether it was a batch. Raises ValueError for a misfit."""
        values = [_pick(observation, part) for part in self._parts]
        shape = self._parts[0].space.shape
        batched = values[0].ndim == len(shape) + 1 and values[0].shape[1:] == shape
        rows = np.zeros((len(values[0]) if batched else 1, self.observation_size), np.float32)
        for part, value in zip(self._parts, values, strict=True):
            expected = (len(rows), *part.space.shape) if batched else part.space.shape
            if value.shape != expected and not value.size == math.prod(expected) == 1:
                raise ValueError(f"{part.label} has shape {value.shape}, but its space has shape {expected}")
            _write(part, value.reshape(len(rows), math.prod(part.space.shape)), rows)
        return rows, batched

    def decode(self, actions: Floats) -> Array:
        """A new batch of actions, each with the space's shape and dtype and within its bounds."""
        space: Any = self.action
        if isinstance(space, gym.Discrete):
            return (actions[:, 0].astype(np.int64) + int(space.start)).astype(space.dtype, copy=False)
        values = actions.reshape(len(actions), *space.shape)
        if space.dtype != np.float32:
            values = _nearest(values, space.dtype)
        # Bounds are applied in the space's own dtype, since rounding to float32 may have moved them.
        return np.minimum(np.maximum(values, space.low), space.high)  # type: ignore[no-any-return]

    def describe(self) -> dict[str, Any]:
        """Both spaces as JSON values."""
        return {"observation": _describe(self.observation), "action": _describe(self.action)}

    @classmethod
    def from_description(cls, description: dict[str, Any]) -> "Spaces":
        return cls(_build(description["observation"]), _build(description["action"]))

    def fits(self, other: "Spaces") -> bool:
        """Whether a policy for these spaces means the same in `other`. Observation bounds may differ."""
        return self._meaning == other._meaning

    def check_fits(self, other: "Spaces", what: str) -> None:
        if not self.fits(other):
            found = "other action bounds, or another order of values" if str(self) == str(other) else other
            raise InputError(f"{what} was made for {self}, but this env has {found}.")

    @functools.cached_property
    def _meaning(self) -> object:
        parts = [(part.path, _layout(part.space)) for part in self._parts]
        return parts, _layout(self.action), [values.tolist() for values in self.action_range()]


def summary(space: Space) -> str:
    """A short text for a space, whatever its size."""
    if isinstance(space, gym.Box):
        limits = f", {space.low.min():g} to {space.high.max():g}" if space.low.size else ""
        return f"Box({'x'.join(map(str, space.shape)) or 'scalar'}{limits})"
    if isinstance(space, gym.Dict):
        return f"Dict({', '.join(f'{key}: {summary(part)}' for key, part in space.items())})"
    if isinstance(space, gym.Tuple):
        return f"Tuple({', '.join(map(summary, space.spaces))})"
    return brief(space, 80)


def _leaves(space: Space, path: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, gym.Dict | gym.Tuple):
        for key, part in space.items() if isinstance(space, gym.Dict) else enumerate(space.spaces):
            yield from _leaves(part, (*path, key))
    elif isinstance(space, _ARRAY_SPACES):
        yield path, space
    else:
        raise InputError(
            f"The env's {_Part(path, space, 0, 0).label} space is {brief(space)}, and {type(space).__name__} "
            "is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them."
        )


def _choices(space: Any) -> Array | None:
    return np.ravel(space.n) if isinstance(space, gym.Discrete) else getattr(space, "nvec", None)


def _layout(space: Any) -> object:
    choices = _choices(space)
    return space.shape, None if choices is None else (np.ravel(choices).tolist(), np.ravel(space.start).tolist())


def _flat_size(space: Any) -> int:
    choices = _choices(space)
    return math.prod(space.shape) if choices is None else int(choices.sum(dtype=np.int64))


def _pick(observation: Any, part: _Part) -> Array:
    try:
        for key in part.path:
            observation = observation[key]
        value = np.asarray(observation)
    except (KeyError, IndexError, TypeError, ValueError):
        raise ValueError(f"{part.label} is missing or is not an array, in {brief(observation)}") from None
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{part.label} is {brief(observation)}, but its space holds numbers")
    return value


def _write(part: _Part, values: Array, rows: Floats) -> None:
    choices = _choices(part.space)
    if choices is None:
        with np.errstate(over="ignore"):  # it becomes infinite, and is reported as such
            rows[:, part.start : part.stop] = values
        return
    choices = np.ravel(choices).astype(np.int64)
    picks = values - np.ravel(part.space.start).astype(np.int64)
    if not ((picks >= 0) & (picks < choices) & (picks % 1 == 0)).all():
        raise ValueError(f"{part.label} is {brief(values.squeeze().tolist())}, outside {summary(part.space)}")
    rows[np.arange(len(rows))[:, None], part.start + np.cumsum(choices) - choices + picks.astype(np.int64)] = 1.0


def _nearest(values: Floats, dtype: np.dtype[Any]) -> Array:
    """The nearest finite values that `dtype` has."""
    wide = values.astype(np.float64)
    if dtype.kind == "f":
        return wide.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The largest 64-bit integers round up as floats, and would then overflow.
    whole: Array = np.rint(wide).clip(least, math.nextafter(most + 1, 0))
    return whole.astype(dtype)


def _bounds(values: Array) -> list[Any]:
    """One value if all are equal. JSON has no infinity, so that is the text "inf"."""
    flat = np.ravel(values)
    listed = flat[:1].tolist() if (flat == flat[:1]).all() else flat.tolist()
    return [value if math.isfinite(value) else str(value) for value in listed]


def _describe(space: Any) -> dict[str, Any]:
    if isinstance(space, gym.Dict):
        return {"type": "Dict", "items": [[key, _describe(part)] for key, part in space.items()]}
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "items": [_describe(part) for part in space.spaces]}
    if isinstance(space, gym.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    dtype = str(space.dtype)
    if isinstance(space, gym.Box):
        bounds = {"low": _bounds(space.low), "high": _bounds(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
    if isinstance(space, gym.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), "dtype": dtype}


def _key(stored: Any) -> Any:
    """JSON turns a Dict's tuple keys into lists."""
    return tuple(map(_key, stored)) if isinstance(stored, list) else stored


def _build(description: dict[str, Any]) -> Space:
    match description["type"]:
        case "Dict":
            return gym.Dict([(_key(key), _build(part)) for key, part in description["items"]])
        case "Tuple":
            return gym.Tuple(map(_build, description["items"]))
        case "MultiBinary":
            sizes = description["shape"]
            return gym.MultiBinary(sizes[0] if len(sizes) == 1 else sizes)
        case "Discrete":
            return gym.Discrete(description["n"], start=description["start"], dtype=description["dtype"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(description["n"], description["dtype"], start=description["start"])
        case "Box":
            shape, dtype = tuple(description["shape"]), description["dtype"]
            low, high = (np.resize(np.array(description[side], dtype), shape) for side in ("low", "high"))
            return gym.Box(low, high, shape, dtype)
    raise ValueError(f"unknown space {description['type']!r}")
