"""The mean, variance and range of each column of a batch of observations, robust to outliers.

An outlier lies more than ten ranges beyond the earlier values. It is left out, unless a tenth of the batch is outliers
that vary, which is no glitch. Other values are clipped at ten standard deviations, as the network sees them.
"""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.kernels.compiler import kernel, prepare

CLIP = 10.0
"""Standardised observations are clipped to this many standard deviations."""
LEAST_DEPARTURES = 3
"""So many values of a batch must differ from a constant before they say anything about its scale."""
_OUTLIER_RANGES = 10.0
_MAX_OUTLIER_SHARE = 0.1
_ROUNDING = 2.0**-22
_MAX_PASSES = 20


class Moments(NamedTuple):
    """An entry for each column. Threads and learners can each compute them for their own samples, and merge."""

    rows: Doubles  # the number of samples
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
    min_deviation: Doubles
    max_deviation: Doubles
    outliers_below: Doubles
    outliers_above: Doubles
    min_outlier: Doubles
    max_outlier: Doubles


class Summary(NamedTuple):
    mean: float
    variance: float
    largest: float
    """In magnitude."""


def summary_of(values: Floats, rows: Integers) -> Summary:
    """Of `values[rows]`, outliers too, in float64."""
    return Summary(*_summarise(np.ascontiguousarray(values, np.float32), rows))


def prepare_summary() -> None:
    prepare(_summarise, np.zeros(2, np.float32), np.arange(2))


@kernel
def _summarise(values: Floats, rows: Integers) -> tuple[float, float, float]:
    """Sums are of deviations from the first value, which keeps a large mean from cancelling the variance."""
    first = total = squares = largest = 0.0
    for place in range(len(rows)):
        if not 0 <= rows[place] < len(values):
            raise IndexError("a row is out of range")
        value = np.float64(values[rows[place]])
        first = first if place else value
        total += value - first
        squares += (value - first) * (value - first)
        largest = abs(value) if abs(value) > largest else largest
    shift = total / len(rows)
    variance = squares / len(rows) - shift * shift
    return first + shift, 0.0 if variance < 0 else variance, largest


def robust_moments(earlier: Moments, values: Floats, rows: Integers) -> Moments:
    """The moments of `values[rows]`, without outliers by the `earlier` ones. Any change of a constant is an outlier."""
    is_constant = earlier.is_constant()
    margin = np.where(is_constant, _ROUNDING * np.abs(earlier.mean), _OUTLIER_RANGES * (earlier.high - earlier.low))
    limit = np.where(is_constant | (earlier.is_sparse > 0), margin, CLIP * np.sqrt(earlier.variance))
    sums = _Sums._make(np.zeros((len(_Sums._fields), len(margin))))
    _accumulate(values, rows, earlier.mean, limit, earlier.low - margin, earlier.high + margin, sums)

    is_common = sums.outliers_below + sums.outliers_above >= _MAX_OUTLIER_SHARE * len(rows)
    is_real = is_common & ~is_constant & (sums.min_outlier < sums.max_outlier)  # a dead sensor repeats one value
    if is_real.any():
        _add_at(sums, -limit, sums.outliers_below * is_real)
        _add_at(sums, limit, sums.outliers_above * is_real)

    shift = sums.deviations / np.maximum(sums.rows, 1)
    variance = np.maximum(sums.squares / np.maximum(sums.rows, 1) - shift**2, 0.0)
    low = earlier.mean + np.where(sums.rows > 0, sums.min_deviation, 0.0)
    high = earlier.mean + np.where(sums.rows > 0, sums.max_deviation, 0.0)
    return Moments(sums.rows, earlier.mean + shift, variance, low, high, earlier.is_sparse.copy())


def prepare_moments() -> None:
    column = np.zeros(2)
    sums = _Sums(*[column] * len(_Sums._fields))
    prepare(_accumulate, np.zeros((2, 2), np.float32), np.arange(2), column, column, column, column, sums)


def _add_at(sums: _Sums, deviation: Doubles, count: Doubles) -> None:
    sums.rows[:] += count
    sums.deviations[:] += count * deviation
    sums.squares[:] += count * deviation**2
    np.minimum(sums.min_deviation, deviation, out=sums.min_deviation, where=count > 0)
    np.maximum(sums.max_deviation, deviation, out=sums.max_deviation, where=count > 0)


def initial_moments(values: Floats) -> Moments:
    """The moments of a first batch. They start from the bulk of each column, and widen until they are stable."""
    values = np.ascontiguousarray(values)
    rows = np.arange(len(values))
    estimate = _robust_estimate(values)
    for _ in range(_MAX_PASSES):
        moments = robust_moments(estimate, values, rows)
        if (moments.variance <= 1.0001 * estimate.variance).all() and (moments.rows == estimate.rows).all():
            break
        variance = np.maximum(moments.variance, estimate.variance)
        estimate = estimate.merged(moments)._replace(rows=moments.rows, mean=moments.mean, variance=variance)
    return moments


def _robust_estimate(values: Floats) -> Moments:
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
        if most - least < (high[column] - low[column]) / _OUTLIER_RANGES:
            low[column], high[column] = least, most
    return Moments(np.ones_like(median), np.clip(median, low, high), ((high - low) / 2) ** 2, low, high, is_sparse)


@kernel
def _accumulate(
    values: Floats, rows: Integers, centre: Doubles, limit: Doubles, least: Doubles, most: Doubles, sums: _Sums
) -> None:
    for index in range(len(centre)):
        sums.min_deviation[index] = sums.min_outlier[index] = np.inf
        sums.max_deviation[index] = sums.max_outlier[index] = -np.inf
    for row in rows:
        for index in range(len(centre)):
            value = values[row, index]
            if least[index] <= value <= most[index]:
                deviation = min(max(value - centre[index], -limit[index]), limit[index])
                sums.rows[index] += 1
                sums.deviations[index] += deviation
                sums.squares[index] += deviation * deviation
                sums.min_deviation[index] = min(sums.min_deviation[index], deviation)
                sums.max_deviation[index] = max(sums.max_deviation[index], deviation)
            else:
                sums.outliers_below[index] += value < least[index]
                sums.outliers_above[index] += value > most[index]
                sums.min_outlier[index] = min(sums.min_outlier[index], value)
                sums.max_outlier[index] = max(sums.max_outlier[index], value)
