"""A complete search over the positions of all agents together, in the manner of LaCAM (Okumura, 2023).

It is depth-first, and PIBT proposes one successor at a time. Each return to a node fixes other moves of its first
agents, so that in the end every successor is tried.
"""

import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.extend import inner_kernel, kernel
from rollick.tasks.mapf import pibt
from rollick.tasks.mapf.instance import NONE, Integers, Paths, Problem, new_stream

_SEARCHING, _FOUND, _IMPOSSIBLE, _FULL = range(4)
MOST_BYTES = 2**30
"""Of the nodes."""
FIRST_NODES = 1024
_MOVES_A_CALL = 200_000
_CURRENT, _COUNT, _OLDEST_OPEN = range(3)


class _Nodes(NamedTuple):
    cells: Integers  # [node, agent]
    orders: NDArray[np.int16]  # [node, rank]: the agents by priority
    parents: Integers
    tries: NDArray[np.int64]  # how many successors were asked for, or NONE when all have been
    slots: Integers  # a hash table of the nodes by their cells
    counters: Integers


class CompleteSearch:
    """When its nodes are used up it starts again with twice as many, which also ends a long run of bad luck."""

    name = "complete"

    def __init__(self, problem: Problem, random: np.random.Generator) -> None:
        self._problem = problem
        self._step = pibt.Step.of(problem, new_stream(random))
        self._status = _SEARCHING
        self._start(FIRST_NODES + 4 * int(problem.shortest.max()))

    @property
    def is_solved(self) -> bool:
        return self._status == _FOUND

    @property
    def is_unsolvable(self) -> bool:
        """Whether it has tried everything."""
        return self._status == _IMPOSSIBLE

    def _start(self, count: int) -> None:
        agents = self._problem.agents
        count = min(count, MOST_BYTES // (6 * agents + 28))
        self._nodes = nodes = _Nodes(
            cells=np.empty((count, agents), np.int32),
            orders=np.empty((count, agents), np.int16),
            parents=np.full(count, NONE, np.int32),
            tries=np.zeros(count, np.int64),
            slots=np.full(2 ** (count.bit_length() + 1), NONE, np.int32),
            counters=np.zeros(3, np.int32),
        )
        nodes.cells[0] = self._problem.starts
        nodes.orders[0] = np.argsort(-self._problem.shortest, kind="stable")

    def run(self, deadline: float) -> None:
        """It can go on later."""
        while self._status == _SEARCHING and time.perf_counter() < deadline:
            self._status = _expand(self._nodes, self._step, _MOVES_A_CALL // self._problem.agents)
            if self._status == _FULL:
                self._status = _SEARCHING
                self._start(2 * len(self._nodes.cells))

    def paths(self) -> Paths:
        """Until it is solved, each agent's path if it were alone."""
        if not self.is_solved:
            return self._problem.shortest_paths()
        way = [self._nodes.counters[_CURRENT]]
        while way[-1]:
            way.append(self._nodes.parents[way[-1]])
        cells = np.ascontiguousarray(self._nodes.cells[way[::-1]].T)
        is_away = cells != self._problem.goals[:, None]
        lengths = (len(way) - is_away[:, ::-1].argmax(1)) * is_away.any(1)
        return Paths(cells, lengths.astype(np.int32))


@kernel
def _expand(nodes: _Nodes, step: pibt.Step, attempts: int) -> int:
    counters = nodes.counters
    if not counters[_COUNT]:
        nodes.slots[_slot_of(nodes, nodes.cells[0])] = 0
        counters[_COUNT] = 1
    for _ in range(attempts):
        node = counters[_CURRENT]
        if _are_equal(nodes.cells[node], step.goals):
            return _FOUND
        if counters[_COUNT] == len(nodes.cells):
            return _FULL
        if nodes.tries[node] == NONE:
            if counters[_OLDEST_OPEN] == counters[_COUNT]:
                return _IMPOSSIBLE
            counters[_CURRENT] = counters[_OLDEST_OPEN]
            counters[_OLDEST_OPEN] += nodes.tries[counters[_CURRENT]] == NONE
        elif _propose(nodes, step, node):
            slot = _slot_of(nodes, step.next_cells)
            if nodes.slots[slot] == NONE:
                nodes.slots[slot] = _add(nodes, step, node)
            counters[_CURRENT] = nodes.slots[slot]
    return _SEARCHING


@inner_kernel
def _propose(nodes: _Nodes, step: pibt.Step, node: int) -> bool:
    """Chooses the next cells, or fails. The digits of the try's number in bijective base 5 are the fixed moves."""
    digits = nodes.tries[node]
    nodes.tries[node] += 1
    pibt.begin(step, nodes.cells[node])
    is_valid = True
    for agent in nodes.orders[node]:
        if digits:
            digits -= 1
            fixed = (digits + node + agent) % 5  # nodes differ in the move that they try first
            digits //= 5
            is_valid = is_valid and pibt.claim(step, agent, pibt.target_of(step, agent, fixed))
        elif is_valid and step.next_cells[agent] == NONE:
            is_valid = pibt.move(step, agent)
    if digits:
        nodes.tries[node] = NONE
    return is_valid and not digits


@inner_kernel
def _add(nodes: _Nodes, step: pibt.Step, parent: int) -> int:
    """An agent's priority grows for as long as it is away from its goal. Of equal ones, the longer trip is first."""
    node = nodes.counters[_COUNT]
    nodes.counters[_COUNT] += 1
    nodes.parents[node] = parent
    rank = 0
    for agent in nodes.orders[parent]:
        nodes.cells[node, agent] = step.next_cells[agent]
        if step.next_cells[agent] != step.goals[agent]:
            nodes.orders[node, rank] = agent
            rank += 1
    for agent in nodes.orders[0]:
        if step.next_cells[agent] == step.goals[agent]:
            nodes.orders[node, rank] = agent
            rank += 1
    return int(node)


@inner_kernel
def _slot_of(nodes: _Nodes, cells: Integers) -> int:
    """The slot of the node with these cells, or the empty one where it belongs."""
    code = 0
    for cell in cells:
        code = ((code + cell + 1) * 1_000_000_007) & (2**32 - 1)
        code ^= code >> 15
    slot = code & (len(nodes.slots) - 1)
    while nodes.slots[slot] != NONE and not _are_equal(nodes.cells[nodes.slots[slot]], cells):
        slot = (slot + 1) & (len(nodes.slots) - 1)
    return slot


@inner_kernel
def _are_equal(cells: Integers, others: Integers) -> bool:
    differences = 0
    for agent in range(len(cells)):
        differences += cells[agent] != others[agent]
    return differences == 0
