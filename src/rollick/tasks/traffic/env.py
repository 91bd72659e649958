"""Copies of a road as one Env. Each has its own simulation, and they step at the same time."""

import os
import random
import sys
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from rollick import InputError
from rollick.extend import Env, Spaces
from rollick.tasks.traffic.car_agents import CarAgentsEpisode
from rollick.tasks.traffic.episode import Episode
from rollick.tasks.traffic.records import Records
from rollick.tasks.traffic.road import Road, number
from rollick.tasks.traffic.simulator import TICK_SECONDS
from rollick.tasks.traffic.sumo_process import Sumo

_MOST_COPIES = 128
_MOST_SECONDS = 7200


@dataclass(eq=False)
class TrafficEnv(Env):
    """The last step's info has the results. The fields are `env.kwargs`."""

    backend = "sumo"
    episode_type: ClassVar[type[Episode]] = CarAgentsEpisode
    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array", "human"], "render_fps": 20, "own_window": True}

    count: int
    _: KW_ONLY
    warmup: float
    horizon: float = 300
    all_human: bool = False
    safety: bool = True
    record: str | None = None
    render_mode: str | None = None

    @abstractmethod
    def _make_road(self) -> Road: ...

    def __post_init__(self) -> None:
        self._road = road = self._make_road()
        if self.count > _MOST_COPIES:
            raise InputError(
                f"env.count is {self.count:,}, but each copy is a process: at most {_MOST_COPIES} in a worker."
            )
        if self.render_mode not in (None, *self.metadata["render_modes"]):
            raise InputError(
                f"env.kwargs.render_mode is {self.render_mode!r:.60}, but it should be rgb_array or human."
            )
        if self.render_mode == "human" and sys.platform == "linux" and not os.environ.get("DISPLAY"):
            raise InputError("SUMO's window needs a display, and there is none. --video FILE.mp4 works without one.")
        for name in ("all_human", "safety"):
            if not isinstance(value := getattr(self, name), bool):
                raise InputError(f"env.kwargs.{name} is {value!r:.60}, but it should be true or false.")
        super().__init__(Spaces(road.observations, road.actions), self.count, road.agents)
        self._warmup_ticks = round(number("warmup", self.warmup, 0, _MOST_SECONDS) / TICK_SECONDS)
        self._horizon_ticks = round(number("horizon", self.horizon, TICK_SECONDS, _MOST_SECONDS) / TICK_SECONDS)
        self._records = None if self.record is None else Records(self.record)
        self._sumo = Sumo(road, window=self.render_mode == "human")
        self._episodes: dict[int, Episode] = {}

    def reset(self, seeds: Sequence[int]) -> None:
        playing = np.flatnonzero(~self.paused).tolist()
        for index in playing:
            self._start(index, int(seeds[index]) % 2**31)
        self._write_timestep(playing)

    def step(self, action: NDArray[np.float32]) -> None:
        playing = np.flatnonzero(~self.paused).tolist()
        space = self._road.actions
        actions = action.clip(space.low, space.high).reshape(self.count, -1).tolist()
        for index in playing:
            episode = self._episodes[index]
            if episode.is_over:
                self._start(index, random.Random(f"after {episode.seed}").getrandbits(31))
            else:
                episode.act(actions[index])
        self._write_timestep(playing)
        if self._records:
            for index in np.flatnonzero(self.timestep.ended).tolist():
                self._records.write(self._episodes[index])

    def _start(self, index: int, seed: int) -> None:
        if index in self._episodes:
            self._episodes[index].simulation.connection.close()
        seconds = (self._warmup_ticks + 1 + self._horizon_ticks) * TICK_SECONDS
        simulation = self._sumo.start(index, seed, seconds, safety=self.safety, detailed=self._records is not None)
        episode = self.episode_type(self._road, simulation, seed, self._horizon_ticks, all_human=self.all_human)
        self._episodes[index] = episode
        episode.warm_up(self._warmup_ticks)

    def _write_timestep(self, playing: Iterable[int]) -> None:
        now = self.timestep
        now.due[:] = now.ended[:] = False
        for index in playing:
            episode = self._episodes[index]
            for agent, observation, reward, first, last in episode.turns():
                slot = index * len(self.agents) + agent
                now.due[slot] = True
                now.observation[slot] = observation
                now.reward[slot] = reward
                now.first[slot], now.last[slot] = first, last
                # Traffic goes on after a car has left. Were that terminal, lingering or hurrying would pay by itself.
                now.terminal[slot] = bool(episode.now.collisions)
            now.ended[index] = episode.is_over
            self.infos[index] = episode.results() | {"seed": str(episode.seed)} if episode.is_over else {}

    def render(self) -> NDArray[np.uint8] | None:
        from rollick.tasks.traffic.pictures import frame

        return None if self.render_mode == "human" else frame(self._episodes[0])

    def state_dict(self) -> dict[str, Any]:
        episodes = [self._episodes[index] for index in range(self.count)]
        return {
            "seeds": [episode.seed for episode in episodes],
            "actions": [np.array(episode.actions, np.float32) for episode in episodes],
            "speeds": [np.array(episode.now.speeds) for episode in episodes],
        }

    def load_state_dict(self, state: dict[str, Any]) -> Literal["exact", "fresh"]:
        """Plays the running episodes again. Other settings, or another SUMO, show in the cars' speeds."""
        for index, (seed, actions) in enumerate(zip(state["seeds"], state["actions"], strict=True)):
            self._start(index, seed)
            episode = self._episodes[index]
            episode.turns()
            for action in actions.tolist():
                if episode.is_over:
                    return "fresh"
                episode.act(action)
                episode.turns()
            if episode.now.speeds != state["speeds"][index].tolist() or episode.is_over != self.timestep.ended[index]:
                return "fresh"
        return "exact"

    def close(self) -> None:
        for episode in self._episodes.values():
            episode.simulation.connection.close()
        self._sumo.close()
