"""Rollick's convolution as a step in torch's graph. In float32 on a CPU it is faster than torch's own."""

import functools
from typing import Any

import numpy as np

from rollick.base.arrays import aligned_zeros
from rollick.kernels import convolution, simd
from rollick.kernels.convolution import POSITIONS, Geometry, Scratch
from rollick.kernels.mlp_layout import LANES, row_stride
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.torch.setup import Tensor, torch

_MOST_TASKS = 64
_PICTURES_A_SHARD = 16
_thread_pool = functools.cache(ThreadPool)
_width = functools.cache(simd.chosen_width)


def can_convolve(layer: Any) -> bool:
    return bool(layer.out_channels % LANES == 0 and layer.weight.device.type == "cpu")


def convolve(pictures: Tensor, weight: Tensor, layer: Any, *, relu: bool) -> Tensor:
    """For pictures of bytes or float32. They and the results are [picture, row, column, channel]."""
    _, height, width, channels = pictures.shape
    filters = layer.out_channels
    size, stride, padding = layer.kernel_size[0], layer.stride[0], layer.padding[0]
    rows, columns = ((side + 2 * padding - size) // stride + 1 for side in (height, width))
    if weight.shape != (filters, channels, size, size) or min(rows, columns) < 1:
        raise ValueError(f"weights of shape {list(weight.shape)} do not fit pictures of shape {list(pictures.shape)}")
    shape = Geometry(height, width, channels, size, stride, padding, rows, columns, filters)
    return _Convolve.apply(pictures.contiguous(), weight, layer.bias, shape, relu)  # type: ignore[no-any-return, no-untyped-call]


@functools.lru_cache(maxsize=64)
def _scratch(values: int, filters: int, threads: int, width: str) -> Scratch:
    """Kernels keep the interpreter lock, so two networks never use it at once."""
    pool = _thread_pool(threads)
    windows = aligned_zeros((pool.size, POSITIONS, row_stride(values + 1)))
    return Scratch(windows, aligned_zeros((pool.size, POSITIONS * filters)), pool.board, simd.routines(width).matmul)


def _scratch_for(shape: Geometry) -> Scratch:
    return _scratch(shape.kernel**2 * shape.channels, shape.filters, torch.get_num_threads(), _width())


def _flat(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().view(-1).numpy()


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pictures: Tensor, weight: Tensor, bias: Tensor, shape: Geometry, relu: bool) -> Tensor:
        by_filter = weight.permute(0, 2, 3, 1).flatten(1)
        weights = aligned_zeros((by_filter.shape[1] + 1, shape.filters))
        weights[:-1] = by_filter.numpy(force=True).T
        weights[-1] = bias.numpy(force=True)
        results = torch.empty(len(pictures), shape.rows, shape.columns, shape.filters)
        tasks = min(len(pictures), _MOST_TASKS)
        convolution.forward(shape, _scratch_for(shape), tasks, _flat(pictures), weights, relu, _flat(results))
        context.save_for_backward(pictures, by_filter, results)
        context.settings = shape, relu
        return results

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        pictures, by_filter, results = context.saved_tensors
        shape, relu = context.settings
        filters, values = by_filter.shape
        work = _scratch_for(shape)
        weights = aligned_zeros((filters, work.windows.shape[2]))
        weights[:, :values] = by_filter.numpy(force=True)
        # The shards depend on the sizes alone, so the thread count does not change the sum.
        shards = torch.empty(min(-(-len(pictures) // _PICTURES_A_SHARD), _MOST_TASKS), *weights.shape)
        picture_gradient = torch.zeros_like(pictures) if context.needs_input_grad[0] else None
        wanted = shards.numpy(), np.zeros(0, np.float32) if picture_gradient is None else _flat(picture_gradient)
        convolution.backward(shape, work, (_flat(pictures), weights, _flat(results), _flat(gradient)), relu, wanted)
        total = torch.from_numpy(shards.numpy()[:, :, : values + 1].sum(0))
        weight_gradient = total[:, :values].reshape(filters, shape.kernel, shape.kernel, -1).permute(0, 3, 1, 2)
        return picture_gradient, weight_gradient, total[:, values], None, None
