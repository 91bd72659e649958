"""`rollick/TrafficMerge-v1`: the road and demand of Flow's benchmark merge0 (Vinitsky et al., 2018).

A car from the ramp has the right of way, so the highway's cars brake for it, and that starts stop-and-go waves.
One agent sets the cruise control of the controlled cars, with a speed for each stretch of the highway.
"""

import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box

from rollick.tasks.traffic.episode import Episode, Turn
from rollick.tasks.traffic.merge import HOUR, MERGE, Merge, MergeEnv
from rollick.tasks.traffic.road import CAR_METRES, CAR_TYPES, CONTROLLED, EVERY_CAR, SPEED_LIMIT, bounded
from rollick.tasks.traffic.simulator import CRUISE_ACCELERATION, CRUISING, TICK_SECONDS, Snapshot

STRETCHES = 6
"""Before the merge. The road after it is one more."""
_STRETCH_METRES = MERGE / STRETCHES
_END, _RAMP_START = 700.0, 400.0
_ENTRY_SPEEDS = {"highway": 10.0, "ramp": 7.5}
_TICKS_PER_STEP = 10
_MOST_CARS = _STRETCH_METRES / CAR_METRES
_MOST_WAITING = 10
# Krauss's model caps the speed at one from which the car can stop. Its reaction time and least gap are a human's.
_CRUISING_TYPE = (
    f'<vType id="{CRUISING}" color="red" carFollowModel="Krauss" sigma="0" accel="{CRUISE_ACCELERATION}" {EVERY_CAR}/>'
)


def _stretch_of(road: str, position: float) -> int:
    """For a car that is not on the ramp."""
    return STRETCHES if road == "exit" else min(int(position / _STRETCH_METRES), STRETCHES - 1)


class PriorityMerge(Merge):
    agents = ("agent",)
    observations = bounded(
        *[(0, SPEED_LIMIT)] * (STRETCHES + 1),
        *[(0, _MOST_CARS)] * 2 * (STRETCHES + 1),
        (0, 1),
        (0, MERGE - _RAMP_START),
        (0, SPEED_LIMIT),
        (0, _MOST_WAITING),
    )
    actions = Box(0.0, SPEED_LIMIT, (STRETCHES,))
    length = _END
    ramp_start = _RAMP_START

    def nodes(self) -> str:
        offset = (MERGE - _RAMP_START) / 2**0.5
        return f"""<nodes>
            <node id="highway" x="0" y="0"/>
            <node id="ramp" x="{MERGE - offset}" y="{-offset}"/>
            <node id="merge" x="{MERGE}" y="0" type="priority" radius="10"/>
            <node id="end" x="{_END}" y="0"/>
        </nodes>"""

    def edges(self) -> str:
        return f"""<edges>
            <edge id="highway" from="highway" to="merge" priority="1" speed="{SPEED_LIMIT}" length="{MERGE}"/>
            <edge id="ramp" from="ramp" to="merge" priority="2" speed="{SPEED_LIMIT}" length="{MERGE - _RAMP_START}"/>
            <edge id="exit" from="merge" to="end" priority="2" speed="{SPEED_LIMIT}" length="{_END - MERGE}"/>
        </edges>"""

    def connections(self) -> str:
        """By default, drivers see the ramp only from 4.5 m, and would all but stop even when it is empty."""
        lanes = 'from="highway" to="exit" fromLane="0" toLane="0"'
        return f'<connections><connection {lanes} visibility="{MERGE}"/></connections>'

    def routes(self, seed: int, seconds: float) -> str:
        """Arrivals are evenly spaced. A ramp car's varies a little, or each would meet the highway's cars alike."""
        chance = random.Random(f"arrivals {seed}")
        headway = HOUR / self._highway
        arrivals = []
        for edge, hourly in (("highway", self._highway), ("ramp", self._ramp)):
            if not hourly:
                continue
            own = random.Random(chance.random())  # so that a longer episode begins as a shorter one does
            time = own.uniform(0, HOUR / hourly)
            while time < seconds:
                if edge == "ramp":
                    arrivals.append((time + own.uniform(0, headway), edge, "human"))
                else:
                    arrivals.append((time, edge, CONTROLLED if own.random() < self._share else "human"))
                time += HOUR / hourly
        vehicles = "".join(
            f'<vehicle id="{kind}.{index}" type="{kind}" depart="{time:.2f}" departSpeed="{_ENTRY_SPEEDS[edge]}">'
            f'<route edges="{edge} exit"/></vehicle>'
            for index, (time, edge, kind) in enumerate(sorted(arrivals))
        )
        return f"<routes>{CAR_TYPES}{_CRUISING_TYPE}{vehicles}</routes>"

    def observe(self, now: Snapshot, cars: list[str]) -> list[list[float]]:
        """Each stretch's mean speed, cars and controlled cars; the ramp's first car; and how many wait to enter."""
        speeds, counts, controlled = np.zeros((3, STRETCHES + 1))
        ramp = [0.0, 0.0, 0.0]
        for car, road, position, speed in zip(now.cars, now.roads, now.positions, now.speeds, strict=True):
            if road == "ramp":
                ramp = max(ramp, [1.0, position, speed])
                continue
            stretch = _stretch_of(road, position)
            speeds[stretch] += speed
            counts[stretch] += 1
            controlled[stretch] += car.startswith(CONTROLLED)
        means = np.divide(speeds, counts, out=np.full_like(speeds, SPEED_LIMIT), where=counts > 0)
        return [[*means, *counts, *controlled, *ramp, min(now.waiting, _MOST_WAITING)]]

    def reward(self, before: Snapshot, now: Snapshot, asked: Mapping[str, float], ticks_left: int) -> float:
        """The cars that left, less the demand. After a collision none leaves for the rest of the horizon.

        Time lost is the running sum of that shortfall. As a reward it would be mostly the queue, which the past made.
        """
        ticks = 1 + ticks_left if now.collisions else 1
        return now.left - ticks * TICK_SECONDS * (self._highway + self._ramp) / HOUR


class _CruiseControlEpisode(Episode):
    def _ask(self, actions: list[float]) -> None:
        """A car keeps its speed until the next step, wherever it goes. A human drives a new one until then."""
        now = self.now
        by_stretch = [*actions, SPEED_LIMIT]
        speeds = {}
        for car, road, position in zip(now.cars, now.roads, now.positions, strict=True):
            if car.startswith(CONTROLLED) and not self._all_human:
                speeds[car] = by_stretch[_stretch_of(road, position)]
                self.driven.setdefault(car, len(self.ticks))
        self.simulation.ask(min(_TICKS_PER_STEP, self._horizon - len(self.ticks)), {}, speeds)

    def turns(self) -> list[Turn]:
        reward = self._receive()
        [observation] = self.road.observe(self.now, [])
        return [Turn(0, observation, reward, first=not self.ticks, last=self.is_over)]


@dataclass(eq=False, kw_only=True)
class PriorityMergeEnv(MergeEnv):
    road_type = PriorityMerge
    episode_type = _CruiseControlEpisode
    metadata: ClassVar[dict[str, Any]] = MergeEnv.metadata | {"render_fps": 5}

    highway: float = 2000
    ramp: float = 100
    share: float = 0.1
    warmup: float = 30
    horizon: float = 750
