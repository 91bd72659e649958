"""Faults in what an env shows, and in its spaces."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.errors import count_of
from rollick.data.observations import Part
from rollick.data.spaces import Spaces
from rollick.envs.env import Env
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.play import Seen, plain_envs

ENOUGH_STEPS = 200
_LEAST_IMAGE_SIDE, _MOST_CHANNELS = 16, 4
_HUGE_ACTION = 1e3
_MOST_LISTED = 8


def wrong_dtypes(layered: Env) -> Iterator[Finding]:
    """Rows have lost their dtype, so this asks an env directly. It must have been reset, and is then spent."""
    if (env := plain_envs(layered)) is None:
        return
    now, own = env.timestep, env.envs[0]
    edges = env.spaces.actions.edges
    legal = [now.mask[0, start:stop].argmax() for start, stop in itertools.pairwise(edges)]
    action = np.array([[*legal, *env.spaces.actions.range().centre]], np.float32)
    stepped = _dtypes(env.spaces, own.step(env.spaces.actions.decode_each(action)[0])[0])
    found = [stepped, _dtypes(env.spaces, own.reset(seed=1)[0])]
    for part in env.spaces.observations.parts:
        others = sorted({str(dtypes[part.path]) for dtypes in found if part.path in dtypes} - {str(part.space.dtype)})
        if others:
            is_rounded = part.space.dtype.kind == "f"
            yield Finding(
                "note" if is_rounded else "warning",
                "observation_dtype",
                f"{part.label} is {' and '.join(others)}, but its space says {part.space.dtype}.",
                f"Rollick converts it, but other tools may not: return .astype(np.{part.space.dtype}).",
            )


def _dtypes(spaces: Spaces, observation: Any) -> dict[Any, Any]:
    found = {}
    for part in spaces.observations.parts:
        value = observation
        for key in part.path:
            value = value[key]
        if isinstance(part.space, gym.Box) and isinstance(value, np.ndarray):
            found[part.path] = value.dtype
    return found


def observation_faults(spaces: Spaces, seen: Seen) -> Iterator[Finding]:
    never_changes = (seen.low == seen.high).all() and (seen.darkest == seen.brightest).all()
    if never_changes and seen.steps >= ENOUGH_STEPS:
        yield Finding(
            "warning",
            "constant_observation",
            f"The observation never changed in {seen.steps:,} steps, so a policy cannot tell one moment from another.",
            "Unless this is a bandit, build the observation anew from the present state in step and reset.",
        )
    for part in spaces.observations.parts:
        if isinstance(part.space, gym.Box):
            extremes = (seen.darkest, seen.brightest) if part.is_image else (seen.low, seen.high)
            low, high = (values[part.start : part.stop] for values in extremes)
            yield from _outside_bounds(part, low, high)
            yield from _image_faults(part, high)
            if not never_changes and seen.steps >= ENOUGH_STEPS:
                yield from _constant_values(part, low == high, seen.steps)


def _outside_bounds(part: Part, low: Any, high: Any) -> Iterator[Finding]:
    with np.errstate(over="ignore"):  # rows are float32, so the bounds are rounded as the values were
        least, most = (np.ravel(bound).astype(np.float32) for bound in (part.space.low, part.space.high))
    if len(outside := np.flatnonzero((low < least) | (high > most))):
        index = outside[0]
        value = low[index] if low[index] < least[index] else high[index]
        yield Finding(
            "warning",
            "outside_space",
            f"{part.label} left its space in {count_of(len(outside), 'place')}: value {index} was {value:g}, "
            f"and its bounds are {least[index]:g} to {most[index]:g}.",
            "Mend the value, or widen the space. Rollick does not clip observations to their bounds.",
        )


def _looks_like_an_image(shape: tuple[int, ...]) -> bool:
    sides = sorted(shape)
    return len(sides) in (3, 4) and sides[-2] >= _LEAST_IMAGE_SIDE and sides[-3] <= _MOST_CHANNELS


def _image_faults(part: Part, high: Any) -> Iterator[Finding]:
    space = part.space
    is_grey = len(space.shape) == 2 and min(space.shape) >= _LEAST_IMAGE_SIDE and space.high.max() == 255
    if part.is_image and high.max() <= 1:
        yield Finding(
            "warning",
            "image_range",
            f"{part.label} is an image from 0 to 255, but no pixel was above {high.max()}: the network sees black.",
            "If it was made from values between 0 and 1, multiply by 255 before converting to uint8.",
        )
    elif not part.is_image and (is_grey or _looks_like_an_image(space.shape)):
        yield Finding(
            "warning",
            "image_type",
            f"{part.label} has the shape of an image, but is {space.dtype} up to {space.high.max():g}. It is kept as "
            "float32, in four times the memory, and gets no CNN by default.",
            "Return bytes, in Box(0, 255, shape, np.uint8). For a grid of other values, net.encoder can name a CNN.",
        )


def _constant_values(part: Part, constant: Any, steps: int) -> Iterator[Finding]:
    """A picture or a grid has a background, so it counts only as a whole."""
    if constant.all() or (constant.any() and len(part.space.shape) < 2):
        places = np.flatnonzero(constant).tolist()
        listed = ", ".join(map(str, places[:_MOST_LISTED])) + (", ..." if places[_MOST_LISTED:] else "")
        what = part.label if constant.all() else f"{count_of(len(places), 'value')} of {part.label} (index {listed})"
        yield Finding(
            "note",
            "constant_values",
            f"{what} never changed in {steps:,} steps.",
            "That is harmless if better play changes it. Otherwise update it, or leave it out.",
        )


def action_faults(spaces: Spaces) -> Iterator[Finding]:
    _, radius, _, _, bounded = spaces.actions.range()
    if not bounded.all():
        yield Finding(
            "warning",
            "action_bounds",
            f"{count_of(int((~bounded).sum()), 'action value')} without two bounds will be explored with noise of "
            "about 1, whatever the scale that the env needs.",
            "Give the Box the bounds of the actions that make sense. Rollick scales to them.",
        )
    if (radius > _HUGE_ACTION).any():
        yield Finding(
            "warning",
            "action_bounds",
            f"An action's bounds are {2 * radius.max():g} apart, and exploration starts by spanning them.",
            "If useful actions are much smaller, narrow the Box to them.",
        )
