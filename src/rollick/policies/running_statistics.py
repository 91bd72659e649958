"""The statistics of each column of an observation over a run, which start again when the env has changed."""

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.policies.moments import CLIP, LEAST_DEPARTURES, Moments, first_moments, moments_beside

_SHIFT_DEVIATIONS = 3.0
_SHIFT_EPISODES = 10
_SHRUNK = 10.0
_LEAST_ROWS_FOR_SPREAD = 256


class RunningStatistics:
    def __init__(self, size: int) -> None:
        self.table: Doubles = np.zeros((9, size))
        """All its state. The other arrays are views of this."""
        self.moments = Moments(*self.table[:5])
        self._narrowest = self.table[5]  # the least deviation of any batch
        self._usual_low = self.table[6]  # these two stand still while all values lie to one side of them
        self._usual_high = self.table[7]
        self._episodes_apart = self.table[8]  # how many have begun in that time; negative for the low side

    def update(self, values: Floats, rows: Integers, episodes: int) -> Flags:
        """Adds `values[rows]`, among which so many episodes begin. Returns the columns whose scale is new."""
        is_unseen = self.moments.rows == 0
        batch = moments_beside(self.moments, values, rows)
        starts_to_vary = self.moments.is_constant() & (len(rows) - batch.rows >= LEAST_DEPARTURES)
        if (is_new := is_unseen | starts_to_vary).any():
            for array, own in zip(batch, first_moments(values[np.ix_(rows, is_new)]), strict=True):
                array[is_new] = own
            # Beside a long constant past, the smallest move would be many deviations.
            np.minimum(self.moments.rows, len(rows), out=self.moments.rows, where=is_new)

        deviation = np.sqrt(batch.variance)
        self._narrowest[:] = np.where(is_unseen, deviation, np.minimum(self._narrowest, deviation))
        self.table[:5] = self.moments.merged(batch)
        has_shifted = self._follow_shifts(batch, episodes, is_unseen)
        if has_shifted.any():
            self.restart(has_shifted, values[rows])
        has_new_scale: Flags = is_new | has_shifted
        return has_new_scale

    def _follow_shifts(self, batch: Moments, episodes: int, is_unseen: Flags) -> Flags:
        """The columns in which whole episodes, one after another, have kept away from the usual values.

        Better play never does that, since episodes begin as they did before. So the env has changed.
        """
        side = (batch.low > self._usual_high).astype(float) - (batch.high < self._usual_low)
        side[is_unseen | (side * self._episodes_apart < 0)] = 0
        self._episodes_apart[:] = np.where(side != 0, self._episodes_apart + side * episodes, 0)
        self._note_usual(side == 0)
        has_shifted: Flags = np.abs(self._episodes_apart) >= _SHIFT_EPISODES
        return has_shifted

    def _note_usual(self, columns: Flags) -> None:
        reach = _SHIFT_DEVIATIONS * np.sqrt(self.moments.variance)
        np.copyto(self._usual_low, self.moments.mean - reach, where=columns)
        np.copyto(self._usual_high, self.moments.mean + reach, where=columns)

    def restart(self, columns: Flags, values: Floats) -> None:
        """These columns forget their past, and take their statistics from `values`."""
        found = first_moments(values[:, columns])
        self.table[:, columns] = 0.0
        self.table[:5, columns] = found
        self._narrowest[columns] = np.sqrt(found.variance)
        self._note_usual(columns)

    def misfits(self, values: Floats) -> Flags:
        """The columns in which `values` cannot be from the same env: mostly out of range, or much less spread."""
        is_outside = (values < self.moments.low) | (values > self.moments.high)
        misfits: Flags = is_outside.mean(axis=0) > 0.5
        if len(values) >= _LEAST_ROWS_FOR_SPREAD:
            found = first_moments(values)
            misfits |= ~found.is_constant() & (_SHRUNK * np.sqrt(found.variance) < self._narrowest)
        return misfits

    def assume(self, count: int, mean: Doubles, variance: Doubles) -> None:
        """Continues from moments that were gathered elsewhere, and whose range is not known."""
        reach = CLIP * np.sqrt(variance)
        self.table[:] = 0.0
        self.table[:5] = np.full_like(mean, count), mean, variance, mean - reach, mean + reach
        self._note_usual(np.ones(len(mean), bool))
