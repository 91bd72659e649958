"""One episode: its simulation, which agent drives which car, and what is measured."""

from typing import NamedTuple

import numpy as np

from rollick import RunError
from rollick.tasks.traffic.road import CONTROLLED, Road
from rollick.tasks.traffic.simulator import TICK_SECONDS, Snapshot
from rollick.tasks.traffic.sumo_process import Simulation


class Turn(NamedTuple):
    agent: int
    observation: list[float]
    reward: float
    first: bool
    last: bool


class Episode:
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
        self._agent_of: dict[str, int] = {}
        self._observations: dict[str, list[float]] = {}
        self._asked: dict[str, float] = {}
        self._pending_reward = 0.0

    @property
    def now(self) -> Snapshot:
        return (self.ticks or self.warming)[-1]

    @property
    def is_over(self) -> bool:
        return len(self.ticks) == self._horizon or bool(self.now.collisions)

    def warm_up(self, ticks: int) -> None:
        self.simulation.ask(ticks + 1, {})  # the first only puts the cars on the road

    def act(self, accelerations: list[float]) -> None:
        """There is one for each agent."""
        self.actions.append(accelerations)
        self._asked = {} if self._all_human else {car: accelerations[agent] for car, agent in self._agent_of.items()}
        self.simulation.ask(1, self._asked)

    def turns(self) -> list[Turn]:
        """Waits for the simulator. There is a turn for each agent that has a car, or had one until now."""
        snapshots = self.simulation.receive()
        if self.warming:
            self._pending_reward += self.road.reward(
                self.now, snapshots[0], self._asked, self._horizon - len(self.ticks) - 1
            )
            self.ticks += snapshots
        elif snapshots[-1].collisions:
            raise RunError(f"Human drivers collided in the warm-up, with the simulator's seed {self.seed}.")
        else:
            self.warming = snapshots
        now, is_over = self.now, self.is_over
        drivers = self._agent_of
        newcomers = {} if is_over else self._assign_agents(now)
        self._agent_of = {car: agent for car, agent in (drivers | newcomers).items() if car in now.cars}
        self._observations |= zip(self._agent_of, self.road.observe(now, list(self._agent_of)), strict=True)
        share = self._pending_reward / max(len(drivers), 1)
        turns = [
            Turn(agent, self._observations[car], share, False, is_over or car not in self._agent_of)
            for car, agent in drivers.items()
        ]
        # Time without a driver counts towards the score too. It comes with a first step, from which no policy learns.
        if drivers:
            self._pending_reward = 0.0
        for car, agent in newcomers.items():
            turns.append(Turn(agent, self._observations[car], self._pending_reward, True, False))
            self._pending_reward = 0.0
        if is_over and not turns:
            turns.append(Turn(0, self.road.observations.low.tolist(), self._pending_reward, True, True))
        return turns

    def _assign_agents(self, now: Snapshot) -> dict[str, int]:
        """An agent whose car has just left is not free yet. While none is, a new car is driven as a human's."""
        cars = [car for car in now.cars if car.startswith(CONTROLLED) and car not in self.driven]
        free = (agent for agent in range(len(self.road.agents)) if agent not in self._agent_of.values())
        newcomers = dict(zip(cars, free, strict=False))
        self.driven |= dict.fromkeys(newcomers, len(self.ticks))
        return newcomers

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
