"""Steps a worker's envs with actions that the trainer has chosen."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

import numpy as np

from rollick.base.arrays import State
from rollick.base.global_random import GlobalRandom
from rollick.collect.collector import env_state, global_random_for, load_env_state, replaced_timestep
from rollick.envs.adapters.adapter import check_transitions
from rollick.envs.env import Env, Resumed


class Stepper:
    """It takes the place of a worker's collector, and saves the part of a collector's state that is the envs'."""

    def __init__(self, env: Env) -> None:
        self._env = env
        self._timestep = env.timestep
        self._seeded = ExitStack()

    def _draw_from(self, global_random: GlobalRandom) -> None:
        """The process runs nothing but the envs, so the generators need not be swapped for each step."""
        self._seeded.close()
        self._global_random = global_random
        self._seeded.enter_context(global_random)

    def seeded(self) -> AbstractContextManager[None]:
        """They always are."""
        return nullcontext()

    def reset(self, seeds: Sequence[int]) -> None:
        self._draw_from(global_random_for(seeds))
        self._env.reset(seeds)
        self._check()

    def step(self, action: bytes) -> None:
        self._env.step(np.frombuffer(action, np.float32).reshape(self._env.slots, -1).copy())  # envs may change it
        self._check()

    def _check(self) -> None:
        if self._env.timestep is not self._timestep:
            raise replaced_timestep(self._env)
        check_transitions(self._env)

    def move_on(self) -> None:
        """At a segment's end, it leaves the generators as a collector does."""
        self._global_random.drop_spare_normal()
        self._draw_from(self._global_random)

    def state_dict(self) -> State:
        self._draw_from(self._global_random)  # its state is whole only once it has been left
        return env_state(self._env, self._global_random)

    def load_state_dict(self, state: State, fresh_seeds: Sequence[int]) -> Resumed:
        resumed, global_random = load_env_state(self._env, state, fresh_seeds[0])
        if resumed == "fresh":
            self.reset(fresh_seeds)
        else:
            self._draw_from(global_random)
        return resumed
