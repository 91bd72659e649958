"""Removes collisions by replanning small groups of agents, after MAPF-LNS2 (Li et al., 2022)."""

import time

import numpy as np

from rollick.tasks.mapf.board import Board
from rollick.tasks.mapf.instance import NONE

_SMALLEST_GROUP, _LARGEST_GROUP = 4, 12


def repair(board: Board, deadline: float, random: np.random.Generator) -> int:
    """Goes on until no placed agents collide. Returns the number of rounds."""
    rounds = 0
    while time.perf_counter() < deadline and len(colliding := np.flatnonzero(board.meetings.any(1))):
        _replan(board, _group_around(board, int(random.choice(colliding)), random), deadline)
        rounds += 1
    return rounds


def _group_around(board: Board, agent: int, random: np.random.Generator) -> list[int]:
    """A colliding pair and others that may be in its way, in random order."""
    table = board.table
    size = int(random.integers(_SMALLEST_GROUP, _LARGEST_GROUP + 1))
    partner = int(random.choice(np.flatnonzero(board.meetings[agent])))
    kind = random.integers(4)
    if kind == 0:  # those that park on its shortest way
        others = random.permutation(_parked_on_the_way(board, agent, random))
    else:  # those nearby when it collides, sets out or has arrived
        moment = (board.meetings[agent, partner], 0, -1)[kind - 1]
        places = board.problem.graph.places[table.paths[:, moment]]
        others = np.argsort(np.abs(places - places[agent]).sum(1) * random.uniform(1, 3, board.agents))
    group = list(dict.fromkeys([agent, partner, *others[:size].tolist()]))[:size]
    random.shuffle(group)
    return group


def _parked_on_the_way(board: Board, agent: int, random: np.random.Generator) -> list[int]:
    table = board.table
    cell = board.problem.starts[agent]
    parked = []
    while cell != board.problem.goals[agent]:
        is_nearer = (table.nearer[agent, cell] >> np.arange(4)) & 1
        cell = table.neighbours[cell, (random.random(4) - is_nearer).argmin()]
        if table.parked[cell] != NONE:
            parked.append(int(table.parked[cell]))
    return parked


def _replan(board: Board, group: list[int], deadline: float) -> None:
    """Keeps the new paths unless more pairs of agents collide."""
    table = board.table
    paths, lengths, meetings = table.paths[group], table.lengths[group], board.meetings[group]
    allowed = np.count_nonzero(meetings) - np.count_nonzero(meetings[:, group]) // 2
    for agent in group:
        board.lift(agent)
    for done, agent in enumerate(group):
        board.find_paths(np.arange(board.agents) == agent)
        allowed -= np.count_nonzero(board.meetings[agent][board.table.placed])
        if allowed < 0 or time.perf_counter() > deadline:
            for earlier in group[:done]:
                board.lift(earlier)
            table = board.table  # it may have grown
            table.paths[group, : paths.shape[1]], table.paths[group, paths.shape[1] :] = paths, paths[:, -1:]
            table.lengths[group], board.meetings[group], board.meetings[:, group] = lengths, meetings, meetings.T
            for member in group:
                board.place(member)
            return
        board.place(agent)
