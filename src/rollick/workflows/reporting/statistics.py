"""The interquartile mean and the probability of improvement, with percentile bootstrap intervals over runs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array

RESAMPLES = 5000


class Estimate(NamedTuple):
    value: float
    ci95: list[float] | None
    """None where a single run gives no measure of the spread."""


def interquartile_mean(scores: Sequence[float]) -> Estimate:
    """The mean without the lowest and the highest quarter, rounded down to whole runs."""
    ordered = np.sort(np.asarray(scores, np.float64))  # so that the order of the runs does not move the interval
    count = len(ordered)
    middle = slice(count // 4, count - count // 4)
    value = float(ordered[middle].mean())
    if count < 2:
        return Estimate(value, None)
    drawn = np.sort(np.random.default_rng(0).integers(count, size=(RESAMPLES, count)))
    return Estimate(value, _interval(ordered[drawn[:, middle]].mean(axis=1)))


def probability_of_improvement(scores: Sequence[float], others: Sequence[float]) -> Estimate:
    """The chance that a run of the first kind scores above one of the second. A tie counts as a half."""
    ours, theirs = np.sort(scores)[:, None], np.sort(others)[None, :]
    wins = (ours > theirs) + 0.5 * (ours == theirs)
    if min(wins.shape) < 2:
        return Estimate(float(wins.mean()), None)
    random = np.random.default_rng(0)
    rows, columns = (random.multinomial(count, np.full(count, 1 / count), RESAMPLES) for count in wins.shape)
    return Estimate(float(wins.mean()), _interval((rows @ wins * columns).sum(axis=1) / wins.size))


def _interval(resampled: Array) -> list[float]:
    return [float(bound) for bound in np.percentile(resampled, [2.5, 97.5])]
