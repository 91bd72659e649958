"""The magnitudes of a policy's rewards, from which outliers are detected and values get their scale.

A rare large reward may be the whole point of a task, so it is clipped only until it has recurred.
"""

import logging

import numpy as np
from numpy.typing import NDArray

from rollick.base.arrays import Doubles, Flags, Floats, Integers, NamedArrays
from rollick.base.device import is_tensor, namespace
from rollick.kernels.compiler import kernel, prepare

_MIN_EXPONENT = -149
_SIZES = np.concatenate([[0.0], 2.0 ** np.arange(_MIN_EXPONENT + 1, 129)])
"""Each bin holds the rewards from half its size up to that size. The first holds the zeros."""
_LARGE = 32.0
_RECURRENCES = 20
_END_RECURRENCES = 3  # a goal or a crash ends its episode
_OUTLIER = 4096.0
_OUTLIER_END_RECURRENCES = 10
_OUTLIER_SHARE = 0.005
_OTHER_SCALE = 8.0


class RewardStatistics:
    """A histogram of magnitudes, so those of several threads or learners merge by adding."""

    def __init__(self) -> None:
        self._histogram: Integers = np.zeros((2, len(_SIZES)), np.int64)  # of all steps, and of episodes' last
        self._largest: Doubles = np.zeros(1)
        self.unit: Doubles = np.ones(1)
        """The reward that an off-policy critic counts as 1."""
        self._has_logged = False

    def arrays(self, prefix: str) -> NamedArrays:
        """Live views."""
        arrays = {"histogram": self._histogram, "largest": self._largest, "unit": self.unit}
        return {f"{prefix}.{name}": array for name, array in arrays.items()}

    @property
    def largest(self) -> float:
        """Within a factor of two, the largest magnitude that has recurred. It is 0 until one has."""
        return float(self._largest[0])

    def update(self, rewards: Floats, is_last: Flags) -> None:
        if rewards.shape != is_last.shape:
            raise ValueError("each reward needs a flag")
        bits = np.ascontiguousarray(rewards, np.float32).view(np.int32)
        if _SIZES[_count(bits, np.ascontiguousarray(is_last, bool), self._histogram)] > self.largest:
            self._largest[0] = self._largest_recurring()

    def prepare_kernels(self) -> None:
        prepare(_count, np.zeros(2, np.int32), np.zeros(2, bool), self._histogram)

    def _largest_recurring(self) -> float:
        steps, episodes = self._histogram.sum(axis=1)
        at_least, last_at_least = _at_least(self._histogram)
        is_common = at_least >= max(_RECURRENCES, _OUTLIER_SHARE * steps)
        is_common |= last_at_least >= max(_OUTLIER_END_RECURRENCES, _OUTLIER_SHARE * episodes)
        largest = max(self.largest, float(_SIZES[is_common].max(initial=0.0)))

        # With nothing to compare them with, sparse rewards of any size are taken as they come.
        is_outlier = _OUTLIER * max(largest, 1.0) < _SIZES if largest else np.zeros(len(_SIZES), bool)
        at_least, last_at_least = _at_least(self._histogram * ~is_outlier)
        has_recurred = at_least >= _RECURRENCES
        has_recurred |= last_at_least >= max(_END_RECURRENCES, _OUTLIER_SHARE * episodes)
        return max(largest, float(_SIZES[has_recurred].max(initial=0.0)))

    def limit(self, rewards: Floats, steps: int = 1) -> Floats:
        """Clips the rewards that are far larger than any that has recurred. Each is a sum over `steps` steps."""
        largest = steps * (self.largest or 1.0)
        threshold = _OUTLIER * max(largest, 1.0)
        magnitudes = abs(rewards)
        if is_tensor(rewards):  # from a buffer on a device, which the host does not wait for
            limits = namespace(rewards).where(magnitudes > threshold, largest, _LARGE * largest)
            return rewards.clip(-limits, limits)
        peak = float(magnitudes.max(initial=0.0))
        if peak <= _LARGE * largest:
            return rewards
        if peak > threshold and self.largest and not self._has_logged:
            self._has_logged = True
            logging.getLogger("rollick").info(
                "A reward of size %.3g is far beyond all others, so it is limited as a glitch for as long as its like "
                "are rare. Scores still count it. To learn from it in full, set algo.reward.clip=null.",
                peak,
            )
        limits = np.where(magnitudes > threshold, largest, _LARGE * largest)
        return np.clip(rewards, -limits, limits).astype(np.float32)

    def typical(self) -> float:
        """The root mean square of those that are not zero."""
        counts = self._histogram[0, 1:]
        squares = np.minimum(_SIZES[1:], self.largest) ** 2
        return float(np.sqrt(counts @ squares / max(counts.sum(), 1)))

    def fits(self, rewards: Floats, is_last: Flags) -> bool:
        """Whether these rewards may be on the scale of the earlier ones, or too little is known to tell."""
        new = RewardStatistics()
        new.update(rewards, is_last)
        if not new.largest or not self.largest:
            return True
        at_most = self._histogram[0, 1:].cumsum()
        median = _SIZES[1 + np.searchsorted(at_most, at_most[-1] / 2)]
        return bool(median / _OTHER_SCALE < new.largest and new.typical() < _OTHER_SCALE * self.largest)

    def forget(self) -> None:
        self._histogram[:] = 0
        self._largest[:] = 0.0


@kernel
def _count(rewards: NDArray[np.int32], is_last: Flags, histogram: Integers) -> int:
    """Takes the rewards' bits, and returns the highest bin. Bins go by the exponent that `frexp` gives."""
    highest = 0
    for index in range(len(rewards)):
        bits = rewards[index] & 0x7FFFFFFF
        size = (bits >> 23) + 23
        if size == 23:  # zero, or a denormal number
            size = 0
            while bits >> size:
                size += 1
        elif size == histogram.shape[1]:  # not finite, which `frexp` gives the exponent 0
            size = -_MIN_EXPONENT
        histogram[0, size] += 1
        histogram[1, size] += is_last[index]
        highest = size if size > highest else highest
    return highest


def _at_least(histogram: Integers) -> Integers:
    """For each bin, the rewards in it and in all above it."""
    return histogram[:, ::-1].cumsum(axis=1)[:, ::-1]
