"""Gymnasium spaces as JSON values, and as short texts."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.arrays import Array
from rollick.base.errors import brief

Space = gym.Space[Any]
MOST_VALUES = 2**24
"""The limit for a space that is read from a file or a request, since a few bytes can describe a huge one."""
_NUMBER_TYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


def summary(space: Space) -> str:
    """A short text for a space, whatever its size."""
    if isinstance(space, gym.Box):
        limits = f", {space.low.min():g} to {space.high.max():g}" if space.low.size else ""
        return f"Box({'x'.join(map(str, space.shape)) or 'scalar'}{limits})"
    if isinstance(space, gym.Dict):
        return f"Dict({', '.join(f'{key}: {summary(part)}' for key, part in space.items())})"
    if isinstance(space, gym.Tuple):
        return f"Tuple({', '.join(map(summary, space.spaces))})"
    return brief(space, 80)


def _bounds(values: Array) -> list[Any]:
    """One value if all are equal. JSON has no infinity, so that is the text "inf"."""
    flat = np.ravel(values)
    listed = flat[:1].tolist() if (flat == flat[:1]).all() else flat.tolist()
    return [value if math.isfinite(value) else str(value) for value in listed]


def describe(space: Any) -> dict[str, Any]:
    if isinstance(space, gym.Dict):
        return {"type": "Dict", "items": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, gym.Tuple):
        return {"type": "Tuple", "items": [describe(part) for part in space.spaces]}
    if isinstance(space, gym.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    dtype = str(space.dtype)
    if isinstance(space, gym.Box):
        bounds = {"low": _bounds(space.low), "high": _bounds(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
    if isinstance(space, gym.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist(), "dtype": dtype}


def _key(stored: Any) -> Any:
    """JSON turns a Dict's tuple keys into lists."""
    return tuple(map(_key, stored)) if isinstance(stored, list) else stored


def build(description: dict[str, Any]) -> Space:
    match description["type"]:
        case "Dict":
            return gym.Dict([(_key(key), build(part)) for key, part in description["items"]])
        case "Tuple":
            return gym.Tuple(map(build, description["items"]))
        case "MultiBinary":
            sizes = description["shape"]
            return gym.MultiBinary(sizes[0] if len(sizes) == 1 else sizes)
        case "Discrete" if description["dtype"] == "int64":  # older releases of Gymnasium take no dtype
            return gym.Discrete(description["n"], start=description["start"])
        case "Discrete":
            return gym.Discrete(description["n"], start=description["start"], dtype=description["dtype"])
        case "MultiDiscrete":
            return gym.MultiDiscrete(description["n"], description["dtype"], start=description["start"])
        case "Box":
            shape, dtype = tuple(description["shape"]), description["dtype"]
            with np.errstate(over="ignore"):  # a bound beyond the dtype is no bound
                low, high = (np.resize(np.array(description[side], dtype), shape) for side in ("low", "high"))
            return gym.Box(low, high, shape, dtype)
    raise ValueError(f"unknown space {description['type']!r}")


def array_sizes(space: dict[str, Any]) -> Iterator[int]:
    """The size of each array in a space's description, without building the space."""
    if space["type"] in ("Dict", "Tuple"):
        for item in space["items"]:
            yield from array_sizes(item[1] if space["type"] == "Dict" else item)
        return
    if not _NUMBER_TYPE.fullmatch(space.get("dtype", "bool")):
        raise ValueError("a dtype is no type of numbers")
    if space["type"] in ("Box", "MultiBinary"):
        if len(sides := list(_whole_numbers(space["shape"]))) > 32:
            raise ValueError("a shape has too many axes")
        yield math.prod(sides)
    else:
        yield sum(_whole_numbers(space["n"]))


def _whole_numbers(nested: Any) -> Iterator[int]:
    if isinstance(nested, list):
        for item in nested:
            yield from _whole_numbers(item)
    elif type(nested) is int and 0 <= nested < 2**63:
        yield nested
    else:
        raise ValueError("a size is no whole number")
