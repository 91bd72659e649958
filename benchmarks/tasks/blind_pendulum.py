"""Pendulum without its angular velocity, which a policy must infer from earlier angles."""

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


def make():
    return TransformObservation(gymnasium.make("Pendulum-v1"), lambda observation: observation[:2], Box(-1, 1, (2,)))
