"""`rollick/TrafficMerge-v0`: drivers take turns at the merge, and each controlled car is an agent."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from rollick.tasks.traffic.merge import HOUR, MERGE, Merge, MergeEnv, lost_seconds
from rollick.tasks.traffic.road import CAR_METRES, CAR_TYPES, CONTROLLED, SPEED_LIMIT, bounded
from rollick.tasks.traffic.simulator import Snapshot

_END, _RAMP_START = 800.0, 450.0
_RAMP_SPEED, _RAMP_SLOPE = 15.0, 0.15
_ENTRY_SPEEDS = {"highway": 22.0, "ramp": 10.0}
_SIGHT_METRES, _WATCHED_METRES = 200.0, 150.0
_MOST_WAITING = 100


class ZipperMerge(Merge):
    agents = tuple(f"car_{index}" for index in range(16))
    observations = bounded(
        (0, SPEED_LIMIT),
        *[(-SPEED_LIMIT, SPEED_LIMIT), (-CAR_METRES, _SIGHT_METRES)] * 2,
        (MERGE - _END, MERGE),
        (0, _WATCHED_METRES),
        (0, SPEED_LIMIT),
        (0, _MOST_WAITING),
    )
    length = _END
    ramp_start = _RAMP_START

    def nodes(self) -> str:
        return f"""<nodes>
            <node id="highway" x="0" y="0"/>
            <node id="ramp" x="{_RAMP_START}" y="{(_RAMP_START - MERGE) * _RAMP_SLOPE}"/>
            <node id="merge" x="{MERGE}" y="0" type="zipper"/>
            <node id="end" x="{_END}" y="0"/>
        </nodes>"""

    def edges(self) -> str:
        return f"""<edges>
            <edge id="highway" from="highway" to="merge" speed="{SPEED_LIMIT}" length="{MERGE}"/>
            <edge id="ramp" from="ramp" to="merge" speed="{_RAMP_SPEED}" length="{MERGE - _RAMP_START}"/>
            <edge id="exit" from="merge" to="end" speed="{SPEED_LIMIT}" length="{_END - MERGE}"/>
        </edges>"""

    def routes(self, seed: int, seconds: float) -> str:
        """Each stream is a Poisson process, which SUMO draws from its own seed."""
        streams = [
            (CONTROLLED, CONTROLLED, "highway", self._highway * self._share),
            ("human", "human", "highway", self._highway * (1 - self._share)),
            ("ramp", "human", "ramp", self._ramp),
        ]
        flows = "".join(
            f'<flow id="{name}" type="{kind}" period="exp({hourly / HOUR})" departSpeed="{_ENTRY_SPEEDS[edge]}">'
            f'<route edges="{edge} exit"/></flow>'
            for name, kind, edge, hourly in streams
            if hourly
        )
        return f"<routes>{CAR_TYPES}{flows}</routes>"

    def observe(self, now: Snapshot, cars: list[str]) -> list[list[float]]:
        """Its speed; the cars ahead and behind; the way to the merge; and what roadside sensors tell all cars."""
        rows = sorted(zip(self.places(now), now.speeds, now.roads, now.cars, strict=True))
        lane = [row for row in rows if row[2] != "ramp"]
        ramp = min((MERGE - place for place, _, road, _ in rows if road == "ramp"), default=_WATCHED_METRES)
        near = [speed for place, speed, _, _ in lane if 0 <= MERGE - place <= _WATCHED_METRES]
        sensors = [ramp, sum(near) / len(near) if near else SPEED_LIMIT, min(now.waiting, _MOST_WAITING)]
        order = [car for _, _, _, car in lane]
        observations = []
        for ego in map(order.index, cars):
            place, speed, _, _ = lane[ego]
            neighbours: list[float] = []
            for other in (ego + 1, ego - 1):
                gap = abs(lane[other][0] - place) - CAR_METRES if 0 <= other < len(lane) else math.inf
                neighbours += [lane[other][1] - speed, gap] if gap < _SIGHT_METRES else [0.0, _SIGHT_METRES]
            observations.append([speed, *neighbours, MERGE - place, *sensors])
        return observations

    def reward(self, before: Snapshot, now: Snapshot, asked: Mapping[str, float], ticks_left: int) -> float:
        return -lost_seconds(now, ticks_left)


@dataclass(eq=False, kw_only=True)
class ZipperMergeEnv(MergeEnv):
    road_type = ZipperMerge

    highway: float = 1800
    ramp: float = 200
    share: float = 0.2
    warmup: float = 60
