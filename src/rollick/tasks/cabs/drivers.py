"""Baselines for `rollick eval --policy`. Both know the travel times, which a learner must find out."""

import functools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.tasks.cabs.env import Cabs
from rollick.tasks.cabs.planning import Plan
from rollick.tasks.cabs.world import DAY_HOURS, MONTH_HOURS

_optimal_plan = functools.lru_cache(maxsize=1)(Plan)


def _place_and_clock(observation: Mapping[str, int], env: Cabs) -> tuple[int, int]:
    if not isinstance(env, Cabs) or np.ndim(observation["place"]):
        raise InputError("The cab drivers play only rollick/Cabs-v0, without env.frame_stack.")
    return int(observation["place"]), int(DAY_HOURS * observation["day"] + observation["hour"])


class Greedy:
    """Takes the best fare net of its costs, or waits if that loses less."""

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
