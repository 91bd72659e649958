"""A convolution and its gradients, on pictures that lie as [picture, row, column, channel].

The windows of a few dozen positions are copied side by side, which makes the convolution a matmul whose operands
stay in the cache. A one follows each window, so the bias is one more weight.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Floats, Integers
from rollick.kernels import simd, thread_pool
from rollick.kernels.compiler import inner, kernel
from rollick.kernels.matmul import Finish

POSITIONS = 64
"""How many windows are multiplied at a time."""
_STORE, _ADD, _RELU = int(Finish.STORE), int(Finish.ADD), int(Finish.RELU)


class Geometry(NamedTuple):
    height: int
    width: int
    channels: int
    kernel: int
    stride: int
    padding: int
    rows: int  # these three are the result's
    columns: int
    filters: int  # a multiple of the widest vector


class Scratch(NamedTuple):
    windows: Floats  # [thread, position, value]
    gradients: Floats  # [thread, position x filter]
    board: Integers
    matmul: int


@inner
def _move_windows(shape: Geometry, pictures: Array, first: int, count: int, windows: Floats, back: bool) -> None:
    """Copies the windows of `count` positions out of the flat pictures; or, if `back`, adds them onto those."""
    line = shape.kernel * shape.channels
    flat = windows.reshape(windows.size)
    picture, place = divmod(first, shape.rows * shape.columns)
    row, column = divmod(place, shape.columns)
    for position in range(count):
        top, left = row * shape.stride - shape.padding, column * shape.stride - shape.padding
        skipped = max(-left, 0)
        window = position * windows.shape[1]
        length = np.uint64(max(min(shape.kernel, shape.width - left) - skipped, 0) * shape.channels)
        if not back:
            for index in range(shape.kernel * line if shape.padding else 0):
                flat[np.uint64(window + index)] = 0.0
            flat[window + shape.kernel * line] = 1.0
        for down in range(max(-top, 0), min(shape.kernel, shape.height - top)):
            outer = np.uint64(((picture * shape.height + top + down) * shape.width + left + skipped) * shape.channels)
            inside = np.uint64(window + down * line + skipped * shape.channels)
            if back:
                for index in range(length):
                    pictures[outer + index] += flat[inside + index]
            else:
                for index in range(length):
                    flat[inside + index] = pictures[outer + index]
        column += 1
        if column == shape.columns:
            row, column = row + 1, 0
            if row == shape.rows:
                picture, row = picture + 1, 0


@inner
def _span(task: int, tasks: int, shape: Geometry, results: Floats) -> tuple[int, int]:
    """A task's positions. They are those of whole pictures, so that no two tasks add to one gradient."""
    area = shape.rows * shape.columns
    count = len(results) // (area * shape.filters)
    return task * count // tasks * area, (task + 1) * count // tasks * area


@inner
def _forward_task(
    task: int, thread: int, tasks: int, shape: Geometry, work: Scratch, arrays: tuple[Array, Floats, Floats], relu: bool
) -> None:
    pictures, weights, results = arrays
    windows = work.windows[thread]
    start, stop = _span(task, tasks, shape, results)
    for first in range(start, stop, POSITIONS):
        count = min(POSITIONS, stop - first)
        _move_windows(shape, pictures, first, count, windows, False)
        left = (simd.address_of(windows, 0), windows.shape[1], 1)
        right = (simd.address_of(weights, 0), shape.filters)
        result = (simd.address_of(results, first * shape.filters), shape.filters, _RELU if relu else _STORE)
        simd.matmul(work.matmul, (count, shape.filters, len(weights)) + left + right + result)  # noqa: RUF005


_forward_job = thread_pool.tasks(_forward_task)


@kernel
def forward(
    shape: Geometry, work: Scratch, tasks: int, pictures: Array, weights: Floats, relu: bool, results: Floats
) -> None:
    """`weights` is [window's value and then the bias, filter]. The pictures and the results are flat."""
    thread_pool.run(work.board, tasks, _forward_job((tasks, shape, work, (pictures, weights, results), relu)))


@inner
def _backward_task(
    task: int,
    thread: int,
    shape: Geometry,
    work: Scratch,
    given: tuple[Array, Floats, Floats, Floats],
    relu: bool,
    wanted: tuple[Floats, Floats],
) -> None:
    pictures, weights, results, result_gradients = given
    shards, picture_gradients = wanted
    windows, gradients = work.windows[thread], work.gradients[thread]
    filters = shape.filters
    values = shape.kernel * shape.kernel * shape.channels
    room = windows.shape[1]
    of_results = simd.address_of(gradients, 0)
    windowed = (simd.address_of(windows, 0), room)
    start, stop = _span(task, len(shards), shape, results)
    for first in range(start, stop, POSITIONS):
        count = min(POSITIONS, stop - first)
        offset = np.uint64(first * filters)
        for index in range(np.uint64(count * filters)):
            gradient = result_gradients[offset + index]
            gradients[index] = np.float32(0) if relu & (results[offset + index] <= 0) else gradient
        _move_windows(shape, pictures, first, count, windows, False)
        shard = (simd.address_of(shards[task], 0), room, _STORE if first == start else _ADD)
        simd.matmul(work.matmul, (filters, values + 1, count, of_results, 1, filters) + windowed + shard)  # noqa: RUF005
        if len(picture_gradients):
            operands = (of_results, filters, 1, simd.address_of(weights, 0), room)
            simd.matmul(work.matmul, (count, values, filters) + operands + windowed + (_STORE,))  # noqa: RUF005
            _move_windows(shape, picture_gradients, first, count, windows, True)


_backward_job = thread_pool.tasks(_backward_task)


@kernel
def backward(
    shape: Geometry,
    work: Scratch,
    given: tuple[Array, Floats, Floats, Floats],
    relu: bool,
    wanted: tuple[Floats, Floats],
) -> None:
    """Takes the pictures, the weights [filter, value], the results and their gradient. Rows are as long as a window's.

    It fills the weights' gradient [task, filter, value and then the bias], and adds to the pictures' unless that
    is empty.
    """
    thread_pool.run(work.board, len(wanted[0]), _backward_job((shape, work, given, relu, wanted)))
