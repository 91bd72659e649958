"""Summing the shards of a gradient, and Adam (Kingma and Ba, 2015), over flat float32 buffers.

Both split the buffers into pieces that depend on their length alone, so threads do not change the result.
"""

import math

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers
from rollick.kernels import thread_pool as team
from rollick.kernels.compiler import inner, kernel, reduction

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
Factors = tuple[float, float, float, float]
_SMALLEST_PIECE = 4096
_NEGLIGIBLE = 1e-30  # smaller moments become zero, since arithmetic on denormal numbers is very slow


def clipping_scale(norm: float, limit: float | None) -> float:
    """What a gradient of this norm is multiplied by, to stay within the limit."""
    return min(1.0, (limit or math.inf) / (norm + 1e-6))


@inner
def pieces(length: int) -> tuple[int, int]:
    """How many pieces there are, and their size in whole cache lines."""
    count = min(max(length // _SMALLEST_PIECE, 1), team.MAX_TASKS)
    return count, (length + 16 * count - 1) // (16 * count) * 16


@reduction
def _sum_piece(piece: int, _thread: int, size: int, shards: Floats, count: int, squares: Doubles) -> None:
    start, stop = piece * size, (piece + 1) * size
    total = shards[0, start:stop]
    for shard in range(1, count):
        part = shards[shard, start:stop]
        for index in range(len(total)):
            total[index] += part[index]
    square = 0.0
    for index in range(len(total)):
        square += np.float64(total[index]) * np.float64(total[index])
    squares[piece] = square


_summing = team.tasks(_sum_piece)


@inner
def sum_shards(board: Integers, shards: Floats, count: int, squares: Doubles) -> float:
    """Adds the first `count` rows of `shards` into row 0, in order, and returns the norm of the sum.

    `squares` is scratch space of MAX_TASKS values.
    """
    parts, size = pieces(shards.shape[1])
    team.run(board, parts, _summing((size, shards, count, squares)))
    total = 0.0
    for piece in range(parts):
        total += squares[piece]
    return math.sqrt(total)


@inner
def factors_for(gradient_scale: float, rate: float, epsilon: float, step_number: int) -> Factors:
    step = rate / (1.0 - math.pow(FIRST_DECAY, float(step_number)))
    return gradient_scale, step, 1.0 / math.sqrt(1.0 - math.pow(SECOND_DECAY, float(step_number))), epsilon


@inner
def step_span(start: int, stop: int, buffers: tuple[Floats, Floats, Floats, Floats], factors: Factors) -> None:
    parameters, gradients = buffers[0][start:stop], buffers[1][start:stop]
    first, second = buffers[2][start:stop], buffers[3][start:stop]
    scale, step = np.float32(factors[0]), np.float32(factors[1])
    correction, epsilon = np.float32(factors[2]), np.float32(factors[3])
    zero, negligible = np.float32(0), np.float32(_NEGLIGIBLE)
    for index in range(len(parameters)):
        gradient = gradients[index] * scale
        mean = np.float32(FIRST_DECAY) * first[index] + np.float32(1 - FIRST_DECAY) * gradient
        square = np.float32(SECOND_DECAY) * second[index] + np.float32(1 - SECOND_DECAY) * gradient * gradient
        first[index] = zero if abs(mean) < negligible else mean
        second[index] = zero if square < negligible else square
        parameters[index] -= step * mean / (np.float32(math.sqrt(square)) * correction + epsilon)


@inner
def _step_piece(
    piece: int, _thread: int, size: int, buffers: tuple[Floats, Floats, Floats, Floats], factors: Factors
) -> None:
    step_span(piece * size, (piece + 1) * size, buffers, factors)


_stepping = team.tasks(_step_piece)


@kernel
def adam_step(
    board: Integers,
    buffers: tuple[Floats, Floats, Floats, Floats],
    gradient_scale: float,
    rate: float,
    epsilon: float,
    step_number: int,
) -> None:
    """One step on `buffers`: parameters, gradients, first and second moments. Steps count from 1."""
    parts, size = pieces(len(buffers[0]))
    team.run(board, parts, _stepping((size, buffers, factors_for(gradient_scale, rate, epsilon, step_number))))
