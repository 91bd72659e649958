"""The actor of `network.py` in NumPy, so that a trained order needs no torch, and fits any number of agents."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.tasks.mapf.features import FEATURES
from rollick.tasks.mapf.instance import Floats

SHARPNESS = 4.0
"""Scales the scores, which must grow far apart before one agent stands out among hundreds."""


class Scorer:
    def __init__(self, weights: Mapping[str, Any]) -> None:
        self._weights = {name.removeprefix("module."): array for name, array in weights.items()}

    def __call__(self, rows: Floats) -> Floats:
        """The logits, for the rows of all unplanned agents."""
        weights = self._weights
        embedded = np.maximum(rows[:, -len(FEATURES) :] @ weights["embed.weight"].T + weights["embed.bias"], 0)
        context = weights["context.weight"] @ embedded.mean(0) + weights["context.bias"]
        scores: Floats = np.maximum(embedded @ weights["mix.weight"].T + context, 0) @ weights["score.weight"][0]
        return scores * SHARPNESS
