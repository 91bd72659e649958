"""Inputs like those that a policy has seen, made up from its spaces and its normaliser. They need no env."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import FLOAT32_MAX, Array, Doubles, Flags
from rollick.data import nesting
from rollick.data.actions import Actions
from rollick.data.observations import Part
from rollick.policies.moments import CLIP
from rollick.policies.normaliser import Normaliser

_OUTLIER_SHARE = 0.02
# Envs give wide bounds to values that stay small, so bounds that are further apart say nothing of a value's size.
_WIDEST_TELLING_RANGE = 1e4


def sample_part(part: Part, normaliser: Normaliser, rows: int, random: np.random.Generator) -> Array:
    """A batch of one array of the observation, within its space."""
    space = part.space
    choices = nesting.choices_of(space)
    if choices is not None:
        values: Any = np.ravel(space.start).astype(np.int64) + random.integers(choices, size=(rows, len(choices)))
    elif isinstance(space, gym.MultiBinary):
        values = random.integers(2, size=(rows, part.stop - part.start))
    else:
        values = _sample_box(part, normaliser, rows, random)
    return np.asarray(values).reshape(rows, *space.shape)


def _sample_box(part: Part, normaliser: Normaliser, rows: int, random: np.random.Generator) -> Array:
    shape = rows, part.stop - part.start
    bounds = part.space.low, part.space.high
    low, high = (np.ravel(bound).astype(np.float64).clip(-FLOAT32_MAX, FLOAT32_MAX) for bound in bounds)
    if part.is_image:  # of differing brightness and contrast, since a CNN sees all plain noise alike
        dark, bright = random.uniform(0, 255, (2, rows, 1))
        pixels: Doubles = np.rint(dark + (bright - dark) * random.random(shape, np.float32)).clip(low, high)
        return pixels.astype(np.uint8)
    if normaliser.fitted:  # and a few so far out that they are clipped
        mean, deviation = (each[part.start : part.stop] for each in normaliser.shift_and_scale())
        reach = np.where(random.random(shape) < _OUTLIER_SHARE, 2 * CLIP, 1)
        values = mean + deviation * reach * random.standard_normal(shape)
    else:
        near_zero = np.clip(0, low, high) + random.standard_normal(shape)
        values = np.where(high - low <= _WIDEST_TELLING_RANGE, low + (high - low) * random.random(shape), near_zero)
    return np.clip(values if part.space.dtype.kind == "f" else np.rint(values), low, high).astype(np.float32)


def sample_masks(actions: Actions, rows: int, random: np.random.Generator) -> Flags:
    """From sparse to full. Each leaves every element a choice."""
    masks = random.random((rows, actions.choices)) < random.random((rows, 1))
    for start, stop in itertools.pairwise(actions.edges):
        masks[np.arange(rows), random.integers(start, stop, rows)] = True
    return masks
