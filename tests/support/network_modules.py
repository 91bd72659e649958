"""Modules as users write them."""

import torch
from torch import nn


class Features(nn.Module):
    """An encoder with a lazy layer, dropout and batch statistics in eval mode, and a frozen weight."""

    def __init__(self, space, width=12):
        super().__init__()
        self.space, self.seen = space, None
        self.layers = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(), nn.ReLU()).eval()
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


class _OwnDropout(nn.Module):
    def forward(self, features):
        return nn.functional.dropout(features, training=self.training)


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.GRU(8, 8, num_layers=2, dropout=0.5, batch_first=True)

    def forward(self, features):
        return self.inner(features)[0]


_LAYERS = {
    "batch norm": lambda: nn.BatchNorm1d(1),
    "layer norm": lambda: nn.LayerNorm(8),
    "dropout": nn.Dropout,
    "no dropout": lambda: nn.Dropout(0.0),
    "own dropout": _OwnDropout,
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8)),
    "recurrent dropout": _Recurrent,
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 8, batch_first=True),
    "plain transformer": lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0.0, batch_first=True),
}


class With(nn.Module):
    """An encoder with one layer of the named kind."""

    def __init__(self, space, kind, in_eval_mode=False):
        super().__init__()
        self.first = nn.LazyLinear(8)
        self.layer = _LAYERS[kind]().train(not in_eval_mode)

    def forward(self, observation):
        return self.layer(self.first(flatten(observation))[:, None])[:, 0]


class WholeWith(With):
    def __init__(self, space, outputs, kind):
        super().__init__(space, kind)
        self.actor = nn.Linear(8, outputs)

    def forward(self, observation):
        features = super().forward(observation)
        return self.actor(features), features
