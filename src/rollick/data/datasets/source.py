"""The interface between the readers of recorded data and everything that learns from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.data.spaces import Inputs, Spaces


class Chunk(NamedTuple):
    """Some transitions, in the order of their file. Every value has been checked, and every array is contiguous."""

    inputs: Inputs
    action: Floats  # [row, value], as `Actions` lays them out; Box values are in the env's own units
    reward: Floats
    duration: Floats
    following: Inputs
    terminated: Flags
    truncated: Flags

    @classmethod
    def without_outcomes(cls, inputs: Inputs, action: Floats) -> "Chunk":
        zeros = np.zeros(len(action), np.float32)
        flags = np.zeros(len(action), bool)
        return cls(inputs, action, zeros, zeros, inputs, flags, flags)


class Source(ABC):
    spaces: Spaces
    memory_bytes = 2**30
    """How much of it a learner may hold in memory."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """All the data, once, a few megabytes at a time. No chunk is empty, and there is at least one."""
