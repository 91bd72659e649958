"""Envs that differ in how their running episodes can be continued."""

import itertools
import signal

import gymnasium
import numpy as np


class Walk(gymnasium.Env):
    """A noisy walk whose episodes depend on `np_random` and the actions alone, so a replay matches."""

    def __init__(self, continuous=False):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = gymnasium.spaces.Box(-2, 2, (2,)) if continuous else gymnasium.spaces.Discrete(3, start=-1)
        self.position = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.normal(size=2)
        return self.observe(), {}

    def observe(self):
        return (100 + 10 * self.position).astype(np.float32)

    def step(self, action):
        self.position = self.position + 0.2 * action + self.np_random.normal(0, 0.1, 2)
        ended = self.np_random.random() < 0.08
        return self.observe(), -float(abs(self.position[0])), ended, False, {}


class Ageing(Walk):
    """Counts its steps across episodes, and shows the count, so a replay does not match."""

    age = 0

    def observe(self):
        self.age += 1
        return super().observe() + np.float32(self.age / 100)


class Saving(Ageing):
    def state_dict(self):
        return {"position": self.position, "age": self.age}

    def load_state_dict(self, state):
        self.np_random.random()  # as an env may, when it rebuilds its world
        self.position, self.age = state["position"], state["age"]


class Unstorable(Saving):
    def state_dict(self):
        return {"world": object()}


class Unloadable(Saving):
    def load_state_dict(self, state):
        raise KeyError("renamed")


class Wearing(Walk):
    """Fails in its third episode."""

    episodes = 0

    def reset(self, *, seed=None, options=None):
        self.episodes += seed is not None
        if self.episodes == 3:
            raise RuntimeError("the gearbox")
        return super().reset(seed=seed)


def wrapped_saving():
    return gymnasium.wrappers.FrameStackObservation(Saving(), 2)


def vector():
    return gymnasium.vector.SyncVectorEnv([Walk] * 4)


def signalling(at_step, *numbers):
    """A factory of `Walk`s that send signals to their own process, in the given step of them all."""
    steps = itertools.count(1)

    class Signalling(Walk):
        def step(self, action):
            if next(steps) == at_step:
                for number in numbers:
                    signal.raise_signal(number)
            return super().step(action)

    return lambda: Signalling()  # nameless, so that `Walk` can stand in for it on resume


class Paying(gymnasium.Env):
    """Episodes of `length` steps, each of which pays `pay` whatever the action."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pay=1.0, length=1):
        self.pay, self.length = pay, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.full(1, self.steps, np.float32), self.pay, self.steps == self.length, False, {"steps": self.steps}
