"""The moments of a batch of rows, in which a wild reading counts for little or nothing.

A value more than ten ranges beyond those that came before is wild. It is left out, unless a tenth of the batch is
wild and varies, which is no glitch. Other values are clipped at ten deviations, as the network sees them.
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
    is_sparse: Doubles  # 1 if nearly all values were the same. The others are then its signal, and are not clipped.

    def is_constant(self) -> Flags:
        """Apart from float32's rounding."""
        return self.high - self.low <= _ROUNDING * np.abs(self.mean)

    def merged(self, other: "Moments") -> "Moments":
        """By the pairwise update of Chan, Golub and LeVeque (1979)."""
        rows = self.rows + other.rows
        share = other.rows / np.maximum(rows, 1)
        shift = other.mean - self.mean
        mean = (1 - share) * self.mean + share * other.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * other.variance
        low = np.where(other.rows > 0, np.minimum(self.low, other.low), self.low)
        high = np.where(other.rows > 0, np.maximum(self.high, other.high), self.high)
        low = np.where(self.rows > 0, low, other.low)
        high = np.where(self.rows > 0, high, other.high)
        return Moments(rows, mean, variance, low, high, np.maximum(self.is_sparse, other.is_sparse))


class _Sums(NamedTuple):
    """Deviations are from the earlier mean."""

    rows: Doubles
    deviations: Doubles
    squares: Doubles
    least_deviation: Doubles
    most_deviation: Doubles
    wild_below: Doubles
    wild_above: Doubles
    least_wild: Doubles
    most_wild: Doubles


def moments_beside(earlier: Moments, values: Floats, rows: Integers) -> Moments:
    """Of `values[rows]`, judged by the `earlier` ones. In a column that was constant, any other value is left out."""
    is_constant = earlier.is_constant()
    margin = np.where(is_constant, _ROUNDING * np.abs(earlier.mean), _WILD_RANGES * (earlier.high - earlier.low))
    limit = np.where(is_constant | (earlier.is_sparse > 0), margin, CLIP * np.sqrt(earlier.variance))
    sums = _Sums._make(np.zeros((len(_Sums._fields), len(margin))))
    _accumulate(values, rows, earlier.mean, limit, earlier.low - margin, earlier.high + margin, sums)

    is_common = sums.wild_below + sums.wild_above >= _MOST_WILD_SHARE * len(rows)
    is_real = is_common & ~is_constant & (sums.least_wild < sums.most_wild)  # a sensor that is out repeats one value
    if is_real.any():
        _add_at(sums, -limit, sums.wild_below * is_real)
        _add_at(sums, limit, sums.wild_above * is_real)

    shift = sums.deviations / np.maximum(sums.rows, 1)
    variance = np.maximum(sums.squares / np.maximum(sums.rows, 1) - shift**2, 0.0)
    low = earlier.mean + np.where(sums.rows > 0, sums.least_deviation, 0.0)
    high = earlier.mean + np.where(sums.rows > 0, sums.most_deviation, 0.0)
    return Moments(sums.rows, earlier.mean + shift, variance, low, high, earlier.is_sparse.copy())


def _add_at(sums: _Sums, deviation: Doubles, count: Doubles) -> None:
    sums.rows[:] += count
    sums.deviations[:] += count * deviation
    sums.squares[:] += count * deviation**2
    np.minimum(sums.least_deviation, deviation, out=sums.least_deviation, where=count > 0)
    np.maximum(sums.most_deviation, deviation, out=sums.most_deviation, where=count > 0)


def first_moments(values: Floats) -> Moments:
    """Of all rows, with none before them. It starts from the bulk of each column, and widens step by step."""
    values = np.ascontiguousarray(values)
    rows = np.arange(len(values))
    estimate = _bulk_of(values)
    for _ in range(_MOST_PASSES):
        found = moments_beside(estimate, values, rows)
        if (found.variance <= 1.0001 * estimate.variance).all() and (found.rows == estimate.rows).all():
            break
        variance = np.maximum(found.variance, estimate.variance)
        estimate = estimate.merged(found)._replace(rows=found.rows, mean=found.mean, variance=variance)
    return found


def _bulk_of(values: Floats) -> Moments:
    """From the central 80% of each column. Where those are all the same, from the usual departure from that value."""
    low, median, high = np.quantile(values, [0.1, 0.5, 0.9], axis=0, method="nearest").astype(np.float64)
    rounding = _ROUNDING * np.abs(median)
    is_flat = high - low <= rounding
    is_sparse = np.zeros_like(median)
    for column in np.flatnonzero(is_flat):
        distances = np.abs(values[:, column] - median[column])
        departures = np.flatnonzero(distances > rounding[column])
        if len(departures) >= LEAST_DEPARTURES:
            usual = departures[distances[departures].argsort()[len(departures) // 2]]
            low[column], high[column] = sorted((median[column], values[usual, column]))
            is_sparse[column] = 1.0
    for column in np.flatnonzero(~is_flat):  # a stuck reading counts once here, however long it lasted
        distinct = np.unique(values[:, column])
        least, most = distinct[len(distinct) // 10], distinct[-1 - len(distinct) // 10]
        if most - least < (high[column] - low[column]) / _WILD_RANGES:
            low[column], high[column] = least, most
    return Moments(np.ones_like(median), np.clip(median, low, high), ((high - low) / 2) ** 2, low, high, is_sparse)


@kernel
def _accumulate(
    values: Floats, rows: Integers, centre: Doubles, limit: Doubles, least: Doubles, most: Doubles, sums: _Sums
) -> None:
    for index in range(len(centre)):
        sums.least_deviation[index] = sums.least_wild[index] = np.inf
        sums.most_deviation[index] = sums.most_wild[index] = -np.inf
    for row in rows:
        for index in range(len(centre)):
            value = values[row, index]
            if least[index] <= value <= most[index]:
                deviation = min(max(value - centre[index], -limit[index]), limit[index])
                sums.rows[index] += 1
                sums.deviations[index] += deviation
                sums.squares[index] += deviation * deviation
                sums.least_deviation[index] = min(sums.least_deviation[index], deviation)
                sums.most_deviation[index] = max(sums.most_deviation[index], deviation)
            else:
                sums.wild_below[index] += value < least[index]
                sums.wild_above[index] += value > most[index]
                sums.least_wild[index] = min(sums.least_wild[index], value)
                sums.most_wild[index] = max(sums.most_wild[index], value)
