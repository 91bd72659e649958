"""Code that takes secrets, and notes what it was given."""

import warnings

import gymnasium

import rollick

GIVEN = []


def make(fails=False, **kwargs):
    GIVEN.append(kwargs)
    if fails:
        warnings.warn(f"slow login with {kwargs['api_key']}", stacklevel=1)
        raise ConnectionError(f"the key {kwargs['api_key']} was refused")
    return gymnasium.make("CartPole-v1", max_episode_steps=20)


def wrap(env, **kwargs):
    GIVEN.append(kwargs)
    return env


def preprocess(observation, **kwargs):
    GIVEN.append(kwargs)
    return observation


def encoder(space, **kwargs):
    import torch

    GIVEN.append(kwargs)
    return torch.nn.Linear(space.shape[0], 4)


class Watch(rollick.Callback):
    def __init__(self, **kwargs):
        GIVEN.append(kwargs)


def score(config):
    GIVEN.append(config)
    return len(config["api_key"])
