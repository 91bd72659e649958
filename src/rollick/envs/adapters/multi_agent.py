"""Steps a list of multi-agent envs as one Env."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from rollick.base.arrays import Floats, State
from rollick.base.errors import InputError, brief, warn
from rollick.base.seeds import derive_seed
from rollick.data.observations import MASK_KEY
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters.adapter import Adapter
from rollick.envs.adapters.gym_state import MAX_LOG_STEPS, call_steps_in
from rollick.envs.adapters.multi_agent_apis import MultiAgentApi, Turn
from rollick.envs.adapters.observation_writer import ObservationWriter
from rollick.envs.config import EnvConfig
from rollick.envs.env import Resumed


@dataclass
class _Episode:
    """One env's running episode. A resume replays it from its seed and its logged actions."""

    seed: int
    number: int
    steps: int = 0
    log: list[Floats] | None = field(default_factory=list)  # None once it is too long to save
    call_steps: list[int] = field(default_factory=list)  # the length of the log at each of the user's calls
    next_actions: dict[Any, Any] = field(default_factory=dict)  # by agent, for the env's next step
    live: set[int] = field(default_factory=set)  # the indices of the agents whose episodes are running
    waiting: list[Turn] = field(default_factory=list)  # for a later tick, since a slot holds one turn at a time


class MultiAgentEnvs(Adapter):
    replays_episodes = True

    def __init__(self, apis: list[MultiAgentApi], spaces: dict[Any, Spaces], config: EnvConfig) -> None:
        """`spaces` are by agent."""
        self._agent_ids = list(spaces)
        super().__init__([api.env for api in apis], list(spaces.values()), len(apis), config, list(map(str, spaces)))
        self.backend = apis[0].backend
        self._apis = apis
        self._agent_index = {agent_id: agent for agent, agent_id in enumerate(self._agent_ids)}
        self._writers = [self._writer_for(agent) for agent in range(len(spaces))]
        self._episodes = [_Episode(0, 0) for _ in apis]

    def _writer_for(self, agent: int) -> ObservationWriter:
        spaces = self.agent_spaces[agent]
        arrays = zip(self.timestep.inputs().arrays(), spaces.widths, strict=True)
        inputs = Inputs._make(array[agent :: len(self.agents), :width] for array, width in arrays)
        return ObservationWriter(spaces, inputs, self._watches[agent])

    def reset(self, seeds: Sequence[int]) -> None:
        self._claim_envs()
        for index, seed in enumerate(seeds):
            self._clear(index)
            if not self.paused[index]:
                self._start_after_calls(index, seed, 0)

    def _start_after_calls(self, index: int, seed: int, number: int, later_calls: int = 0) -> None:
        self._start(index, seed, number)
        if self._repeat_calls(index, later_calls):
            self._clear(index)
            self._start(index, seed, number)

    def note_call(self, index: int) -> None:
        self._episodes[index].call_steps.append(len(self._episodes[index].log or ()))

    def step(self, action: Floats) -> None:
        by_env = action.reshape(self.count, len(self.agents), -1)
        decoded = self._decode(by_env)
        for index in np.flatnonzero(~self.paused).tolist():
            self._tick(index, by_env[index], [actions[index] for actions in decoded])

    def _decode(self, encoded: Floats) -> list[Any]:
        """Turns an array [env, agent, value] into a list, for each agent, of the actions that its envs take."""
        by_agent = enumerate(self.agent_spaces)
        return [spaces.actions.decode_each(encoded[:, agent, : spaces.action_size]) for agent, spaces in by_agent]

    def _slots(self, index: int) -> slice:
        return slice(index * len(self.agents), (index + 1) * len(self.agents))

    def _clear(self, index: int) -> None:
        self.timestep.due[self._slots(index)] = self.timestep.ended[index] = False
        self.infos[index] = {}

    def _start(self, index: int, seed: int, number: int) -> None:
        self._episodes[index] = _Episode(seed, number)
        episode_seed = derive_seed(seed, "episode", number) % 2**31 if number else seed
        self._write_turns(index, self._apis[index].reset(episode_seed))

    def _tick(self, index: int, encoded: Floats, actions: list[Any]) -> None:
        now, episode, slots = self.timestep, self._episodes[index], self._slots(index)
        has_ended = now.ended[index]
        acting = (now.due[slots] > now.last[slots]).nonzero()[0].tolist()
        self._clear(index)
        if has_ended:
            self._start(index, episode.seed, episode.number + 1)
            return
        if episode.log is not None and len(episode.log) < MAX_LOG_STEPS:
            episode.log.append(encoded.copy())
        else:
            episode.log = None
        episode.next_actions |= {self._agent_ids[agent]: actions[agent] for agent in acting}
        if episode.waiting:
            turns, episode.waiting = episode.waiting, []
            self._write_turns(index, turns)
            return
        chosen, episode.next_actions = episode.next_actions, {}
        episode.steps += 1
        is_last = episode.steps == self._config.max_episode_steps
        self._write_turns(index, self._apis[index].step(chosen, is_last=is_last))

    def _write_turns(self, index: int, turns: Iterable[Turn]) -> None:
        api, episode = self._apis[index], self._episodes[index]
        for turn in turns:
            self._write_turn(index, turn)
        if api.is_over:  # rewards for agents that had left still count towards the score
            for agent_id in [agent_id for agent_id, reward in api.pending_rewards.items() if reward]:
                self._write_turn(index, Turn(agent_id, None, api.pending_rewards.pop(agent_id), True, False, {}))
            if not episode.waiting:
                for agent in sorted(episode.live):
                    self._write_turn(index, Turn(self._agent_ids[agent], None, 0.0, False, True, {}))
        self.timestep.ended[index] = api.is_over and not episode.waiting
        if self.spaces.state_size:
            self._write_state(index)

    def _write_turn(self, index: int, turn: Turn) -> None:
        now, episode = self.timestep, self._episodes[index]
        if (agent := self._agent_index.get(turn.agent)) is None:
            raise InputError(f"{self._config.id}: the agent {brief(turn.agent)} is not among its possible_agents.")
        slot = index * len(self.agents) + agent
        if episode.waiting or now.due[slot]:
            episode.waiting.append(copy.deepcopy(turn))
            return
        name = f"{self._names[index]}, agent {turn.agent}"
        is_last = turn.terminated or turn.truncated
        now.due[slot] = True
        now.reward[slot] = turn.reward
        now.first[slot] = agent not in episode.live
        now.last[slot], now.terminal[slot] = is_last, turn.terminated
        if is_last:
            episode.live.discard(agent)
        else:
            episode.live.add(agent)
        info = self.infos[index][self.agents[agent]] = turn.info if isinstance(turn.info, dict) else {}
        has_duration = "duration" in info and self._uses_durations is not False
        now.duration[slot] = self._duration(info["duration"], name) if has_duration else 1
        writer, spaces = self._writers[agent], self.agent_spaces[agent]
        if turn.observation is not None or not is_last:
            writer.observe(index, turn.observation, name)

        def fetch_mask() -> Any:
            mask = turn.observation.get(MASK_KEY) if spaces.observations.has_mask else None
            return info.get(MASK_KEY) if mask is None else mask

        if spaces.choices and self._config.action_mask:
            if is_last and not turn.terminated:
                writer.write_truncation_mask(index, fetch_mask)
            else:
                writer.write_mask(index, None if is_last else fetch_mask(), name)

    def _write_state(self, index: int) -> None:
        state = read_state(self._apis[index])
        if state.size != self.spaces.state_size:
            raise InputError(f"{self._config.id}: state() had {self.spaces.state_size} values, and now {state.size}.")
        for writer in self._writers:
            writer.inputs.observation[index, -state.size :] = state

    def state_dict(self) -> State:
        return {
            "seeds": [episode.seed for episode in self._episodes],
            "numbers": [episode.number for episode in self._episodes],
            "call_steps": [episode.call_steps for episode in self._episodes],
            "actions": [None if each.log is None else np.array(each.log, np.float32) for each in self._episodes],
        }

    def load_state_dict(self, state: State) -> Resumed:
        self._claim_envs()
        now = self.timestep
        saved = {name: array.copy() for name, array in now._asdict().items() if name != "ended"}  # those by slot
        for index, (log, call_steps) in enumerate(zip(state["actions"], call_steps_in(state, self.count), strict=True)):
            self._clear(index)
            self._start_after_calls(index, state["seeds"][index], state["numbers"][index], len(call_steps))
            for step, encoded in enumerate(() if log is None else log):
                self._repeat_calls(index, sum(later > step for later in call_steps))
                self._tick(index, encoded, [actions[0] for actions in self._decode(encoded[None])])
            self._repeat_calls(index)
            self._episodes[index].call_steps = call_steps
        is_same = all(np.array_equal(getattr(now, name)[now.due], array[now.due]) for name, array in saved.items())
        if is_same and np.array_equal(now.due, saved["due"]) and all(log is not None for log in state["actions"]):
            return "replayed"
        warn(
            "The running episodes cannot be continued, because replaying them from their seeds gave other results. "
            "New episodes start, and all learning state is kept."
        )
        return "fresh"

    def close(self) -> None:
        self._apis = []
        super().close()


def read_state(api: MultiAgentApi) -> Floats:
    """The env's global state, for a central critic."""
    try:
        state = api.env.state()
    except (AttributeError, NotImplementedError, TypeError) as error:
        raise InputError(f"net.central_critic needs the env's state(), which fails in {api.name}: {error}") from error
    space = getattr(api.env, "state_space", None)
    if isinstance(space, gymnasium.Space) and not isinstance(space, gymnasium.spaces.Box):
        state = gymnasium.spaces.flatten(space, state)
    return np.ravel(state).astype(np.float32)
