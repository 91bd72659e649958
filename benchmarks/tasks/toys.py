"""Small envs that Stable-Baselines3 learns within a minute, one for each kind of observation and policy."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Catch(gymnasium.Env):
    """A paddle moves under a falling ball, on a grid of 6 by 6 that is drawn as an image. A catch pays 1."""

    observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        self.column, self.paddle = self.np_random.integers(6, size=2)
        return self._image(), {}

    def step(self, action):
        self.paddle = np.clip(self.paddle + action - 1, 0, 5)
        self.row += 1
        has_landed = self.row == 5
        return self._image(), float(has_landed and self.paddle == self.column), has_landed, False, {}

    def _image(self):
        grid = np.zeros((6, 6, 1), np.uint8)
        grid[5, self.paddle] = 128
        grid[self.row, self.column] = 255
        return grid.repeat(6, 0).repeat(6, 1)


class CatchWithSensor(Catch):
    """The paddle is seen as a number, and only the ball is drawn."""

    observation_space = spaces.Dict({"camera": Catch.observation_space, "paddle": spaces.Discrete(6)})

    def _image(self):
        image = super()._image()
        return {"camera": image * (image == 255), "paddle": int(self.paddle)}


class Recall(gymnasium.Env):
    """A cue is shown once, amid noise, and naming it three steps later pays 1."""

    observation_space = spaces.Box(-2, 2, (3,))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = self.np_random.integers(3)
        self.left = 3
        return self._noise() + np.eye(3, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.left -= 1
        return self._noise(), float(self.left == 0 and action == self.cue), self.left == 0, False, {}

    def _noise(self):
        return self.np_random.uniform(-0.1, 0.1, 3).astype(np.float32)


class Sorting(gymnasium.Env):
    """Cards are to be taken from the lowest to the highest, and an episode ends at the first mistake.

    The reward is the share of the cards that were taken. The mask forbids the places without a card.
    """

    observation_space = spaces.Box(0, 1, (6,))
    action_space = spaces.Discrete(6)

    def __init__(self, cards=4):
        self.cards = cards

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.dealt = self.cards
        self.values = np.zeros(6, np.float32)
        self.values[: self.dealt] = (1 + self.np_random.permutation(6)[: self.dealt]) / 6
        return self.values.copy(), {}

    def action_masks(self):
        return self.values > 0

    def step(self, action):
        is_right = bool(self.values[action] == self.values[self.values > 0].min())
        self.values[action] = 0
        is_sorted = is_right and not self.values.any()
        return self.values.copy(), is_right / self.dealt, is_sorted or not is_right, False, {"is_success": is_sorted}
