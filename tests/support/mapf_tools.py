"""Small path-finding instances, and plain versions of the rules."""

import numpy as np

from rollick.tasks.mapf.generate import draw_instance
from rollick.tasks.mapf.instance import Instance


def drawn(seed, size=6, density=0.25, agents=14):
    return draw_instance(size, density, agents, np.random.default_rng(seed))


def by_hand(rows, *trips):
    """Each trip is (start x, start y, goal x, goal y)."""
    places = np.array(trips, np.int32)
    return Instance(np.array([[cell == "." for cell in row] for row in rows]), places[:, :2], places[:, 2:])


def cells_of(free):
    return {(x, y) for y, x in np.argwhere(free).tolist()}


def around(cell, cells):
    x, y = cell
    return [other for other in ((x + 1, y), (x - 1, y), (x, y + 1), (x, y - 1)) if other in cells]


def reachable(start, cells):
    reached = [start]
    for cell in reached:
        reached += [other for other in around(cell, cells) if other not in reached]
    return set(reached)


def at(path, time):
    return tuple(path[min(time, len(path) - 1)])


def collide(one, other, time):
    """In the step that ends at `time`."""
    swap = (at(one, time - 1), at(one, time)) == (at(other, time), at(other, time - 1))
    return swap or at(one, time) == at(other, time)


def colliding_among(paths):
    times = range(1, max(map(len, paths)) + 1)
    return [any(collide(one, other, time) for other in paths if other is not one for time in times) for one in paths]
