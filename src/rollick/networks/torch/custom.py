"""Builds a user's own `nn.Module`, checks what it returns, and calls it."""

from collections.abc import Callable, Sequence
from typing import Any

from gymnasium import spaces as gym

from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.base.secret_values import arguments_from
from rollick.data import nesting
from rollick.data.observations import Observations, Part
from rollick.networks.config import BUILT_IN_ENCODERS
from rollick.networks.custom_modules import NETWORKS, NEW_RUN
from rollick.networks.layers import Custom
from rollick.networks.torch.setup import Tensor, nn, torch
from rollick.networks.torch.training_mode import refuse_training_mode, to_eval_mode

PROBE_ROWS = 3


def as_floats(pixels: Tensor) -> Tensor:
    """Bytes become 0 to 1. Pixels that are floats have been standardised already."""
    return pixels if pixels.is_floating_point() else pixels / 255.0


def shaped(flat: Tensor, part: Part) -> Tensor:
    """A part's columns as a module takes them. It is a copy, since a module may work in place."""
    shape = part.space.shape if nesting.choices_of(part.space) is None else (part.stop - part.start,)
    return flat.reshape(flat.shape[0], *shape).clone()


class UserModule(nn.Module):
    """Calls a user's module with tensors that are nested and shaped as its part of the observation is."""

    def __init__(self, layer: Custom, parts: Sequence[Part], observations: Observations) -> None:
        super().__init__()
        self._parts = {part.path: part for part in parts}
        self._space = _pruned(observations.space, (), set(self._parts))
        self._path: nesting.Path = ()
        # Under `encoders`, the module gets what lies at its key rather than a Dict around that.
        while "/".join(map(str, self._path)) != layer.key.partition(".encoders.")[2]:
            [(step, self._space)] = [child for child in nesting.children(self._space) or () if _holds_values(child[1])]
            self._path = (*self._path, step)
        self.module = _build(layer, self._space)

        values = torch.zeros(PROBE_ROWS, observations.size)
        pixels = torch.zeros(PROBE_ROWS, observations.pixel_size, dtype=torch.uint8)
        if NEW_RUN.get():
            generator = torch.Generator().manual_seed(0)
            random = values.clone().uniform_(generator=generator), pixels.clone().random_(generator=generator)
            refuse_training_mode(self.module, f"{layer.key}: {layer.config.id}", lambda: self.forward(*random))
        to_eval_mode(self.module)
        with torch.no_grad():
            self.features = _count_features(layer, self.forward(values, pixels))

    def forward(self, values: Tensor, pixels: Tensor) -> Any:
        def tensor(path: nesting.Path) -> Tensor:
            part = self._parts[path]
            return shaped(as_floats((pixels if part.is_image else values)[:, part.start : part.stop]), part)

        return self.call(tensor)

    def call(self, tensor: Callable[[nesting.Path], Tensor]) -> Any:
        """The module's result, where `tensor(path)` is each part as the module takes it."""
        return self.module(nesting.assemble(self._space, tensor, self._path))


def _build(layer: Custom, space: Any) -> nn.Module:
    name = layer.config.id
    factory = imports.import_object(name, layer.key) if imports.names_code(name) else NETWORKS.find(name)
    if factory is None:
        known = [*NETWORKS.names(), *(BUILT_IN_ENCODERS if layer.outputs is None else ())]
        hint = did_you_mean(name, known) or " For your own, write path/file.py:Class, or call register_network first."
        raise InputError(f"{layer.key}: there is no network {brief(name)}.{hint}")
    arguments = (space,) if layer.outputs is None else (space, layer.outputs)
    imports.check_arguments(factory, name, f"{layer.key} and its kwargs", *arguments, kwargs=layer.config.kwargs)
    module = factory(*arguments, **arguments_from(dict(layer.config.kwargs), layer.key))
    if not isinstance(module, nn.Module):
        raise InputError(f"{layer.key}: {name} gave {brief(module)}, which is not a torch.nn.Module.")
    return module.float()


def _pruned(space: Any, path: nesting.Path, kept: set[nesting.Path]) -> Any:
    """Without the other parts. A Tuple keeps its positions, with an empty Tuple for each part that is gone."""
    children = nesting.children(space)
    if children is None:
        return space if path in kept else gym.Tuple(())
    parts = [(key, _pruned(part, (*path, key), kept)) for key, part in children]
    if isinstance(space, gym.Tuple):
        return gym.Tuple(part for _, part in parts)
    return gym.Dict([(key, part) for key, part in parts if _holds_values(part)])


def _holds_values(space: Any) -> bool:
    return any(True for _ in nesting.leaves(space, "observation"))


def _count_features(layer: Custom, result: Any) -> int:
    """Of an encoder, or those that a `net.module` gives to the critic."""
    if layer.outputs is None:
        if not isinstance(result, Tensor) or result.ndim != 2 or len(result) != PROBE_ROWS:
            raise InputError(
                f"{layer.key}: for {PROBE_ROWS} observations, {layer.config.id} returned {_describe(result)}. "
                "An encoder returns one tensor of shape [batch, features]."
            )
        return result.shape[1]
    is_pair = isinstance(result, tuple | list) and [isinstance(part, Tensor) for part in result] == [True, True]
    if not is_pair or result[0].shape != (PROBE_ROWS, layer.outputs) or result[1].shape[:1] != (PROBE_ROWS,):
        raise InputError(
            f"net.module: for {PROBE_ROWS} observations it returned {_describe(result)}. It must return "
            f"the actor's outputs [batch, {layer.outputs}] and the critic's features [batch, features]."
        )
    return int(result[1][0].numel())


def _describe(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(_describe, result[:4]))})"
    return f"a tensor of shape {list(result.shape)}" if isinstance(result, Tensor) else brief(result)
