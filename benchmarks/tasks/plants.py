"""Small control tasks, each in clean units near 1 and as real instruments would report it.

A raw one has large offsets and odd scales, levels that drift or jump in the course of the run, wild readings, and
now and then a wild reward.
"""

import gymnasium as gym
import numpy as np

EPISODE_STEPS = 100
WILD_REWARD_CHANCE = 1e-4


class Plant(gym.Env):
    """`budget` is the run's steps, over which the drift unfolds. With none, the env is as at the end of a run."""

    reward_unit: float
    steps_in_process = 0

    def __init__(self, raw=False, continuous=False, budget=None):
        self.raw, self.continuous, self.budget = raw, continuous, budget
        self.action_space = gym.spaces.Box(-1, 1, (1,), np.float32) if continuous else gym.spaces.Discrete(3)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.reset(seed=0)[0].shape, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # apart from the dynamics, so that a raw and a clean env play the same episodes
            self.faults = np.random.default_rng([seed, 1])
        self.time = 0
        self.state = self.begin(self.np_random)
        return self.observe(), {}

    def step(self, action):
        Plant.steps_in_process += 1
        self.time += 1
        reward = self.advance(float(action[0]) if self.continuous else action - 1.0, self.np_random)
        if self.raw:
            reward *= self.reward_unit
            if self.budget and self.faults.random() < WILD_REWARD_CHANCE:
                reward = -1e9 * max(self.reward_unit, 1)
        return self.observe(), reward, False, self.time >= EPISODE_STEPS, {}

    def observe(self):
        if not self.raw:
            return np.float32(self.state)
        progress = min(Plant.steps_in_process / self.budget, 1.0) if self.budget else 1.0
        return np.float32(self.readings(progress, self.faults))


class Boiler(Plant):
    """Keep the pressure at its set point. A valve heats the water, and the heat builds pressure."""

    reward_unit = 2e4

    def begin(self, random):
        return [random.uniform(-1, 1), random.uniform(-1, 1), random.uniform(-1, 1)]

    def advance(self, valve, random):
        pressure, heat, wanted = self.state
        heat += 0.3 * (1.5 * valve - heat)
        pressure += 0.2 * (heat - pressure) + 0.02 * random.normal()
        self.state = [pressure, heat, random.uniform(-1, 1) if self.time % 25 == 0 else wanted]
        return -abs(pressure - wanted)

    def readings(self, progress, faults):
        """Pascal and kelvin. The working pressure creeps up, and each sensor drops out once in 200 readings."""
        pressure, heat, wanted = self.state
        level = 8e5 + 1e4 * progress
        readings = np.array([level + 5e3 * pressure, 440 + 3 * heat, level + 5e3 * wanted, level])
        return np.where(faults.random(4) < 0.005, -9999.0, readings)


class BlindBoiler(Boiler):
    """It has no gauge for the working pressure, so the same readings need another action as that drifts."""

    def readings(self, progress, faults):
        return super().readings(progress, faults)[:3]


class Battery(Plant):
    """Buy power when it is cheap, and sell it when it is dear."""

    reward_unit = 1500.0

    def begin(self, random):
        return [random.normal(), 0.0]

    def advance(self, wanted, random):
        price, charge = self.state
        bought = min(max(charge + 0.5 * wanted, -1.0), 1.0) - charge
        self.state = [0.8 * price + 0.6 * random.normal(), charge + bought]
        return -price * bought

    def readings(self, progress, faults):
        """Cents and joules. A new tariff adds a fifth to the price, and one price in 1,000 has a misplaced point."""
        price, charge = self.state
        level = 10_000 if progress < 0.3 else 12_000
        return [(level + 80 * price) * (1000 if faults.random() < 0.001 else 1), 3.6e9 * (1 + charge)]


class Probe(Plant):
    """Bring the tip of a microscope to rest over a sample."""

    reward_unit = 1e-7

    def begin(self, random):
        return [random.uniform(-2, 2), random.uniform(-1, 1), 1.0]

    def advance(self, force, random):
        place, speed, supply = self.state
        speed += 0.3 * force - 0.05 * speed + 0.05 * random.normal()
        place = min(max(place + 0.2 * speed, -3.0), 3.0)
        self.state = [place, speed, supply]
        return -abs(place) - 0.1 * abs(speed)

    def readings(self, progress, faults):
        """Metres, metres a second and volts. The supply sags by 0.1%, and the stage's zero wanders.

        A spike hits all three once in 1,000 steps.
        """
        if faults.random() < 0.001:
            return faults.normal(0, 1e6, 3)
        place, speed, supply = self.state
        return [1e-10 * (place + 0.3 * progress), 1e-7 * speed, 24 * supply * (1 if progress < 0.7 else 0.999)]
