"""An episode in which each agent drives one car, and chooses its acceleration at every tick."""

from rollick.tasks.traffic.episode import Episode, Turn
from rollick.tasks.traffic.road import CONTROLLED, Road
from rollick.tasks.traffic.simulator import Snapshot
from rollick.tasks.traffic.sumo_process import Simulation


class CarAgentsEpisode(Episode):
    def __init__(self, road: Road, simulation: Simulation, seed: int, horizon_ticks: int, *, all_human: bool) -> None:
        super().__init__(road, simulation, seed, horizon_ticks, all_human=all_human)
        self._agent_of: dict[str, int] = {}
        self._observations: dict[str, list[float]] = {}
        self._pending_reward = 0.0

    def _ask(self, actions: list[float]) -> None:
        self._asked = {} if self._all_human else {car: actions[agent] for car, agent in self._agent_of.items()}
        self.simulation.ask(1, self._asked, {})

    def turns(self) -> list[Turn]:
        """There is a turn for each agent that has a car, or had one until now."""
        self._pending_reward += self._receive()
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
