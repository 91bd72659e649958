"""What both merges have: a ramp joins a highway of one lane, on which a policy drives some of the cars."""

import itertools
from dataclasses import dataclass
from typing import ClassVar

from rollick import InputError
from rollick.tasks.traffic.env import TrafficEnv
from rollick.tasks.traffic.road import SPEED_LIMIT, Road, number
from rollick.tasks.traffic.simulator import TICK_SECONDS, Snapshot

MERGE = 600.0
"""Where the ramp joins."""
HOUR = 3600
_DRAWN_SLOPE = 0.15


def lost_seconds(now: Snapshot, ticks_left: int) -> float:
    """In one tick, beside driving at the limit. A car that waits to enter loses all of it.

    After a collision every car stands for the rest of the horizon.
    """
    ticks = 1 + ticks_left if now.collisions else 1
    return TICK_SECONDS * ((len(now.cars) + now.waiting) * ticks - sum(now.speeds) / SPEED_LIMIT)


class Merge(Road):
    ramp_start: float
    usual_speed = SPEED_LIMIT
    picture_size = (1280, 160)

    def __init__(self, highway: float, ramp: float, share: float, exits: int) -> None:
        self.spans = {"highway": (0, MERGE), "ramp": (self.ramp_start, MERGE), "exit": (MERGE, self.length)}
        self._highway, self._ramp = highway, ramp  # in cars an hour
        self._share = share
        self._exits = exits

    def flows(self, ticks: list[Snapshot], horizon_ticks: int) -> dict[str, float]:
        entered, left = sum(tick.entered for tick in ticks), sum(tick.left for tick in ticks)
        hours = horizon_ticks * TICK_SECONDS / HOUR
        results = {"inflow": entered / hours, "outflow": left / hours}
        if entered and not ticks[-1].collisions:
            results["outflow_ratio"] = left / entered
        lost = sum(lost_seconds(tick, horizon_ticks - len(ticks)) for tick in ticks)
        if ticks[-1].collisions:  # the cars that are still to come wait too
            lost += (self._highway + self._ramp) / HOUR * ((horizon_ticks - len(ticks)) * TICK_SECONDS) ** 2 / 2
        results |= {"time_lost": lost, "waiting": ticks[-1].waiting}
        totals = enumerate(itertools.accumulate(tick.left for tick in ticks), 1)
        tick = next((tick for tick, total in totals if total >= self._exits), None)
        # Without a figure, an episode in which too few cars left would count as 0 seconds, the best of all.
        return results | {"exits_reached": tick is not None, "exits_seconds": (tick or horizon_ticks) * TICK_SECONDS}

    def pixel(self, road: str, place: float) -> tuple[float, float]:
        scale = (self.picture_size[0] - 40) / self.length
        return 20 + place * scale, 80 + (MERGE - place) * _DRAWN_SLOPE * scale * (road == "ramp")


@dataclass(eq=False, kw_only=True)
class MergeEnv(TrafficEnv):
    road_type: ClassVar[type[Merge]]

    highway: float
    ramp: float
    share: float
    exits: int = 100

    def _make_road(self) -> Road:
        if number("exits", self.exits, 1, 100_000) % 1:
            raise InputError(f"env.kwargs.exits is {self.exits}, but it should be a whole number.")
        hourly = number("highway", self.highway, 100, 3600), number("ramp", self.ramp, 0, 3600)
        return self.road_type(*hourly, number("share", self.share, 0.01, 1), int(self.exits))
