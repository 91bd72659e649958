"""Paths that may collide, as ordered planning and its repair hold them."""

import numpy as np

from rollick.extend import kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Integers, Paths, Problem
from rollick.tasks.mapf.reservations import ReservationTable, first_meeting, set_placed
from rollick.tasks.mapf.search import NEEDS_NODES, TIME, Frontier, search, write_path

_DONE, _NEEDS_TIME = 0, -3
FIRST_NODES, FIRST_TIMES = 8192, 96


class Board:
    """Every agent's path, in arrays that grow as the search asks. Placed agents are obstacles to the others."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.agents = problem.agents
        self.table = ReservationTable.empty(problem, FIRST_TIMES)
        self.meetings = np.zeros((self.agents, self.agents), np.int32)
        """[agent, agent]: when two paths first collide, placed or not; 0 if they do not."""
        self._frontier = Frontier.of(self.table, FIRST_NODES)
        self.find_paths(np.ones(self.agents, bool))

    def find_paths(self, stale: Flags) -> None:
        """Gives each of these agents, which must not be placed, its best path. It clears the flags."""
        while (need := _find_paths(self.table, self._frontier, self.meetings, stale)) != _DONE:
            if need == _NEEDS_TIME:
                paths, next_visit = self.table.paths, self.table.next_visit
                longer = np.pad(paths, ((0, 0), (0, paths.shape[1])), "edge")
                self.table = self.table._replace(paths=longer, next_visit=np.resize(next_visit, longer.size))
            self._frontier = Frontier.of(self.table, len(self._frontier.nodes) * (4 if need == NEEDS_NODES else 1))

    def place(self, agent: int) -> None:
        """Makes the agent's path an obstacle to the others."""
        _set_placed(self.table, agent, True)

    def lift(self, agent: int) -> None:
        """Undoes `place`."""
        _set_placed(self.table, agent, False)
        self.table.collisions[agent] = 0  # its next path may need none, so that is tried first

    def paths(self) -> Paths:
        return Paths(self.table.paths, self.table.lengths)


@kernel
def _set_placed(table: ReservationTable, agent: int, placed: bool) -> None:
    set_placed(table, agent, placed)


@kernel
def _find_paths(table: ReservationTable, frontier: Frontier, meetings: Integers, stale: Flags) -> int:
    """Gives each stale agent a path that avoids the placed ones. After the room that it asks for, it can go on."""
    paths, lengths = table.paths, table.lengths
    for agent in range(len(stale)):
        if not stale[agent]:
            continue
        # Most agents need no collision, and a search that allows none makes far fewer nodes.
        may_collide = table.collisions[agent] > 0
        last = NONE
        while last == NONE:
            last = search(table, frontier, agent, may_collide, NEVER, 0)
            may_collide = True
        if last == NEEDS_NODES:
            return NEEDS_NODES
        if frontier.nodes[last, TIME] + 2 > paths.shape[1]:
            return _NEEDS_TIME
        write_path(table, frontier, agent, last)
        stale[agent] = False
        for other in range(len(paths)):
            length = max(lengths[agent], lengths[other]) * (other != agent)
            meetings[agent, other] = meetings[other, agent] = first_meeting(paths[agent], paths[other], length)
    return _DONE
