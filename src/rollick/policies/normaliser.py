"""Standardising values and observations by running statistics."""

import math

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers, NamedArrays
from rollick.base.device import DeviceArray, is_tensor, like
from rollick.base.group import ALONE, Group
from rollick.kernels.compiler import kernel, prepare
from rollick.policies.moments import CLIP, prepare_moments, summary_of
from rollick.policies.running_statistics import RunningStatistics

_IN_FORMAT_1 = ("count", "mean", "variance", "masked")
_FORMAT_1_VARIANCE_FLOOR = 1e-14
_LEAST_VALUE_DEVIATION = 1e-15
_FLOAT32_RESOLUTION = 1e-7
_LEAST_FIT_SPAN = 0.9
_MOST_FIT_OFFSET = 2.0
_MOST_FIT_MEAN = 3.0


ALWAYS_KEPT = 2
"""In an observation normaliser's `kept`: a column that an imported network has always been given as it is."""


class Normaliser:
    """A shift and a scale for each column. While `count` is 0, it changes nothing."""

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

    def shift_and_scale(self) -> tuple[Doubles, Doubles]:
        """The means and the standard deviations."""
        if not self.count[0]:
            return np.zeros_like(self.mean), np.ones_like(self.mean)
        return self.mean.copy(), np.sqrt(self.variance)


class ValueNormaliser(Normaliser):
    """Goes by the mean and variance of every return seen. Wild rewards are limited before they are summed."""

    def update(self, values: Floats, rows: Integers, group: Group = ALONE) -> None:
        """Adds `values[rows]` of each learner, in float64."""
        if not len(rows):
            return
        mean, new_variance, _ = np.array([summary_of(column, rows) for column in values.T]).T
        total = sum(group.counts(len(rows)))
        self.assign(total, *self.merged(total, *group.moments(len(rows), mean, new_variance)))

    def merged(self, rows: int, mean: DeviceArray, variance: DeviceArray) -> tuple[DeviceArray, DeviceArray]:
        """Its mean and variance after so many more values, by the pairwise update of Chan, Golub and LeVeque (1979)."""
        old_mean = like(self.mean, mean)
        share = rows / (int(self.count[0]) + rows)
        variance = (1 - share) * (like(self.variance, mean) + share * (mean - old_mean) ** 2) + share * variance
        mean = (1 - share) * old_mean + share * mean
        least = (_FLOAT32_RESOLUTION * abs(mean)).clip(min=_LEAST_VALUE_DEVIATION)
        return mean, variance.clip(min=least**2)

    def assign(self, rows: int, mean: Doubles, variance: Doubles) -> None:
        """Takes what `merged` returned."""
        self.count += rows
        self.mean[:] = mean
        self.variance[:] = variance

    def normalise(self, values: Floats) -> Floats:
        """Standardises without clipping."""
        if not self.fitted:
            return values
        shift, scale = self.shift_and_scale()
        return (values - like(shift.astype(np.float32), values)) / like(scale.astype(np.float32), values)  # type: ignore[no-any-return]

    def restore(self, values: Floats) -> Floats:
        if not self.fitted:
            return values
        shift, scale = self.shift_and_scale()
        return values * like(scale.astype(np.float32), values) + like(shift.astype(np.float32), values)  # type: ignore[no-any-return]


class ObservationNormaliser(Normaliser):
    """Goes by robust statistics. A constant is scaled by its own size, so that a small move stays small."""

    keeps_fit_columns = False
    """Whether a column that suits a network as it is stays so, and is only scaled down if it outgrows the clip."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._statistics = RunningStatistics(size)
        self._statistics_count = np.zeros(1, np.int64)
        self._is_kept = np.zeros(size, np.uint8)

    def prepare_kernels(self) -> None:
        prepare_moments()
        prepare(
            _standardise,
            np.zeros((2, 2), np.float32),
            self.mean,
            self.variance,
            self.mean,
            np.zeros((2, 2), np.float32),
        )

    def arrays(self, prefix: str) -> NamedArrays:
        arrays = super().arrays(prefix)
        arrays[f"{prefix}.statistics"] = self._statistics.table
        arrays[f"{prefix}.statistics_count"] = self._statistics_count
        arrays[f"{prefix}.kept"] = self._is_kept
        return arrays

    def _check(self, values: Floats) -> Floats:
        if values.shape[1:] != self.mean.shape:
            raise ValueError(f"values have shape {values.shape}, not [row, {len(self.mean)}]")
        return np.ascontiguousarray(values, np.float32)

    def update(self, values: Floats, rows: Integers, first: Flags | None = None) -> None:
        """Adds `values[rows]`. `first` says which rows of `values` begin an episode."""
        if not len(rows):
            return
        if rows.min() < 0 or rows.max() >= len(values):
            raise IndexError("a row is out of range")
        self._catch_up()
        starts = rows[:0] if first is None else rows[first[rows]]
        is_new = self._statistics.update(self._check(values), rows, starts)
        self.count += len(rows)
        self._statistics_count[:] = self.count
        self._set_scales(is_new, np.ones_like(is_new))

    def refit(self, values: Floats, first: Flags, *, whole_episodes: bool) -> None:
        """Starts again in the columns whose statistics do not fit these rows, which may be from another env."""
        self._catch_up()
        values = self._check(values)
        changed_columns = self._statistics.changed_columns(values, values[first], whole_episodes=whole_episodes)
        if changed_columns.any():
            self._statistics.restart(changed_columns, values, values[first])
            self._set_scales(changed_columns, changed_columns)

    def _catch_up(self) -> None:
        """Format 1, and a learner's server that is not Rollick's, leave only the count, mean and variance."""
        if self._statistics_count[0] != self.count[0]:
            was_constant = self.variance < 2 * _FORMAT_1_VARIANCE_FLOOR
            self._statistics.assume(int(self.count[0]), self.mean, np.where(was_constant, 0.0, self.variance))
            self._statistics_count[:] = self.count

    def _set_scales(self, is_new: Flags, wanted: Flags) -> None:
        moments = self._statistics.moments
        is_constant = moments.is_constant() | (moments.variance == 0)
        size = np.abs(moments.mean)
        mean = moments.mean
        deviation = np.where(is_constant, np.where(size > 0, size, 1.0), np.sqrt(moments.variance))

        reach = np.maximum(-moments.low, moments.high)
        if is_new.any():
            # As a flag or a cosine is. Early play may show only a part of its range.
            is_up_to_one = (np.abs(moments.high - 1) < 1e-3) & (moments.low < 0.9)
            is_centred = size <= _MOST_FIT_OFFSET * deviation
            is_spread = moments.high - moments.low >= _LEAST_FIT_SPAN
            is_small = (size <= _MOST_FIT_MEAN) & (reach <= CLIP)
            is_fit = is_small & (is_up_to_one | is_constant | (is_centred & is_spread))
            np.copyto(self._is_kept, is_fit & self.keeps_fit_columns, where=is_new & (self._is_kept != ALWAYS_KEPT))
        if self._is_kept.any():
            mean = np.where(self._is_kept, 0.0, mean)
            deviation = np.where(self._is_kept, np.maximum(reach / CLIP, 1.0), deviation)
        np.copyto(self.mean, mean, where=wanted)
        np.copyto(self.variance, deviation**2, where=wanted)

    def standardise(self, values: Floats) -> Floats:
        if not self.count[0]:
            return values
        if is_tensor(values):  # from a buffer on a device, where they stay
            scaled = (values - like(self.mean, values)) * like(1 / np.sqrt(self.variance), values)
            return scaled.clip(-CLIP, CLIP).float()  # type: ignore[no-any-return]
        result = np.empty(values.shape, np.float32)
        _standardise(self._check(values), self.mean, self.variance, np.empty(len(self.mean)), result)
        return result


def from_format_1(stored: NamedArrays, like: NamedArrays) -> NamedArrays:
    """Arrays of format 1, with the statistics that `like` has. Those that it lacked have seen nothing."""
    variances = [name for name in like if name.endswith(".variance") and name in stored]
    added = {name: np.zeros_like(like[name]) for name in like if name.rpartition(".")[2] not in _IN_FORMAT_1}
    return added | stored | {name: stored[name] + _FORMAT_1_VARIANCE_FLOOR for name in variances}


@kernel
def _standardise(values: Floats, mean: Doubles, variance: Doubles, scale: Doubles, result: Floats) -> None:
    for index in range(len(mean)):
        scale[index] = 1.0 / math.sqrt(variance[index])
    for row in range(len(values)):
        for index in range(len(mean)):
            result[row, index] = min(max((values[row, index] - mean[index]) * scale[index], -CLIP), CLIP)
