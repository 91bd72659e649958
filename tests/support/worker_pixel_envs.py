"""Envs that show images, for workers that only step them."""

import os
import signal
from pathlib import Path

import gymnasium
import numpy as np

from support.run_envs import Saving, Walk
from support.worker_envs import worker


class Pictured(Saving):
    """`noise` comes from the global generator. Worker 1 signals the trainer once, at the age `signal_at`."""

    def __init__(self, noise=0.0, signal_at=None):
        super().__init__()
        self.observation_space = gymnasium.spaces.Box(0, 255, (16, 16), np.uint8)
        self.noise, self.signal_at = noise, signal_at

    def observe(self):
        self.age += 1
        return np.resize(Walk.observe(self), (16, 16)).astype(np.uint8)

    def step(self, action):
        if self.age == self.signal_at and worker() == 1 and not Path("signalled").exists():
            Path("signalled").touch()
            os.kill(os.getppid(), signal.SIGTERM)
        observation, reward, *ends, _ = super().step(action)
        return observation, reward + (self.noise and self.noise * np.random.normal()), *ends, {"x": self.position[0]}


class Counting(gymnasium.Env):
    """Shows its step, and pays 1 for each of 25. Worker 1 dies once, and its replacement fails when told to."""

    observation_space, action_space = gymnasium.spaces.Box(0, 255, (16, 16), np.uint8), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros((16, 16), np.uint8), {}

    def step(self, action):
        self.steps += 1
        if worker() == 1 and self.steps == 20 and not Path("died").exists():
            Path("died").touch()
            os._exit(7)
        if worker() == 1 and Path("told").exists():
            raise ZeroDivisionError("the gearbox")
        return np.full((16, 16), self.steps, np.uint8), 1.0, False, self.steps == 25, {}
