"""Modules as users write them, of which some cannot be exported."""

from torch import nn


class Pooled(nn.Module):
    def __init__(self, space):
        super().__init__()
        self.each, self.norm = nn.Linear(space["things"].shape[1], 6), nn.BatchNorm1d(6)
        self.kinds = nn.Embedding(5, 6)

    def forward(self, observation):
        pooled = self.each(observation["things"]).relu().mean(dim=1)
        return self.norm(pooled) + self.kinds(observation["kind"].long())[:, 0]


class Branching(nn.Module):
    def __init__(self, space):
        super().__init__()

    def forward(self, observation):
        return observation if observation.sum() > 0 else -observation
