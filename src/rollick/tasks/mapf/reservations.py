"""Where the placed agents are at each time, for the search to avoid them."""

from typing import NamedTuple

import numpy as np

from rollick.extend import inner_kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Integers, Problem, Sides


class ReservationTable(NamedTuple):
    """Every agent's path, and for each cell a list of the placed agents' visits, in order of time.

    A visit's number is `time * agents + agent`.
    """

    neighbours: Integers  # [cell, side]
    nearer: Sides
    shortest: Integers
    paths: Integers  # [agent, time], with the goal repeated to the end
    lengths: Integers
    collisions: Integers  # of each path, when it was found
    placed: Flags
    first_visit: Integers  # [cell], or NEVER
    next_visit: Integers  # [visit], or NEVER
    parked: Integers  # [cell]: the placed agent whose goal it is

    @classmethod
    def empty(cls, problem: Problem, times: int) -> "ReservationTable":
        """A path holds only its start and its goal."""
        paths = np.repeat(problem.goals[:, None], times, 1)
        paths[:, 0] = problem.starts
        return cls(
            problem.graph.neighbours,
            problem.nearer,
            problem.shortest,
            paths,
            lengths=np.zeros(problem.agents, np.int32),
            collisions=np.zeros(problem.agents, np.int32),
            placed=np.zeros(problem.agents, bool),
            first_visit=np.full(problem.cells, NEVER, np.int32),
            next_visit=np.empty(paths.size, np.int32),
            parked=np.full(problem.cells, NONE, np.int32),
        )


@inner_kernel
def set_placed(table: ReservationTable, agent: int, placed: bool) -> None:
    """Adds an agent's path to those that others avoid, or takes it away."""
    for time in range(table.lengths[agent] + 1):
        cell = table.paths[agent, time]
        visit = time * len(table.paths) + agent
        before, after = NONE, table.first_visit[cell]
        while after < visit:
            before, after = after, table.next_visit[after]
        if placed:
            table.next_visit[visit] = after
        link = visit if placed else table.next_visit[visit]
        if before == NONE:
            table.first_visit[cell] = link
        else:
            table.next_visit[before] = link
    table.placed[agent] = placed
    table.parked[table.paths[agent, -1]] = agent if placed else NONE


@inner_kernel
def occupant(table: ReservationTable, cell: int, time: int) -> int:
    """A placed agent that is there then, or NONE."""
    agents = len(table.paths)
    owner = table.parked[cell]
    if owner != NONE and time >= table.lengths[owner]:
        return int(owner)
    visit = table.first_visit[cell]
    while visit < time * agents:
        visit = table.next_visit[visit]
    return int(visit - time * agents) if visit < (time + 1) * agents else NONE


@inner_kernel
def first_meeting(path: Integers, other: Integers, length: int) -> int:
    """When two paths first collide within `length` steps, or 0."""
    first = np.int32(NEVER)
    for time in range(length):  # no early exit, so it uses vectors
        cell, other_cell = path[time + 1], other[time + 1]
        meet = (cell == other_cell) | ((cell == other[time]) & (other_cell == path[time]))
        first = min(first, np.int32(time + 1) if meet else np.int32(NEVER))
    return 0 if first == NEVER else int(first)
