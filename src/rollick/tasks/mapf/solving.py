"""Solves one instance: a pass in some order, then large-neighbourhood search after MAPF-LNS2 (Li et al., 2022)."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from rollick import RunError
from rollick.tasks.mapf.instance import NEVER, NONE, Instance, Integers
from rollick.tasks.mapf.one_pass import Pass, compile_kernels
from rollick.tasks.mapf.orders import Order
from rollick.tasks.mapf.search import Board
from rollick.tasks.mapf.validation import colliding_agents

_SMALLEST_GROUP, _LARGEST_GROUP = 4, 12


class Solution(NamedTuple):
    paths: list[Integers]
    colliding_agents: int
    planned_without_collision: int
    repairs: int
    lower_bound: int
    seconds: float

    def numbers(self) -> dict[str, Any]:
        costs = [len(path) - 1 for path in self.paths]
        derived = {"solved": not self.colliding_agents, "agents": len(costs)}
        derived |= {"makespan": max(costs), "sum_of_costs": sum(costs)}
        return derived | {key: value for key, value in self._asdict().items() if key != "paths"}


def solve(instance: Instance, order: Order, seconds: float | None, seed: int) -> Solution:
    """With no `seconds` it makes one pass. Agents that the pass has no time for keep their drafts."""
    compile_kernels()
    began = time.perf_counter()
    random = np.random.default_rng(seed)
    deadline = math.inf if seconds is None else began + seconds
    planning = Pass(instance)
    while not planning.is_done and time.perf_counter() < deadline:
        planning.plan(order(planning, random))
    board = planning.board
    repairs = 0 if seconds is None else _repair(board, deadline, random)
    paths = board.paths()
    colliding = colliding_agents(instance, paths)
    if (colliding != board.table.meetings.any(1)).any():
        raise RunError("The planner and the validator disagree on which agents collide. This is a fault in Rollick.")
    took = time.perf_counter() - began
    return Solution(paths, int(colliding.sum()), planning.clean, repairs, int(board.shortest.sum()), took)


def _repair(board: Board, deadline: float, random: np.random.Generator) -> int:
    """Replans small groups of placed agents until none collide. Returns the number of rounds."""
    rounds = 0
    while time.perf_counter() < deadline and len(colliding := np.flatnonzero(board.table.meetings.any(1))):
        _replan(board, _group_around(board, int(random.choice(colliding)), random), deadline)
        rounds += 1
    return rounds


def _group_around(board: Board, agent: int, random: np.random.Generator) -> list[int]:
    """A colliding pair and others that may be in its way, in random order."""
    table = board.table
    size = int(random.integers(_SMALLEST_GROUP, _LARGEST_GROUP + 1))
    partner = int(random.choice(np.flatnonzero(table.meetings[agent])))
    kind = random.integers(4)
    if kind == 0:  # those that park on its shortest way
        others = random.permutation(_parked_on_the_way(board, agent, random))
    else:  # those nearby when it collides, sets out or has arrived
        moment = (table.meetings[agent, partner], 0, -1)[kind - 1]
        places = board.graph.places[table.paths[:, moment]]
        others = np.argsort(np.abs(places - places[agent]).sum(1) * random.uniform(1, 3, board.agents))
    group = list(dict.fromkeys([agent, partner, *others[:size].tolist()]))[:size]
    random.shuffle(group)
    return group


def _parked_on_the_way(board: Board, agent: int, random: np.random.Generator) -> list[int]:
    table = board.table
    cell = board.starts[agent]
    parked = []
    while cell != board.goals[agent]:
        around = table.neighbours[cell]
        cell = around[(np.where(around == NONE, NEVER, table.distances[agent, around]) + random.random(4)).argmin()]
        if table.parked[cell] != NONE:
            parked.append(int(table.parked[cell]))
    return parked


def _replan(board: Board, group: list[int], deadline: float) -> None:
    """Keeps the new paths unless more pairs of agents collide."""
    table = board.table
    paths, lengths, meetings = table.paths[group], table.lengths[group], table.meetings[group]
    allowed = np.count_nonzero(meetings) - np.count_nonzero(meetings[:, group]) // 2
    for agent in group:
        board.lift(agent)
    for done, agent in enumerate(group):
        board.find_paths(np.arange(board.agents) == agent)
        allowed -= np.count_nonzero(board.table.meetings[agent][board.table.placed])
        if allowed < 0 or time.perf_counter() > deadline:
            for earlier in group[:done]:
                board.lift(earlier)
            table = board.table  # it may have grown
            table.paths[group, : paths.shape[1]], table.paths[group, paths.shape[1] :] = paths, paths[:, -1:]
            table.lengths[group], table.meetings[group], table.meetings[:, group] = lengths, meetings, meetings.T
            for member in group:
                board.place(member)
            return
        board.place(agent)
