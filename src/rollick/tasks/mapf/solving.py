"""Solves one instance: a pass in some order, then replanning, then validation."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from rollick import RunError
from rollick.tasks.mapf.instance import Instance, Integers
from rollick.tasks.mapf.one_pass import Pass, compile_kernels
from rollick.tasks.mapf.orders import Order
from rollick.tasks.mapf.repair import repair
from rollick.tasks.mapf.validation import colliding_agents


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
    repairs = 0 if seconds is None else repair(board, deadline, random)
    paths = board.paths()
    colliding = colliding_agents(instance, paths)
    if (colliding != board.table.meetings.any(1)).any():
        raise RunError("The planner and the validator disagree on which agents collide. This is a fault in Rollick.")
    took = time.perf_counter() - began
    return Solution(paths, int(colliding.sum()), planning.clean, repairs, int(board.shortest.sum()), took)
