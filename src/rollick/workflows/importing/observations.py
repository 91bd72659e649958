"""Matches each part of the env's observation to what the model was given: stacked, transposed and scaled."""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Integers
from rollick.base.errors import InputError
from rollick.data import nesting
from rollick.data.descriptions import summary
from rollick.data.observations import MASK_KEY, Part
from rollick.data.spaces import Spaces
from rollick.workflows.importing.archive import Model


class Match(NamedTuple):
    key: str | None
    """In a Dict."""
    part: Part
    columns: Integers
    """Shaped as the model's input, it has the part's column for each of its values."""
    factor: float
    """How much larger the model's input is than Rollick's, since they divide different arrays by 255."""

    def columns_for(self, shape: tuple[int, ...]) -> Integers:
        """Those that VecNormalize's statistics of this shape are for. Beneath VecFrameStack, they fit each frame."""
        frames = np.arange(self.columns.size).reshape(self.part.space.shape)
        if self.part.is_image or shape not in (self.columns.shape, frames.shape[1:]):
            raise InputError("The normalizer is for other observations than the model's, or for images.")
        return self.columns if shape == self.columns.shape else frames

    def channels(self) -> str | None:
        """The `net.encoder.channels` with which a CNN reads the part as the model's did."""
        own = np.arange(self.columns.size).reshape(self.part.space.shape)
        own = own if own.ndim > 2 else own[None]
        readings = {"first": own, "last": np.moveaxis(own, -1, -3)}
        fitting = (end for end, read in readings.items() if read.shape[-2:] == self.columns.shape[-2:])
        return next((end for end in fitting if np.array_equal(readings[end].ravel(), self.columns.ravel())), None)


def _is_an_image_to_sb3(space: Any) -> bool:
    is_bytes = isinstance(space, gym.Box) and len(space.shape) == 3 and space.dtype == np.uint8
    return bool(is_bytes and (space.low == 0).all() and (space.high == 255).all())


def _columns(part: Part, theirs: Any, frames: int) -> Integers | None:
    own = np.arange(part.stop - part.start)
    if nesting.choices_of(theirs) is not None or nesting.choices_of(part.space) is not None:
        return own if nesting.layout(theirs) == nesting.layout(part.space) else None
    own = own.reshape(part.space.shape)
    views = [own]
    if frames > 1 and own.ndim > 1:  # VecFrameStack joins the frames along the last axis, or along the channels
        views += [np.concatenate(list(own), axis) for axis in (-1, 0)]
    if _is_an_image_to_sb3(theirs):  # which takes the shortest axis for the channels
        views += [own[None]]  # a single grey frame of Atari has no axis of channels here
        views = [view.transpose(2, 0, 1) if view.ndim == 3 and np.argmin(view.shape) else view for view in views]
    return next((view for view in views if view.shape == theirs.shape), None)


def match_observations(model: Model, spaces: Spaces, frames: int) -> list[Match]:
    """In the model's order."""
    space = model.observation_space
    theirs: dict[Any, Any] = dict(space.items()) if isinstance(space, gym.Dict) else {None: space}
    if MASK_KEY in theirs:
        raise InputError(
            f'The model takes "{MASK_KEY}" as an input, and no network of Rollick\'s does. It cannot be imported.'
        )
    parts = {part.path: part for part in spaces.observations.parts}
    matches = []
    for key, leaf in theirs.items():
        part = parts.pop(() if key is None else (key,), None)
        if part is None or (columns := _columns(part, leaf, frames)) is None:
            break
        is_divided = _is_an_image_to_sb3(leaf) and model.options.get("normalize_images", True)
        matches.append(Match(key, part, columns, 255.0 ** (part.is_image - bool(is_divided))))
    if parts or len(matches) < len(theirs):
        raise InputError(
            f"The model was made for observations {summary(space)}, but this env has {summary(spaces.observation)}. "
            "Name the wrappers that it was trained with in env.wrappers, and VecFrameStack as env.frame_stack."
        )
    return matches


def check_actions(model: Model, spaces: Spaces) -> None:
    if not Spaces(spaces.observation, model.action_space).fits(spaces):
        has = "other bounds" if summary(model.action_space) == summary(spaces.action) else summary(spaces.action)
        raise InputError(f"The model was made for actions {summary(model.action_space)}, but this env has {has}.")
    if np.any(getattr(model.action_space, "start", 0)):
        raise InputError(
            "Stable-Baselines3 ignores the start of a discrete space, so the model's actions do not fit it."
        )
