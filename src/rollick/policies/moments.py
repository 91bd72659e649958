"""The moments of a batch of rows, in which a wild reading counts for little or nothing.

A value more than ten ranges beyond those that came before is wild. It is left out, unless a tenth of the batch is
wild, which is no glitch. Every value is clipped at ten deviations, as the network sees it.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.kernels.compiler import kernel

CLIP = 10.0
"""Standardised observations are clipped to this many standard deviations."""
LEAST_DEPARTURES = 3
"""So many values of a batch must differ from a constant before they say anything about its scale."""
_WILD_RANGES = 10.0
_MOST_WILD_SHARE = 0.1
_ROUNDING = 2.0**-22
_MOST_PASSES = 20


class Moments(NamedTuple):
    """An entry for each column. Threads and learners can each take those of their own rows, and merge them."""

    rows: Doubles
    mean: Doubles
    variance: Doubles
    low: Doubles
    high: Doubles

    def is_constant(self) -> Flags:
        """Apart from float32's rounding."""
        return self.high - self.low <= _ROUNDING * np.abs(self.mean)

    def take(self, columns: Flags) -> "Moments":
        return Moments._make(array[columns] for array in self)

    def merged(self, other: "Moments") -> "Moments":
        """By the pairwise update of Chan, Golub and LeVeque (1979)."""
        rows = self.rows + other.rows
        share = other.rows / np.maximum(rows, 1)
        shift = other.mean - self.mean
        mean = (1 - share) * self.mean + share * other.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        low = np.where(other.rows > 0, np.minimum(self.low, other.low), self.low)
        high = np.where(other.rows > 0, np.maximum(self.high, other.high), self.high)
        is_first = self.rows == 0
        return Moments(rows, mean, variance, np.where(is_first, other.low, low), np.where(is_first, other.high, high))


def moments_beside(earlier: Moments, values: Floats, rows: Integers) -> Moments:
    """Of `values[rows]`, judged by the `earlier` ones. In a column that was constant, any other value is left out."""
    is_constant = earlier.is_constant()
    margin = np.where(is_constant, _ROUNDING * np.abs(earlier.mean), _WILD_RANGES * (earlier.high - earlier.low))
    limit = np.where(is_constant, margin, CLIP * np.sqrt(earlier.variance))
    sums = np.zeros((7, len(margin)))
    count, total, squares, below, above, low, high = sums
    low[:] = np.inf
    high[:] = -np.inf
    _accumulate(values, rows, earlier.mean, limit, earlier.low - margin, earlier.high + margin, sums)

    has_shifted = ~is_constant & (below + above >= _MOST_WILD_SHARE * len(rows))
    if has_shifted.any():
        below *= has_shifted
        above *= has_shifted
        count += below + above
        total += (above - below) * limit
        squares += (below + above) * limit**2
        for side, edge in ((below, earlier.mean - limit), (above, earlier.mean + limit)):
            np.minimum(low, edge, out=low, where=side > 0)
            np.maximum(high, edge, out=high, where=side > 0)

    shift = total / np.maximum(count, 1)
    variance = np.maximum(squares / np.maximum(count, 1) - shift**2, 0.0)
    mean = earlier.mean + shift
    return Moments(count, mean, variance, np.where(count > 0, low, mean), np.where(count > 0, high, mean))


def first_moments(values: Floats) -> Moments:
    """Of all rows, with none before them. It starts from the bulk of each column, and widens step by step."""
    values = np.ascontiguousarray(values)
    rows = np.arange(len(values))
    estimate = _bulk_of(values)
    for _ in range(_MOST_PASSES):
        found = moments_beside(estimate, values, rows)
        is_wider = (found.low < estimate.low) | (found.high > estimate.high) | (found.variance > estimate.variance)
        if not is_wider.any():
            break
        variance = np.maximum(found.variance, estimate.variance)
        estimate = estimate.merged(found)._replace(mean=found.mean, variance=variance)
    return found


def _bulk_of(values: Floats) -> Moments:
    """From the central 80% of each column. Where those are all the same, from the usual departure from that value."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0, method="nearest").astype(np.float64)
    rounding = _ROUNDING * np.abs(median)
    is_flat = high - low <= rounding
    for column in np.flatnonzero(is_flat):
        distances = np.abs(values[:, column] - median[column])
        departures = np.flatnonzero(distances > rounding[column])
        if len(departures) >= LEAST_DEPARTURES:
            usual = departures[distances[departures].argsort()[len(departures) // 2]]
            low[column], high[column] = sorted((median[column], values[usual, column]))
    return Moments(np.ones_like(median), median, ((high - low) / 2) ** 2, low, high)


@kernel
def _accumulate(
    values: Floats, rows: Integers, centre: Doubles, limit: Doubles, least: Doubles, most: Doubles, sums: Doubles
) -> None:
    """`sums` has the rows that `moments_beside` names."""
    for row in rows:
        for index in range(len(centre)):
            value = values[row, index]
            if value < least[index]:
                sums[3, index] += 1
            elif value > most[index]:
                sums[4, index] += 1
            else:
                deviation = min(max(value - centre[index], -limit[index]), limit[index])
                sums[0, index] += 1
                sums[1, index] += deviation
                sums[2, index] += deviation * deviation
                sums[5, index] = min(sums[5, index], value)
                sums[6, index] = max(sums[6, index], value)
