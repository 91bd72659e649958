"""Ends an Atari episode at each lost life, while the game and its score go on."""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import Floats, Integers, State
from rollick.envs.adapters.gym_vector import GymnasiumVector
from rollick.envs.env import Env, Resumed
from rollick.envs.env_wrapper import EnvWrapper


class EpisodicLife(EnvWrapper):
    """The step after a lost life takes `restart_action` in place of a reset, so all envs keep in step.

    `ended` stays the game's own, and that step's reward counts towards its score.
    """

    def __init__(self, inner: Env, restart_action: int) -> None:
        super().__init__(inner, inner.spaces, replaced=("first", "last", "terminal"))
        self._restart_action = restart_action
        self._lives: Integers = np.zeros(self.count, np.int64)

    def _lives_left(self) -> Integers:
        if isinstance(self.inner, GymnasiumVector):
            return np.array(self.inner.batched_infos["lives"], np.int64)
        return np.array([info.get("lives", 0) for info in self.inner.infos], np.int64)  # paused envs have no info

    def reset(self, seeds: Sequence[int]) -> None:
        self.inner.reset(seeds)
        self.timestep.first[:] = True
        self.timestep.last[:] = self.timestep.terminal[:] = False
        self._lives = self._lives_left()

    def step(self, action: Floats) -> None:
        now, game = self.timestep, self.inner.timestep
        action[now.last] = self._restart_action
        self.inner.step(action)
        lives = self._lives_left()
        # Some games run on for a moment after the last life, and then end by themselves.
        lost = (lives < self._lives) & (lives > 0) & ~game.first
        self._lives = lives
        now.first[:] = now.last
        now.last[:], now.terminal[:] = game.last | lost, game.terminal | lost

    def state_dict(self) -> State:
        return {**super().state_dict(), "lives": self._lives}

    def load_state_dict(self, state: State) -> Resumed:
        self._lives = state["lives"]
        return super().load_state_dict(state)
