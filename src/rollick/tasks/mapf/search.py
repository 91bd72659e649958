"""Finds one agent's path with the fewest collisions, and of those the earliest arrival, by safe intervals.

A collision is a time step at which the agent shares a cell, or swaps cells, with one placed agent. The search
is SIPP (Phillips and Likhachev, 2011) with soft obstacles, as in MAPF-LNS2 (Li et al., 2022). Each occupied time
step is an interval of its own, which makes the count exact.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.extend import inner_kernel, kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Flags, Graph, Instance, Integers

DONE, NEEDS_NODES, NEEDS_TIME = 0, -2, -3
CELL, TIME, END, INTERVAL, PARENT = range(5)
"""A node is an arrival in a cell at a time, in an interval that lasts until END."""
_BITS = 22  # of each of the two lengths in a key, which the longest path on the largest map fits
FIRST_NODES, FIRST_TIMES = 8192, 96


class ReservationTable(NamedTuple):
    """Every agent's path, and for each cell a list of the placed agents' visits, in order of time.

    A visit's number is `time * agents + agent`.
    """

    neighbours: Integers  # [cell, side]
    distances: Integers  # [agent, cell]: to its goal
    paths: Integers  # [agent, time], with the goal repeated to the end
    lengths: Integers
    collisions: Integers  # of each path, when it was found
    meetings: Integers  # [agent, agent]: when two paths first collide, placed or not; 0 if they do not
    placed: Flags
    first_visit: Integers  # [cell], or NEVER
    next_visit: Integers  # [visit], or NEVER
    parked: Integers  # [cell]: the placed agent whose goal it is


class Frontier(NamedTuple):
    nodes: Integers  # [node, field]
    keys: NDArray[np.int64]  # a binary heap of collisions, then least possible arrival, then distance left
    heap: Integers  # each key's node
    earliest: Integers  # [interval]: its earliest node among those with the fewest collisions so far
    sizes: Integers  # of `nodes` and of the heap


class Board:
    """Every agent's path, in arrays that grow as the search asks. Placed agents are obstacles to the others."""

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
        self.table = ReservationTable(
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
        self._frontier = Frontier(
            nodes=np.empty((nodes, 5), np.int32),
            keys=np.empty(nodes, np.int64),
            heap=np.empty(nodes, np.int32),
            earliest=np.full(2 * self.table.paths.size + len(self.table.parked), NONE, np.int32),
            sizes=np.zeros(2, np.int32),
        )

    def find_paths(self, stale: Flags) -> None:
        """Gives each of these agents, which must not be placed, its best path. It clears the flags."""
        while (need := _find_paths(self.table, self._frontier, stale)) != DONE:
            if need == NEEDS_TIME:
                paths, next_visit = self.table.paths, self.table.next_visit
                longer = np.pad(paths, ((0, 0), (0, paths.shape[1])), "edge")
                self.table = self.table._replace(paths=longer, next_visit=np.resize(next_visit, longer.size))
            self._make_frontier(len(self._frontier.nodes) * (4 if need == NEEDS_NODES else 1))

    def place(self, agent: int) -> None:
        """Makes the agent's path an obstacle to the others."""
        _set_placed(self.table, agent, True)

    def lift(self, agent: int) -> None:
        """Undoes `place`."""
        _set_placed(self.table, agent, False)
        self.table.collisions[agent] = 0  # its next path may need none, so that is tried first

    def paths(self) -> list[Integers]:
        """For each agent, [time, (x, y)] until it has arrived for good."""
        table = self.table
        return [self.graph.places[path[: length + 1]] for path, length in zip(table.paths, table.lengths, strict=True)]


@kernel
def _set_placed(table: ReservationTable, agent: int, placed: bool) -> None:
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


@kernel
def _find_paths(table: ReservationTable, frontier: Frontier, stale: Flags) -> int:
    """Gives each stale agent a path that avoids the placed ones. After the room that it asks for, it can go on."""
    for agent in range(len(stale)):
        if not stale[agent]:
            continue
        # Most agents need no collision, and a search that allows none makes far fewer nodes.
        may_collide = table.collisions[agent] > 0
        last = NONE
        while last == NONE:
            last = _search(table, frontier, agent, may_collide)
            may_collide = True
            for node in range(frontier.sizes[0]):
                frontier.earliest[frontier.nodes[node, INTERVAL]] = NONE
        if last == NEEDS_NODES:
            return NEEDS_NODES
        if frontier.nodes[last, TIME] + 2 > table.paths.shape[1]:
            return NEEDS_TIME
        table.lengths[agent] = frontier.nodes[last, TIME]
        stale[agent] = False
        for time in range(table.paths.shape[1] - 1, -1, -1):
            while frontier.nodes[last, TIME] > time:
                last = frontier.nodes[last, PARENT]
            table.paths[agent, time] = frontier.nodes[last, CELL]
        _note_meetings(table.paths, table.lengths, table.meetings, agent)
    return DONE


@inner_kernel
def _note_meetings(paths: Integers, lengths: Integers, meetings: Integers, agent: int) -> None:
    for other in range(len(paths)):
        first = np.int32(NEVER)
        for time in range(max(lengths[agent], lengths[other]) * (other != agent)):  # no early exit, so it uses vectors
            cell, other_cell = paths[agent, time + 1], paths[other, time + 1]
            meet = (cell == other_cell) | ((cell == paths[other, time]) & (other_cell == paths[agent, time]))
            first = min(first, np.int32(time + 1) if meet else np.int32(NEVER))
        meetings[agent, other] = meetings[other, agent] = first * (first != NEVER)


@inner_kernel
def _search(table: ReservationTable, frontier: Frontier, agent: int, may_collide: bool) -> int:
    """The path's last node; NONE if every path collides and none may."""
    nodes, earliest, sizes = frontier.nodes, frontier.earliest, frontier.sizes
    paths, first_visit, next_visit = table.paths, table.first_visit, table.next_visit
    agents, visits = len(paths), len(next_visit)
    goal = paths[agent, -1]
    still = 0  # from then on no placed agent moves
    for other in range(agents):
        still = max(still, (table.lengths[other] + 1) * table.placed[other])
    clear = 0  # from then on the goal is clear
    visit = first_visit[goal]
    while visit != NEVER:
        clear = visit // agents + 1
        visit = next_visit[visit]

    sizes[0] = sizes[1] = 0
    node = NONE
    cell = paths[agent, 0]
    time, end = -1, -1  # as if it waited there before time 0
    collisions = 0
    while True:
        for side in range(4 if node == NONE else 0, 5):  # side 4 is a wait into the cell's next interval
            target, arrival = (table.neighbours[cell, side], time + 1) if side < 4 else (cell, end + 1)
            if target == NONE:
                continue
            visit = first_visit[target]
            owner = table.parked[target]
            left = table.distances[agent, target]
            while arrival <= min(end + 1, NEVER - 1):
                if sizes[0] + 2 > len(nodes):
                    return NEEDS_NODES
                while visit < min(arrival * agents, NEVER):
                    visit = next_visit[visit]
                added = int(owner != NONE and arrival > table.lengths[owner])
                probe = visit
                while probe < min((arrival + 1) * agents, NEVER):
                    added += 1
                    probe = next_visit[probe]
                if probe != visit:
                    until, interval = arrival, visit
                elif added:
                    until, interval = arrival, min(arrival, still) * agents + owner
                elif visit != NEVER:
                    until, interval = visit // agents - 1, visits + visit
                else:
                    until, interval = NEVER, 2 * visits + target
                if side < 4 and arrival == end + 1 and arrival < still:
                    probe = first_visit[cell]
                    while probe < (arrival + 1) * agents:
                        added += probe >= arrival * agents and paths[probe - arrival * agents, end] == target
                        probe = next_visit[probe]
                rival = earliest[interval]
                if (may_collide or not added) and (rival == NONE or arrival < nodes[rival, TIME]):
                    if not added:
                        earliest[interval] = sizes[0]
                    soonest = max(arrival + left, clear - (added > 0))
                    key = ((collisions + added) << 2 * _BITS) + (soonest << _BITS) + left
                    _push(frontier, key, target, arrival, until, interval, node)
                if arrival >= still or (visit == NEVER and not may_collide):
                    break
                arrival = until + 1

        while True:
            if not sizes[1]:
                return NONE
            collisions = frontier.keys[0] >> 2 * _BITS
            node = frontier.heap[0]
            _pop(frontier)
            cell, time, end, interval = nodes[node, CELL], nodes[node, TIME], nodes[node, END], nodes[node, INTERVAL]
            if cell == goal and (end == NONE or time + 1 >= clear):
                table.collisions[agent] = collisions
                return int(node)
            rival = earliest[interval]
            if rival == NONE or rival == node or time < nodes[rival, TIME]:  # noqa: SIM109 (compiles faster)
                earliest[interval] = node
                break
        if cell == goal and may_collide:  # it may also stay for good, and be run over
            added = 0
            visit = first_visit[goal]
            while visit != NEVER:
                added += visit >= (time + 1) * agents
                visit = next_visit[visit]
            key = ((collisions + added) << 2 * _BITS) + (time << _BITS)
            _push(frontier, key, cell, time, NONE, interval, node)


@inner_kernel
def _push(frontier: Frontier, key: int, target: int, arrival: int, until: int, interval: int, parent: int) -> None:
    nodes, keys, heap, _, sizes = frontier
    node, place = sizes[0], sizes[1]
    sizes[0], sizes[1] = node + 1, place + 1
    nodes[node, CELL], nodes[node, TIME], nodes[node, END] = target, arrival, until
    nodes[node, INTERVAL], nodes[node, PARENT] = interval, parent
    while place and keys[(place - 1) >> 1] >= key:
        above = (place - 1) >> 1
        keys[place], heap[place] = keys[above], heap[above]
        place = above
    keys[place], heap[place] = key, node


@inner_kernel
def _pop(frontier: Frontier) -> None:
    _, keys, heap, _, sizes = frontier
    sizes[1] = size = sizes[1] - 1
    place, below = 0, 1
    while below < size:
        below += (below + 1 < size) & (keys[below + 1] < keys[below])
        if keys[below] >= keys[size]:
            break
        keys[place], heap[place] = keys[below], heap[below]
        place, below = below, 2 * below + 1
    keys[place], heap[place] = keys[size], heap[size]
