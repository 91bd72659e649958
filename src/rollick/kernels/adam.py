"""Summing the shards of a gradient, Adam (Kingma and Ba, 2015) and Polyak averaging, over flat float32 buffers.

Each splits the buffers into pieces that depend on their length alone, so threads do not change the result.
"""

import math

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros, round_up
from rollick.kernels.compiler import reduction
from rollick.kernels.routines import Routine, vectorised_routine
from rollick.kernels.thread_pool import MAX_TASKS, ThreadPool

FIRST_DECAY, SECOND_DECAY = 0.9, 0.999
_SMALLEST_PIECE = 4096
_NEGLIGIBLE = 1e-30  # smaller moments become zero, since arithmetic on denormal numbers is very slow


def _pieces(length: int) -> tuple[int, int]:
    """How many pieces there are, and their size in whole cache lines."""
    count = min(max(length // _SMALLEST_PIECE, 1), MAX_TASKS)
    return count, round_up(-(-length // count), 16)


class FlatAdam:
    def __init__(self, threads: ThreadPool, parameters: Floats, epsilon: float, shards: int) -> None:
        self._threads = threads
        self.shards = aligned_zeros((shards, len(parameters)))
        """Gradients, of which tasks may compute parts in parallel. `sum_shards` leaves their sum in the first."""
        self.first, self.second = aligned_zeros((2, len(parameters)))
        self._count, size = _pieces(len(parameters))
        self._summed = np.ones(1, np.int64)
        self._squares = np.zeros(self._count)
        self._factors = np.zeros(3, np.float32)
        self._sum = Routine(_sum_piece, size, self.shards, self._summed, self._squares)
        buffers = parameters, self.shards[0], self.first, self.second
        self._step = Routine(_step_piece, size, *buffers, self._factors, float(epsilon))

    def sum_shards(self, count: int) -> float:
        """Adds so many shards into the first, in order, and returns the norm of the sum."""
        self._summed[0] = min(count, len(self.shards))
        self._threads.run(self._sum, self._count)
        return math.sqrt(sum(self._squares.tolist()))

    def step(self, number: int, lr: float, gradient_scale: float) -> None:
        """Steps count from 1."""
        self._factors[:] = gradient_scale, lr / (1 - FIRST_DECAY**number), 1 / math.sqrt(1 - SECOND_DECAY**number)
        self._threads.run(self._step, self._count)


class Polyak:
    def __init__(self, threads: ThreadPool, target: Floats, source: Floats) -> None:
        self._threads = threads
        self._count, size = _pieces(len(target))
        self._tau = np.zeros(1, np.float32)
        self._move = Routine(_move_piece, size, target, source, self._tau)

    def update(self, tau: float) -> None:
        """Moves the target by `tau` of the way to the source."""
        self._tau[0] = tau
        self._threads.run(self._move, self._count)


@reduction
def _sum_of_squares(values: Floats) -> float:
    total = 0.0
    for index in range(len(values)):
        total += np.float64(values[index]) * np.float64(values[index])
    return total


@vectorised_routine
def _sum_piece(piece: int, _thread: int, size: int, shards: Floats, count: Integers, squares: Doubles) -> None:
    total = shards[0, piece * size : (piece + 1) * size]
    for shard in range(1, count[0]):
        part = shards[shard, piece * size : (piece + 1) * size]
        for index in range(len(total)):
            total[index] += part[index]
    squares[piece] = _sum_of_squares(total)


@vectorised_routine
def _step_piece(
    piece: int,
    _thread: int,
    size: int,
    parameters: Floats,
    gradients: Floats,
    first: Floats,
    second: Floats,
    factors: Floats,
    epsilon: float,
) -> None:
    gradient_scale, step_size, correction = factors[0], factors[1], factors[2]
    start = np.uint64(piece * size)
    for offset in range(min(size, len(parameters) - piece * size)):
        index = start + np.uint64(offset)
        gradient = gradients[index] * gradient_scale
        mean = np.float32(FIRST_DECAY) * first[index] + np.float32(1 - FIRST_DECAY) * gradient
        square = np.float32(SECOND_DECAY) * second[index] + np.float32(1 - SECOND_DECAY) * gradient * gradient
        first[index] = np.float32(0) if abs(mean) < np.float32(_NEGLIGIBLE) else mean
        second[index] = np.float32(0) if square < np.float32(_NEGLIGIBLE) else square
        parameters[index] -= step_size * mean / (np.float32(math.sqrt(square)) * correction + np.float32(epsilon))


@vectorised_routine
def _move_piece(piece: int, _thread: int, size: int, targets: Floats, sources: Floats, taus: Floats) -> None:
    target = targets[piece * size : (piece + 1) * size]
    source = sources[piece * size : (piece + 1) * size]
    tau = taus[0]
    for index in range(len(target)):
        target[index] += tau * (source[index] - target[index])
