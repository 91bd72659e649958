"""Reads a pickle as data. Each class or function that it names becomes a stand-in that only records its arguments."""

import io
import math
import pickle
import pickletools
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rollick.base.arrays import Array

MAX_OPCODES = 50_000
_NUMBER_TYPE = re.compile(r"[biuf][1248]")


class Stored:
    """What calling the class or function `name` would have made."""

    name = ""
    args: tuple[Any, ...]
    state: Any = None
    items: dict[Any, Any]

    def __new__(cls, *args: Any, **_: Any) -> "Stored":
        made = super().__new__(cls)
        made.args = args
        made.items = {}
        return made

    def __call__(self, *args: Any) -> "Stored":
        return Stored(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.items |= dict(enumerate(values, len(self.items)))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[Stored]:
        return type("Stored", (Stored,), {"name": f"{module}.{name}"})

    def persistent_load(self, key: Any) -> Any:
        return key


def _is_within_limit(data: bytes) -> bool:
    """Checks each stated length and index, by which the unpickler would allocate memory.

    A tuple that holds another twice doubles the time that hashing it takes, so its parts count as often as they occur.
    """
    sizes: list[int] = []  # of each value on the unpickler's stack, with 0 for a mark
    memo: dict[Any, int] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if opcode.name.endswith(("PUT", "MEMOIZE")):
            memo[len(memo) if argument is None else argument] = sizes[-1]
        elif opcode.name.endswith(("GET", "DUP")):
            sizes.append(sizes[-1] if argument is None else memo[argument])
        elif opcode.name == "MARK":
            sizes.append(0)
        else:
            taken = opcode.stack_before
            size = 1
            if pickletools.markobject in taken:
                size += sum(iter(sizes.pop, 0))
                taken = taken[: taken.index(pickletools.markobject)]
            size += sum(sizes.pop() for _ in taken)
            sizes += [size if "TUPLE" in opcode.name else 1] * len(opcode.stack_after)
        index = int(argument or 0) if opcode.name.endswith("PUT") else 0
        if max(count + 1, index, *sizes[-1:]) > MAX_OPCODES:
            return False
    return True


def read(data: bytes) -> Any:
    """Raises ValueError for anything but a pickle within the limit."""
    try:
        if not _is_within_limit(data):
            raise ValueError(f"a pickle in it has more than {MAX_OPCODES:,} parts")
        return _Unpickler(io.BytesIO(data)).load()
    except (pickle.UnpicklingError, AttributeError, EOFError, LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"a pickle in it is damaged: {error}") from None


def name_of(value: Any) -> str:
    """Of a class, or of an object's class. One that a script defined is stored whole, and has no module here."""
    if isinstance(value, Stored) and value.name.endswith("_make_skeleton_class"):
        return str(value.args[1])
    return str(getattr(value, "name", ""))


def mapping(value: Any) -> dict[Any, Any]:
    """The entries of a dict or an OrderedDict, or the attributes of an object."""
    if isinstance(value, dict):
        return value
    if name_of(value) == "collections.OrderedDict":
        return dict(value.items or (value.args[0] if value.args else ()))
    if not isinstance(getattr(value, "state", None), dict):
        raise ValueError(f"it has {name_of(value) or type(value).__name__} where it should have named values")
    return dict(value.state)


def _dtype(stored: Stored) -> np.dtype[Any]:
    if not _NUMBER_TYPE.fullmatch(code := stored.args[0]):
        raise ValueError("an array in it holds no numbers")
    dtype: np.dtype[Any] = np.dtype(code)
    return dtype.newbyteorder(">" if stored.state[1] == ">" else "<")


def array(value: Any) -> Array:
    """Of a NumPy array or scalar, or of a plain number."""
    match name_of(value).rpartition(".")[2]:
        case "_frombuffer":
            data, dtype, shape, order, *axes = value.args
            if order == "K":  # its axes lie in memory in another order
                return np.frombuffer(data, _dtype(dtype)).reshape(shape).transpose(*axes)
        case "_reconstruct":
            _, shape, dtype, is_fortran, data = value.state
            order = "F" if is_fortran else "C"
        case "scalar":
            (dtype, data), shape, order = value.args, (), "C"
        case _ if type(value) in (bool, int, float):
            return np.array(value)
        case _:
            raise ValueError("it lacks an array that it should have")
    return np.frombuffer(data, _dtype(dtype)).reshape(shape, order=order)


def tensor(value: Stored, read_storage: Callable[[str], bytes]) -> Array:
    """Of one that `torch.save` wrote, which keeps the numbers in files beside its pickle."""
    if name_of(value) == "torch._utils._rebuild_parameter":
        value = value.args[0]
    (_, kind, key, *_), offset, shape, strides = value.args[:4]
    if name_of(kind) != "torch.FloatStorage":
        raise ValueError(f"a tensor in it is a {name_of(kind)}, and not of float32")
    storage = np.frombuffer(read_storage(key), "<f4")[offset:]
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if min(offset, 0, *shape, *strides) < 0 or max(last + 1, math.prod(shape)) > len(storage):
        raise ValueError("a tensor in it is larger than its data")
    return np.lib.stride_tricks.as_strided(storage, shape, [4 * stride for stride in strides]).copy()
