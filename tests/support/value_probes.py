"""Envs whose values and best actions are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

ONE = np.ones(1, np.float32)


class Probe(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def observe(self):
        return ONE

    def step(self, action):
        self.steps += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def info(self):
        return {}


class FiveSteps(Probe):
    metadata = {"durations": True}  # noqa: RUF012

    def __init__(self, terminated, truncated, duration=1):
        self.ending, self.duration = (terminated, truncated), duration

    def outcome(self, action):
        return 1.0, *(self.ending if self.steps == 5 else (False, False))

    def info(self):
        return {"duration": self.duration}


class LateReward(Probe):
    """The first action must match a cue. The reward for it comes two steps later."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, offset=0.0, pay=1.0, unit=1.0):
        self.offset, self.pay, self.unit = offset, pay, unit

    def observe(self):
        return np.array([self.cue if self.steps == 0 else 0, self.steps], np.float32) * self.unit + self.offset

    def outcome(self, action):
        if self.steps == 1:
            self.right = action == self.cue
        return self.pay * float(self.right and self.steps == 3), self.steps == 3, False


class Aim(Probe):
    """The best action is 12 or 18, by the cue, within bounds that lie far from zero."""

    action_space = Box(10.0, 20.0, (1,))

    def observe(self):
        return ONE * self.cue

    def outcome(self, action):
        return -float((action[0] - 12 - 6 * self.cue) ** 2), True, False


class MoreIsBetter(Probe):
    action_space = Box(-1.0, 1.0, (1,))

    def outcome(self, action):
        return float(action[0]), True, False


class OneGoodArm(Probe):
    def outcome(self, action):
        return float(action), True, False
