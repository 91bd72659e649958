"""An env with every kind of observation and an action mask, all of which follow from one number."""

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.extend import Decision, Policy

SOURCES = ["observation", "info", "method"]


def legal(number):
    return np.array([(number % 15 + 1) >> bit & 1 for bit in range(4)], np.int8)


class Doors(gymnasium.Env):
    """Refuses a forbidden action. Its mask comes from `source`, and is `final` when an episode is over."""

    def __init__(self, source="info", final=(0, 0, 0, 0), strict=True, truncates=False):
        parts = {
            "number": spaces.Box(0, 99, (1,)),
            "picture": spaces.Box(0, 255, (16, 16), np.uint8),
            "rest": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 5], start=[1, 0])]),
        }
        masks = {"action_mask": spaces.MultiBinary(4)} if source == "observation" else {}
        self.observation_space, self.action_space = spaces.Dict(parts | masks), spaces.Discrete(4)
        self.source, self.final, self.strict, self.truncates = source, final, strict, truncates
        if source == "method":
            self.action_masks = self.mask

    def mask(self):
        if self.left:
            return legal(self.number)
        return np.array(self.final, np.int8) if isinstance(self.final, tuple) else self.final

    def show(self):
        number = self.number = int(self.np_random.integers(100))
        observation = {
            "number": np.array([number], np.float32),
            "picture": np.full((16, 16), 150 + number, np.uint8),
            "rest": (number % 3 - 1, np.array([1 + number % 2, number % 5])),
        }
        mask = {"action_mask": self.mask()}
        return observation | (mask if self.source == "observation" else {}), mask if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(1, 7))
        return self.show()

    def step(self, action):
        assert legal(self.number)[action] or not self.strict, "a forbidden action"
        self.left -= 1
        observation, info = self.show()
        return observation, float(action), not self.left and not self.truncates, not self.left, info


class LastAllowed(Policy):
    def act(self, inputs, first, state, active, streams):
        action = inputs.mask.shape[1] - 1 - inputs.mask[:, ::-1].argmax(axis=1)[:, None].astype(np.float32)
        return Decision(action, action, np.zeros(len(action), np.float32))
