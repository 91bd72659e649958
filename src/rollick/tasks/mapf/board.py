"""The agents' paths while they are planned, in arrays that grow as the search asks."""

import numpy as np

from rollick.tasks.mapf import search
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Graph, Instance, Integers

FIRST_NODES, FIRST_TIMES = 8192, 96


class Board:
    """Every agent always has a path. Those that are placed are obstacles to the search for the others."""

    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self.graph = Graph(instance.free)
        self.starts, self.goals = self.graph.cells(instance.starts), self.graph.cells(instance.goals)
        self.agents = agents = len(self.starts)
        distances = self.graph.distances(self.goals)
        self.shortest: Integers = distances[np.arange(agents), self.starts]
        """Each agent's length if it were alone."""
        paths = np.repeat(self.goals[:, None], FIRST_TIMES, 1)
        paths[:, 0] = self.starts
        self.table = search.ReservationTable(
            self.graph.neighbours,
            distances,
            paths,
            lengths=np.zeros(agents, np.int32),
            collisions=np.zeros(agents, np.int32),
            meetings=np.zeros((agents, agents), np.int32),
            placed=np.zeros(agents, bool),
            first_visit=np.full(distances.shape[1], NEVER, np.int32),
            next_visit=np.empty(paths.size, np.int32),
            parked=np.full(distances.shape[1], NONE, np.int32),
        )
        self._make_frontier(FIRST_NODES)
        self.find_paths(np.ones(agents, bool))

    def _make_frontier(self, nodes: int) -> None:
        self._frontier = search.Frontier(
            nodes=np.empty((nodes, 5), np.int32),
            keys=np.empty(nodes, np.int64),
            heap=np.empty(nodes, np.int32),
            earliest=np.full(2 * self.table.paths.size + len(self.table.parked), NONE, np.int32),
            sizes=np.zeros(2, np.int32),
        )

    def find_paths(self, stale: Flags) -> None:
        """Gives each of these agents, which must not be placed, its best path. It clears the flags."""
        while (need := search.find_paths(self.table, self._frontier, stale)) != search.DONE:
            if need == search.NEEDS_TIME:
                paths, next_visit = self.table.paths, self.table.next_visit
                longer = np.pad(paths, ((0, 0), (0, paths.shape[1])), "edge")
                self.table = self.table._replace(paths=longer, next_visit=np.resize(next_visit, longer.size))
            self._make_frontier(len(self._frontier.nodes) * (4 if need == search.NEEDS_NODES else 1))

    def place(self, agent: int) -> None:
        """Makes the agent's path an obstacle to the others."""
        search.set_placed(self.table, agent, True)

    def lift(self, agent: int) -> None:
        """Undoes `place`."""
        search.set_placed(self.table, agent, False)
        self.table.collisions[agent] = 0  # its next path may need none, so that is tried first

    def paths(self) -> list[Integers]:
        """For each agent, [time, (x, y)] until it has arrived for good."""
        table = self.table
        return [self.graph.places[path[: length + 1]] for path, length in zip(table.paths, table.lengths, strict=True)]
