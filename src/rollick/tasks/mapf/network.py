"""`net.module=mapf-order`: a network over the set of unplanned agents. No weight depends on their number."""

from typing import Any

import torch
from torch import Tensor, nn

from rollick import InputError
from rollick.tasks.mapf.features import COLLIDING, COLLISIONS, COLUMNS, FEATURES, SHARPNESS, UNPLANNED

_CRITIC_WIDTH = 32
_TYPICAL_AGENTS = 100


class OrderNetwork(nn.Module):
    """Scores each agent by its own features and the mean over all (Deep Sets; Zaheer et al., 2017).

    `orders.logits` has the actor again, in NumPy.
    """

    def __init__(self, space: Any, outputs: int, width: int = 32) -> None:
        super().__init__()
        if getattr(space, "shape", None) != (outputs, len(COLUMNS)):
            raise InputError("net.module=mapf-order is for the observations and actions of rollick/MapfOrder-v0.")
        self.embed = nn.Linear(len(FEATURES), width)
        self.mix = nn.Linear(width, width, bias=False)
        self.context = nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)
        self.risk = nn.Linear(len(FEATURES), _CRITIC_WIDTH // 2)
        self.outlook = nn.Linear(_CRITIC_WIDTH // 2 + 1, _CRITIC_WIDTH)
        for layer, gain in ((self.embed, 3.0), (self.risk, 3.0), (self.mix, 1.4), (self.score, 0.01)):
            nn.init.orthogonal_(layer.weight, gain)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        # Most rows are of planned agents, so the others are packed together first.
        batch, agent = rows[..., UNPLANNED].nonzero(as_tuple=True)
        features = rows.flatten(0, 1).index_select(0, batch * rows.shape[1] + agent)[:, -len(FEATURES) :]
        counts = rows[..., UNPLANNED].sum(1, keepdim=True)

        def total(values: Tensor) -> Tensor:
            zeros = values.new_zeros(rows.shape[0], values.shape[1])
            return zeros.scatter_add(0, batch[:, None].expand_as(values), values)

        embedded = self.embed(features).relu_()
        context = self.context(total(embedded) / counts.clamp(min=1))
        scores = self.score((self.mix(embedded) + context.index_select(0, batch)).relu_())[:, 0] * SHARPNESS
        logits = scores.new_zeros(rows.shape[:2]).index_put((batch, agent), scores)

        # An agent whose draft collides is sure to collide, and then the reward for a solution is out of reach.
        doomed = rows[..., COLLISIONS].sign().sum(1, keepdim=True)
        is_open = (doomed + rows[..., COLLIDING].sum(1, keepdim=True) == 0).float()
        outlook = self.outlook(torch.cat([total(self.risk(features).relu_()), counts], 1) / _TYPICAL_AGENTS).tanh()
        return logits, torch.cat([outlook, outlook * is_open, is_open, doomed / 4], 1)
