"""Where arrays lie: in NumPy on the host, or as torch's tensors. Nothing here imports torch."""

import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from rollick.base.arrays import Array
from rollick.base.errors import RunError

DeviceArray = Any
"""A NumPy array, or a tensor."""
Nested = TypeVar("Nested")
Function = TypeVar("Function", bound=Callable[..., Any])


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


def start_reading(tensors: Sequence[DeviceArray]) -> Callable[[], list[Array]]:
    """Starts to copy tensors of one device to the host. The function waits for that, and returns the arrays."""
    copies = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors]
    torch = sys.modules["torch"]
    copied = torch.cuda.current_stream(tensors[0].device).record_event() if tensors[0].is_cuda else None

    def wait() -> list[Array]:
        if copied is not None:
            copied.synchronize()
        return [copy.numpy() for copy in copies]

    return wait


class OutOfGPUMemory(RunError):
    """The weights are still whole, so they can be saved."""


@contextmanager
def explaining_gpu_memory() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not isinstance(error, getattr(sys.modules.get("torch"), "OutOfMemoryError", ())):
            raise
        traceback.clear_frames(error.__traceback__)  # they hold tensors, and saving needs a little room
        raise OutOfGPUMemory(
            "The GPU is out of memory. Lower algo.minibatch, algo.rollout, algo.replay.size or the number of envs, "
            f"make net.hidden smaller, or set device=cpu. torch says: {str(error).partition(' Including')[0]}"
        ) from None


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

    def captured(self, function: Function, changes: Sequence[DeviceArray] = ()) -> Function:
        """On a GPU, the function as a CUDA graph. `Captured` says what it may do."""
        return function
