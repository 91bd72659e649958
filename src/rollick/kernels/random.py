"""Random streams whose whole state is one counter each, so that they can be saved and split at will.

A draw advances the counter by a fixed odd number and scrambles it: the SplitMix64 generator of Steele, Lea
and Flood (2014).
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Doubles, Floats, Integers
from rollick.base.seeds import derive_seed
from rollick.kernels.compiler import inner, kernel
from rollick.kernels.routines import Routine, routine
from rollick.kernels.thread_pool import MAX_TASKS, ThreadPool

Streams = NDArray[np.uint64]
INCREMENT = 0x9E3779B97F4A7C15
MULTIPLIERS = 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_MULTIPLIER_0, _MULTIPLIER_1 = map(np.uint64, MULTIPLIERS)
_LOOK_UPS_A_TASK = 4096


def make_streams(seeds: Iterable[int], purpose: str) -> Streams:
    return np.array([derive_seed(seed, purpose) for seed in seeds], np.uint64)


@inner
def uniform(streams: Streams, stream: int) -> float:
    """A draw from [0, 1)."""
    bits = streams[stream] + np.uint64(INCREMENT)
    streams[stream] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * _MULTIPLIER_0
    bits = (bits ^ (bits >> np.uint64(27))) * _MULTIPLIER_1
    return float(np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11))) * 2.0**-53


@inner
def normal(streams: Streams, stream: int) -> float:
    """A standard normal draw, by the Box-Muller transform."""
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(streams, stream)))
    return radius * math.cos(2.0 * math.pi * uniform(streams, stream))


@kernel
def fill_normal(values: Floats, streams: Streams, stream: int) -> None:
    for index in range(len(values)):
        values[index] = normal(streams, stream)


def uniform_each(streams: Streams) -> Doubles:
    """A draw from each stream."""
    values = np.empty(len(streams))
    _fill_uniform(values, streams)
    return values


def normal_each(streams: Streams) -> Doubles:
    """A standard normal draw from each stream."""
    radius = np.sqrt(-2.0 * np.log(1.0 - uniform_each(streams)))
    return radius * np.cos(2.0 * math.pi * uniform_each(streams))


@kernel
def _fill_uniform(values: Doubles, streams: Streams) -> None:
    for stream in range(len(values)):
        values[stream] = uniform(streams, stream)


class Shuffler:
    """Fisher-Yates shuffles from one stream. A stream can skip ahead, so threads prepare several shuffles at once."""

    def __init__(self, seed: int, purpose: str, threads: ThreadPool | None = None) -> None:
        self.streams = make_streams([seed], purpose)
        self._threads = threads or ThreadPool(1)
        self._permute = Routine(_permute, np.zeros((0, 0), np.int64), np.zeros((0, 0), np.uint64))
        self._look_up = Routine(_look_up, np.zeros(0, np.int64), np.zeros(0, np.int64))

    def shuffles(self, values: Integers, count: int) -> Iterator[Integers]:
        """Each shuffles the one before. Only those that are taken advance the stream."""
        advance = max(len(values) - 1, 0) * INCREMENT
        for done in range(0, count, self._threads.size):
            permutations = np.empty((min(self._threads.size, count - done), len(values)), np.int64)
            starts = [(int(self.streams[0]) + task * advance) % 2**64 for task in range(len(permutations) + 1)]
            self._permute.refix(permutations, np.array([[start] * 16 for start in starts], np.uint64))
            self._threads.run(self._permute, len(permutations))
            for permutation, next_start in zip(permutations, starts[1:], strict=True):
                self.streams[0] = next_start
                self._look_up.refix(values, permutation)
                self._threads.run(self._look_up, min(len(values) // _LOOK_UPS_A_TASK + 1, MAX_TASKS))
                yield (values := permutation)


@routine
def _look_up(task: int, _thread: int, values: Integers, places: Integers) -> None:
    """Replaces each place by its value."""
    for start in range(task * _LOOK_UPS_A_TASK, len(places), MAX_TASKS * _LOOK_UPS_A_TASK):
        for index in range(start, min(start + _LOOK_UPS_A_TASK, len(places))):
            places[index] = values[places[index]]


@routine
def _permute(task: int, _thread: int, permutations: Integers, streams: Streams) -> None:
    """Each task's stream has a cache line of its own."""
    values = permutations[task]
    stream = streams[task]
    for index in range(len(values)):
        values[index] = index
    for last in range(len(values) - 1, 0, -1):
        other = int(uniform(stream, 0) * (last + 1))
        values[last], values[other] = values[other], values[last]
