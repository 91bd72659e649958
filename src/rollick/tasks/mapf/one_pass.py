"""Prioritised planning: agents are planned one by one, each around those before it."""

import functools

import numpy as np

from rollick.tasks.mapf import features
from rollick.tasks.mapf.board import Board
from rollick.tasks.mapf.instance import Floats, Instance, Problem


class Pass:
    """An unplanned agent's path on the board is its draft.

    A draft stays the best path for as long as no newly planned one meets it, so few are searched for again.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.board = Board(problem)
        self.unplanned = np.ones(self.board.agents, bool)
        self.colliding = np.zeros(self.board.agents, bool)
        self.order: list[int] = []
        self.clean = 0
        """How many agents were planned without a collision."""
        self._workspace = features.Workspace.of(problem)
        self._unit = max(float(problem.shortest.mean()), 1.0)

    @property
    def is_done(self) -> bool:
        return len(self.order) == self.board.agents

    def plan(self, agent: int) -> int:
        """Returns how many agents collide now that did not before."""
        if not 0 <= agent < self.board.agents or not self.unplanned[agent]:
            raise ValueError(f"agent {agent} is not among the unplanned ones")
        table = self.board.table
        before = np.count_nonzero(self.colliding)
        met = self.board.meetings[agent] > 0
        if table.collisions[agent]:
            self.colliding |= met & table.placed
            self.colliding[agent] = True
        else:
            self.clean += 1
        self.board.place(agent)
        self.unplanned[agent] = False
        self.order.append(agent)
        self.board.find_paths(met & self.unplanned)
        return int(np.count_nonzero(self.colliding) - before)

    def observe(self, rows: Floats | None = None) -> Floats:
        """[agent, column]. Given `rows`, it writes those, of which there may be more than agents."""
        rows = np.empty((self.board.agents, len(features.COLUMNS)), np.float32) if rows is None else rows
        rows.fill(0)
        rows[: self.board.agents, features.COLLIDING] = self.colliding
        waiting = self.unplanned.nonzero()[0].astype(np.int32)
        features.describe(self.board.table, self.board.meetings, self._workspace, waiting, self._unit, rows)
        return rows


@functools.cache
def compile_kernels() -> None:
    """Calls each once, so that compiling it counts as start-up and not as planning."""
    places = np.zeros((1, 2), np.int32)
    planning = Pass(Problem(Instance(np.ones((1, 1), bool), places, places)))
    planning.observe()
    planning.plan(0)
