"""A problem: a grid, and each agent's start and goal."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.extend import inner_kernel, kernel, threaded_kernel

Flags = NDArray[np.bool_]
Floats = NDArray[np.float32]
Integers = NDArray[np.int32]
Sides = NDArray[np.uint8]
Stream = NDArray[np.uint64]
"""The state of `uniform`."""

NONE = -1
NEVER = 2**30
WAIT = 4
"""A move is a side of the cell, or this."""
MOST_AGENTS = 10_000
LONGEST_SIDE = 2048
MOST_AGENT_CELLS = 2**31
"""The limit of agents times free cells, each of which takes a byte."""
_CELLS_A_TASK = 2**22


class Instance(NamedTuple):
    """Starts differ, goals differ, and each agent can reach its goal."""

    free: Flags  # [y, x]
    starts: Integers  # [agent, (x, y)]
    goals: Integers


class Paths(NamedTuple):
    cells: Integers  # [agent, time], with the goal repeated to the end
    lengths: Integers  # when each agent arrives for good


def new_stream(random: np.random.Generator) -> Stream:
    """It is long enough that no other thread's shares its cache line."""
    return random.integers(2**64, size=16, dtype=np.uint64)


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

    def parts(self) -> Integers:
        """[cell]: a number that two cells share if there is a way between them."""
        parts = np.full(len(self.places), NONE, np.int32)
        _number_parts(self.neighbours, parts, np.empty_like(parts))
        return parts


class Problem:
    """An instance in cell numbers, with each agent's shortest ways to its goal."""

    def __init__(self, instance: Instance, threads: int = 1) -> None:
        self.instance = instance
        self.graph = graph = Graph(instance.free)
        self.starts, self.goals = graph.cells(instance.starts), graph.cells(instance.goals)
        self.agents = len(self.starts)
        self.cells = len(graph.places)
        check_size(self.agents, self.cells)
        self.nearer: Sides = np.zeros((self.agents, self.cells), np.uint8)
        """[agent, cell]: a bit for each side that is a step nearer to its goal. Any other is a step farther."""
        self.shortest: Integers = np.empty(self.agents, np.int32)
        """Each agent's length if it were alone."""
        size = max(_CELLS_A_TASK // self.cells, 1)
        tasks = [range(first, min(first + size, self.agents)) for first in range(0, self.agents, size)]
        if len(tasks) == 1:
            self._find_ways(tasks[0])
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(self._find_ways, tasks))

    def _find_ways(self, agents: range) -> None:
        distances, queue = np.empty((2, self.cells), np.int32)
        for agent in agents:
            _search_from_goal(self.graph.neighbours, self.goals[agent], self.nearer[agent], distances, queue)
            self.shortest[agent] = distances[self.starts[agent]]

    def shortest_paths(self) -> Paths:
        """Each agent's path if it were alone."""
        lowest_side = (np.arange(16)[:, None] >> np.arange(4) & 1).argmax(1)  # for each value of `nearer`
        times = [self.starts]
        for _ in range(self.shortest.max()):
            sides = self.nearer[np.arange(self.agents), times[-1]]
            times.append(np.where(sides, self.graph.neighbours[times[-1], lowest_side[sides]], times[-1]))
        return Paths(np.stack(times, 1), self.shortest)

    def places_of(self, paths: Paths) -> list[Integers]:
        """For each agent, [time, (x, y)] until it has arrived for good."""
        return [self.graph.places[cells[: length + 1]] for cells, length in zip(*paths, strict=True)]


def check_size(agents: int, cells: int) -> None:
    if not 1 <= agents <= MOST_AGENTS:
        raise InputError(f"The number of agents must be from 1 to {MOST_AGENTS:,}, not {agents:,}.")
    if agents > cells:
        raise InputError(
            f"{agents:,} agents do not fit on a map with {cells:,} free cells. Lower --agents or env.kwargs.agents."
        )
    if agents * cells > MOST_AGENT_CELLS:
        most = MOST_AGENT_CELLS // cells
        raise InputError(f"A map with {cells:,} free cells takes at most {most:,} agents, not {agents:,}.")


@inner_kernel
def is_nearer(nearer: Sides, agent: int, cell: int, side: int) -> int:
    """1 if that side of the cell is nearer to the agent's goal, and otherwise 0."""
    return (int(nearer[agent, cell]) >> side) & 1


@inner_kernel
def distance_change(nearer: Sides, agent: int, cell: int, move: int) -> int:
    """What a move from the cell adds to the agent's distance from its goal."""
    return 0 if move == WAIT else 1 - 2 * is_nearer(nearer, agent, cell, move)


@threaded_kernel
def _search_from_goal(neighbours: Integers, goal: int, nearer: Sides, distances: Integers, queue: Integers) -> None:
    """Breadth-first."""
    for cell in range(len(distances)):
        distances[cell] = NEVER
    distances[goal] = 0
    queue[0] = goal
    taken, count = 0, 1
    while taken < count:
        cell = queue[taken]
        taken += 1
        here = distances[cell]
        sides = 0
        for side in range(4):
            other = neighbours[cell, side]
            there = distances[cell if other == NONE else other]
            sides |= (there < here) << side
            if there == NEVER:
                distances[other] = here + 1
                queue[count] = other
                count += 1
        nearer[cell] = sides


@kernel
def _number_parts(neighbours: Integers, parts: Integers, stack: Integers) -> None:
    for first in range(len(parts)):
        if parts[first] != NONE:
            continue
        parts[first] = stack[0] = first
        count = 1
        while count:
            count -= 1
            for other in neighbours[stack[count]]:
                if other != NONE and parts[other] == NONE:
                    parts[other] = first
                    stack[count] = other
                    count += 1
