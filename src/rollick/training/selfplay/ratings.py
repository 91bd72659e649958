"""Elo-style ratings from the results of pairings: the Bradley-Terry model, fitted to all of them at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

RANDOM_PLAYER = -1
_POINTS = 400 / math.log(10)
_Z_95 = 1.959964


class Pairing(NamedTuple):
    one: int
    other: int
    points: float  # of the first: 1 for a win, and a half for a draw
    games: int


class Rating(NamedTuple):
    """With the random player at 0, and a 95% interval."""

    elo: float
    low: float
    high: float


def fit_ratings(pairings: Sequence[Pairing]) -> dict[int, Rating]:
    """Each pairing gets one imagined draw, which keeps a player that never lost finite."""
    if not pairings:
        return {}
    players = sorted({player for pairing in pairings for player in pairing[:2]} - {RANDOM_PLAYER})
    signs = np.array(
        [[(player == one) - (player == other) for player in players] for one, other, *_ in pairings], float
    )
    points, games = np.array([(pairing.points + 0.5, pairing.games + 1) for pairing in pairings]).T
    strengths = np.zeros(len(players))
    for _ in range(500):
        chance = 1 / (1 + np.exp(-signs @ strengths))
        curvature = (signs.T * games * chance * (1 - chance)) @ signs
        step = np.linalg.solve(curvature, signs.T @ (points - games * chance))
        strengths += step / max(np.abs(step).max(), 1.0)  # Newton's whole step can overshoot far from the peak
        if np.abs(step).max() < 1e-9:
            break
    # Where A beats B, B beats C and C beats A, no ratings fit, and the intervals widen by how badly.
    misfit = np.sum((points - games * chance) ** 2 / (games * chance * (1 - chance)))
    margins = _Z_95 * np.sqrt(max(misfit / max(len(pairings) - len(players), 1), 1) * np.diag(np.linalg.inv(curvature)))
    rows = _POINTS * np.stack([strengths, strengths - margins, strengths + margins], axis=1)
    return dict(zip(players, map(Rating._make, rows.tolist()), strict=True))
