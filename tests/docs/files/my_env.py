"""Stands for the reader's own env."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete


class MyEnv(gymnasium.Env):
    """Pays for picking the thing with the largest first feature."""

    def __init__(self, level=1):
        self.observation_space, self.action_space = Box(0, 1, (level + 2, 2)), Discrete(level + 2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.things = self.np_random.random(self.observation_space.shape, np.float32)
        return self.things, {}

    def step(self, action):
        return self.things, float(action == self.things[:, 0].argmax()), True, False, {}


make_env = make = MyEnv
