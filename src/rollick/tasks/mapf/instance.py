"""A problem: a grid, and each agent's start and goal."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.extend import kernel

Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]
Integers = NDArray[np.int32]

NONE = -1
NEVER = 2**30
MOST_AGENTS = 2000
LONGEST_SIDE = 2048
MOST_DISTANCES = 2**28


class Instance(NamedTuple):
    """Starts differ, goals differ, and each agent can reach its goal."""

    free: Flags  # [y, x]
    starts: Integers  # [agent, (x, y)]
    goals: Integers


class Graph:
    """The free cells, numbered row by row."""

    def __init__(self, free: Flags) -> None:
        y, x = np.nonzero(free)
        self.places: Integers = np.stack([x, y], 1).astype(np.int32)
        self._numbers = numbers = np.full(np.add(free.shape, 2), NONE, np.int32)
        numbers[y + 1, x + 1] = np.arange(len(x))
        around = [numbers[y + 1, x + 2], numbers[y + 2, x + 1], numbers[y + 1, x], numbers[y, x + 1]]
        self.neighbours: Integers = np.stack(around, 1)

    def cells(self, places: Integers) -> Integers:
        cells: Integers = self._numbers[places[:, 1] + 1, places[:, 0] + 1]
        return cells

    def distances(self, cells: Integers) -> Integers:
        """[source, cell]: the steps from each of `cells`, or NEVER."""
        check_size(len(cells), len(self.places))
        distances = np.full((len(cells), len(self.places)), NEVER, np.int32)
        _breadth_first(self.neighbours, cells, distances, np.empty(len(self.places), np.int32))
        return distances


def check_size(agents: int, cells: int) -> None:
    if not 1 <= agents <= MOST_AGENTS:
        raise InputError(f"The number of agents must be from 1 to {MOST_AGENTS:,}, not {agents:,}.")
    if agents > cells:
        raise InputError(
            f"{agents:,} agents do not fit on a map with {cells:,} free cells. Lower --agents or env.kwargs.agents."
        )
    if agents * cells > MOST_DISTANCES:
        most = MOST_DISTANCES // cells
        raise InputError(f"A map with {cells:,} free cells takes at most {most:,} agents, not {agents:,}.")


@kernel
def _breadth_first(neighbours: Integers, sources: Integers, distances: Integers, queue: Integers) -> None:
    for row in range(len(sources)):
        queue[0] = sources[row]
        distances[row, sources[row]] = 0
        taken, count = 0, 1
        while taken < count:
            cell = queue[taken]
            taken += 1
            for side in range(4):
                other = neighbours[cell, side]
                if other != NONE and distances[row, other] == NEVER:
                    distances[row, other] = distances[row, cell] + 1
                    queue[count] = other
                    count += 1
