"""A sound env, and one with each fault that `check` looks for."""

import random
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Text


class Sound(gymnasium.Env):
    observation_space = Box(-10, 10, (2,), np.float32)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.steps = self.draw(), 0
        return self.observe(), {}

    def draw(self):
        return self.np_random.uniform(-1, 1)

    def observe(self):
        return np.array([self.position, self.steps / 10], np.float32)

    def move(self, action):
        return 0.3 if action else -0.3

    def pay(self):
        return -abs(self.position)

    def ends(self):
        return abs(self.position) > 1.5, self.steps == 30

    def info(self):
        return {}

    def step(self, action):
        self.position += self.move(action)
        self.steps += 1
        return self.observe(), self.pay(), *self.ends(), self.info()


def variant(**members):
    return type("Variant", (Sound,), members)


def showing(space, observe):
    return variant(observation_space=space, observe=observe)


def picture(dtype, high, brightest):
    return showing(
        Box(0, high, (36, 36, 3), dtype), lambda self: np.full((36, 36, 3), self.steps % 2 * brightest, dtype)
    )


def lasting(duration, **metadata):
    return variant(info=lambda self: {"duration": duration}, metadata=metadata)


def steered(space):
    return variant(action_space=space, move=lambda self, action: 0.3 * float(np.sign(action[0])))


class OneWorld(Sound):
    world: ClassVar = {}
    position = property(lambda self: self.world["at"], lambda self, value: self.world.update(at=value))


class SeedsGlobally(Sound):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            random.seed(seed)
        return super().reset(seed=seed)

    def draw(self):
        return random.uniform(-1, 1)


class ConstantSeed(Sound):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=0)


class DefaultSeed(Sound):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed or 0)


class Saved(Sound):
    def state_dict(self):
        return {"position": self.position, "steps": self.steps}

    def load_state_dict(self, state):
        self.position, self.steps = state["position"], state["steps"]


class HalfSaved(Saved):
    def load_state_dict(self, state):
        self.steps = state["steps"]


class Unsavable(Saved):
    def state_dict(self):
        return {"world": object()}


class Masked(Sound):
    observation_space = Dict(place=Sound.observation_space, action_mask=Box(0, 1, (3,), np.int8))
    action_space = Discrete(3)

    def observe(self):
        return {"place": super().observe(), "action_mask": np.array([1, 1, 0], np.int8)}

    def move(self, action):
        assert action != 2
        return super().move(action)


class Slow(Sound):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


def _exit(self):
    raise SystemExit(0)


HARMFUL = {
    "outside its space": (variant(observation_space=Box(-1, 1, (2,), np.float32)), "outside_space", "bounds are -1"),
    "fractions for integers": (variant(observation_space=Box(-9, 9, (2,), np.int32)), "observation_dtype", "int32"),
    "no seed": (variant(draw=lambda self: np.random.default_rng().random()), "not_repeatable", "not seeded"),
    "one world": (OneWorld, "shared_state", "not in the class"),
    "a default seed": (DefaultSeed, "episodes_alike", "seed=None"),
    "blind": (variant(observe=lambda self: np.zeros(2, np.float32)), "constant_observation", "never changed"),
    "deaf": (variant(move=lambda self, action: 0.3 * (action is True)), "actions_ignored", "uses its action"),
    "no reward": (variant(pay=lambda self: 0.0), "constant_reward", "algo.rnd=true"),
    "one reward": (
        variant(pay=lambda self: -1.0, ends=lambda self: (False, self.steps == 9)),
        "constant_reward",
        "was -1",
    ),
    "endless": (
        variant(ends=lambda self: (False, False), observation_space=Box(-np.inf, np.inf, (2,))),
        "endless",
        "env.max_episode_steps",
    ),
    "always the limit": (variant(ends=lambda self: (self.steps == 5, False)), "time_limit_terminates", "100%"),
    "often the limit": (
        variant(ends=lambda self: (self.steps == 12 or abs(self.position) > 1.5, self.steps == 12)),
        "time_limit_terminates",
        "step 12",
    ),
    "a float image": (picture(np.float32, 1, 1), "image_type", "np.uint8"),
    "a black image": (picture(np.uint8, 255, 1), "image_range", "multiply by 255"),
    "no bounds": (steered(Box(-np.inf, np.inf, (1,))), "action_bounds", "without two bounds"),
    "huge bounds": (steered(Box(-1e6, 1e6, (1,))), "action_bounds", "2e+06 apart"),
    "long durations": (lasting(300, durations=True), "durations", "env.durations=false"),
    "half a state": (HalfSaved, "resume_differs", "reported as exact"),
}
NOTABLE = {
    "numpy's generator": (variant(draw=lambda self: np.random.uniform(-1, 1)), "shared_state", "global np.random"),
    "python's generator": (SeedsGlobally, "shared_state", "global np.random"),
    "float64": (
        variant(observe=lambda self: np.array([self.position, self.steps / 10])),
        "observation_dtype",
        "astype",
    ),
    "a constant seed": (ConstantSeed, "seeds_ignored", "super().reset(seed=seed)"),
    "a dead value": (variant(observe=lambda self: np.float32([self.position, 1])), "constant_values", "index 1"),
    "durations": (lasting(2, durations=True), "durations", "from 2 to 2"),
    "an unsavable state": (Unsavable, "resume_fresh", "world is a object"),
}
BLOCKING = {
    "an unexplained duration": (lasting(2), "refused", "env.durations=true"),
    "an unsupported space": (variant(observation_space=Text(5)), "refused", "Text is not supported"),
    "another shape": (variant(observe=lambda self: np.zeros(3, np.float32)), "refused", "has shape (3,)"),
    "NaN": (variant(pay=lambda self: np.nan if self.steps == 20 else 0.0), "refused", "reward is nan"),
    "an exception": (variant(pay=lambda self: 1 / (self.steps - 20)), "raised", "run_faulty_envs.py, line"),
    "an exit": (variant(pay=_exit), "refused", "called exit(0)"),
}
