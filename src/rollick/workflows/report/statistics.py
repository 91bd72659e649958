"""The interquartile mean and the probability of improvement, with intervals that hold for a handful of runs.

Bootstrap intervals do not: they never reach beyond the runs that were seen, so three wins would give 100% to 100%.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rollick.collect.statistics import critical_value


class Estimate(NamedTuple):
    value: float
    ci95: list[float] | None
    """None where the runs give no measure of the spread."""


def interquartile_mean(scores: Sequence[float]) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down to whole runs.

    The interval is Student's, with Yuen's standard error for a trimmed mean.
    """
    ordered = np.sort(np.asarray(scores, np.float64))
    trimmed = len(ordered) // 4
    middle = ordered[trimmed : len(ordered) - trimmed]
    value = float(middle.mean())
    if middle[0] == middle[-1]:
        return Estimate(value, None)
    winsorised = np.clip(ordered, middle[0], middle[-1])
    squares = float(np.square(winsorised - winsorised.mean()).sum())
    margin = critical_value(len(middle) - 1) * math.sqrt(squares / (len(middle) * (len(middle) - 1)))
    return Estimate(value, [value - margin, value + margin])


def probability_of_improvement(scores: Sequence[float], others: Sequence[float]) -> Estimate:
    """The chance that a run of the first kind scores above one of the second. A tie counts as a half.

    The interval is Wilson's, for as many trials as the smaller group has runs. The share of all pairs varies no more
    than a share of that many independent pairs, however the scores are distributed.
    """
    differences = np.subtract.outer(scores, others)
    share = float(((differences > 0) + 0.5 * (differences == 0)).mean())
    count = min(differences.shape)
    if count < 2:
        return Estimate(share, None)
    weight = NormalDist().inv_cdf(0.975) ** 2 / count
    centre = (share + weight / 2) / (1 + weight)
    margin = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return Estimate(share, [0.0 if share == 0 else centre - margin, 1.0 if share == 1 else centre + margin])
