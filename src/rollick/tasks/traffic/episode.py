"""One episode: its simulation, and what is measured."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rollick import RunError
from rollick.tasks.traffic.road import Road
from rollick.tasks.traffic.simulator import TICK_SECONDS, Snapshot
from rollick.tasks.traffic.sumo_process import Simulation


class Turn(NamedTuple):
    agent: int
    observation: list[float]
    reward: float
    first: bool
    last: bool


class Episode(ABC):
    """It follows from its seed and its actions. Call `warm_up` or `act`, and then `turns`."""

    def __init__(self, road: Road, simulation: Simulation, seed: int, horizon_ticks: int, *, all_human: bool) -> None:
        self.road = road
        self.simulation = simulation
        self.seed = seed
        self._horizon = horizon_ticks
        self._all_human = all_human
        self.actions: list[list[float]] = []
        self.warming: list[Snapshot] = []
        self.ticks: list[Snapshot] = []
        self.driven: dict[str, int] = {}
        """For each car that an agent has driven, how many ticks were over when it took over."""
        self._asked: dict[str, float] = {}
        """The accelerations that agents chose for cars in the last step."""

    @property
    def now(self) -> Snapshot:
        return (self.ticks or self.warming)[-1]

    @property
    def is_over(self) -> bool:
        return len(self.ticks) == self._horizon or bool(self.now.collisions)

    def warm_up(self, ticks: int) -> None:
        self.simulation.ask(ticks + 1, {}, {})  # the first only puts the cars on the road

    def act(self, actions: list[float]) -> None:
        """They are those of all agents."""
        self.actions.append(actions)
        self._ask(actions)

    @abstractmethod
    def _ask(self, actions: list[float]) -> None:
        """Sets the simulator going."""

    @abstractmethod
    def turns(self) -> list[Turn]:
        """Waits for the simulator."""

    def _receive(self) -> float:
        """Keeps the ticks that were asked for, and returns their reward."""
        snapshots = self.simulation.receive()
        if not self.warming:
            if snapshots[-1].collisions:
                raise RunError(f"Human drivers collided in the warm-up, with the simulator's seed {self.seed}.")
            self.warming = snapshots
            return 0.0
        reward = 0.0
        for snapshot in snapshots:
            reward += self.road.reward(self.now, snapshot, self._asked, self._horizon - len(self.ticks) - 1)
            self.ticks.append(snapshot)
        return reward

    def is_driven(self, car: str, tick: int) -> bool:
        """Whether a policy drove the car in the tick with this number; the first after the warm-up has 1."""
        return not self._all_human and self.driven.get(car, tick) < tick

    def results(self) -> dict[str, float]:
        """There are no speeds after a collision: the seconds before a crash are fast ones, and would flatter it."""
        speeds = np.array([speed for tick in self.ticks for speed in tick.speeds])
        results = {}
        if speeds.size and not self.now.collisions:
            results = {"speed": float(speeds.mean()), "speed_std": float(speeds.std())}
        results |= self.road.flows(self.ticks, self._horizon)
        return results | {"collisions": self.now.collisions, "seconds": len(self.ticks) * TICK_SECONDS}
