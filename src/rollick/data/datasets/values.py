"""Checks recorded numbers against their spaces, and lays them out as a chunk holds them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import FLOAT32_MAX, Array, Flags, Floats
from rollick.base.errors import InputError, count_of
from rollick.data import nesting
from rollick.data.observations import write_one_hot
from rollick.data.rounding import Changes, lost_in_float32
from rollick.data.spaces import Inputs, Spaces

CHUNK_BYTES = 4 * 2**20
# A bound such as pi moves by this share of itself when it is rounded to float32 or printed with seven digits.
_BOUND_SLACK = 1e-6

Place = Callable[[int], str]
"""The file and the row, for an index into the rows at hand."""


def rows_per_chunk(spaces: Spaces) -> int:
    row_bytes = 2 * (4 * spaces.observation_size + spaces.pixel_size + spaces.choices) + 4 * spaces.action_size + 10
    return max(1, CHUNK_BYTES // row_bytes)


def refuse_rows(bad: Flags, place: Place, problem: str) -> None:
    if bad.any():
        raise InputError(f"{place(int(bad.argmax()))}: {problem}")


class Values(NamedTuple):
    """Numbers [row, value] as a file holds them, and where they came from."""

    array: Array
    place: Place
    columns: Sequence[tuple[str, int]]  # the name of each, and how many values it gave
    offset: int = 0  # of `array` among those values

    def require(self, good: Flags, rule: str | Callable[[int], str]) -> None:
        """Reports the first value that is not `good`. A function gives the rule for the value at an index."""
        if good.all():
            return
        row, index = divmod(int(good.argmin()), good.shape[1])
        value = self.array[row, index]
        text = "NaN" if value != value else str(value).removesuffix(".0")
        must = rule if isinstance(rule, str) else rule(index)
        raise InputError(f"{self.place(row)}: {self.label(index)} is {text}, but it must be {must}.")

    def label(self, index: int) -> str:
        """What the file calls the value at this index of a row."""
        inner = index + self.offset
        for name, width in self.columns:
            if inner < width:
                return name if width == 1 else f"{name}[{inner}]"
            inner -= width
        raise IndexError(index)

    def sized(self, size: int, what: str) -> "Values":
        if self.array.shape[1] != size:
            names = [name for name, _ in self.columns]
            held = f"{names[0]} has" if len(names) == 1 else f"the columns {names[0]} to {names[-1]} have"
            raise InputError(f"{self.place(0)}: {held} {count_of(self.array.shape[1], 'value')}, but {what} {size:,}.")
        return self

    def split(self, sizes: Sequence[int]) -> list["Values"]:
        starts = np.cumsum([0, *sizes]).tolist()
        return [
            self._replace(array=self.array[:, start : start + size], offset=start)
            for start, size in zip(starts, sizes, strict=False)
        ]

    def floats(self) -> Floats:
        with np.errstate(over="ignore"):
            floats = self.array.astype(np.float32)
        if not (finite := np.isfinite(floats)).all():
            self.require(np.isfinite(self.array), "a finite number")
            self.require(finite, f"within ±{FLOAT32_MAX:.2g}, the range of float32")
        return floats

    def flags(self) -> Flags:
        self.require((self.array == 0) | (self.array == 1), "true or false (1 or 0)")
        return self.array.astype(bool)

    def choices(self, counts: Array, starts: Array) -> Array:
        """Each value's index from 0 among its choices."""
        with np.errstate(invalid="ignore"):
            picks: Array = self.array - starts.astype(np.int64)
            good = (picks >= 0) & (picks < counts) & (picks == np.floor(picks))
        self.require(good, lambda at: f"a whole number from {starts[at]} to {int(starts[at]) + counts[at] - 1}")
        return picks.astype(np.int64)


def _choices(space: Any, values: Values) -> Array:
    if isinstance(space, gym.MultiBinary):
        return values.flags()
    return values.choices(np.asarray(nesting.choices_of(space)), np.ravel(space.start))


def encode_inputs(spaces: Spaces, parts: Sequence[Values], mask: Values | None) -> Inputs:
    """`parts` are in the order of the observation's, and have their sizes."""
    inputs = spaces.blank_inputs(len(parts[0].array))
    for part, values in zip(spaces.observations.parts, parts, strict=True):
        target = part.columns(inputs.observation, inputs.pixels)
        if part.is_image:
            array = values.array
            if array.dtype != np.uint8:
                values.require((array >= 0) & (array <= 255) & (array == np.floor(array)), "a pixel from 0 to 255")
            target[:] = array
        elif (counts := nesting.choices_of(part.space)) is not None:
            write_one_hot(target, counts, _choices(part.space, values))
        else:
            target[:] = values.flags() if isinstance(part.space, gym.MultiBinary) else values.floats()
    if mask is not None:
        inputs.mask[:] = mask.sized(spaces.choices, "a mask has a flag for each choice, which makes").flags()
    return inputs


def encode_action(spaces: Spaces, parts: Sequence[Values], mask: Flags) -> Floats:
    """`parts` are in the order of the action space's arrays, and have their sizes."""
    discrete, boxes = [], []
    edges = spaces.actions.edges
    for (_, space), values in zip(nesting.leaves(spaces.action, "action"), parts, strict=True):
        if isinstance(space, gym.Box):
            boxes.append(_within_bounds(space, values))
            continue
        picks = _choices(space, values)
        firsts, edges = edges[: picks.shape[1]], edges[picks.shape[1] :]
        values.require(np.take_along_axis(mask, firsts + picks, axis=1), "a choice that the row's action mask allows")
        discrete.append(picks.astype(np.float32))
    return np.concatenate(discrete + boxes, axis=1)


def _within_bounds(space: Any, values: Values) -> Floats:
    floats = values.floats()
    low, high = np.ravel(space.low).astype(np.float64), np.ravel(space.high).astype(np.float64)
    with np.errstate(over="ignore"):
        good = (floats >= low - _BOUND_SLACK * abs(low)) & (floats <= high + _BOUND_SLACK * abs(high))
    values.require(good, lambda at: f"within the action's bounds, {low[at]:.7g} to {high[at]:.7g}")
    if space.dtype.kind != "f":
        values.require(floats == np.floor(floats), "a whole number")
    return floats.clip(low, high).astype(np.float32)


def overwrite(inputs: Inputs, rows: Array, new: Inputs) -> None:
    inputs.observation[rows], inputs.pixels[rows], inputs.mask[rows] = new


def size_of(space: Any) -> int:
    return math.prod(space.shape)


class Ranges:
    """Follows the range of each Box value in a dataset's observations, to refuse changes that float32 loses."""

    def __init__(self, spaces: Spaces) -> None:
        parts = spaces.observations.parts
        self._is_box = [isinstance(part.space, gym.Box) and not part.is_image for part in parts]
        size = sum(size_of(part.space) for part, is_box in zip(parts, self._is_box, strict=True) if is_box)
        self._low = np.full(size, np.inf)
        self._high = np.full(size, -np.inf)
        self._changes = Changes(size)
        self._rounded: list[Values] = []  # some rows that float32 may not hold, for their columns' names

    def add(self, parts: Sequence[Values]) -> None:
        """`parts` are those of `encode_inputs`, which has checked them."""
        boxes = [values for values, is_box in zip(parts, self._is_box, strict=True) if is_box]
        if all(np.can_cast(values.array.dtype, np.float32) for values in boxes):
            return
        rows = np.concatenate([values.array for values in boxes], axis=1, dtype=np.float64)
        self._low = np.minimum(self._low, rows.min(axis=0))
        self._high = np.maximum(self._high, rows.max(axis=0))
        self._changes.add(rows[:-1], rows[1:])
        self._rounded = boxes

    def check(self, name: str) -> None:
        lost = lost_in_float32(self._low, self._high) if self._rounded else None
        if lost is None:
            lost = self._changes.first_lost()
        if lost is None:
            return
        labels = [values.label(index) for values in self._rounded for index in range(values.array.shape[1])]
        raise InputError(
            f"In {name}, {labels[lost]} goes from {self._low[lost]} to {self._high[lost]}. Rollick computes in "
            "float32, which loses such small changes of a large number. Subtract the offset, or leave the value out "
            "of the observation. If its changes do not matter, set data.round_observations=true."
        )
