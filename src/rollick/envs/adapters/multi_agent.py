"""Steps a list of envs with several agents as one Env."""

import copy
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from rollick.base.arrays import Array, Floats, State
from rollick.base.errors import InputError, brief, warn
from rollick.base.seeds import derive_seed
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters.adapter import Adapter
from rollick.envs.adapters.gym_rows import RowWriter
from rollick.envs.adapters.gym_state import MAX_LOG_STEPS
from rollick.envs.adapters.protocols import Game, Turn
from rollick.envs.config import EnvConfig
from rollick.envs.env import Resumed


class _Episode:
    """One env's running episode. It follows from its seed and its actions, which is how a resume gets it back."""

    def __init__(self, seed: int, number: int) -> None:
        self.seed, self.number, self.steps = seed, number, 0
        self.actions: list[Floats] | None = []
        self.answers: dict[Any, Any] = {}
        self.playing: set[int] = set()
        self.waiting: deque[Turn] = deque()
        """Turns for a later tick, since a slot shows one at a time."""


class MultiAgentEnvs(Adapter):
    def __init__(self, games: list[Game], spaces: Sequence[Spaces], config: EnvConfig) -> None:
        self._agents = games[0].agents()
        envs = [game.env for game in games]
        agents = [str(agent) for agent in self._agents]
        super().__init__(
            envs,
            spaces,
            len(games),
            agents,
            name=config.id,
            durations=config.durations,
            round_observations=config.round_observations,
            legacy=config.legacy,
        )
        self.backend, self.games, self._config = games[0].backend, games, config
        self._places = {agent: place for place, agent in enumerate(self._agents)}
        self._writers = [
            RowWriter(own, self._rows_of(place, own), self._watch_of(place)) for place, own in enumerate(spaces)
        ]
        self._episodes = [_Episode(0, 0) for _ in games]

    def _rows_of(self, place: int, spaces: Spaces) -> Inputs:
        arrays = zip(self.timestep.inputs().arrays(), spaces.widths, strict=True)
        return Inputs._make(array[place :: len(self.agents), :width] for array, width in arrays)

    def reset(self, seeds: Sequence[int]) -> None:
        self._take_envs()
        for index, seed in enumerate(seeds):
            self._clear(index)
            if not self.paused[index]:
                self._start(index, seed, 0)

    def step(self, action: Floats) -> None:
        by_env = action.reshape(self.count, len(self.agents), -1)
        decoded = [
            own.actions.decode_each(by_env[:, place, : own.action_size]) for place, own in enumerate(self.agent_spaces)
        ]
        for index in np.flatnonzero(~self.paused).tolist():
            self._tick(index, by_env[index], [own[index] for own in decoded])

    def _slots(self, index: int) -> slice:
        return slice(index * len(self.agents), (index + 1) * len(self.agents))

    def _clear(self, index: int) -> None:
        self.timestep.due[self._slots(index)] = self.timestep.ended[index] = False
        self.infos[index] = {}

    def _start(self, index: int, seed: int, number: int) -> None:
        self._episodes[index] = _Episode(seed, number)
        self._show(index, self.games[index].reset(derive_seed(seed, "episode", number) % 2**31 if number else seed))

    def _tick(self, index: int, rows: Floats, actions: list[Any]) -> None:
        now, episode, slots = self.timestep, self._episodes[index], self._slots(index)
        has_ended, acting = now.ended[index], (now.due[slots] > now.last[slots]).nonzero()[0].tolist()
        self._clear(index)
        if has_ended:
            self._start(index, episode.seed, episode.number + 1)
            return
        if episode.actions is not None:
            episode.actions.append(rows.copy())
            episode.actions = episode.actions if len(episode.actions) <= MAX_LOG_STEPS else None
        episode.answers |= {self._agents[place]: actions[place] for place in acting}
        if episode.waiting:
            turns, episode.waiting = episode.waiting, deque()
            self._show(index, turns)
            return
        answers, episode.answers, episode.steps = episode.answers, {}, episode.steps + 1
        self._show(index, self.games[index].step(answers, is_last=episode.steps == self._config.max_episode_steps))

    def _show(self, index: int, turns: Iterable[Turn]) -> None:
        game, episode, now = self.games[index], self._episodes[index], self.timestep
        for turn in turns:
            self._offer(index, turn)
        if game.is_over:  # what was paid to agents that had left still counts towards the score
            for agent in [agent for agent, reward in game.unpaid.items() if reward]:
                self._offer(index, Turn(agent, None, game.unpaid.pop(agent), True, False, {}))
            for place in sorted(episode.playing) if not episode.waiting else ():
                self._offer(index, Turn(self._agents[place], None, 0.0, False, True, {}))
        now.ended[index] = game.is_over and not episode.waiting
        if self.spaces.state_size:
            self._write_state(index)

    def _offer(self, index: int, turn: Turn) -> None:
        game, episode, now = self.games[index], self._episodes[index], self.timestep
        if (place := self._places.get(turn.agent)) is None:
            raise InputError(f"{game.name}: the agent {brief(turn.agent)} is not among its possible_agents.")
        slot = index * len(self.agents) + place
        if episode.waiting or now.due[slot]:
            episode.waiting.append(copy.deepcopy(turn))
            return
        is_last, name = turn.terminated or turn.truncated, f"{game.name}, env {index}, agent {turn.agent}"
        now.due[slot], now.first[slot], now.reward[slot] = True, place not in episode.playing, turn.reward
        now.last[slot], now.terminal[slot] = is_last, turn.terminated
        episode.playing.discard(place) if is_last else episode.playing.add(place)
        info = self.infos[index][self.agents[place]] = turn.info if isinstance(turn.info, dict) else {}
        now.duration[slot] = (
            self._durations.read(info["duration"], name) if self._durations and "duration" in info else 1
        )
        rows, spaces = self._writers[place], self.agent_spaces[place]
        if turn.observation is not None or not is_last:
            rows.observe(index, turn.observation, name)

        def fetch_mask() -> Any:
            mask = turn.observation.get(MASK_KEY) if spaces.observations.has_mask else None
            return info.get(MASK_KEY) if mask is None else mask

        if spaces.choices and self._config.action_mask:
            if is_last and not turn.terminated:
                rows.allow_at_time_limit(index, fetch_mask)
            else:
                rows.allow(index, None if is_last else fetch_mask(), name)

    def _write_state(self, index: int) -> None:
        state = read_state(self.games[index])
        if state.size != self.spaces.state_size:
            raise InputError(
                f"{self.games[index].name}: state() had {self.spaces.state_size} values, and now {state.size}."
            )
        for rows in self._writers:
            rows.inputs.observation[index, -state.size :] = state

    def state_dict(self) -> State:
        logs = [None if own.actions is None else np.array(own.actions, np.float32) for own in self._episodes]
        return {
            "seeds": [own.seed for own in self._episodes],
            "numbers": [own.number for own in self._episodes],
            "actions": logs,
        }

    def load_state_dict(self, state: State) -> Resumed:
        self._take_envs()
        now = self.timestep
        saved = type(now)._make(array.copy() for array in now)
        for index, (seed, number, log) in enumerate(
            zip(state["seeds"], state["numbers"], state["actions"], strict=True)
        ):
            self._clear(index)
            self._start(index, seed, number)
            for rows in () if log is None else log:
                spaces = enumerate(self.agent_spaces)
                self._tick(
                    index, rows, [own.actions.decode_each(rows[None, at, : own.action_size])[0] for at, own in spaces]
                )
        by_slot: tuple[Array, ...] = now[:-1]
        before: tuple[Array, ...] = saved[:-1]
        same = all(np.array_equal(own[now.due], kept[now.due]) for own, kept in zip(by_slot, before, strict=True))
        if same and np.array_equal(now.due, saved.due) and all(log is not None for log in state["actions"]):
            return "replayed"
        warn(
            "The running episodes cannot be continued, because replaying them from their seeds gave other results. "
            "New episodes start, and all learning state is kept."
        )
        return "fresh"

    def close(self) -> None:
        super().close()
        with ExitStack() as closing:  # every env is closed, even if one raises
            for game in self.games:
                closing.callback(getattr(game.env, "close", bool))
        self.games = []


def read_state(game: Game) -> Floats:
    try:
        state = game.env.state()
    except (AttributeError, NotImplementedError, TypeError) as error:
        raise InputError(
            f"net.central_critic needs the env's state(), but for {game.name} that fails: {error}"
        ) from error
    space = getattr(game.env, "state_space", None)
    if isinstance(space, gymnasium.Space) and not isinstance(space, gymnasium.spaces.Box):
        state = gymnasium.spaces.flatten(space, state)
    return np.ravel(state).astype(np.float32)
