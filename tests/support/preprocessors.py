"""Preprocessors as users write them."""

import numpy as np


def squares(observations, scale=1.0):
    return np.hstack([observations, scale * observations**2])


class Picker:
    """Keeps some parts of a nested observation."""

    def __init__(self, key):
        self.key = key

    def __call__(self, observations):
        assert "action_mask" not in observations and observations["picture"].shape[1:] == (16, 16)
        low, pair = observations["rest"]
        return {"own": observations[self.key], "sum": low + pair.sum(axis=1)}


def logarithm(observations):
    with np.errstate(all="ignore"):
        return np.log(observations)


def cubes(observations):
    return np.hstack([observations, observations**3])


def centred(observations):
    return observations - observations.mean(axis=0)


def total(observations):
    return observations.sum()
