"""The seam between the readers of recorded data and all that learns from it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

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


class Source(ABC):
    spaces: Spaces
    memory_bytes = 2**30
    """How much of it a learner may hold in memory."""

    @abstractmethod
    def chunks(self) -> Iterator[Chunk]:
        """All the data, once, a few megabytes at a time. No chunk is empty, and there is at least one."""
