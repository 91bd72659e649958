"""Envs that report numbers and draw themselves, and scripted players for them."""

import os
from pathlib import Path

import gymnasium
import numpy as np


class Corridor(gymnasium.Env):
    """Its episode lasts 2 to 5 steps by its seed, and `extra` more. Action 1 pays `pay`, and picks up a coin."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 200}  # noqa: RUF012
    observation_space, action_space = gymnasium.spaces.Box(0, 100, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, extra=0, pay=1.0, label="", fails_in=None, render_mode=None):
        self.extra, self.pay, self.render_mode, self.fails_in, self.episodes = extra, pay, render_mode, fails_in, 0
        self.info = {"where": {}, "trail": np.zeros(1)}  # written over in each step, as some envs do
        Path(f"open-{os.getpid()}-{id(self)}").touch()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length, self.episodes = 0, int(self.np_random.integers(2, 6)) + self.extra, self.episodes + 1
        return np.array([0, self.length], np.float32), {"coins": 1000}

    def step(self, action):
        if self.episodes == self.fails_in:
            raise RuntimeError("the gearbox")
        self.steps += 1
        self.info["where"]["x"] = self.info["trail"][0] = self.steps
        is_over = self.steps == self.length
        info = self.info | {"coins": action, "word": "=a", "odd": np.nan} | ({"success": True} if is_over else {})
        return np.array([self.steps, self.length], np.float32), self.pay * action, is_over, False, info

    def render(self):
        """An odd size, whose brightness tells the step."""
        return np.full((33, 47, 3), 30 * self.steps, np.uint8) if self.render_mode == "rgb_array" else None

    def close(self):
        Path(f"open-{os.getpid()}-{id(self)}").unlink()


def open_envs():
    return list(Path().glob("open-*"))


def same_step_vector():
    return gymnasium.vector.SyncVectorEnv([lambda: Corridor(render_mode="rgb_array")] * 3, autoreset_mode="SameStep")


class Lucky(Corridor):
    """Tells of a success only when there is one, which takes action 1 in a short episode."""

    def step(self, action):
        *result, info = super().step(action)
        return *result, {"success": True} if "success" in info and self.length == 2 and action else {}


class Tiring:
    """Takes action 1 in its first two steps."""

    calls = 0

    def __call__(self, observation):
        self.calls += 1
        return int(self.calls <= 2)


def always_one(observation):
    return 1
