"""Envs whose best policy needs a mask, a memory, a picture or a key that only the critic sees."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


class Recall(gymnasium.Env):
    """A cue shows in the first step only, and is to be repeated in the last. One of the other actions is forbidden."""

    observation_space = Dict(cue=Discrete(4), clock=Box(0, 9, (1,)), action_mask=MultiBinary(4))
    action_space = Discrete(4)

    def __init__(self, length=4):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, int(self.np_random.integers(3))
        return self.observe(), {}

    def observe(self):
        self.mask = np.ones(4, np.int8)
        self.mask[self.np_random.choice([action for action in range(4) if action != self.cue])] = 0
        return {"cue": 3 if self.steps else self.cue, "clock": np.float32([self.steps]), "action_mask": self.mask}

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.steps += 1
        done = self.steps == self.length
        return self.observe(), float(done and action == self.cue), done, False, {}


class OneShot(gymnasium.Env):
    """One step an episode."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        return self.observe(), {}

    def step(self, action):
        return self.observe(), float(self.pay(action)), True, False, {}

    def pay(self, action):
        return action == self.cue


class BrightSide(OneShot):
    """The action is to name the half of a noisy picture that is brighter."""

    action_space = Discrete(2)

    def __init__(self, shape=(16, 16, 3)):
        self.observation_space = Box(0, 255, shape, np.uint8)

    def observe(self):
        picture = self.np_random.integers(100, size=self.observation_space.shape, dtype=np.uint8)
        np.array_split(picture, 2, axis=-2)[self.cue][...] += 100
        return picture


class Secret(OneShot):
    """The reward is the secret, plus one for guessing it."""

    observation_space, action_space = Dict(open=Box(0, 1, (1,)), secret=Discrete(2)), Discrete(2)

    def observe(self):
        return {"open": np.ones(1, np.float32), "secret": self.cue}

    def pay(self, action):
        return 10 * self.cue + (action == self.cue)


class Dials(OneShot):
    """Every part of a nested action has a best value, which depends on the cue."""

    observation_space = Discrete(2)
    action_space = Dict(
        dial=Box(0, 4, (1,)), gear=MultiDiscrete([3, 2], start=[5, -1]), rest=Tuple([MultiBinary(2), Discrete(3)])
    )

    def observe(self):
        return self.cue

    def pay(self, action):
        assert action in self.action_space
        cue, (lamps, pick) = self.cue, action["rest"]
        hits = sum(action["gear"] == [7 - cue, -cue]) + sum(lamps == [cue, 1 - cue]) + (pick == 2 * cue)
        return hits - abs(action["dial"][0] - 1 - 2 * cue)


class ManyActions(OneShot):
    """Of 8,000 actions three are allowed, and the lowest pays. The final observation allows none."""

    observation_space, action_space = Discrete(2), Discrete(8000)
    ALLOWED = ([5, 4000, 7999], [17, 4000, 6000])

    def observe(self):
        self.mask = np.isin(np.arange(8000), self.ALLOWED[self.cue])
        return self.cue

    def action_masks(self):
        return self.mask

    def step(self, action):
        assert self.mask[action], "a forbidden action was taken"
        self.mask = np.zeros(8000, bool)
        return self.cue, float(action == self.ALLOWED[self.cue][0]), False, True, {}


class Lock(gymnasium.Env):
    """Sixteen right choices in a row pay 1, and a wrong one ends the episode. Guessing wins once in 43 million."""

    CODE = np.random.default_rng(0).integers(3, size=16).tolist()
    observation_space, action_space = Discrete(17), Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        if action != self.CODE[self.place]:
            return 0, 0.0, True, False, {}
        self.place += 1
        return self.place, float(self.place == 16), self.place == 16, False, {}
