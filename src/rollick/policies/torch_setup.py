"""Imports torch with settings that suit small networks on a CPU. Other files take `torch` from here."""

import ctypes
import os
import platform
from typing import Any

# By default torch's waiting threads spin for so long that two runs on the same cores slow each other many
# times over. Its thread pool reads these when it is first imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
os.environ.setdefault("KMP_BLOCKTIME", "0")

import torch

__all__ = ["LEAST_WORK_FOR_THREADS", "Tanh", "prepare", "torch"]

LEAST_WORK_FOR_THREADS = 10**8
"""In multiplications per minibatch. Below it operations are so short that more threads gain little, and when
another process wants the cores, waiting for each other makes them several times slower than one."""

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt
_KEPT_FREE_BYTES, _LARGEST_HEAP_BLOCK_BYTES = 256 * 2**20, 32 * 2**20


def prepare(threads: int) -> None:
    torch.set_num_threads(threads)
    # glibc hands each minibatch's activations back to the system, and then pays a fault for every page again.
    if platform.libc_ver()[0] == "glibc" and not any(name.startswith("MALLOC_") for name in os.environ):
        libc = ctypes.CDLL(None)
        libc.mallopt(_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
        libc.mallopt(_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)


class _TanhBySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: torch.Tensor) -> torch.Tensor:
        outputs = (inputs + inputs).sigmoid_().mul_(2.0).sub_(1.0)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


class Tanh(torch.nn.Module):
    """tanh, as 2 sigmoid(2x) - 1 for large batches: on many processors torch's own is several times slower."""

    _LEAST_VALUES = 16_384

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.numel() < self._LEAST_VALUES:
            return inputs.tanh()
        outputs: torch.Tensor = _TanhBySigmoid.apply(inputs)  # type: ignore[no-untyped-call]
        return outputs
