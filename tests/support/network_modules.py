"""Modules as users write them."""

import torch
from torch import nn


class Features(nn.Module):
    """An encoder with a lazy layer, dropout, batch statistics and a frozen weight."""

    def __init__(self, space, width=12):
        super().__init__()
        self.space, self.seen = space, None
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(), nn.ReLU())
        self.frozen = nn.Parameter(torch.rand(width) + 1, requires_grad=False)

    def forward(self, observation):
        self.seen = observation
        return self.layers(flatten(observation)) * self.frozen


class Whole(nn.Module):
    def __init__(self, space, outputs):
        super().__init__()
        self.body, self.actor = nn.LazyLinear(16), nn.Linear(16, outputs)

    def forward(self, observation):
        features = self.body(flatten(observation)).tanh()
        return self.actor(features), features


class Unflattened(nn.Module):
    def __init__(self, *_):
        super().__init__()

    def forward(self, observation):
        return observation[:, None]


def flatten(observation):
    if isinstance(observation, torch.Tensor):
        return observation.reshape(len(observation), -1)
    parts = observation.values() if isinstance(observation, dict) else observation
    return torch.cat([flatten(part) for part in parts if len(part)], 1)
