"""The stream of `kernels/random.py`, drawn many at a time on a device. Every device gives the same numbers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rollick.base.device import Device
from rollick.kernels.random import INCREMENT, MULTIPLIERS, Streams

Tensor = Any


def _signed(word: int) -> int:
    return (word + 2**63) % 2**64 - 2**63


def _shifted(bits: Tensor, places: int) -> Tensor:
    """torch's words are signed, so its shift would bring in ones."""
    return (bits >> places) & (2 ** (64 - places) - 1)


def _uniform(start: Tensor, shape: tuple[int, ...]) -> Tensor:
    bits = start + torch.arange(1, math.prod(shape) + 1, device=start.device) * _signed(INCREMENT)
    bits = (bits ^ _shifted(bits, 30)) * _signed(MULTIPLIERS[0])
    bits = (bits ^ _shifted(bits, 27)) * _signed(MULTIPLIERS[1])
    return (_shifted(bits ^ _shifted(bits, 31), 11).double() * 2.0**-53).view(shape)


def as_normal(uniform: Tensor) -> Tensor:
    """By the inverse of the distribution function."""
    return torch.special.ndtri(uniform.clamp(min=2.0**-53)).float()


class DeviceRandom:
    """The stream's state stays on the host, in `streams`, which is what a checkpoint holds."""

    def __init__(self, streams: Streams, device: Device) -> None:
        self.streams = streams
        self._put = device.put
        self._uniform = device.captured(_uniform)
        self._normal: Any = device.captured(lambda start, shape: as_normal(_uniform(start, shape)))

    def _take(self, shape: tuple[int, ...]) -> Tensor:
        start = self.streams.view(np.int64).copy()
        self.streams[0] = (int(self.streams[0]) + math.prod(shape) * INCREMENT) % 2**64
        return self._put(start)

    def uniform(self, *shape: int) -> Tensor:
        """From [0, 1), in float64."""
        return self._uniform(self._take(shape), shape)

    def normal(self, *shape: int) -> Tensor:
        return self._normal(self._take(shape), shape)

    def shuffles(self, values: Tensor, count: int) -> Iterator[Tensor]:
        """As `Shuffler.shuffles`."""
        yield from values[self.uniform(count, len(values)).argsort(1)]
