"""Imports torch, and chooses its threads, device and precision. Other files take `torch` from here."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rollick.base.arrays import Array
from rollick.base.device import Device, Function, Nested
from rollick.base.errors import InputError, count_of
from rollick.data.histories import RecurrentInputs
from rollick.data.spaces import Inputs
from rollick.kernels import simd
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware

# By default torch's waiting threads spin for so long that two runs on the same cores slow each other many
# times over. Its thread pool reads these when it is first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("KMP_BLOCKTIME", "0")

import torch
from torch import Tensor, nn

from rollick.networks.torch.graphs import Captured

__all__ = ["Tensor", "TorchDevice", "choose_device", "nn", "seeded", "torch"]

# In multiplications per minibatch. Below it operations are so short that a GPU or more threads gain little,
# and when another process wants the cores, threads that wait for each other are several times slower than one.
_LEAST_PARALLEL_WORK = 10**8
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt
_KEPT_FREE_BYTES, _LARGEST_HEAP_BLOCK_BYTES = 256 * 2**20, 32 * 2**20


@dataclass(frozen=True)
class TorchDevice(Device):
    """Its arrays are tensors, on a GPU or on the CPU."""

    has_graphs: bool = False

    @property
    def is_cpu(self) -> bool:
        return self.name == "cpu"

    def put(self, value: Nested) -> Nested:
        moved: Any = value
        if isinstance(moved, RecurrentInputs):
            moved = RecurrentInputs(self.put(Inputs(*moved)), self.put(moved.history))
        elif isinstance(moved, tuple):
            moved = getattr(moved, "_make", tuple)(map(self.put, moved))
        elif isinstance(moved, np.ndarray):
            moved = torch.from_numpy(moved if moved.flags.writeable and moved.flags.c_contiguous else moved.copy())
        if isinstance(moved, Tensor) and not (self.is_cpu and moved.is_cpu):
            # A copy to a GPU need not wait for earlier work, and the source may be overwritten once it returns.
            moved = moved.to(self.name, non_blocking=not self.is_cpu)
        return moved  # type: ignore[no-any-return]

    def to_numpy(self, array: Tensor) -> Array:
        return array.numpy(force=True)

    def captured(self, function: Function, changes: Sequence[Tensor] = ()) -> Function:
        return cast(Function, Captured(function, self.name, changes)) if self.has_graphs else function

    def autocast(self) -> AbstractContextManager[Any]:
        """Within it, layers compute in the chosen precision."""
        if self.precision != "bf16":
            return nullcontext()
        return torch.autocast(self.name.partition(":")[0], torch.bfloat16)


def choose_device(
    hardware: Hardware, parameters: int, precision: str, *, has_cnn: bool, may_capture: bool
) -> TorchDevice:
    """Decides each `auto`, and sets torch's threads for the process."""
    is_large = has_cnn or hardware.rows * parameters >= _LEAST_PARALLEL_WORK
    threads = 1 if hardware.may_use_fewer_threads and not is_large else hardware.threads
    device = _device(hardware.device, is_large)
    if precision == "auto":
        precision = "bf16" if has_cnn and _has_bf16(device) else "float32"
    if threads:
        torch.set_num_threads(threads)
        _keep_freed_memory()
    if device.type == "cuda":
        torch.backends.cudnn.deterministic = True  # or a resumed run would differ from an unbroken one
    return TorchDevice(str(device), torch.get_num_threads(), precision, may_capture and can_capture(device))


def device_named(name: str, net: NetConfig) -> TorchDevice:
    """For data, which has no threads or precision to choose."""
    return TorchDevice(name, torch.get_num_threads(), "float32", net.cuda_graphs and can_capture(torch.device(name)))


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def _device(name: str, is_large: bool) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if is_large and torch.cuda.is_available() else "cpu")
    count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name != "cpu" and int(name.partition(":")[2] or 0) >= count:
        found = f"finds {count_of(count, 'GPU')}" if torch.version.cuda else "was built without CUDA"
        raise InputError(f"device is {name}, but torch {torch.__version__} {found}. Use device=auto.")
    return torch.device(name)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return simd.has_bf16()


def _keep_freed_memory() -> None:
    """glibc would hand each minibatch's activations back to the system, and then pay a fault for every page."""
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building modules, on the CPU. The user's own generator is left as it was."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield
