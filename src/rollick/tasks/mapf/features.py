"""What the policy knows of each unplanned agent. docs/guides/mapf.md explains each feature.

They are read off the agents' drafts: the path that each would get if it were planned next.
"""

from typing import NamedTuple

import numpy as np

from rollick.extend import inner_kernel, kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Floats, Integers, Problem
from rollick.tasks.mapf.reservations import ReservationTable

_HALVES = {
    "distance": 1.0,
    "delay": 0.5,
    "collisions": 1.0,
    "conflicts": 6.0,
    "goals-on-path": 3.0,
    "paths-on-goal": 3.0,
    "gates-on-path": 1.0,
    "paths-on-gate": 1.0,
    "early-gates-on-path": 1.0,
    "early-paths-on-gate": 1.0,
    "deadlines": 0.5,
    "goal-exits": 2.0,
    "goal-neighbours": 1.0,
    "goal-room": 8.0,
    "cramp": 1.0,
    "traps": 1.0,
    "trapped-by": 1.0,
    "squeezes": 0.5,
    "squeezed-by": 0.5,
}
"""A feature x is shown as x / (x + half), which keeps its order and stays below 1 on any map."""
FEATURES = tuple(_HALVES)
COLUMNS = ("unplanned", "colliding", *FEATURES)
UNPLANNED, COLLIDING, DISTANCE, DELAY, COLLISIONS, CONFLICTS, GOALS_ON_PATH, PATHS_ON_GOAL = range(8)
GATES_ON_PATH, PATHS_ON_GATE, EARLY_GATES_ON_PATH, EARLY_PATHS_ON_GATE, DEADLINES = range(8, 13)
GOAL_EXITS, GOAL_NEIGHBOURS, GOAL_ROOM, CRAMP, TRAPS, TRAPPED_BY, SQUEEZES, SQUEEZED_BY = range(13, 21)
_HALF = np.array([0, 0, *_HALVES.values()], np.float32)
SHARPNESS = 4.0
"""Scales a policy's scores, which must grow far apart before one agent stands out among hundreds."""

_OPENING, _ROOMY = 6, 8
"""An agent's first steps are followed for this long, or until it could be in this many cells."""
_TRAPPED = 100.0


class Workspace(NamedTuple):
    owners: Integers  # [cell]: the agent whose goal it is
    opening: Integers  # [time, cell]: a planned agent that is there
    reach: Integers  # [time, any]: the cells where one agent could be
    gates: Flags  # [cell]: closing it would part the cells on which nobody has parked
    rooms: Integers  # [cell]: the size of its part of those
    walk: Integers  # [cell, field]: for the depth-first search

    @classmethod
    def of(cls, problem: Problem) -> "Workspace":
        cells = problem.cells
        owners = np.full(cells, NONE, np.int32)
        owners[problem.goals] = np.arange(problem.agents)
        opening = np.full((_OPENING + 1, cells), NONE, np.int32)
        reach = np.zeros((_OPENING + 1, _ROOMY), np.int32)
        walk = np.zeros((cells, 5), np.int32)
        return cls(owners, opening, reach, np.zeros(cells, bool), np.zeros(cells, np.int32), walk)


@kernel
def describe(
    table: ReservationTable, meetings: Integers, space: Workspace, waiting: Integers, unit: float, rows: Floats
) -> None:
    """Fills the rows, which are zero, of the `waiting` agents. Lengths are counted in `unit`s."""
    paths, lengths = table.paths, table.lengths
    _find_gates(table, space)
    for agent in range(len(paths)):
        if table.placed[agent]:
            for time in range(_OPENING + 1):
                space.opening[time, paths[agent, time]] = agent
    for agent in waiting:
        goal = paths[agent, -1]
        distance = table.shortest[agent]
        rows[agent, UNPLANNED] = 1
        rows[agent, COLLISIONS] = table.collisions[agent]
        rows[agent, DISTANCE] = distance / unit
        rows[agent, DELAY] = (lengths[agent] - distance) / unit
        rows[agent, GOAL_ROOM] = space.rooms[goal]
        for side in range(4):
            cell = table.neighbours[goal, side]
            if cell != NONE and table.parked[cell] == NONE:
                rows[agent, GOAL_EXITS if space.owners[cell] == NONE else GOAL_NEIGHBOURS] += 1
        _follow_path(table, space, agent, rows)

        rows[agent, CRAMP] = cramp = _cramp(table, space, agent, agent)
        for other in waiting:
            if not meetings[agent, other]:
                continue
            rows[agent, CONFLICTS] += 1
            if meetings[agent, other] <= _OPENING and cramp < _TRAPPED:
                worse = _cramp(table, space, agent, other)
                is_trap = worse == _TRAPPED
                harm = 1.0 if is_trap else worse - cramp
                rows[other, TRAPS if is_trap else SQUEEZES] += harm
                rows[agent, TRAPPED_BY if is_trap else SQUEEZED_BY] += harm
    for agent in waiting:
        for column in range(DISTANCE, len(_HALF)):
            rows[agent, column] /= rows[agent, column] + _HALF[column]


@inner_kernel
def _follow_path(table: ReservationTable, space: Workspace, agent: int, rows: Floats) -> None:
    """Counts the goals of others on its draft, each time that it leaves one."""
    for time in range(table.lengths[agent]):
        cell = table.paths[agent, time]
        owner = space.owners[cell]
        if owner == NONE or owner == agent or table.paths[agent, time + 1] == cell:  # noqa: SIM109 (compiles faster)
            continue
        slack = table.lengths[owner] - time
        if table.placed[owner]:
            rows[agent, DEADLINES] += 1 / max(slack, 1)
            continue
        if slack <= 0:
            rows[agent, GOALS_ON_PATH] += 1
            rows[owner, PATHS_ON_GOAL] += 1
        if space.gates[cell]:
            rows[agent, GATES_ON_PATH if slack <= 0 else EARLY_GATES_ON_PATH] += 1
            rows[owner, PATHS_ON_GATE if slack <= 0 else EARLY_PATHS_ON_GATE] += 1


@inner_kernel
def _cramp(table: ReservationTable, space: Workspace, agent: int, other: int) -> float:
    """The sum over its first steps of 1 / the cells where it could be. Another agent's draft counts as planned."""
    paths, opening, reach = table.paths, space.opening, space.reach
    reach[0, 0] = paths[agent, 0]
    before = 1
    cramp = 0.0
    for time in range(1, _OPENING + 1):
        source, target = (NONE, NONE) if other == agent else (paths[other, time - 1], paths[other, time])
        count = 0
        for index in range(before):
            cell = reach[time - 1, index]
            arriving = opening[time, cell]
            for side in range(5):
                to = table.neighbours[cell, side] if side < 4 else cell
                if to == NONE or to == target or opening[time, to] != NONE:  # noqa: SIM109 (compiles faster)
                    continue
                if (cell == target and to == source) or (arriving != NONE and paths[arriving, time - 1] == to):
                    continue
                known = 0
                reach[time, count] = to
                while reach[time, known] != to:
                    known += 1
                count += known == count
                if count == _ROOMY:
                    return cramp
        if not count:
            return _TRAPPED
        before = count
        cramp += 1 / count
    return cramp


@inner_kernel
def _find_gates(table: ReservationTable, space: Workspace) -> None:
    """Cut vertices, by the depth-first search of Hopcroft and Tarjan (1973)."""
    walk, gates = space.walk, space.gates
    rank, low, parent, side, ranked = 0, 1, 2, 3, 4  # the fields of `walk`
    count = 0
    for cell in range(len(walk)):
        walk[cell, rank] = NONE if table.parked[cell] == NONE else NEVER
        walk[cell, side] = 0
        gates[cell] = False
    for root in range(len(walk)):
        if walk[root, rank] != NONE:
            continue
        first = count
        cell, target = NONE, root
        branches = 0
        while True:
            if target != NONE and walk[target, rank] == NONE:
                walk[target, rank] = walk[target, low] = count
                walk[target, parent] = cell
                walk[count, ranked] = target
                cell = target
                count += 1
            elif target != NONE:
                walk[cell, low] = min(walk[cell, low], walk[target, rank])
            while walk[cell, side] == 4 and cell != root:
                above = walk[cell, parent]
                gates[above] |= walk[cell, low] >= walk[above, rank]
                walk[above, low] = min(walk[above, low], walk[cell, low])
                branches += above == root
                cell = above
            if walk[cell, side] == 4:
                break
            target = table.neighbours[cell, walk[cell, side]]
            walk[cell, side] += 1
        gates[root] = branches > 1
        for index in range(first, count):
            space.rooms[walk[index, ranked]] = count - first
