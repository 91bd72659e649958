"""The complete search and the improvement, beside a plain search over all joint positions."""

import itertools
import math

import numpy as np
import pytest

from rollick import RunError
from rollick.tasks.mapf import complete, orders, solving
from rollick.tasks.mapf.complete import CompleteSearch
from rollick.tasks.mapf.improve import improve
from rollick.tasks.mapf.instance import Paths, Problem
from rollick.tasks.mapf.solving import Settings, solve
from support.mapf_tools import around, by_hand, cells_of, colliding_among, drawn

pytestmark = pytest.mark.learning
IN_ORDER = orders.named("scenario")


def is_solvable(instance):
    cells = cells_of(instance.free)
    start, goal = (tuple(map(tuple, places.tolist())) for places in (instance.starts, instance.goals))
    reached, waiting = {start}, [start]
    while waiting:
        now = waiting.pop()
        for then in itertools.product(*([cell, *around(cell, cells)] for cell in now)):
            moves = {move for move in zip(now, then, strict=True) if move[0] != move[1]}
            if then not in reached and len(set(then)) == len(then) and not any(move[::-1] in moves for move in moves):
                reached.add(then)
                waiting.append(then)
    return goal in reached


def assert_legal(instance, paths):
    paths, cells = [list(map(tuple, path.tolist())) for path in paths], cells_of(instance.free)
    assert [[list(path[0]), list(path[-1])] for path in paths] == np.stack(instance[1:], 1).tolist()
    assert all(to in (cell, *around(cell, cells)) for path in paths for cell, to in itertools.pairwise(path))
    assert all(len(path) == 1 or path[-2] != path[-1] for path in paths)
    assert not any(colliding_among(paths))


def completed(instance):
    problem = Problem(instance)
    search = CompleteSearch(problem, np.random.default_rng(0))
    search.run(math.inf)
    return problem, search


def test_the_complete_search_finds_a_solution_exactly_if_there_is_one(monkeypatch):
    monkeypatch.setattr(complete, "FIRST_NODES", 2)  # so that it must start again
    outcomes = []
    for seed in range(60):
        instance = drawn(seed, size=3, density=0.12 * (seed % 3 + 2), agents=2 + seed % 2)
        problem, search = completed(instance)
        assert search.is_solved == is_solvable(instance) != search.is_unsolvable
        if search.is_solved:
            assert_legal(instance, problem.places_of(search.paths()))
        outcomes.append(search.is_solved)
    assert min(outcomes.count(True), outcomes.count(False)) >= 5


def test_two_agents_swap_in_a_long_corridor_without_a_search():
    instance = by_hand([".@" + "@" * 20, "." * 22, ".@" + "@" * 20], (21, 1, 20, 1), (20, 1, 21, 1))
    problem, search = completed(instance)
    assert_legal(instance, problem.places_of(search.paths()))
    assert search.paths().lengths.max() <= 44


def test_a_crowded_map_falls_back_on_the_complete_search(monkeypatch):
    monkeypatch.setattr(solving, "_LONGEST_TURN_SECONDS", 0.05)
    instance = drawn(0, size=10, density=0.1, agents=75)
    solution = solve(instance, IN_ORDER, Settings(300))
    assert solution.found_by == "complete" and not solution.unsolvable
    assert_legal(instance, solution.paths)


def test_beyond_the_limit_of_ordered_planning_only_the_complete_search_runs():
    numbers = solve(drawn(0, size=80, density=0, agents=2001), IN_ORDER, Settings(300)).numbers()
    assert numbers["solved"] and (numbers["found_by"], numbers["planned_without_collision"]) == ("complete", 0)


@pytest.mark.parametrize("most_ordered", [0, 2])
@pytest.mark.parametrize(("seconds", "is_shown"), [(1e-9, False), (300, True)])
def test_an_instance_without_a_solution_is_told_from_a_lack_of_time(seconds, is_shown, most_ordered, monkeypatch):
    monkeypatch.setattr(solving, "_LONGEST_TURN_SECONDS", 0.05)
    monkeypatch.setattr(solving, "MOST_ORDERED_AGENTS", most_ordered)
    solution = solve(by_hand(["..."], (0, 0, 2, 0), (2, 0, 0, 0)), IN_ORDER, Settings(seconds, improve_seconds=300))
    assert (solution.colliding_agents, solution.found_by, solution.unsolvable) == (2, None, is_shown)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_improvement_keeps_a_solution_legal_and_returns_its_best(seed, threads):
    instance = drawn(seed, size=12, density=0.15, agents=45)
    problem, search = completed(instance)
    delays = []

    def watch(progress):
        delays.append(progress.delays)
        return progress.rounds > 3000

    paths, rounds = improve(problem, search.paths(), 1000, threads, np.random.default_rng(seed), watch)
    assert_legal(instance, problem.places_of(paths))
    assert rounds > 3000 and delays == sorted(delays, reverse=True)
    assert (paths.lengths - problem.shortest).sum() <= delays[-1] < 0.7 * delays[0]


def test_improvement_ends_when_no_agent_is_delayed():
    instance = by_hand(["...", "..."], (0, 0, 2, 0), (0, 1, 2, 1))
    slow = Paths(np.array([[0, 0, 0, 1, 2], [3, 4, 3, 4, 5]], np.int32), np.array([4, 4], np.int32))
    paths, _ = improve(Problem(instance), slow, math.inf, 2, np.random.default_rng(0), lambda _: False)
    assert paths.lengths.tolist() == [2, 2]


def test_the_validator_checks_what_the_improvement_returns(monkeypatch):
    monkeypatch.setattr(solving, "improve", lambda problem, *_: (problem.shortest_paths(), 1))
    with pytest.raises(RunError, match="validator disagree"):
        solve(by_hand(["...", "@.@"], (0, 0, 2, 0), (1, 1, 0, 0)), IN_ORDER, Settings(300, improve_seconds=1))
