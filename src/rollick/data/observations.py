"""Turns an env's observations into rows, and back."""

import math
from collections.abc import Container
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Array, Bytes, Floats, Integers
from rollick.base.errors import brief
from rollick.data import nesting
from rollick.data.descriptions import Space, summary
from rollick.data.nesting import Path

MASK_KEY = "action_mask"
LEAST_IMAGE_SIDE = 16


class Part(NamedTuple):
    """One array inside an observation, and its columns: among the pixels if it is an image, else the values."""

    path: Path
    space: Any
    start: int
    stop: int
    is_image: bool

    @property
    def label(self) -> str:
        return nesting.label("observation", self.path)

    def columns(self, values: Floats, pixels: Bytes) -> Array:
        """A view of this part in rows [row, column]."""
        return (pixels if self.is_image else values)[:, self.start : self.stop]


def is_image(space: Space) -> bool:
    """A Box of bytes up to 255 with two to four axes, of which two are long enough to be height and width."""
    if not isinstance(space, gym.Box) or space.dtype != np.uint8 or not 2 <= len(space.shape) <= 4:
        return False
    return bool(sorted(space.shape)[-2] >= LEAST_IMAGE_SIDE and space.high.size and space.high.max() == 255)


class Observations:
    """Images stay bytes. All else is float32: Discrete and MultiDiscrete values one-hot, and the rest as it is.

    A Dict's key "action_mask" is no part of either. The values end with room for the env's state, if a
    critic is to see it.
    """

    def __init__(self, space: Space, state_size: int = 0) -> None:
        self.space = space
        self.has_mask = isinstance(space, gym.Dict) and MASK_KEY in space.spaces
        self.parts: list[Part] = []
        ends = {False: 0, True: 0}  # of the values and of the pixels so far
        for path, leaf in nesting.leaves(space, "observation"):
            if path[:1] != (MASK_KEY,):
                choices = nesting.choices_of(leaf)
                image = is_image(leaf)
                size = math.prod(leaf.shape) if choices is None else int(choices.sum())
                self.parts.append(Part(path, leaf, ends[image], ends[image] + size, image))
                ends[image] += size
        self.size = ends[False] + state_size
        self.pixel_size = ends[True]
        state = gym.Box(-np.inf, np.inf, (state_size,)) if state_size else None
        self.state = state and Part(("the env's state",), state, ends[False], self.size, False)

    def encode(self, observation: Any, optional: Container[Path] = ()) -> tuple[Floats, Bytes, bool]:
        """Values and pixels of one observation or a batch, and whether it was a batch. ValueError for a misfit."""
        parts = [part for part in self.parts if part.path not in optional or _has(observation, part)]
        arrays = [_pick(observation, part) for part in parts]
        shape = parts[0].space.shape
        batched = arrays[0].ndim == len(shape) + 1 and arrays[0].shape[1:] == shape
        count = len(arrays[0]) if batched else 1
        values = np.zeros((count, self.size), np.float32)
        pixels = np.zeros((count, self.pixel_size), np.uint8)
        for part, array in zip(parts, arrays, strict=True):
            expected = (count, *part.space.shape) if batched else part.space.shape
            if array.shape != expected and not array.size == math.prod(expected) == 1:
                raise ValueError(f"{part.label} has shape {array.shape}, but its space has shape {expected}")
            _write(part, array.reshape(count, math.prod(part.space.shape)), pixels if part.is_image else values)
        return values, pixels, batched

    def decode(self, values: Floats, pixels: Bytes) -> Any:
        """One row's observation, without its mask. A Box's values have been rounded to float32."""
        arrays = {}
        for part in self.parts:
            batch = as_given(part, part.columns(values[None], pixels[None]))
            arrays[part.path] = batch[0, ...] if nesting.choices_of(part.space) is None else batch[0]
        observation = nesting.assemble(self.space, arrays.get)
        if self.has_mask:
            del observation[MASK_KEY]
        return observation

    def meaning(self) -> object:
        """Equal for two spaces exactly if a row means the same in both."""
        return [(part.path, nesting.layout(part.space), part.is_image) for part in self.parts], self.size


def _has(observation: Any, part: Part) -> bool:
    try:
        _pick(observation, part)
    except ValueError:
        return False
    return True


def _pick(observation: Any, part: Part) -> Array:
    try:
        for key in part.path:
            observation = observation[key]
        value = np.asarray(observation)
    except (KeyError, IndexError, TypeError, ValueError):
        raise ValueError(f"{part.label} is missing or is not an array, in {brief(observation)}") from None
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{part.label} is {brief(observation)}, but its space holds numbers")
    return value


def _write(part: Part, values: Array, rows: Array) -> None:
    choices = nesting.choices_of(part.space)
    if choices is None:
        with np.errstate(over="ignore", invalid="ignore"):  # a value that becomes infinite is reported as such
            rows[:, part.start : part.stop] = values
        if part.is_image and values.dtype != np.uint8 and (rows[:, part.start : part.stop] != values).any():
            raise ValueError(f"{part.label} holds {values.dtype} values that are not whole numbers from 0 to 255")
        return
    picks = values - np.ravel(part.space.start).astype(np.int64)
    if not ((picks >= 0) & (picks < choices) & (picks % 1 == 0)).all():
        raise ValueError(f"{part.label} is {brief(values.squeeze().tolist())}, outside {summary(part.space)}")
    write_one_hot(rows[:, part.start : part.stop], choices, picks.astype(np.int64))


def write_one_hot(columns: Array, choices: Integers, picks: Array) -> None:
    """`columns` are a part's, and hold zeros. `picks` [row, element] count from 0."""
    columns[np.arange(len(columns))[:, None], np.cumsum(choices) - choices + picks] = 1.0


def as_given(part: Part, columns: Array) -> Array:
    """A copy of a part's columns, with its space's shape for each row, and discrete values no longer one-hot."""
    space = part.space
    if (choices := nesting.choices_of(space)) is not None:
        picks = [one_hot.argmax(axis=1) for one_hot in np.split(columns, np.cumsum(choices)[:-1], axis=1)]
        columns = np.stack(picks, axis=1) + np.ravel(space.start).astype(np.int64)
    return columns.astype(space.dtype).reshape(len(columns), *space.shape)
