"""`rollick/TrafficMerge-v0`: a ramp joins a highway of one lane, on which some of the cars share a policy."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from rollick import InputError
from rollick.tasks.traffic.env import TrafficEnv
from rollick.tasks.traffic.road import CAR_METRES, CAR_TYPES, CONTROLLED, SPEED_LIMIT, Road, bounded, number
from rollick.tasks.traffic.simulator import TICK_SECONDS, Snapshot

_MERGE, _END, _RAMP_START = 600.0, 800.0, 450.0
_RAMP_SPEED, _RAMP_SLOPE = 15.0, 0.15
_ENTRY_SPEEDS = {"highway": 22.0, "ramp": 10.0}
_SIGHT_METRES, _WATCHED_METRES = 200.0, 150.0
_MOST_WAITING = 100
_HOUR = 3600


def lost_seconds(now: Snapshot, ticks_left: int) -> float:
    """In one tick, beside driving at the limit. A car that waits to enter loses all of it.

    After a collision every car stands for the rest of the horizon.
    """
    ticks = 1 + ticks_left if now.collisions else 1
    return TICK_SECONDS * ((len(now.cars) + now.waiting) * ticks - sum(now.speeds) / SPEED_LIMIT)


class Merge(Road):
    agents = tuple(f"car_{index}" for index in range(16))
    observations = bounded(
        (0, SPEED_LIMIT),
        *[(-SPEED_LIMIT, SPEED_LIMIT), (-CAR_METRES, _SIGHT_METRES)] * 2,
        (_MERGE - _END, _MERGE),
        (0, _WATCHED_METRES),
        (0, SPEED_LIMIT),
        (0, _MOST_WAITING),
    )
    length = _END
    usual_speed = SPEED_LIMIT
    picture_size = (1280, 160)

    def __init__(self, highway: float, ramp: float, share: float, exits: int) -> None:
        self.spans = {"highway": (0, _MERGE), "ramp": (_RAMP_START, _MERGE), "exit": (_MERGE, _END)}
        self._highway, self._ramp = highway, ramp  # in cars an hour
        self._share = share
        self._exits = exits

    def nodes(self) -> str:
        return f"""<nodes>
            <node id="highway" x="0" y="0"/>
            <node id="ramp" x="{_RAMP_START}" y="{(_RAMP_START - _MERGE) * _RAMP_SLOPE}"/>
            <node id="merge" x="{_MERGE}" y="0" type="zipper"/>
            <node id="end" x="{_END}" y="0"/>
        </nodes>"""

    def edges(self) -> str:
        return f"""<edges>
            <edge id="highway" from="highway" to="merge" speed="{SPEED_LIMIT}" length="{_MERGE}"/>
            <edge id="ramp" from="ramp" to="merge" speed="{_RAMP_SPEED}" length="{_MERGE - _RAMP_START}"/>
            <edge id="exit" from="merge" to="end" speed="{SPEED_LIMIT}" length="{_END - _MERGE}"/>
        </edges>"""

    def routes(self, seed: int) -> str:
        """Each stream is a Poisson process, which SUMO draws from its own seed."""
        streams = [
            (CONTROLLED, CONTROLLED, "highway", self._highway * self._share),
            ("human", "human", "highway", self._highway * (1 - self._share)),
            ("ramp", "human", "ramp", self._ramp),
        ]
        flows = "".join(
            f'<flow id="{name}" type="{kind}" period="exp({hourly / _HOUR})" departSpeed="{_ENTRY_SPEEDS[edge]}">'
            f'<route edges="{edge} exit"/></flow>'
            for name, kind, edge, hourly in streams
            if hourly
        )
        return f"<routes>{CAR_TYPES}{flows}</routes>"

    def observe(self, now: Snapshot, cars: list[str]) -> list[list[float]]:
        """Its speed; the cars ahead and behind; the way to the merge; and what roadside sensors tell all cars."""
        rows = sorted(zip(self.places(now), now.speeds, now.roads, now.cars, strict=True))
        lane = [row for row in rows if row[2] != "ramp"]
        ramp = min((_MERGE - place for place, _, road, _ in rows if road == "ramp"), default=_WATCHED_METRES)
        near = [speed for place, speed, _, _ in lane if 0 <= _MERGE - place <= _WATCHED_METRES]
        sensors = [ramp, sum(near) / len(near) if near else SPEED_LIMIT, min(now.waiting, _MOST_WAITING)]
        order = [car for _, _, _, car in lane]
        observations = []
        for ego in map(order.index, cars):
            place, speed, _, _ = lane[ego]
            neighbours: list[float] = []
            for other in (ego + 1, ego - 1):
                gap = abs(lane[other][0] - place) - CAR_METRES if 0 <= other < len(lane) else math.inf
                neighbours += [lane[other][1] - speed, gap] if gap < _SIGHT_METRES else [0.0, _SIGHT_METRES]
            observations.append([speed, *neighbours, _MERGE - place, *sensors])
        return observations

    def reward(self, before: Snapshot, now: Snapshot, asked: Mapping[str, float], ticks_left: int) -> float:
        return -lost_seconds(now, ticks_left)

    def flows(self, ticks: list[Snapshot], horizon_ticks: int) -> dict[str, float]:
        entered, left = sum(tick.entered for tick in ticks), sum(tick.left for tick in ticks)
        hours = horizon_ticks * TICK_SECONDS / _HOUR
        results = {"inflow": entered / hours, "outflow": left / hours}
        if entered and not ticks[-1].collisions:
            results["outflow_ratio"] = left / entered
        lost = sum(lost_seconds(tick, horizon_ticks - len(ticks)) for tick in ticks)
        results |= {"time_lost": lost, "waiting": ticks[-1].waiting}
        totals = enumerate(itertools.accumulate(tick.left for tick in ticks), 1)
        tick = next((tick for tick, total in totals if total >= self._exits), None)
        # Without a figure, an episode in which too few cars left would count as 0 seconds, the best of all.
        return results | {"exits_reached": tick is not None, "exits_seconds": (tick or horizon_ticks) * TICK_SECONDS}

    def pixel(self, road: str, place: float) -> tuple[float, float]:
        scale = (self.picture_size[0] - 40) / _END
        return 20 + place * scale, 80 + (_MERGE - place) * _RAMP_SLOPE * scale * (road == "ramp")


@dataclass(eq=False, kw_only=True)
class MergeEnv(TrafficEnv):
    highway: float = 1800
    ramp: float = 200
    share: float = 0.2
    exits: int = 100
    warmup: float = 60

    def _make_road(self) -> Road:
        if number("exits", self.exits, 1, 100_000) % 1:
            raise InputError(f"env.kwargs.exits is {self.exits}, but it should be a whole number.")
        hourly = number("highway", self.highway, 100, 3600), number("ramp", self.ramp, 0, 3600)
        return Merge(*hourly, number("share", self.share, 0.01, 1), int(self.exits))
