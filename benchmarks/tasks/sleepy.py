"""CartPole with a step that waits 10 ms, as one does that asks a simulator on another machine."""

import time

from gymnasium.envs.classic_control import CartPoleEnv


class Sleepy(CartPoleEnv):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)
