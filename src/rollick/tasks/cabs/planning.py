"""Baselines for `rollick eval --policy`, and exact expected earnings by dynamic programming over the hours left.

A driver here ranks all actions by a score, and takes the first that is on offer. With k of n rides requested, the
one of rank r (from 0) is the first with the chance C(n - 1 - r, k - 1) / C(n, k). So the expectation over all
sets of requests is a sum over ranks.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.tasks.cabs.env import Cabs
from rollick.tasks.cabs.world import DAY_HOURS, MONTH_HOURS, WAIT, Doubles, World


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


_optimal_plan = functools.lru_cache(maxsize=1)(Plan)


def _place_and_clock(observation: Mapping[str, int], env: Cabs) -> tuple[int, int]:
    if not isinstance(env, Cabs) or np.ndim(observation["place"]):
        raise InputError("The cab drivers play only rollick/Cabs-v0, without env.frame_stack.")
    return int(observation["place"]), int(DAY_HOURS * observation["day"] + observation["hour"])


class Greedy:
    """Takes the best fare net of its costs, or waits if that loses less. Unlike a learner, it knows travel times."""

    def __call__(self, observation: Mapping[str, int], action_mask: NDArray[np.bool_], env: Cabs) -> int:
        where = _place_and_clock(observation, env)
        return int(np.where(action_mask, env.world.reward[where], -np.inf).argmax())


class Optimal:
    """Earns the most that any driver can expect. It counts the hours that are left, so it serves for one episode."""

    def __init__(self) -> None:
        self._left = MONTH_HOURS

    def __call__(self, observation: Mapping[str, int], action_mask: NDArray[np.bool_], env: Cabs) -> int:
        if self._left <= 0:
            raise InputError("One Optimal() drives for one month. Give the class itself, as in policy=Optimal.")
        where = _place_and_clock(observation, env)
        action = int(np.where(action_mask, _optimal_plan(env.world).action_values(self._left, where), -np.inf).argmax())
        self._left -= int(env.world.duration[where][action])
        return action
