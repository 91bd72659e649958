"""Summing the shards of a gradient, Adam (Kingma and Ba, 2015) and Polyak averaging, over flat float32 buffers.

Each splits the buffers into pieces that depend on their length alone, so threads do not change the result.
"""

import math

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers
from rollick.kernels import thread_pool
from rollick.kernels.compiler import inner, kernel, reduction

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
_SMALLEST_PIECE = 4096
_NEGLIGIBLE = 1e-30  # smaller moments become zero, since arithmetic on denormal numbers is very slow
Buffers = tuple[Floats, Floats, Floats, Floats]
"""Parameters, gradients, first moments and second moments."""


@inner
def _pieces(length: int) -> tuple[int, int]:
    """How many pieces there are, and their size in whole cache lines."""
    count = min(max(length // _SMALLEST_PIECE, 1), thread_pool.MAX_TASKS)
    return count, (length + 16 * count - 1) // (16 * count) * 16


@reduction
def sum_of_squares(values: Floats) -> float:
    total = 0.0
    for index in range(len(values)):
        total += np.float64(values[index]) * np.float64(values[index])
    return total


@inner
def _sum_task(piece: int, _thread: int, size: int, shards: Floats, count: int, squares: Doubles) -> None:
    total = shards[0, piece * size : (piece + 1) * size]
    for shard in range(1, count):
        part = shards[shard, piece * size : (piece + 1) * size]
        for index in range(len(total)):
            total[index] += part[index]
    squares[piece] = sum_of_squares(total)


_sum_job = thread_pool.tasks(_sum_task)


@inner
def sum_shards(board: Integers, shards: Floats, count: int, squares: Doubles) -> float:
    """Adds the first `count` rows of `shards` into row 0, in order, and returns the norm of the sum.

    `squares` is scratch space of MAX_TASKS values.
    """
    pieces, size = _pieces(shards.shape[1])
    thread_pool.run(board, pieces, _sum_job((size, shards, count, squares)))
    total = 0.0
    for piece in range(pieces):
        total += squares[piece]
    return math.sqrt(total)


@inner
def _adam_task(
    piece: int, _thread: int, size: int, buffers: Buffers, factors: tuple[float, float, float, float]
) -> None:
    span = slice(piece * size, (piece + 1) * size)
    parameters, gradients, first, second = buffers[0][span], buffers[1][span], buffers[2][span], buffers[3][span]
    gradient_scale = np.float32(factors[0])
    step_size = np.float32(factors[1])
    correction = np.float32(factors[2])
    epsilon = np.float32(factors[3])
    for index in range(len(parameters)):
        gradient = gradients[index] * gradient_scale
        mean = np.float32(FIRST_DECAY) * first[index] + np.float32(1 - FIRST_DECAY) * gradient
        square = np.float32(SECOND_DECAY) * second[index] + np.float32(1 - SECOND_DECAY) * gradient * gradient
        first[index] = np.float32(0) if abs(mean) < np.float32(_NEGLIGIBLE) else mean
        second[index] = np.float32(0) if square < np.float32(_NEGLIGIBLE) else square
        parameters[index] -= step_size * mean / (np.float32(math.sqrt(square)) * correction + epsilon)


_adam_job = thread_pool.tasks(_adam_task)


@kernel
def adam_step(board: Integers, buffers: Buffers, epsilon: float, step: int, lr: float, gradient_scale: float) -> None:
    """Steps count from 1."""
    step_size = lr / (1.0 - math.pow(FIRST_DECAY, float(step)))
    correction = 1.0 / math.sqrt(1.0 - math.pow(SECOND_DECAY, float(step)))
    pieces, size = _pieces(len(buffers[0]))
    thread_pool.run(board, pieces, _adam_job((size, buffers, (gradient_scale, step_size, correction, epsilon))))


@inner
def _polyak_task(piece: int, _thread: int, size: int, targets: Floats, sources: Floats, tau: float) -> None:
    target = targets[piece * size : (piece + 1) * size]
    source = sources[piece * size : (piece + 1) * size]
    for index in range(len(target)):
        target[index] += np.float32(tau) * (source[index] - target[index])


_polyak_job = thread_pool.tasks(_polyak_task)


@kernel
def polyak_update(board: Integers, target: Floats, source: Floats, tau: float) -> None:
    """Moves `target` by `tau` of the way to `source`."""
    pieces, size = _pieces(len(target))
    thread_pool.run(board, pieces, _polyak_job((size, target, source, tau)))
