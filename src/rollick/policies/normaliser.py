"""Running statistics, and standardising by them."""

import math

import numpy as np

from rollick.base.arrays import Doubles, Floats, Integers, NamedArrays
from rollick.kernels.compiler import kernel

CLIP = 10.0
"""Standardised observations are clipped to this many standard deviations."""
_VARIANCE_FLOOR = 1e-14


class Normaliser:
    """The mean and variance of every row seen. Until it has seen one, it changes nothing."""

    def __init__(self, size: int) -> None:
        self.count: Integers = np.zeros(1, np.int64)
        self.mean: Doubles = np.zeros(size)
        self.variance: Doubles = np.ones(size)

    @property
    def fitted(self) -> bool:
        return bool(self.count[0])

    def arrays(self, prefix: str) -> NamedArrays:
        """Live views of the statistics."""
        return {f"{prefix}.count": self.count, f"{prefix}.mean": self.mean, f"{prefix}.variance": self.variance}

    def _check(self, values: Floats) -> Floats:
        if values.shape[1:] != self.mean.shape:
            raise ValueError(f"values have shape {values.shape}, not [row, {len(self.mean)}]")
        return np.ascontiguousarray(values, np.float32)

    def update(self, values: Floats, rows: Integers) -> None:
        """Adds `values[rows]`, by the pairwise update of Chan, Golub and LeVeque (1979), in float64."""
        if not len(rows):
            return
        if rows.min() < 0 or rows.max() >= len(values):
            raise IndexError("a row is out of range")
        mean, variance = np.zeros((2, len(self.mean)))
        _moments(self._check(values), rows, mean, variance)
        self.count += len(rows)
        share, shift = len(rows) / int(self.count[0]), mean - self.mean
        self.variance[:] = (1 - share) * (self.variance + share * shift**2) + share * variance
        self.mean[:] = (1 - share) * self.mean + share * mean

    def standardise(self, values: Floats) -> Floats:
        if not self.count[0]:
            return values
        result = np.empty(values.shape, np.float32)
        _standardise(self._check(values), self.mean, self.variance, np.empty(len(self.mean)), result)
        return result

    def shift_and_scale(self) -> tuple[Doubles, Doubles]:
        """The means and the standard deviations."""
        if not self.count[0]:
            return np.zeros_like(self.mean), np.ones_like(self.mean)
        return self.mean.copy(), np.sqrt(self.variance + _VARIANCE_FLOOR)

    def reduce(self, values: Floats) -> Floats:
        """Standardises without clipping."""
        shift, scale = self.shift_and_scale()
        return (values - shift.astype(np.float32)) / scale.astype(np.float32)  # type: ignore[return-value]

    def restore(self, reduced: Floats) -> Floats:
        shift, scale = self.shift_and_scale()
        return reduced * scale.astype(np.float32) + shift.astype(np.float32)


@kernel
def _moments(values: Floats, rows: Integers, mean: Doubles, variance: Doubles) -> None:
    for row in rows:
        for index in range(len(mean)):
            mean[index] += values[row, index]
    for index in range(len(mean)):
        mean[index] /= len(rows)
    for row in rows:
        for index in range(len(mean)):
            deviation = values[row, index] - mean[index]
            variance[index] += deviation * deviation
    for index in range(len(mean)):
        variance[index] /= len(rows)


@kernel
def _standardise(values: Floats, mean: Doubles, variance: Doubles, scale: Doubles, result: Floats) -> None:
    for index in range(len(mean)):
        scale[index] = 1.0 / math.sqrt(variance[index] + _VARIANCE_FLOOR)
    for row in range(len(values)):
        for index in range(len(mean)):
            result[row, index] = min(max((values[row, index] - mean[index]) * scale[index], -CLIP), CLIP)
