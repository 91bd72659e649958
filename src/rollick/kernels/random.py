"""Random streams whose whole state is one counter each, so that they can be saved and split at will.

A draw advances the counter by a fixed odd number and scrambles it: the SplitMix64 generator of Steele, Lea
and Flood (2014).
"""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Doubles, Floats, Integers
from rollick.base.seeds import derive_seed
from rollick.kernels.compiler import inner, kernel

Streams = NDArray[np.uint64]


def make_streams(seeds: Iterable[int], purpose: str) -> Streams:
    return np.array([derive_seed(seed, purpose) for seed in seeds], np.uint64)


@inner
def uniform(streams: Streams, stream: int) -> float:
    """A draw from [0, 1)."""
    bits = streams[stream] + np.uint64(0x9E3779B97F4A7C15)
    streams[stream] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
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


@kernel
def shuffle(values: Integers, streams: Streams, stream: int) -> None:
    for last in range(len(values) - 1, 0, -1):
        other = int(uniform(streams, stream) * (last + 1))
        values[last], values[other] = values[other], values[last]
