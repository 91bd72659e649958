"""Where arrays lie: in NumPy on the host, or as torch's tensors. Nothing here imports torch."""

import sys
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rollick.base.arrays import Array

DeviceArray = Any
"""A NumPy array, or a tensor."""
Nested = TypeVar("Nested")


def is_tensor(value: object) -> bool:
    return type(value) is not np.ndarray and hasattr(value, "requires_grad")


def namespace(array: DeviceArray) -> Any:
    """The module `numpy` or `torch`, whichever suits `array`. Most functions have the same name in both."""
    return sys.modules["torch"] if is_tensor(array) else np


def like(array: Array, tensor: DeviceArray) -> DeviceArray:
    """`array` on the device of `tensor`, if that is one."""
    if not is_tensor(tensor):
        return array
    return sys.modules["torch"].from_numpy(array).to(tensor.device, non_blocking=True)


@dataclass(frozen=True)
class Device:
    """Where and how a network computes. This one is the host, where arrays are NumPy's."""

    name: str
    threads: int
    precision: str

    def put(self, value: Nested) -> Nested:
        """Moves an array, or those in a tuple, to this device. It is free for those that are there already."""
        return value

    def to_numpy(self, array: DeviceArray) -> Array:
        """On a GPU, the host waits here for all earlier work."""
        return np.asarray(array)
