"""`rollick/TrafficRing-v0`: 22 cars on a ring, after Sugiyama et al. (2008). A policy drives one of them."""

import math
import random
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from rollick.tasks.traffic.env import TrafficEnv
from rollick.tasks.traffic.road import CAR_METRES, CAR_TYPES, CONTROLLED, SPEED_LIMIT, Road, bounded, number
from rollick.tasks.traffic.simulator import TICK_SECONDS, Snapshot

CARS = 22
_STANDING_METRES = CAR_METRES + 2
_EDGES = ("north", "south")
_LAPS = 2000  # more than the longest episode has time for
_ROUGHNESS_COST = 4.0
"""How many m/s of mean speed an acceleration of 1 m/s² costs."""


class Ring(Road):
    agents = ("agent",)
    usual_speed = 10.0
    picture_size = (480, 480)

    def __init__(self, length: float) -> None:
        self.length = length
        self.spans = {"north": (0, length / 2), "south": (length / 2, length)}
        self.observations = bounded((0, SPEED_LIMIT), (-SPEED_LIMIT, SPEED_LIMIT), (-CAR_METRES, length))

    def _point(self, place: float, radius: float) -> tuple[float, float]:
        angle = math.tau * place / self.length
        return radius * math.cos(angle), radius * math.sin(angle)

    def nodes(self) -> str:
        radius = self.length / math.tau
        return f'<nodes><node id="north" x="{radius}" y="0"/><node id="south" x="{-radius}" y="0"/></nodes>'

    def edges(self) -> str:
        lines = []
        for name, following in (_EDGES, _EDGES[::-1]):
            places = np.linspace(*self.spans[name], 40)
            shape = " ".join("{},{}".format(*self._point(place, self.length / math.tau)) for place in places)
            lines.append(
                f'<edge id="{name}" from="{name}" to="{following}" speed="{SPEED_LIMIT}" length="{self.length / 2}" '
                f'spreadType="center" shape="{shape}"/>'
            )
        return f"<edges>{''.join(lines)}</edges>"

    def routes(self, seed: int, seconds: float) -> str:
        """The cars start at rest, at random places. From even ones, the same waves take twice as long to grow."""
        chance = random.Random(f"start {seed}")
        lines = [CAR_TYPES]
        slack = sorted(chance.uniform(0, self.length - CARS * _STANDING_METRES) for _ in range(CARS))
        for name, following in (_EDGES, _EDGES[::-1]):
            lines.append(f'<route id="{name}" edges="{name} {following}" repeat="{_LAPS}"/>')
        for index in range(CARS):
            edge, position = divmod(index * _STANDING_METRES + slack[index], self.length / 2)
            kind = "human" if index else CONTROLLED
            lines.append(
                f'<vehicle id="{kind}.{index}" type="{kind}" route="{_EDGES[int(edge)]}" depart="0" '
                f'departPos="{position}" departSpeed="0" insertionChecks="none"/>'
            )
        return f"<routes>{''.join(lines)}</routes>"

    def observe(self, now: Snapshot, cars: list[str]) -> list[list[float]]:
        """Its speed, how much faster the car ahead is, and the gap between their bumpers."""
        ego, ahead = now.cars.index(cars[0]), now.cars.index("human.1")
        places = self.places(now)
        gap = (places[ahead] - places[ego]) % self.length - CAR_METRES
        return [[now.speeds[ego], now.speeds[ahead] - now.speeds[ego], gap]]

    def reward(self, before: Snapshot, now: Snapshot, asked: Mapping[str, float], ticks_left: int) -> float:
        """What was asked for counts too. Otherwise a policy learns full throttle, and lets `safety` drive.

        A collision costs as much as the worst driving for the rest of the horizon, so that it is no way out.
        """
        ego = now.cars.index(f"{CONTROLLED}.0")
        acceleration = (now.speeds[ego] - before.speeds[ego]) / TICK_SECONDS
        roughness = max(map(abs, [acceleration, *asked.values()])) + (ticks_left if now.collisions else 0)
        return sum(now.speeds) / CARS - _ROUGHNESS_COST * roughness

    def pixel(self, road: str, place: float) -> tuple[float, float]:
        x, y = self._point(place, 210)
        return 240 + x, 240 - y


@dataclass(eq=False, kw_only=True)
class RingEnv(TrafficEnv):
    length: float = 260
    warmup: float = 150

    def _make_road(self) -> Road:
        return Ring(number("length", self.length, 200, 1000))
