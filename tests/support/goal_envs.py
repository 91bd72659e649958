"""Goal envs with sparse rewards."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary


def goal_space(space):
    return Dict(achieved_goal=space, desired_goal=space, observation=space)


class Bits(gymnasium.Env):
    """The bit flipping of Andrychowicz et al. (2017). It has no compute_terminated, as in many libraries."""

    def __init__(self, size=8):
        self.observation_space, self.action_space = goal_space(MultiBinary(size)), Discrete(size)

    def _observe(self):
        return {"observation": self.bits.copy(), "achieved_goal": self.bits.copy(), "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bits, self.goal = self.np_random.integers(2, size=(2, self.action_space.n), dtype=np.int8)
        self.steps = 0
        return self._observe(), {}

    def step(self, action):
        self.bits[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.bits, self.goal, {}))
        return self._observe(), reward, reward == 0, self.steps == len(self.bits), {}

    def compute_reward(self, achieved, desired, info):
        return (achieved == desired).all(-1) - 1.0


class Line(gymnasium.Env):
    """A walk from 0. Reaching the goal pays 1 and terminates, and so does falling off at -3, without the pay."""

    def __init__(self, goals=(1, 2, 3), continuous=False):
        self.goals = goals
        self.observation_space = goal_space(Box(-100, 100, (1,), np.float64))
        self.action_space = Box(-1, 1, (1,)) if continuous else Discrete(2)

    def _observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": self.goal}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.goal, self.steps = np.zeros(1), np.array([self.np_random.choice(self.goals)], float), 0
        return self._observe(), {}

    def step(self, action):
        self.place = self.place + (2 * action - 1 if isinstance(self.action_space, Discrete) else action)
        self.steps += 1
        reward = float(Line.compute_reward(self, self.place, self.goal, {}))
        return self._observe(), reward, bool(reward or self.place[0] <= -3), self.steps == 7, {}

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (abs(achieved - desired).max(-1) < 0.3)

    def compute_terminated(self, achieved, desired, info):
        """Given a batch, it returns one wrong answer, as those of Gymnasium-Robotics' mazes do."""
        return bool(np.linalg.norm(achieved - desired) < 0.3)

    def state_dict(self):
        return {"place": self.place, "goal": self.goal, "steps": self.steps}

    def load_state_dict(self, state):
        vars(self).update(state)
