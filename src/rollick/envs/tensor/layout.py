"""Turns a simulator's observations into rows of tensors, and rows into its actions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym

from rollick.base.errors import InputError, brief
from rollick.data import nesting
from rollick.data.descriptions import Space, summary
from rollick.data.observations import MASK_KEY, Part
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.tensor.simulator import Tensor

_MAX_DEPTH = 8


def _is_mapping(value: Any) -> bool:
    """A TensorDict is one, though not by its class in every version."""
    return callable(getattr(value, "items", None))


def _space_of(observation: Any, declared: Any, count: int, name: str, path: nesting.Path = ()) -> Space:
    """Wrappers often change observations and not the declared space, and RSL-RL's envs declare none."""
    if _is_mapping(observation) and len(path) < _MAX_DEPTH:
        parts = dict(declared.spaces) if isinstance(declared, gym.Dict) else {}
        items = observation.items()
        return gym.Dict([(key, _space_of(value, parts.get(key), count, name, (*path, key))) for key, value in items])
    if not isinstance(observation, torch.Tensor) or observation.shape[:1] != (count,):
        label = nesting.label("observation", path)
        raise InputError(
            f"{name}: its {label} is {_described(observation)}, not a tensor with a row for each of {count:,} envs."
        )
    if isinstance(declared, gym.Discrete | gym.MultiDiscrete) and not observation.is_floating_point():
        return declared
    shape = tuple(observation.shape[1:])
    return gym.Box(0, 255, shape, np.uint8) if observation.dtype == torch.uint8 else gym.Box(-np.inf, np.inf, shape)


def _described(value: Any) -> str:
    return f"a tensor of shape {list(value.shape)}" if isinstance(value, torch.Tensor) else brief(value)


class Layout:
    """The rows are those of `Spaces.encode`. It takes the spaces and the device from a first observation."""

    def __init__(self, observation: Any, declared: Any, action_space: Space, count: int, name: str) -> None:
        if not isinstance(action_space, gym.Space) or nesting.children(action_space) is not None:
            raise InputError(
                f"{name}: a tensor env's actions are one Box, Discrete, MultiDiscrete or MultiBinary space, "
                f"but its single_action_space is {brief(action_space)}."
            )
        self.spaces = spaces = Spaces(_space_of(observation, declared, count, name), action_space)
        self._count = count
        self._name = name
        parts = spaces.observations.parts
        self.device = nesting.part_at(observation, parts[0].path).device
        self._blank = Inputs._make(torch.tensor(array, device=self.device) for array in spaces.blank_inputs(count))
        self._first_action = torch.tensor(getattr(action_space, "start", 0), device=self.device).long()

    def encode(self, observation: Any) -> Inputs:
        """New tensors, which the simulator cannot write over."""
        parts = self.spaces.observations.parts
        values = [
            columns.float() for part in parts if not part.is_image for columns in self._columns(observation, part)
        ]
        pixels = [columns for part in parts if part.is_image for columns in self._columns(observation, part)]
        mask = self._blank.mask
        if self.spaces.observations.has_mask:
            mask = observation[MASK_KEY].reshape(mask.shape) != 0
        joined: Any = [
            torch.cat(each, 1) if each else blank for each, blank in zip((values, pixels), self._blank, strict=False)
        ]
        return Inputs(joined[0], joined[1], mask)

    def _columns(self, observation: Any, part: Part) -> Iterator[Tensor]:
        try:
            tensor = nesting.part_at(observation, part.path)
        except (KeyError, IndexError, TypeError):
            raise InputError(f"{self._name}: {part.label} was in its first observation, and is now missing.") from None
        shape = (self._count, *part.space.shape)
        if not isinstance(tensor, torch.Tensor) or tensor.shape != shape:
            raise InputError(
                f"{self._name}: its {part.label} is {_described(tensor)}, where {list(shape)} was expected."
            )
        if part.is_image and tensor.dtype != torch.uint8:
            raise InputError(
                f"{self._name}: its {part.label} is {tensor.dtype}, but its space is {summary(part.space)}."
            )
        flat = tensor.detach().reshape(self._count, -1).to(self.device)
        choices = nesting.choices_of(part.space)
        if choices is None:
            yield flat
            return
        for element, (start, count) in enumerate(
            zip(np.ravel(part.space.start).tolist(), choices.tolist(), strict=True)
        ):
            yield flat[:, element, None] == torch.arange(start, start + count, device=self.device)

    def per_env(self, value: Any, what: str, dtype: torch.dtype) -> Tensor:
        """A copy of the rewards, or of one kind of flags."""
        if not isinstance(value, torch.Tensor) or value.numel() != self._count:
            raise InputError(f"{self._name}: {what} is {_described(value)}, not a tensor of {self._count:,} values.")
        return value.detach().reshape(-1).to(self.device, dtype, copy=True)

    def decode(self, rows: Tensor) -> Tensor:
        """The rows are within the space's bounds already."""
        space: Any = self.spaces.action
        action = rows.reshape(self._count, *space.shape)
        return action if isinstance(space, gym.Box) else action.long() + self._first_action
