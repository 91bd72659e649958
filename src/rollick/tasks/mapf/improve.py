"""Lowers a solution's sum of costs by large-neighbourhood search (Li et al., 2021) with simulated annealing.

A round replans a few agents around all the others. Each thread does that on its own reservation table, and then
writes the new paths to the shared solution, unless they clash with what other threads have written meanwhile.
"""

import math
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rollick.extend import inner_kernel, spin_lock, spin_unlock, threaded_kernel, uniform
from rollick.tasks.mapf.groups import LARGEST_GROUP, below, choose_group
from rollick.tasks.mapf.instance import Integers, Paths, Problem, Stream, new_stream
from rollick.tasks.mapf.reservations import ReservationTable, first_meeting, set_placed
from rollick.tasks.mapf.search import LIMIT, MADE, Frontier, search, write_path

_FIRST_TEMPERATURE = 2.0
"""In time steps. It falls to 0 at the end."""
_NODES_A_SEARCH = 2**20
_NODES_A_CALL = 100_000
_WATCH_EVERY_SECONDS = 0.1
_DELAYS, _BEST_DELAYS, _ROUNDS = range(3)


class Progress(NamedTuple):
    seconds: float
    delays: int
    """The sum of costs of the best solution, less the lower bound."""
    rounds: int


class _Solution(NamedTuple):
    paths: Integers
    lengths: Integers
    versions: NDArray[np.int64]  # [agent]: counts the changes of its shared path

    @classmethod
    def of(cls, paths: Paths, times: int) -> "_Solution":
        cells = paths.cells[:, np.minimum(np.arange(times), paths.cells.shape[1] - 1)]
        return cls(np.ascontiguousarray(cells), paths.lengths.copy(), np.zeros(len(cells), np.int64))


class _Shared(NamedTuple):
    lock: NDArray[np.int64]
    current: _Solution
    best: _Solution
    totals: NDArray[np.int64]


class _Thread(NamedTuple):
    table: ReservationTable
    frontier: Frontier
    known: _Solution  # the shared solution as it last saw it, which the table holds between rounds
    members: Integers
    changed: Integers
    stream: Stream

    @classmethod
    def of(cls, problem: Problem, known: _Solution, stream: Stream) -> "_Thread":
        table = ReservationTable.empty(problem, known.paths.shape[1])
        known.versions[:] = -1  # so that the first exchange places every agent
        members = np.empty(LARGEST_GROUP, np.int32)
        changed = np.empty(problem.agents, np.int32)
        return cls(table, Frontier.of(table, _NODES_A_SEARCH), known, members, changed, stream)


def improve(
    problem: Problem,
    paths: Paths,
    seconds: float,
    threads: int,
    random: np.random.Generator,
    watch: Callable[[Progress], bool],
) -> tuple[Paths, int]:
    """The best paths, and the number of rounds. It ends early if no agent is delayed, or if `watch` returns True."""
    began = time.perf_counter()
    times = int(paths.lengths.max()) * 5 // 4 + 16  # a path may grow so that others shrink
    delays = int((paths.lengths - problem.shortest).sum())
    totals = np.array([delays, delays, 0], np.int64)
    shared = _Shared(np.zeros((1, 16), np.int64), _Solution.of(paths, times), _Solution.of(paths, times), totals)
    states = [_Thread.of(problem, _Solution.of(paths, times), new_stream(random)) for _ in range(threads)]

    def seconds_left() -> float:
        return max(began + seconds - time.perf_counter(), 0.0)

    def work(thread: _Thread) -> None:
        is_going = True
        while is_going:
            share_left = 1 - min((time.perf_counter() - began) / seconds, 1.0)
            is_going = _run_rounds(shared, thread, _FIRST_TEMPERATURE * share_left)

    running: list[Future[None]] = []
    with ThreadPoolExecutor(threads) as pool:
        try:
            while not watch(Progress(time.perf_counter() - began, int(totals[_BEST_DELAYS]), int(totals[_ROUNDS]))):
                running = running or [pool.submit(work, state) for state in states]
                if wait(running, min(_WATCH_EVERY_SECONDS, seconds_left()), FIRST_COMPLETED).done or not seconds_left():
                    break
        finally:
            for state in states:
                state.frontier.sizes[LIMIT] = 0
    for each in running:
        each.result()
    return Paths(shared.best.paths, shared.best.lengths), int(totals[_ROUNDS])


@threaded_kernel
def _run_rounds(shared: _Shared, thread: _Thread, temperature: float) -> bool:
    """Whether to go on. A round that adds d steps is accepted with the probability exp(-d / temperature)."""
    _exchange(shared, thread, 0)
    nodes = rounds = 0
    while nodes < _NODES_A_CALL and _is_going(shared, thread):
        count = choose_group(thread.table, thread.members, thread.stream)
        allowed = int(-temperature * math.log(1 - uniform(thread.stream)))
        planned, made = _replan(thread, count, allowed)
        nodes += made + 1
        rounds += 1
        for agent in thread.members[:planned]:
            set_placed(thread.table, agent, False)
        if planned < count:
            for agent in thread.members[:count]:
                _place_known(thread, agent)
        _exchange(shared, thread, count if planned == count else 0)
    spin_lock(shared.lock)
    shared.totals[_ROUNDS] += rounds
    spin_unlock(shared.lock)
    return _is_going(shared, thread)


@inner_kernel
def _is_going(shared: _Shared, thread: _Thread) -> bool:
    return bool(shared.totals[_BEST_DELAYS] > 0 and thread.frontier.sizes[LIMIT] > 0)


@inner_kernel
def _replan(thread: _Thread, count: int, allowed: int) -> tuple[int, int]:
    """Places members on new paths while their sum grows by at most `allowed`. Returns how many, and the nodes made."""
    table, frontier = thread.table, thread.frontier
    for agent in thread.members[:count]:
        set_placed(table, agent, False)
        allowed += table.lengths[agent] - table.shortest[agent]
    nodes = 0
    for index in range(count):
        agent = thread.members[index]
        latest = min(table.shortest[agent] + allowed, table.paths.shape[1] - 2)
        last = search(table, frontier, agent, False, latest, below(2**30, thread.stream))
        nodes += frontier.sizes[MADE]
        if last < 0:
            return index, nodes
        write_path(table, frontier, agent, last)
        set_placed(table, agent, True)
        allowed -= table.lengths[agent] - table.shortest[agent]
    return count, nodes


@inner_kernel
def _exchange(shared: _Shared, thread: _Thread, count: int) -> None:
    """Offers the new paths of `count` lifted members. Then it places all agents as in the shared solution."""
    table, known, current = thread.table, thread.known, shared.current
    spin_lock(shared.lock)
    if count and not _clashes(current, thread, count):
        _accept(shared, thread, count)
    changes = _update(known, current, thread.changed)
    spin_unlock(shared.lock)
    for agent in thread.changed[:changes]:
        if table.placed[agent]:
            set_placed(table, agent, False)
    for agent in thread.changed[:changes]:
        _place_known(thread, agent)
    for agent in thread.members[:count]:
        if not table.placed[agent]:
            _place_known(thread, agent)


@inner_kernel
def _clashes(current: _Solution, thread: _Thread, count: int) -> bool:
    """Whether another thread has changed a member's path, or given another agent one that a member's meets."""
    table = thread.table
    for other in range(len(table.paths)):
        if current.versions[other] != thread.known.versions[other]:
            for agent in thread.members[:count]:
                length = max(table.lengths[agent], current.lengths[other])
                if agent == other or first_meeting(table.paths[agent], current.paths[other], length):
                    return True
    return False


@inner_kernel
def _accept(shared: _Shared, thread: _Thread, count: int) -> None:
    current, totals = shared.current, shared.totals
    for agent in thread.members[:count]:
        totals[_DELAYS] += thread.table.lengths[agent] - current.lengths[agent]
        _copy_path(thread.table.paths, thread.table.lengths, current.paths, current.lengths, agent)
        current.versions[agent] += 1
    if totals[_DELAYS] < totals[_BEST_DELAYS]:
        totals[_BEST_DELAYS] = totals[_DELAYS]
        _update(shared.best, current, thread.changed)


@inner_kernel
def _update(solution: _Solution, current: _Solution, changed: Integers) -> int:
    """Copies the paths that differ. Returns how many, and lists their agents in `changed`."""
    count = 0
    for agent in range(len(current.paths)):
        if solution.versions[agent] != current.versions[agent]:
            solution.versions[agent] = current.versions[agent]
            _copy_path(current.paths, current.lengths, solution.paths, solution.lengths, agent)
            changed[count] = agent
            count += 1
    return count


@inner_kernel
def _place_known(thread: _Thread, agent: int) -> None:
    _copy_path(thread.known.paths, thread.known.lengths, thread.table.paths, thread.table.lengths, agent)
    set_placed(thread.table, agent, True)


@inner_kernel
def _copy_path(paths: Integers, lengths: Integers, to_paths: Integers, to_lengths: Integers, agent: int) -> None:
    for step in range(max(lengths[agent], to_lengths[agent]) + 1):
        to_paths[agent, step] = paths[agent, step]
    to_lengths[agent] = lengths[agent]
