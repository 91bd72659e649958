"""The compiled search, the features and the replanning, beside plain versions."""

import heapq
import itertools

import numpy as np
import pytest

from rollick import RunError
from rollick.tasks.mapf import board, features, orders
from rollick.tasks.mapf.instance import Instance, Problem
from rollick.tasks.mapf.one_pass import Pass
from rollick.tasks.mapf.solving import Settings, solve
from rollick.tasks.mapf.validation import colliding_agents
from support.mapf_tools import around, at, by_hand, cells_of, collide, colliding_among, drawn, reachable


def best_by_dijkstra(cells, start, goal, others):
    """(collisions, arrival), over every cell at every time."""
    still = max(map(len, others), default=0)
    queue, seen = [(0, 0, False, start)], set()
    while True:
        collisions, time, stays, cell = heapq.heappop(queue)
        if stays:
            return collisions, time
        if (cell, time) in seen or time > still + len(cells):
            continue
        seen.add((cell, time))
        if cell == goal:
            later = sum(at(other, then) == goal for other in others for then in range(time + 1, still))
            heapq.heappush(queue, (collisions + later, time, True, cell))
        for to in [cell, *around(cell, cells)]:
            met = sum(at(item, time + 1) == to or (at(item, time), at(item, time + 1)) == (to, cell) for item in others)
            heapq.heappush(queue, (collisions + met, time + 1, False, to))


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(8))
def test_each_path_has_the_fewest_collisions_and_then_the_earliest_arrival(seed, monkeypatch):
    if seed % 2:  # so that the arrays must grow
        monkeypatch.setattr(board, "FIRST_NODES", 4)
        monkeypatch.setattr(board, "FIRST_TIMES", 2)
    instance = drawn(seed, density=0.1 * (seed % 4 + 1))
    planning, earlier, colliding = Pass(Problem(instance)), [], 0
    for agent in np.random.default_rng(seed).permutation(14).tolist():
        colliding += planning.plan(agent)
        path = planning.problem.places_of(planning.board.paths())[agent].tolist()
        times = range(1, max(map(len, [path, *earlier])))
        actual = sum(collide(path, other, time) for other in earlier for time in times), len(path) - 1
        start, goal = tuple(instance.starts[agent].tolist()), tuple(instance.goals[agent].tolist())
        assert actual == best_by_dijkstra(cells_of(instance.free), start, goal, earlier)
        earlier.append(path)
        assert colliding == sum(colliding_among(earlier))
    assert colliding > 0 or seed % 4 < 2
    np.testing.assert_array_equal(
        colliding_agents(instance, planning.problem.places_of(planning.board.paths())), planning.colliding
    )


def test_the_order_decides_whether_a_dead_end_is_solved():
    instance = by_hand(["..@@", "...."], (1, 1, 2, 1), (0, 0, 3, 1))
    assert [sum(map(Pass(Problem(instance)).plan, order)) for order in ((0, 1), (1, 0))] == [2, 0]


@pytest.mark.parametrize("seed", range(6))
def test_features_count_what_their_names_say(seed):
    instance = drawn(seed, size=7)
    planning, goals = Pass(Problem(instance)), list(map(tuple, instance.goals.tolist()))
    for agent in range(seed):
        planning.plan(agent)
    waiting, paths = range(seed, 14), [path.tolist() for path in planning.problem.places_of(planning.board.paths())]
    cells = cells_of(instance.free) - set(goals[:seed])

    def is_gate(cell):
        parts = {frozenset(reachable(other, cells - {cell})) for other in around(cell, cells)}
        return len(parts) > 1

    def crossings(one, owner, is_early=False):
        leaving = (time for time in range(len(paths[one]) - 1) if at(paths[one], time + 1) != goals[owner])
        there = (time for time in leaving if at(paths[one], time) == goals[owner])
        return sum((time < len(paths[owner]) - 1) == is_early for time in there)

    rows = planning.observe()
    assert not rows[:seed, 2:].any() and rows[:, 0].tolist() == [0] * seed + [1] * (14 - seed)
    for agent in waiting:
        others, gate = [other for other in waiting if other != agent], is_gate(goals[agent])
        expected = {
            "conflicts": sum(colliding_among([paths[agent], paths[other]])[0] for other in others),
            "goals-on-path": sum(crossings(agent, other) for other in others),
            "paths-on-goal": sum(crossings(other, agent) for other in others),
            "gates-on-path": sum(crossings(agent, other) * is_gate(goals[other]) for other in others),
            "paths-on-gate": gate * sum(crossings(other, agent) for other in others),
            "early-gates-on-path": sum(crossings(agent, other, True) * is_gate(goals[other]) for other in others),
            "early-paths-on-gate": gate * sum(crossings(other, agent, True) for other in others),
            "goal-exits": len(set(around(goals[agent], cells)) - set(goals)),
            "goal-neighbours": len(set(around(goals[agent], cells)) & set(goals)),
            "goal-room": len(reachable(goals[agent], cells)),
        }
        for name, count in expected.items():
            shown = count / (count + features._HALVES[name])
            assert rows[agent, features.COLUMNS.index(name)] == pytest.approx(shown, abs=1e-6), name


def test_an_agent_that_another_would_push_into_a_dead_end_is_trapped():
    rows = Pass(Problem(by_hand(["...", "@..", "@.."], (0, 0, 2, 2), (1, 0, 0, 0)))).observe()
    assert (rows[:, features.TRAPPED_BY] > 0).tolist() == [True, False]
    assert (rows[:, features.TRAPS] > 0).tolist() == [False, True]


@pytest.mark.parametrize(("size", "density"), [(2, 0.5), (9, 0.0), (9, 0.35), (12, 0.5)])
def test_a_random_map_has_its_share_of_walls_and_is_connected(size, density):
    for seed in range(20):
        free, starts, goals = drawn(seed, size, density, agents=2)
        cells = cells_of(free)
        assert size**2 - len(cells) == int(density * size**2) and reachable(min(cells), cells) == cells
        assert all(len(set(map(tuple, places.tolist())) & cells) == 2 for places in (starts, goals))


@pytest.mark.learning
@pytest.mark.parametrize("seed", range(3))
def test_replanning_solves_what_one_pass_does_not(seed):
    instance, order = drawn(seed, size=12, density=0.15, agents=55), orders.named("least-distance")
    assert solve(instance, order, Settings(None)).colliding_agents > 0
    solution = solve(instance, order, Settings(300))
    assert solution.repairs > 0 and solution.found_by == "ordered"
    assert not any(colliding_among([path.tolist() for path in solution.paths]))


def test_the_validator_agrees_with_the_rules_on_random_walks():
    random, free, counts = np.random.default_rng(0), np.ones((3, 4), bool), set()
    cells = cells_of(free)
    for _ in range(200):
        paths = [[cell] for cell in map(tuple, random.permutation(sorted(cells))[:3].tolist())]
        for path in itertools.chain.from_iterable([item] * random.integers(5) for item in paths):
            path.append(tuple(random.choice([path[-1], *around(path[-1], cells)]).tolist()))
        instance = Instance(free, *(np.array([path[end] for path in paths]) for end in (0, -1)))
        assert colliding_agents(instance, list(map(np.array, paths))).tolist() == colliding_among(paths)
        counts.add(sum(colliding_among(paths)))
    assert counts == {0, 2, 3}


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ([(0, 0), (1, 0)], "does not lead"),
        ([(0, 0), (1, 1)], "neither a four-way move"),
        ([(0, 0), (0, 1), (1, 1)], "leaves the free cells"),
        ([(0, 0), (-1, 0), (0, 0), (1, 0), (1, 1)], "leaves the free cells"),
    ],
)
def test_the_validator_refuses_a_path_that_is_wrong_alone(path, message):
    with pytest.raises(RunError, match=message):
        colliding_agents(by_hand(["..", "@."], (0, 0, 1, 1)), [np.array(path)])
