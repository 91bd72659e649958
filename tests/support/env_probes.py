"""Small Gymnasium envs with known answers, and ways to build and play them."""

import random
from contextlib import closing

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.collect.collector import Collector
from rollick.data.segment import Rows, SegmentShape
from rollick.envs.config import EnvConfig
from rollick.envs.make import make_env
from rollick.extend import Decision, Policy

TINY = {
    "preset": "none",
    "env.count": 3,
    "algo.rollout": 16,
    "algo.minibatch": 24,
    "algo.epochs": 2,
    "net.hidden": [8],
    "threads": 1,
    "stop.iterations": 3,
}


class Walk(gymnasium.Env):
    """Shows its step and position. Episodes last 1 to 7 steps, and end in each of the three ways."""

    metadata = {"render_modes": [], "durations": True}  # noqa: RUF012

    def __init__(self, stride=1.0):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32)
        self.stride = stride

    def observe(self):
        return np.array([self.steps, self.position], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.position = 0, self.np_random.uniform(-1, 1)
        self.length, self.ending = int(self.np_random.integers(1, 8)), int(self.np_random.integers(3))
        return self.observe(), {"duration": 9.0}  # no time passes in a reset, so this must not count

    def step(self, action):
        self.steps += 1
        self.position += self.stride * float(action[0])
        over = self.steps == self.length
        info = {"duration": 2.5, "steps": self.steps} if self.steps % 2 else {"steps": self.steps}
        return self.observe(), self.position + 10, over and self.ending != 0, over and self.ending != 1, info


class Constant(gymnasium.Env):
    """Pays 1 a step for `length` steps."""

    def __init__(self, length=5, observation_space=None, action_space=None):
        self.observation_space = spaces.Box(-1, 1, (2,)) if observation_space is None else observation_space
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.length, self.actions, self.closed = length, [], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.actions.append(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == self.length, False, {}

    def close(self):
        self.closed += 1


class Gusty(Constant):
    """Draws from both global generators: when it is made, in its first reset, and in every reset and step."""

    def __init__(self):
        super().__init__()
        self.slope, self.world = np.random.rand() + random.random(), None

    def reset(self, *, seed=None, options=None):
        self.world = self.world or np.random.rand()
        self.steps, self.wind = 0, random.gauss()
        return np.float32([self.wind, 0]), {}

    def step(self, action):
        self.steps += 1
        reward = self.slope + self.world + np.random.normal() + random.random()
        return np.float32([self.wind, self.steps]), reward, self.steps == 4, False, {}

    def state_dict(self):
        return {"steps": self.steps, "wind": self.wind}

    def load_state_dict(self, state):
        self.steps, self.wind = state["steps"], state["wind"]


class AsAgents:
    """A Gymnasium env, in RLlib's protocol for several agents."""

    possible_agents = ("agent",)

    def __init__(self, env):
        self.single, self.metadata = env, env.metadata
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, *, seed=None, options=None):
        return {"agent": self.single.reset(seed=seed)[0]}, {}

    def step(self, actions):
        return [{"agent": value} for value in self.single.step(actions["agent"])]


class Kept:
    """A factory that keeps the envs it makes."""

    def __init__(self, make):
        self.make, self.envs = make, []

    def __call__(self):
        self.envs.append(self.make())
        return self.envs[-1]


class Scripted(Policy):
    """Takes the action `rule(observations)`."""

    def __init__(self, spaces, rule=lambda rows: np.sin(5 * rows[:, -1:])):
        super().__init__(spaces)
        self.rule = rule

    def act(self, inputs, first, state, active, streams):
        observation = inputs.observation
        action = np.array(self.rule(observation), np.float32)
        return Decision(action, action, -observation[:, :1].sum(axis=1))


def first_choice(spaces):
    return Scripted(spaces, lambda rows: np.zeros((len(rows), 1)))


def build(source, count=2, **settings):
    """The Env for an id or a factory."""
    factory = None if isinstance(source, str) else source
    config = EnvConfig(id="probe" if factory else source, count=count, **settings)
    return make_env(config, factory, lambda *_: None)


def own_rows(segments, column):
    """One column's rows across consecutive segments, without their overlap. Last rows get no action."""
    ends = [max(segment.length[column] - segment.shape.overlap, 0) for segment in segments]
    pieces = [[array[:end, column] for array in segment.rows] for segment, end in zip(segments, ends, strict=True)]
    rows = Rows._make(map(np.concatenate, zip(*pieces, strict=True)))
    rows.action[rows.last] = rows.log_prob[rows.last] = rows.version[rows.last] = 0
    return rows


def record(source, *, count=3, segments=12, rollout=8, policy=Scripted, **settings):
    """What a collector gathers from envs with the seeds 0, 1, ...: the segments, and the finished episodes."""
    with closing(build(source, count, **settings)) as env:
        collector = Collector(env, {"own": policy(env.spaces)}, {"own": SegmentShape(rollout)}, keep_infos=True)
        collector.reset(range(env.count))
        results = [collector.collect() for _ in range(segments)]
    episodes = [each for _, ended in results for each in ended.episodes(range(len(ended.length)), env.agents)]
    return [result.segments["own"] for result in results], episodes


def assert_same_rows(segments, others, rows=50):
    for column in range(len(segments[0].length)):
        ours, theirs = own_rows(segments, column), own_rows(others, column)
        assert min(len(ours.last), len(theirs.last)) >= rows
        for name, mine, other in zip(Rows._fields, ours, theirs, strict=True):
            np.testing.assert_array_equal(mine[:rows], other[:rows], err_msg=name)
