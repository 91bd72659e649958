"""Runs a single-agent env whose dynamics are compiled functions of a small state vector."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers, State
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Resumed, Timestep
from rollick.kernels.random import Streams, make_streams
from rollick.kernels.routines import Routine, routine


class Dynamics(NamedTuple):
    """One env's rules, as functions compiled with `inner`."""

    name: str
    state_size: int
    start: Callable[[Doubles, Streams, int], None]  # (state, streams, stream)
    advance: Callable[[Doubles, Floats], tuple[float, bool]]  # (state, action) -> (reward, terminated)
    observe: Callable[[Doubles, Floats], None]  # (state, observation)


class Copies(NamedTuple):
    states: Doubles
    elapsed: Integers
    streams: Streams
    limit: Integers  # of an episode's steps, as one value


@functools.cache
def step_routine(dynamics: Dynamics) -> Callable[..., Any]:
    start, advance, observe = dynamics.start, dynamics.advance, dynamics.observe

    def step(first: int, stop: int, copies: Copies, now: Timestep, paused: Flags, action: Floats) -> None:
        states, elapsed, streams, limit = copies
        for env in range(first, stop):
            if paused[env]:
                continue
            restart = now.last[env]
            if restart:
                start(states[env], streams, env)
                elapsed[env] = 0
                reward, terminated = 0.0, False
            else:
                reward, terminated = advance(states[env], action[env])
                elapsed[env] += 1
            observe(states[env], now.observation[env])
            now.reward[env], now.terminal[env] = reward, terminated
            now.first[env] = restart
            now.last[env] = now.ended[env] = terminated or elapsed[env] >= limit[0]

    step.__qualname__ = f"step_{dynamics.name}"
    return routine(step)


class KernelEnv(Env):
    """An Env whose whole step is one routine, and whose `state_dict` gives live arrays."""

    backend = "compiled"

    def __init__(self, spaces: Spaces, count: int, agents: Sequence[str] = ("agent",)) -> None:
        super().__init__(spaces, count, agents)
        self.given_action: Floats = np.zeros((self.slots, self.action_size), np.float32)
        self.is_thread_safe = True
        """Whether threads may step different copies at once."""
        self.step_copies: Routine
        """Steps the copies from its first operand to its second, by `given_action`."""

    def step(self, action: Floats) -> None:
        if action.shape != self.given_action.shape:
            raise ValueError(f"actions have shape {action.shape}, not {self.given_action.shape}")
        self.given_action[...] = action
        self.step_copies.run(0, self.count)

    def load_state_dict(self, state: State) -> Resumed:
        for name, array in self.state_dict().items():
            array[...] = state[name]
        return "exact"


class CompiledEnv(KernelEnv):
    """Single-agent envs. `step` is a routine with the arguments of the one that `step_routine` makes."""

    def __init__(
        self, step: Callable[..., Any], state_size: int, spaces: Spaces, count: int, max_episode_steps: int | None
    ) -> None:
        super().__init__(spaces, count)
        self.states: Doubles = np.zeros((count, state_size))
        self._copies = Copies(self.states, np.zeros(count, np.int64), np.zeros(count, np.uint64), np.zeros(1, np.int64))
        self.step_copies = Routine(step, self._copies, self.timestep, self.paused, self.given_action)
        self.limit_episodes(max_episode_steps)

    def limit_episodes(self, steps: int | None) -> None:
        self._copies.limit[0] = steps or 2**62

    def reset(self, seeds: Sequence[int]) -> None:
        self._copies.streams[:] = make_streams(seeds, "env")
        self.timestep.last[:] = True
        self.step_copies.run(0, self.count)

    def state_dict(self) -> State:
        return {"states": self.states, "elapsed": self._copies.elapsed, "streams": self._copies.streams}
