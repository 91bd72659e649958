"""Runs a single-agent env whose dynamics are compiled functions of a small state vector."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers, State
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Resumed, Timestep
from rollick.kernels.compiler import bind, kernel
from rollick.kernels.random import Streams, make_streams


class Dynamics(NamedTuple):
    """One env's rules, as functions compiled with `inner`."""

    name: str
    state_size: int
    start: Callable[[Doubles, Streams, int], None]  # (state, streams, stream)
    advance: Callable[[Doubles, Floats], tuple[float, bool]]  # (state, action) -> (reward, terminated)
    observe: Callable[[Doubles, Floats], None]  # (state, observation)


@functools.cache
def step_kernel(dynamics: Dynamics) -> Callable[..., Any]:
    start, advance, observe = dynamics.start, dynamics.advance, dynamics.observe

    def step(
        now: Timestep, paused: Flags, states: Doubles, elapsed: Integers, streams: Streams, limit: int, action: Floats
    ) -> None:
        for env in range(len(states)):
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
            now.last[env] = now.ended[env] = terminated or elapsed[env] >= limit

    step.__qualname__ = f"step_{dynamics.name}"
    return kernel(step)


class KernelEnv(Env):
    """An Env whose whole step is one kernel, and whose `state_dict` gives live arrays."""

    backend = "compiled"
    _step: Callable[[Floats], None]
    _no_action: Floats

    def step(self, action: Floats) -> None:
        if action.shape != self._no_action.shape:
            raise ValueError(f"actions have shape {action.shape}, not {self._no_action.shape}")
        self._step(np.ascontiguousarray(action, np.float32))

    def load_state_dict(self, state: State) -> Resumed:
        for name, array in self.state_dict().items():
            array[...] = state[name]
        return "exact"


class CompiledEnv(KernelEnv):
    """Single-agent envs. `step` is a kernel with the arguments of the one that `step_kernel` makes."""

    def __init__(
        self, step: Callable[..., Any], state_size: int, spaces: Spaces, count: int, max_episode_steps: int | None
    ) -> None:
        super().__init__(spaces, count)
        self.states: Doubles = np.zeros((count, state_size))
        self._elapsed: Integers = np.zeros(count, np.int64)
        self._streams: Streams = np.zeros(count, np.uint64)
        self._no_action = np.zeros((count, spaces.action_size), np.float32)
        self._kernel = step
        self.limit_episodes(max_episode_steps)

    def limit_episodes(self, steps: int | None) -> None:
        fixed = self.timestep, self.paused, self.states, self._elapsed, self._streams, steps or 2**62
        self._step = bind(self._kernel, *fixed, like=(self._no_action,))

    def reset(self, seeds: Sequence[int]) -> None:
        self._streams[:] = make_streams(seeds, "env")
        self.timestep.last[:] = True
        self._step(self._no_action)

    def state_dict(self) -> State:
        return {"states": self.states, "elapsed": self._elapsed, "streams": self._streams}
