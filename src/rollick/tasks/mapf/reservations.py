"""Where the placed agents are at each time, for the search to avoid them."""

from typing import NamedTuple

import numpy as np

from rollick.extend import inner_kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Integers, Problem, Sides

_PERIODS = 16  # a cache line for each cell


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
    last_before: Integers  # [cell, period]: its last visit before that span of time, or NONE; a way into a long list
    periods_per_step: float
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
            last_before=np.full((problem.cells, _PERIODS), NONE, np.int32),
            periods_per_step=_PERIODS / (1 + 2.5 * float(problem.shortest.mean())),
            parked=np.full(problem.cells, NONE, np.int32),
        )


@inner_kernel
def _period_of(table: ReservationTable, time: int) -> int:
    return min(int(max(time, 0) * table.periods_per_step), _PERIODS - 1)


@inner_kernel
def visits_around(table: ReservationTable, cell: int, time: int, agent: int) -> tuple[int, int]:
    """The cell's last visit before one by this agent at this time, or NONE; and the next, or NEVER."""
    visit = min(time * len(table.paths) + agent, NEVER)
    before = table.last_before[cell, _period_of(table, time)]
    after = table.first_visit[cell] if before == NONE else table.next_visit[before]
    while after < visit:
        before, after = after, table.next_visit[after]
    return int(before), int(after)


@inner_kernel
def set_placed(table: ReservationTable, agent: int, placed: bool) -> None:
    """Adds an agent's path to those that others avoid, or takes it away."""
    for time in range(table.lengths[agent] + 1):
        cell = table.paths[agent, time]
        visit = time * len(table.paths) + agent
        before, after = visits_around(table, cell, time, agent)
        if placed:
            table.next_visit[visit] = after
        link = visit if placed else table.next_visit[visit]
        if before == NONE:
            table.first_visit[cell] = link
        else:
            table.next_visit[before] = link
        old, new = (np.int32(before), np.int32(visit)) if placed else (np.int32(visit), np.int32(before))
        own = _period_of(table, time)
        lasts = table.last_before[cell]
        for period in range(_PERIODS):
            lasts[period] = new if (period > own) & (lasts[period] == old) else lasts[period]
    table.placed[agent] = placed
    table.parked[table.paths[agent, -1]] = agent if placed else NONE


@inner_kernel
def occupant(table: ReservationTable, cell: int, time: int) -> int:
    """A placed agent that is there then, or NONE."""
    agents = len(table.paths)
    owner = table.parked[cell]
    if owner != NONE and time >= table.lengths[owner]:
        return int(owner)
    _, visit = visits_around(table, cell, time, 0)
    return visit - time * agents if visit < (time + 1) * agents else NONE


@inner_kernel
def first_meeting(path: Integers, other: Integers, length: int) -> int:
    """When two paths first collide within `length` steps, or 0."""
    first = np.int32(NEVER)
    for time in range(length):  # no early exit, so it uses vectors
        cell, other_cell = path[time + 1], other[time + 1]
        meet = (cell == other_cell) | ((cell == other[time]) & (other_cell == path[time]))
        first = min(first, np.int32(time + 1) if meet else np.int32(NEVER))
    return 0 if first == NEVER else int(first)
