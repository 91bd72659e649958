"""Steps a list of ordinary Gymnasium envs as one Env."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from rollick.base.arrays import Floats, State
from rollick.base.errors import RollickError, warn
from rollick.data.spaces import Spaces
from rollick.envs import gym_results, gym_state
from rollick.envs.env import Env, Resumed


class GymnasiumEnvs(Env):
    """Single-agent envs, stepped in turn. `replay_is_exact` says that they keep no state between episodes."""

    backend = "gymnasium"

    def __init__(self, envs: list[Any], spaces: Spaces, name: str, *, replay_is_exact: bool = False) -> None:
        super().__init__(spaces, len(envs))
        self.envs = envs
        self._names = [f"{name}, env {index}" for index in range(len(envs))]
        self._replay_is_exact = replay_is_exact
        self._seeds = [0] * len(envs)
        self._log = gym_state.EpisodeLog(len(envs), spaces.action_size)
        box = isinstance(spaces.observation, gymnasium.spaces.Box)
        self._box_shape = spaces.observation.shape if box else None
        rows = self.timestep.observation
        self._boxes = rows if self._box_shape is None else rows.reshape(len(envs), *self._box_shape)

    def reset(self, seeds: Sequence[int]) -> None:
        self._seeds = list(seeds)
        now = self.timestep
        for index, seed in enumerate(seeds):
            if not self.paused[index]:
                self._start(index, seed)
        now.reward[:], now.duration[:], now.first[:] = 0.0, 1.0, True
        now.last[:] = now.terminal[:] = now.ended[:] = False

    def step(self, action: Floats) -> None:
        now = self.timestep
        self._log.add(action)
        actions, restart = self._decode(action), now.last.tolist()
        rewards, terminal, last = [0.0] * self.count, [False] * self.count, [False] * self.count
        now.duration[:] = 1.0
        for index in np.flatnonzero(~self.paused).tolist():
            try:
                if restart[index]:
                    self._start(index, None)
                else:
                    rewards[index], terminal[index], last[index] = self._advance(index, actions[index])
            except Exception as error:
                if not isinstance(error, RollickError):
                    error.add_note(f"This came from {self._names[index]}.")
                raise
        now.reward[:], now.first[:], now.terminal[:], now.last[:] = rewards, restart, terminal, last
        now.ended[:] = now.last
        self._log.scores += now.reward

    def _decode(self, action: Floats) -> Any:
        actions = self.spaces.decode(action)
        if self.spaces.choices and actions.dtype == np.int64:
            return actions.tolist()  # envs test and use Python integers much faster
        return [actions[index, ...] for index in range(len(actions))] if actions.ndim == 1 else actions

    def _start(self, index: int, seed: int | None) -> None:
        env = self.envs[index]
        if seed is not None:
            env.action_space.seed(seed)
            env.observation_space.seed(seed + 2**31)
        self._log.begin(index, seeded=seed is not None, random_state=gym_state.random_state(env))
        observation, self.infos[index] = gym_results.unpack_reset(env.reset(seed=seed), self._names[index])
        self._observe(index, observation)

    def _advance(self, index: int, action: Any) -> tuple[float, bool, bool]:
        name = self._names[index]
        observation, reward, terminated, truncated, info = gym_results.unpack_step(self.envs[index].step(action), name)
        self._observe(index, observation)
        self.infos[index] = info
        if not isinstance(reward, float):
            reward = gym_results.as_number(reward, "the reward", name)
        if "duration" in info:
            self.timestep.duration[index] = gym_results.as_number(info["duration"], 'info["duration"]', name)
        return reward, bool(terminated), bool(terminated or truncated)

    def _observe(self, index: int, observation: Any) -> None:
        if type(observation) is np.ndarray and observation.shape == self._box_shape:
            self._boxes[index] = observation
        else:
            self.timestep.observation[index] = gym_results.encode(self.spaces, observation, 1, self._names[index])[0]

    def state_dict(self) -> State:
        own = [gym_state.own_state(env) for env in self.envs]
        return {"seeds": self._seeds, "own": None if None in own else own, "log": self._log.state_dict()}

    def load_state_dict(self, state: State) -> Resumed:
        saved = {name: array.copy() for name, array in self.timestep._asdict().items()}
        self.reset(state["seeds"])  # some envs build their world, or seed other generators, in the first reset
        if state["own"] is not None and all(map(gym_state.keeps_own_state, self.envs)):
            for env, own in zip(self.envs, state["own"], strict=True):
                gym_state.load_own_state(env, own)
            resumed: Resumed = "exact"
        elif problem := self._replay(state["log"], saved):
            warn(
                f"The running episodes cannot be continued, because {problem}. New episodes start, and all "
                "learning state is kept. An env with state_dict() and load_state_dict() resumes exactly."
            )
            return "fresh"
        else:
            resumed = "exact" if self._replay_is_exact else "replayed"
        self._log.load_state_dict(state["log"])
        for name, array in self.timestep._asdict().items():
            array[...] = saved[name]
        return resumed

    def _replay(self, log: State, saved: State) -> str | None:
        """Plays each env's running episode again from its reset; returns what went wrong, if anything."""
        for index, env in enumerate(self.envs):
            actions = gym_state.EpisodeLog.actions_of(log, index)
            if actions is None:
                return "one is longer than the log of actions that a checkpoint keeps"
            if not log["seeded"][index]:
                if not gym_state.load_random_state(env, log["random_states"][index]):
                    return "the env's np_random is not a NumPy Generator of the saved kind"
                self._start(index, None)
            score, terminal, last = 0.0, False, False
            for action in self._decode(actions):
                if last:
                    return "one ended early when its actions were replayed"
                try:
                    reward, terminal, last = self._advance(index, action)
                except Exception as error:  # in another state, the same action may be illegal
                    return f"replaying their actions raised {error!r}"
                score += reward
            outcome = score, terminal, last
            if outcome != (log["scores"][index], saved["terminal"][index], saved["last"][index]) or not np.array_equal(
                self.timestep.observation[index], saved["observation"][index]
            ):
                return "replaying their actions gave other results"
        return None

    def close(self) -> None:
        with ExitStack() as closing:  # every env is closed, even if one raises
            for env in self.envs:
                closing.callback(env.close)
        self.envs = []
