"""Walks Dict and Tuple spaces, and the values that belong to them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Integers
from rollick.base.errors import InputError, brief
from rollick.data.descriptions import Space

Path = tuple[Any, ...]
"""The keys and indices that lead to one array."""


def label(root: str, path: Path) -> str:
    return root + "".join(f"[{key!r}]" for key in path)


def children(space: Space) -> list[tuple[Any, Space]] | None:
    """A Dict's or a Tuple's parts, by key or index; None for any other space."""
    if isinstance(space, gym.Dict):
        return list(space.items())
    return list(enumerate(space.spaces)) if isinstance(space, gym.Tuple) else None


def leaves(space: Space, root: str, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The array spaces in `space`, in order. `root` is what it is called when another kind is refused."""
    if (parts := children(space)) is not None:
        for key, part in parts:
            yield from leaves(part, root, (*path, key))
    elif isinstance(space, gym.Box | gym.Discrete | gym.MultiDiscrete | gym.MultiBinary):
        yield path, space
    else:
        raise InputError(
            f"The env's {label(root, path)} space is {brief(space)}, and {type(space).__name__} is not supported. "
            "Use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them, through a wrapper if need be."
        )


def assemble(space: Space, leaf: Callable[[Path], Any], path: Path = ()) -> Any:
    """Dicts and tuples nested as `space` is, with `leaf(path)` for each array."""
    if (parts := children(space)) is None:
        return leaf(path)
    values = {key: assemble(part, leaf, (*path, key)) for key, part in parts}
    return values if isinstance(space, gym.Dict) else tuple(values.values())


def part_at(nested: Any, path: Path) -> Any:
    return part_at(nested[path[0]], path[1:]) if path else nested


def choices_of(space: Any) -> Integers | None:
    """How many values each element of a Discrete or MultiDiscrete space can take."""
    counts = space.n if isinstance(space, gym.Discrete) else getattr(space, "nvec", None)
    return None if counts is None else np.ravel(counts).astype(np.int64)


def layout(space: Any) -> object:
    """What gives an array space's values their meaning, apart from a Box's bounds."""
    choices = choices_of(space)
    return space.shape, None if choices is None else (choices.tolist(), np.ravel(space.start).tolist())
