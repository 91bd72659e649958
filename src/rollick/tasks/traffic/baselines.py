"""Classical controllers, for `rollick eval ENV --policy rollick.tasks.traffic.baselines:NAME`."""

from collections.abc import Sequence

import numpy as np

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
