"""Solves one instance: ordered planning and a complete search take turns, and then the solution can be improved."""

import functools
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rollick import RunError
from rollick.tasks.mapf import one_pass
from rollick.tasks.mapf.complete import CompleteSearch
from rollick.tasks.mapf.improve import Progress, improve
from rollick.tasks.mapf.instance import Flags, Instance, Integers, Paths, Problem
from rollick.tasks.mapf.orders import Order
from rollick.tasks.mapf.repair import repair
from rollick.tasks.mapf.validation import colliding_agents

MOST_ORDERED_AGENTS = 2000
"""Ordered planning compares every pair of agents, so with more it would not end in time."""
_LONGEST_TURN_SECONDS = 10.0


class Settings(NamedTuple):
    seconds: float | None
    """For finding a solution. With None, there is one pass and nothing else."""
    improve_seconds: float = 0.0
    seed: int = 0
    threads: int = 1


class Solution(NamedTuple):
    paths: list[Integers]
    colliding_agents: int
    found_by: str | None
    unsolvable: bool
    planned_without_collision: int
    repairs: int
    first_sum_of_costs: int
    improvement_rounds: int
    lower_bound: int
    seconds: float

    def numbers(self) -> dict[str, Any]:
        costs = [len(path) - 1 for path in self.paths]
        derived = {"solved": not self.colliding_agents, "agents": len(costs), "makespan": max(costs)}
        derived |= {"sum_of_costs": sum(costs), "sum_of_delays": sum(costs) - self.lower_bound}
        return derived | {key: value for key, value in self._asdict().items() if key != "paths"}


class _OrderedSearch:
    """A pass, and then its repair. Agents that the pass has had no time for keep their drafts."""

    name = "ordered"
    is_unsolvable = False

    def __init__(self, problem: Problem, order: Order, random: np.random.Generator) -> None:
        self.planning = one_pass.Pass(problem)
        self.repairs = 0
        self._order = order
        self._random = random

    @property
    def is_solved(self) -> bool:
        return not self.planning.board.meetings.any()

    def plan(self, deadline: float) -> None:
        while not self.planning.is_done and time.perf_counter() < deadline:
            self.planning.plan(self._order(self.planning, self._random))

    def run(self, deadline: float) -> None:
        """It can go on later."""
        self.plan(deadline)
        if self.planning.is_done:
            self.repairs += repair(self.planning.board, deadline, self._random)

    def paths(self) -> Paths:
        return self.planning.board.paths()


_Search = _OrderedSearch | CompleteSearch


def solve(
    instance: Instance, order: Order, settings: Settings, watch: Callable[[Progress], bool] = lambda _: False
) -> Solution:
    """`watch` is told how the improvement goes, and ends it by returning True."""
    compile_kernels(completes=settings.seconds is not None, improves=settings.improve_seconds > 0)
    began = time.perf_counter()
    problem = Problem(instance, settings.threads)
    random = np.random.default_rng(settings.seed)
    complete_random, improve_random = random.spawn(2)
    search: _Search
    ordered: _OrderedSearch | None
    if settings.seconds is None:
        ordered = _OrderedSearch(problem, order, random)
        ordered.plan(math.inf)
        search = ordered
    else:
        deadline = time.perf_counter() + settings.seconds
        ordered = _OrderedSearch(problem, order, random) if problem.agents <= MOST_ORDERED_AGENTS else None
        turn = min(settings.seconds / 4, _LONGEST_TURN_SECONDS)
        search = _take_turns(ordered, CompleteSearch(problem, complete_random), turn, deadline)

    paths = search.paths()
    first_sum_of_costs = int(paths.lengths.sum())
    rounds = 0
    if search.is_solved and settings.improve_seconds:
        paths, rounds = improve(problem, paths, settings.improve_seconds, settings.threads, improve_random, watch)

    places = problem.places_of(paths)
    colliding = colliding_agents(instance, places)
    _check_agreement(search, colliding)
    return Solution(
        places,
        colliding_agents=int(colliding.sum()),
        found_by=None if colliding.any() else search.name,
        unsolvable=search.is_unsolvable,
        planned_without_collision=ordered.planning.clean if ordered else 0,
        repairs=ordered.repairs if ordered else 0,
        first_sum_of_costs=first_sum_of_costs,
        improvement_rounds=rounds,
        lower_bound=int(problem.shortest.sum()),
        seconds=time.perf_counter() - began,
    )


def _take_turns(ordered: _OrderedSearch | None, complete: CompleteSearch, turn: float, deadline: float) -> _Search:
    """The search whose paths count. Each solves instances that the other does not, and ordered paths are shorter."""
    if ordered is None:
        complete.run(deadline)
        return complete
    complete.run(time.perf_counter() + turn / 10)  # mostly enough for a solution in reserve, or to rule any out
    searches: list[_Search] = [ordered, complete]
    for search in itertools.cycle(searches):
        if not complete.is_unsolvable:
            search.run(min(time.perf_counter() + turn, deadline))
        if search.is_solved or complete.is_unsolvable or time.perf_counter() >= deadline:
            break
    return complete if complete.is_unsolvable or (complete.is_solved and not ordered.is_solved) else ordered


def _check_agreement(search: _Search, colliding: Flags) -> None:
    if isinstance(search, _OrderedSearch):
        agrees = np.array_equal(colliding, search.planning.board.meetings.any(1))
    else:
        agrees = not (search.is_solved and colliding.any())
    if not agrees:
        raise RunError("The planner and the validator disagree on which agents collide. This is a fault in Rollick.")


@functools.cache
def compile_kernels(*, completes: bool, improves: bool) -> None:
    """Calls each once, so that compiling it counts as start-up and not as planning."""
    one_pass.compile_kernels()
    places = np.zeros((1, 2), np.int32)
    problem = Problem(Instance(np.ones((1, 1), bool), places, places))
    random = np.random.default_rng(0)
    if completes:
        CompleteSearch(problem, random).run(math.inf)
    if improves:
        improve(problem, problem.shortest_paths(), math.inf, 1, random, lambda _: False)
