"""What the ring and the merges each define: the road, its cars, what an agent sees, and the reward."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
from gymnasium.spaces import Box

from rollick import InputError
from rollick.tasks.traffic.simulator import Snapshot

CAR_METRES = 5.0
SPEED_LIMIT = 30.0
EVERY_CAR = (
    f'decel="1.5" tau="1" minGap="2" maxSpeed="{SPEED_LIMIT}" '
    f'length="{CAR_METRES}" speedFactor="1" speedDev="0" emissionClass="HBEFA4/PC_petrol_Euro-4"'
)
# The Intelligent Driver Model, with the parameters of Wu et al.'s Flow.
DRIVER = f'carFollowModel="IDM" accel="1" delta="4" {EVERY_CAR}'
CAR_TYPES = f'<vType id="human" color="white" {DRIVER}/><vType id="controlled" color="red" {DRIVER}/>'
CONTROLLED = "controlled"
"""How the names of the cars that a policy may drive begin."""


def number(name: str, value: object, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
        raise InputError(f"env.kwargs.{name} is {value!r:.60}, but it should be a number from {low:g} to {high:g}.")
    return float(value)


def bounded(*ranges: tuple[float, float]) -> Box:
    low, high = np.array(ranges, np.float32).T
    return Box(low, high)


class Road(ABC):
    """A road layout and its task, with no state. Lengths are in metres, and times in seconds."""

    agents: tuple[str, ...]
    observations: Box
    actions = Box(-1.0, 1.0, (1,))
    spans: dict[str, tuple[float, float]]
    """Where each of SUMO's edges begins and ends, on an axis that runs along with the traffic."""
    length: float
    """The length of that axis."""
    usual_speed: float
    """The top of the pictures' colour scale."""
    picture_size: tuple[int, int]

    @abstractmethod
    def nodes(self) -> str: ...

    @abstractmethod
    def edges(self) -> str: ...

    def connections(self) -> str:
        return "<connections/>"

    @abstractmethod
    def routes(self, seed: int, seconds: float) -> str:
        """These four are SUMO's XML files."""

    @abstractmethod
    def observe(self, now: Snapshot, cars: list[str]) -> list[list[float]]:
        """A row for the agent of each of these cars, or one row if a single agent controls them all."""

    @abstractmethod
    def reward(self, before: Snapshot, now: Snapshot, asked: Mapping[str, float], ticks_left: int) -> float:
        """For one tick, and for all the agents together. `asked` has the accelerations that they chose for cars."""

    @abstractmethod
    def pixel(self, road: str, place: float) -> tuple[float, float]:
        """Where a place on the axis is drawn."""

    def flows(self, ticks: list[Snapshot], horizon_ticks: int) -> dict[str, float]:
        """The results of an episode that only an open road has."""
        return {}

    def places(self, now: Snapshot) -> list[float]:
        return [self.spans[road][0] + position for road, position in zip(now.roads, now.positions, strict=True)]
