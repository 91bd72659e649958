"""Finds one agent's path with the fewest collisions, and of those the earliest arrival, by safe intervals.

A collision is a time step at which the agent shares a cell, or swaps cells, with one placed agent. The search
is SIPP (Phillips and Likhachev, 2011) with soft obstacles, as in MAPF-LNS2 (Li et al., 2022). Each occupied time
step is an interval of its own, which makes the count exact.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.extend import inner_kernel
from rollick.tasks.mapf.instance import NEVER, NONE, Integers, distance_change
from rollick.tasks.mapf.reservations import ReservationTable, visits_around

NEEDS_NODES = -2
CELL, TIME, END, INTERVAL, PARENT = range(5)
"""A node is an arrival in a cell at a time, in an interval that lasts until END."""
MADE, _QUEUED, LIMIT = range(3)
"""Counts of nodes. Another thread ends a search by lowering its LIMIT."""
_BITS = 22  # of each of the two lengths in a key, which the longest path on the largest map fits


class Frontier(NamedTuple):
    nodes: Integers  # [node, field]
    keys: NDArray[np.int64]  # a binary heap of collisions, then least possible arrival, then distance left
    heap: Integers  # each key's node
    earliest: Integers  # [interval]: its earliest node among those with the fewest collisions so far
    sizes: Integers

    @classmethod
    def of(cls, table: ReservationTable, nodes: int) -> "Frontier":
        sizes = np.zeros(32, np.int32)  # so that no other thread's shares its cache line
        sizes[LIMIT] = nodes
        return cls(
            nodes=np.empty((nodes, 5), np.int32),
            keys=np.empty(nodes, np.int64),
            heap=np.empty(nodes, np.int32),
            earliest=np.full(2 * table.paths.size + len(table.parked), NONE, np.int32),
            sizes=sizes,
        )


@inner_kernel
def write_path(table: ReservationTable, frontier: Frontier, agent: int, last: int) -> None:
    """Gives the agent, which must not be placed, the path that ends in this node."""
    nodes = frontier.nodes
    length = nodes[last, TIME]
    for time in range(max(length, table.lengths[agent]), -1, -1):
        while nodes[last, TIME] > time:
            last = nodes[last, PARENT]
        table.paths[agent, time] = nodes[last, CELL]
    table.lengths[agent] = length


@inner_kernel
def search(table: ReservationTable, frontier: Frontier, agent: int, may_collide: bool, latest: int, salt: int) -> int:
    """The path's last node; NONE if no path that is allowed arrives by `latest`. `salt` chooses among equal paths."""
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

    for node in range(sizes[MADE]):
        earliest[nodes[node, INTERVAL]] = NONE
    sizes[MADE] = sizes[_QUEUED] = 0
    if clear > latest:
        return NONE
    node = NONE
    cell = paths[agent, 0]
    time, end = -1, -1  # as if it waited there before time 0
    collisions = 0
    distance = table.shortest[agent]
    while True:
        turn = ((cell + 1) * salt) >> 16
        for index in range(4 if node == NONE else 0, 5):
            side = (index + turn) & 3 if index < 4 else 4  # side 4 is a wait into the cell's next interval
            target, arrival = (table.neighbours[cell, side], time + 1) if side < 4 else (cell, end + 1)
            if target == NONE:
                continue
            left = distance + distance_change(table.nearer, agent, cell, side)
            if arrival + left > latest:
                continue
            _, visit = visits_around(table, target, arrival - 1, 0)
            recent = visit
            owner = table.parked[target]
            while arrival <= min(end + 1, latest - left, NEVER - 1):
                if sizes[MADE] + 2 > sizes[LIMIT]:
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
                    while recent < arrival * agents:  # those that come the other way
                        added += recent >= end * agents and paths[recent - end * agents, arrival] == cell
                        recent = next_visit[recent]
                rival = earliest[interval]
                if (may_collide or not added) and (rival == NONE or arrival < nodes[rival, TIME]):
                    if not added:
                        earliest[interval] = sizes[MADE]
                    soonest = max(arrival + left, clear - (added > 0))
                    key = ((collisions + added) << 2 * _BITS) + (soonest << _BITS) + left
                    _push(frontier, key, target, arrival, until, interval, node)
                if arrival >= still or (visit == NEVER and not may_collide):
                    break
                arrival = until + 1

        while True:
            if not sizes[_QUEUED]:
                return NONE
            collisions = frontier.keys[0] >> 2 * _BITS
            distance = frontier.keys[0] & (2**_BITS - 1)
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
    node, place = sizes[MADE], sizes[_QUEUED]
    sizes[MADE], sizes[_QUEUED] = node + 1, place + 1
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
    sizes[_QUEUED] = size = sizes[_QUEUED] - 1
    place, below = 0, 1
    while below < size:
        below += (below + 1 < size) & (keys[below + 1] < keys[below])
        if keys[below] >= keys[size]:
            break
        keys[place], heap[place] = keys[below], heap[below]
        place, below = below, 2 * below + 1
    keys[place], heap[place] = keys[size], heap[size]
