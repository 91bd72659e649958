"""Exact expected earnings, by dynamic programming over the hours that are left.

A driver here ranks all actions by a score, and takes the first that is on offer. With k of n rides requested, the
one of rank r (from 0) is the first with the chance C(n - 1 - r, k - 1) / C(n, k). So the expectation over all
sets of requests is a sum over ranks.
"""

import math

import numpy as np

from rollick.tasks.cabs.world import MONTH_HOURS, WAIT, Doubles, World


def _rank_chances(world: World) -> Doubles:
    """[place, rank]: that it is the first ride on offer. The last column is for no request at all."""
    rides = len(world.rides)
    given_count = np.zeros((world.request_chances.shape[1], rides + 1))
    given_count[0, rides] = 1
    for count in range(1, len(given_count)):
        for rank in range(rides):
            given_count[count, rank] = math.comb(rides - 1 - rank, count - 1) / math.comb(rides, count)
    return world.request_chances @ given_count  # type: ignore[no-any-return]


class Plan:
    """`values[left, place, clock]` is what a driver expects to earn in `left` hours, before seeing the requests.

    The driver goes by `scores[place, clock, action]`, and takes the lowest action of equals. Without scores it is the
    optimal one. A ride that starts in time is finished, and counts in full.
    """

    def __init__(self, world: World, scores: Doubles | None = None, hours: int = MONTH_HOURS) -> None:
        self._world = world
        self._rank_chances = _rank_chances(world)
        self.values: Doubles = np.zeros((hours + 1, *world.reward.shape[:2]))
        chances = None if scores is None else self.action_chances(scores)
        for left in range(1, hours + 1):
            worth = self.action_values(left)
            self.values[left] = self.expected_best(worth) if chances is None else (chances * worth).sum(axis=2)

    def action_values(self, left: int, where: tuple[int, ...] = ()) -> Doubles:
        """[place, clock, action], or [action] where a place and a clock are given."""
        world = self._world
        later = np.maximum(left - world.duration[where], 0), world.next_place[where], world.next_clock[where]
        worth: Doubles = world.reward[where] + self.values[later]
        return worth

    def expected_best(self, worth: Doubles) -> Doubles:
        """[place, clock]: the mean over the sets of requests of the highest worth on offer."""
        waiting = worth[..., WAIT, None]
        ranked = np.concatenate([np.sort(worth[..., 1:])[..., ::-1], waiting], axis=2)
        return (np.maximum(ranked, waiting) * self._rank_chances[:, None]).sum(axis=2)  # type: ignore[no-any-return]

    def action_chances(self, scores: Doubles) -> Doubles:
        """[place, clock, action]: how often a driver who goes by these scores takes it."""
        ranks = np.argsort(np.argsort(-scores[..., 1:], kind="stable"))
        rides = np.take_along_axis(self._rank_chances[:, None], ranks, axis=2)
        rides *= scores[..., 1:] > scores[..., WAIT, None]
        return np.concatenate([1 - rides.sum(axis=2, keepdims=True), rides], axis=2)
