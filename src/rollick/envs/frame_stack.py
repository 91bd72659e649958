"""Stacks an Env's latest observations, as Gymnasium's FrameStackObservation does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Floats
from rollick.base.errors import InputError
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Spaces
from rollick.envs.env import Env
from rollick.envs.env_wrapper import EnvWrapper


def stacked(spaces: Spaces, frames: int) -> Spaces:
    """The spaces in which every array but the mask has a new first axis, the oldest frame first."""
    if frames == 1:
        return spaces
    for part in spaces.observations.parts:
        if part.is_image and len(part.space.shape) == 4:
            raise InputError(f"{part.label} is a stack of images already. Leave out env.frame_stack.")
    space = spaces.observation
    if not isinstance(space, gym.Dict):
        return Spaces(_stack(space, frames), spaces.action)
    parts = [(key, part if key == MASK_KEY else _stack(part, frames)) for key, part in space.items()]
    return Spaces(gym.Dict(parts), spaces.action)


def _stack(space: Any, frames: int) -> gym.Space[Any]:
    def repeated(values: Any) -> Any:
        return np.stack([values] * frames)

    if isinstance(space, gym.Dict):
        return gym.Dict([(key, _stack(part, frames)) for key, part in space.items()])
    if isinstance(space, gym.Tuple):
        return gym.Tuple(_stack(part, frames) for part in space.spaces)
    if isinstance(space, gym.Box):
        dtype: Any = space.dtype
        return gym.Box(repeated(space.low), repeated(space.high), dtype=dtype)
    if isinstance(space, gym.MultiBinary):
        return gym.MultiBinary((frames, *space.shape))
    choices = space.n if isinstance(space, gym.Discrete) else space.nvec
    return gym.MultiDiscrete(repeated(choices), space.dtype, start=repeated(space.start))


class FrameStack(EnvWrapper):
    """A frame is added whenever a slot is due. An episode starts with copies of its first one."""

    def __init__(self, inner: Env, frames: int) -> None:
        super().__init__(inner, stacked(inner.spaces, frames), replaced=("observation", "pixels"))
        self._parts = []
        for single, part in zip(inner.spaces.observations.parts, self.spaces.observations.parts, strict=True):
            newest = single.columns(inner.timestep.observation, inner.timestep.pixels)
            columns = part.columns(self.timestep.observation, self.timestep.pixels)
            self._parts.append((newest, columns.reshape(self.slots, frames, newest.shape[1])))

    def reset(self, seeds: Sequence[int]) -> None:
        self.inner.reset(seeds)
        self._check_inner()
        for newest, stack in self._parts:
            stack[:] = newest[:, None]

    def step(self, action: Floats) -> None:
        self.inner.step(action)
        self._check_inner()
        now = self.timestep
        due = slice(None) if now.due.all() else now.due.nonzero()[0]
        starting = (now.first & now.due).nonzero()[0]
        for newest, stack in self._parts:
            stack[due, :-1] = stack[due, 1:]
            stack[due, -1] = newest[due]
            if len(starting):
                stack[starting] = newest[starting, None]
