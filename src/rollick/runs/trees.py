"""Stores nested state in one safetensors file: arrays as tensors, and the rest as JSON in its metadata.

In the JSON, an object whose only key starts with "$" stands for something that JSON lacks.
"""

import json
import math
from collections import deque
from typing import Any

import numpy as np
import safetensors.numpy

from rollick.base.arrays import NamedArrays, State

MAX_DEPTH = 64
_TYPES: dict[str, type] = {"$float": float, "$dict": dict, "$tuple": tuple, "$set": set}


def pack_arrays(arrays: NamedArrays, metadata: dict[str, str] | None = None) -> bytes:
    # safetensors reads an array's raw memory, so a view must be made contiguous first.
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()}, metadata)


def unpack_arrays(data: bytes) -> NamedArrays:
    try:
        return {name: np.array(array) for name, array in safetensors.numpy.load(data).items()}
    except safetensors.SafetensorError as error:
        raise ValueError(str(error)) from None


def pack(state: State) -> bytes:
    """Raises TypeError, naming the place, for a value that cannot be stored."""
    arrays: NamedArrays = {}

    def store(value: Any, path: tuple[object, ...]) -> str:
        name = ".".join(map(str, path))
        while name in arrays or not name.isprintable() or name == "__metadata__":
            name = f"#{len(arrays)}#{name!a}"
        arrays[name] = np.asarray(value)
        return name

    def encode(value: Any, path: tuple[object, ...]) -> Any:
        if len(path) > MAX_DEPTH:
            raise TypeError(f"it is nested more than {MAX_DEPTH} levels deep")
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf" and value.dtype.itemsize <= 8:
            return {"$array" if isinstance(value, np.ndarray) else "$scalar": store(value, path)}
        if isinstance(value, float) and not math.isfinite(value):
            return {"$float": str(value)}
        if value is None or type(value) in (bool, int, float) or isinstance(value, str):
            return value
        if isinstance(value, bytes):
            return {"$bytes": store(np.frombuffer(value, np.uint8), path)}
        if isinstance(value, dict):
            if all(isinstance(key, str) and not key.startswith("$") for key in value):
                return {key: encode(item, (*path, key)) for key, item in value.items()}
            return {"$dict": encode(list(value.items()), path)}
        if type(value) in (list, tuple, set, deque):
            items = [encode(item, (*path, index)) for index, item in enumerate(value)]
            if isinstance(value, deque):
                return {"$deque": [items, value.maxlen]}
            return items if isinstance(value, list) else {f"${type(value).__name__}": items}
        raise TypeError(f"{'.'.join(map(str, path))} is a {type(value).__name__}, not an array or a plain value")

    tree = json.dumps(encode(state, ()), separators=(",", ":"))
    return pack_arrays(arrays, {"state": tree})


def unpack(data: bytes) -> State:
    """Raises ValueError for anything that `pack` cannot have written."""
    try:
        arrays = unpack_arrays(data)
        header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
        state = json.loads(header["__metadata__"]["state"], object_hook=lambda node: _decode(node, arrays))
    except (LookupError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"the stored state is not valid: {error!r}") from None
    if not isinstance(state, dict):
        raise ValueError("the stored state is not a dict")
    return state


def _decode(node: dict[str, Any], arrays: NamedArrays) -> Any:
    match list(node.items()):
        case [("$array", name)]:
            return arrays[name]
        case [("$scalar", name)]:
            return arrays[name][()]
        case [("$bytes", name)]:
            return arrays.pop(name).tobytes()  # Only once, or a small file could ask for any amount of memory.
        case [(tag, content)] if tag in _TYPES:
            return _TYPES[tag](content)
        case [("$deque", (items, most))]:
            return deque(items, most)
        case [(tag, _)] if tag.startswith("$"):
            raise ValueError(f"{tag} is not a known kind of value")
    return node
