"""Envs with a level that shows in what they pay, and a callback that raises it."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces

import rollick


class Levels(gymnasium.Env):
    """An episode's length is set at its reset, and each step pays the present level. It has no `state_dict`."""

    observation_space = spaces.Box(-99, 99, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, level=0):
        self.level = level
        self.bonus = 0.0

    def raise_level(self, by=1):
        self.level += by
        return self.level, self.left

    def process_id(self):
        return os.getpid()

    def _observation(self):
        return np.float32([self.left, self.level])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(3, 30)) + self.level
        return self._observation(), {}

    def step(self, action):
        self.left -= 1
        info = {"is_success": bool(action), "stats": {"level": self.level}, "note": "text"}
        return self._observation(), self.level + self.bonus * action, self.left == 0, False, info


class SavingLevels(Levels):
    """Its state has the level, but not the bonus."""

    def state_dict(self):
        return {"left": self.left, "level": self.level}

    def load_state_dict(self, state):
        self.left, self.level = state["left"], state["level"]


class SelfJudging(Levels):
    """Its methods go by what it has played, which a new env has not."""

    played = 0

    def step(self, action):
        self.played += 1
        return super().step(action)

    def promote_if_ready(self):
        self.level += self.played > 0

    def pace(self):
        return self.level / self.played

    def draw_bonus(self):
        self.bonus = self.np_random.random()


class Curriculum(rollick.Callback):
    def on_iteration(self, metrics):
        self.trainer.env_method("raise_level")
        self.trainer.set_attr("bonus", metrics["iteration"] / 4, indices=[1, 2])
        self.log("level", np.mean(self.trainer.get_attr("level")))
