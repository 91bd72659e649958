"""The confidence interval of a mean."""

import math
import statistics
from collections.abc import Sequence


def _probability_within(bound: float, freedom: int) -> float:
    """P(|T| < bound) for Student's t, by its finite series (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    angle = math.atan(bound / math.sqrt(freedom))
    odd = freedom % 2
    term = math.cos(angle) if odd else 1.0
    total = 0.0
    for power in range(odd, freedom - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


def critical_value(freedom: int) -> float:
    """How many standard errors Student's 95% interval reaches to each side."""
    if freedom > 2000:  # the series grows with the sample, and by now its first correction is exact enough
        normal = statistics.NormalDist().inv_cdf(0.975)
        return normal + (normal**3 + normal) / (4 * freedom)
    low, high = 1.9, 13.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if _probability_within(middle, freedom) < 0.95 else (low, middle)
    return low


def interval_95(values: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for the mean of `values`.

    None unless they differ. Twenty wins do not show that the next game is won, as an interval of no width would claim.
    """
    if len(set(values)) < 2:
        return None
    mean = statistics.fmean(values)
    margin = critical_value(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return mean - margin, mean + margin
