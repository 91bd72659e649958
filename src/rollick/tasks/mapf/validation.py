"""Checks paths against the rules. It shares no code with the planner."""

from collections.abc import Sequence

import numpy as np

from rollick import RunError
from rollick.tasks.mapf.instance import Flags, Instance, Integers


def colliding_agents(instance: Instance, paths: Sequence[Integers]) -> Flags:
    """Who shares a cell or swaps cells with another. A path that would be wrong even alone is an error."""
    height, width = instance.free.shape
    for agent, (path, start, goal) in enumerate(zip(paths, instance.starts, instance.goals, strict=True)):
        if (path[0] != start).any() or (path[-1] != goal).any():
            raise RunError(f"The path of agent {agent} does not lead from its start to its goal.")
        if (np.abs(np.diff(path, axis=0)).sum(1) > 1).any():
            raise RunError(f"The path of agent {agent} has a step that is neither a four-way move nor a wait.")
        if (path < 0).any() or (path >= (width, height)).any() or not instance.free[path[:, 1], path[:, 0]].all():
            raise RunError(f"The path of agent {agent} leaves the free cells.")
    times = max(map(len, paths))
    area = height * width
    cells = np.stack([np.pad(path @ np.array([1, width]), (0, times - len(path)), "edge") for path in paths], 1)
    colliding = np.zeros(len(paths), bool)
    for before, after in zip([cells[0], *cells[:-1]], cells, strict=True):
        _, place, sharing = np.unique(after, return_inverse=True, return_counts=True)
        colliding |= sharing[place] > 1
        colliding |= (before != after) & np.isin(before * area + after, after * area + before)
    return colliding
