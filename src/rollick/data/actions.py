"""Turns rows of float32 into an env's actions, and its action masks into rows of flags."""

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import FLOAT32_MAX, Array, Doubles, Flags, Floats, Integers
from rollick.base.errors import brief
from rollick.data import nesting
from rollick.data.descriptions import Space
from rollick.data.nesting import Path

# Envs write "no bound" as the largest number of their dtype as often as they write infinity.
_NO_BOUND_FROM = 1e9


class ActionRange(NamedTuple):
    """A Box action is `clip(centre + radius * sample, low, high)`, for each of its values."""

    centre: Floats
    radius: Floats
    low: Floats
    high: Floats
    bounded: Array


class Actions:
    """A row holds the index from 0 of every discrete element, in the space's order, and then every Box value.

    A discrete element is a Discrete space, or one value of a MultiDiscrete or MultiBinary space. The choices of
    element i are `edges[i]` to `edges[i + 1]`, among a network's outputs and in a mask.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self._leaves = dict(nesting.leaves(space, "action"))
        self._boxes = [leaf for leaf in self._leaves.values() if isinstance(leaf, gym.Box)]
        self._columns: dict[Path, slice] = {}
        self.size = 0
        counts: list[int] = []
        for path, leaf in sorted(self._leaves.items(), key=lambda item: isinstance(item[1], gym.Box)):
            self._columns[path] = slice(self.size, self.size + math.prod(leaf.shape))
            self.size += math.prod(leaf.shape)
            counts += _choice_counts(leaf)
        self.edges: Integers = np.cumsum([0, *counts], dtype=np.int64)
        self.elements = len(counts)
        self.choices = sum(counts)
        self.box_size = self.size - self.elements
        self.outputs = self.choices + self.box_size
        """A logit for each choice, and then a mean for each Box value."""

    def range(self) -> ActionRange:
        """Samples from -1 to 1 span a value's bounds. One that lacks a bound is not scaled."""
        low = np.concatenate([[], *(np.ravel(box.low) for box in self._boxes)], dtype=np.float64)
        high = np.concatenate([[], *(np.ravel(box.high) for box in self._boxes)], dtype=np.float64)
        low = np.where(low <= -_NO_BOUND_FROM, -np.inf, np.minimum(low, FLOAT32_MAX))
        high = np.where(high >= _NO_BOUND_FROM, np.inf, np.maximum(high, -FLOAT32_MAX))
        bounded = np.isfinite(low) & np.isfinite(high)
        bottom = np.where(bounded, low, -1.0)
        top = np.where(bounded, high, 1.0)
        # With one bound, start at the nearest allowed value: otherwise every sample might be clipped alike.
        centre = np.clip((bottom + top) / 2, low, high)
        return ActionRange(*np.array([centre, (top - bottom) / 2, low, high], np.float32), bounded)  # type: ignore[call-arg]

    def decode(self, rows: Floats) -> Any:
        """A new batch of actions, nested as the space is. Each has its space's shape, dtype and bounds."""
        if () in self._leaves:
            return _decode(self.space, rows)
        return nesting.assemble(self.space, lambda path: _decode(self._leaves[path], rows[:, self._columns[path]]))

    def decode_each(self, rows: Floats) -> list[Any]:
        """Each action as its space's `sample()` would give it: a NumPy integer, or an array even of one value."""
        if () in self._leaves:
            return _each(self.space, rows)
        parts = {path: _each(leaf, rows[:, self._columns[path]]) for path, leaf in self._leaves.items()}
        by_row = [dict(zip(parts, values, strict=True)) for values in zip(*parts.values(), strict=True)]
        return [nesting.assemble(self.space, values.__getitem__) for values in by_row]

    def encode(self, action: Any, count: int | None = None) -> Doubles:
        """Rows from one action, or from a batch of `count`. Raises ValueError if it has another shape."""
        rows = np.zeros((1 if count is None else count, self.size))
        for path, leaf in self._leaves.items():
            try:
                values = np.asarray(nesting.part_at(action, path), np.float64)
                if count not in (None, 1) and values.shape[:1] != (count,):
                    raise ValueError
                values = values.reshape(len(rows), *leaf.shape) - getattr(leaf, "start", 0)
            except (LookupError, TypeError, ValueError):
                what = "action" if count is None else f"batch of {count} actions"
                raise ValueError(f"{brief(action)}, which is no {what} of {self.space}") from None
            rows[:, self._columns[path]] = values.reshape(len(rows), math.prod(leaf.shape))
        return rows

    def are_valid(self, rows: Array) -> bool:
        """Whether they are finite, and each discrete element has one of its choices. Bounds are not looked at."""
        picks = rows[:, : self.elements]
        return bool(np.isfinite(rows).all() and ((picks >= 0) & (picks < np.diff(self.edges)) & (picks % 1 == 0)).all())

    def of_choices(self, by_choice: Array, rows: Array) -> Array:
        """[row, element]: the entries of `by_choice` [row, choice] for the choices that the rows make."""
        return np.take_along_axis(by_choice, self.edges[:-1] + rows[:, : self.elements].astype(np.int64), axis=1)

    def samples_of(self, rows: Array) -> Doubles:
        """The rows' Box values, scaled so that the bounds are -1 and 1."""
        limits = self.range()
        scaled: Doubles = (rows[:, self.elements :] - limits.centre) / np.where(limits.radius > 0, limits.radius, 1.0)
        return scaled

    def log_volume(self) -> float:
        """What a log-density over `samples_of` loses in the env's own units."""
        radius = self.range().radius
        return float(np.log(radius[radius > 0]).sum())

    def encode_mask(self, mask: Any, count: int | None = None) -> Flags:
        """Flags [row, choice] from one mask, or from a batch of `count`. Raises ValueError for a misfit.

        A mask is one array with a flag for every choice, or is nested as the space is. None allows everything.
        """
        if not self.choices:
            raise ValueError("action mask does not apply to Box actions")
        if isinstance(mask, np.ndarray) and mask.ndim == 2 + (count is not None) and mask.shape[-1] == self.choices:
            mask = mask[..., -1, :] if mask.shape[-2] else mask  # a wrapper stacked it with the frames, newest last
        flags = self._flags(mask, self.space, (), count)
        if flags is None:
            batch = "" if count is None else f", for each of {count} observations"
            raise ValueError(f"action mask is {brief(mask)}; it must be {self.choices} flags of 0 or 1{batch}")
        return flags

    def _flags(self, mask: Any, space: Any, path: Path, count: int | None) -> Flags | None:
        """The flags of the part of the space at `path`, or None if the mask does not fit it."""
        size = self.choices
        if path:
            size = sum(sum(_choice_counts(leaf)) for _, leaf in nesting.leaves(space, "action"))
        if mask is None:
            return np.ones((1 if count is None else count, size), bool)
        children = nesting.children(space)
        # A batch of flat masks is a list or an array, so among batches only a tuple is taken as nested.
        is_sequence = isinstance(mask, tuple) or (count is None and isinstance(mask, list))
        if children is not None and isinstance(mask, Mapping) and mask.keys() <= dict(children).keys():
            parts = [self._flags(mask.get(key), part, (*path, key), count) for key, part in children]
        elif (whole := _array_flags(mask, size, count)) is not None and not (is_sequence and count is not None):
            return whole
        elif children is not None and is_sequence and len(mask) == len(children):
            parts = [
                self._flags(item, part, (*path, key), count) for item, (key, part) in zip(mask, children, strict=True)
            ]
        elif children is None and is_sequence:
            counts = _choice_counts(space)
            masks = list(mask)
            for _ in space.shape[1:]:
                masks = [inner for outer in masks if isinstance(outer, tuple | list | np.ndarray) for inner in outer]
            if len(masks) != len(counts):
                return whole
            parts = [_array_flags(item, choices, count) for item, choices in zip(masks, counts, strict=True)]
        else:
            return whole
        fitting = [part for part in parts if part is not None]
        return np.concatenate(fitting, axis=1) if parts and len(fitting) == len(parts) else None

    def allow_a_choice(self, masks: Flags) -> bool:
        """Whether every row leaves each discrete element something to choose."""
        return not self.elements or bool(np.logical_or.reduceat(masks, self.edges[:-1], axis=1).all())

    def first_allowed(self, masks: Flags) -> Integers:
        """Each discrete element's lowest allowed choice, as [row, element]."""
        firsts = [masks[:, start:stop].argmax(axis=1) for start, stop in itertools.pairwise(self.edges)]
        return np.array(firsts, np.int64).reshape(self.elements, len(masks)).T

    def meaning(self) -> object:
        """Equal for two spaces exactly if a row means the same in both."""
        parts = [(path, nesting.layout(leaf), isinstance(leaf, gym.Box)) for path, leaf in self._leaves.items()]
        return parts, [values.tolist() for values in self.range()]


def _choice_counts(space: Any) -> list[int]:
    if isinstance(space, gym.MultiBinary):
        return [2] * math.prod(space.shape)
    counts = nesting.choices_of(space)
    return [] if counts is None else list(counts.tolist())


def _array_flags(mask: Any, size: int, count: int | None) -> Flags | None:
    """A list of legal actions' numbers, or of logits to add, is no mask and must not pass for one."""
    with suppress(ValueError, TypeError):  # parts of uneven lengths
        array = np.asarray(mask)
        rows = 1 if count is None else count
        if array.dtype.kind in "biuf" and array.size == rows * size and (rows == 1 or len(array) == rows):
            flags: Flags = array.astype(bool).reshape(rows, size)
            if array.dtype.kind == "b" or (flags.reshape(array.shape) == array).all():
                return flags
    return None


def _decode(space: Any, rows: Floats) -> Array:
    values = rows.reshape(len(rows), *space.shape)
    if not isinstance(space, gym.Box):
        start = np.asarray(getattr(space, "start", 0), np.int64)
        return (values.astype(np.int64) + start).astype(space.dtype, copy=False)
    if space.dtype != np.float32:
        values = _nearest(values, np.dtype(space.dtype))
    # Bounds are applied in the space's own dtype, since rounding to float32 may have moved them.
    return np.minimum(np.maximum(values, space.low), space.high)


def _each(space: Any, rows: Floats) -> list[Any]:
    batch = _decode(space, rows)
    if batch.ndim == 1 and not isinstance(space, gym.Discrete):
        return [batch[row, ...] for row in range(len(batch))]
    return list(batch)


def _nearest(values: Floats, dtype: np.dtype[Any]) -> Array:
    """The nearest finite values that `dtype` has."""
    wide = values.astype(np.float64)
    if dtype.kind == "f":
        return wide.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # The largest 64-bit integers round up as floats, and would then overflow.
    whole: Array = np.rint(wide).clip(least, math.nextafter(most + 1, 0))
    return whole.astype(dtype)
