"""Classical controllers, for `rollick eval ENV --policy rollick.tasks.traffic.baselines:NAME`."""

from collections.abc import Sequence

import numpy as np

from rollick.tasks.traffic.priority_merge import STRETCHES
from rollick.tasks.traffic.road import SPEED_LIMIT
from rollick.tasks.traffic.simulator import TICK_SECONDS

_GAPS, _BRAKINGS = np.array([4.5, 5.25, 6.0]), np.array([1.5, 1.0, 0.5])


def follower_stopper(observation: Sequence[float], cruise: float = 4.8) -> list[float]:
    """FollowerStopper (Stern et al., 2018): it holds `cruise`, unless the gap is short.

    The default is the best for the ring of 260 m.
    """
    speed, difference, gap = observation[:3]
    limits = _GAPS + min(difference, 0.0) ** 2 / (2 * _BRAKINGS)
    wanted = np.interp(gap, limits, [0.0, np.clip(speed + difference, 0.0, cruise), cruise])
    return [float(np.clip((wanted - speed) / TICK_SECONDS, -1.0, 1.0))]


def full_speed(_observation: Sequence[float]) -> list[float]:
    """For rollick/TrafficMerge-v1: what cruise control gains by itself, with no car held back."""
    return [SPEED_LIMIT] * STRETCHES


def hold_back(observation: Sequence[float], slow: float = 12.0, share: float = 0.6, free: int = 3) -> list[float]:
    """For rollick/TrafficMerge-v1: while the merge is `slow`, cars upstream drive at a `share` of its speed.

    That lets its queue clear, so that later cars pass it at speed. The last `free` stretches are never held.
    The defaults are the best of 13 settings on `rollick eval --seed 1000`.
    """
    speed = observation[STRETCHES - 1]
    held = share * speed if speed < slow else SPEED_LIMIT
    return [held] * (STRETCHES - free) + [SPEED_LIMIT] * free
