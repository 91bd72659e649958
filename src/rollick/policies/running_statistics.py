"""The running statistics of each column of an observation, which restart when the env has changed.

A better policy visits other states, but its episodes begin as before. So a change of the env is detected from episodes'
first observations, which are called starts here.
"""

import numpy as np

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.policies.moments import CLIP, LEAST_DEPARTURES, Moments, initial_moments, robust_moments

_JUMP_DEVIATIONS = 3.0
_JUMP_EPISODES = 10
_MIN_JUMP_BATCHES = 4
_MAX_JUMP_BATCHES = 12
_MOVED_DEVIATIONS = 2.0
_STANDARD_ERRORS = 4.0
_SHRINK_FACTOR = 5.0
_MIN_STARTS_FOR_SPREAD = 4


class RunningStatistics:
    def __init__(self, size: int) -> None:
        self.table: Doubles = np.zeros((19, size))
        """All its state. The other arrays are views of this."""
        self.moments = Moments(*self.table[:6])
        self._starts = Moments(*self.table[6:12])
        self._first_start = self.table[12]  # the mean and deviation of the first batch's starts
        self._first_start_deviation = self.table[13]
        self._usual_mean = self.table[14]  # those of `moments`, from before any shift that is under way
        self._usual_deviation = self.table[15]
        self._unusual_batches = self.table[16]  # since those were noted
        self._level = self.table[17]  # to which the values may have jumped
        self._episodes_at_level = self.table[18]  # that have begun since the jump

    def update(self, values: Floats, rows: Integers, starts: Integers) -> Flags:
        """Adds `values[rows]`, among which the rows `starts` begin episodes. Returns the columns with a new scale."""
        is_unseen: Flags = self.moments.rows == 0
        if is_unseen.all():
            self.restart(is_unseen, values[rows], values[starts])
            return is_unseen
        batch = robust_moments(self.moments, values, rows)
        begins_to_vary: Flags = self.moments.is_constant() & (len(rows) - batch.rows >= LEAST_DEPARTURES)
        if begins_to_vary.any():
            for array, fresh in zip(batch, initial_moments(values[np.ix_(rows, begins_to_vary)]), strict=True):
                array[begins_to_vary] = fresh
            # Beside a long constant past, the smallest move would be many deviations.
            np.minimum(self.moments.rows, len(rows), out=self.moments.rows, where=begins_to_vary)

        self.table[:6] = self.moments.merged(batch)
        has_jumped = self._has_jumped(batch, values, rows, starts)
        is_usual = np.abs(batch.mean - self._usual_mean) <= self._usual_deviation
        self._unusual_batches += 1
        is_usual |= (self._unusual_batches > _MAX_JUMP_BATCHES) & (self._episodes_at_level == 0)  # it is a drift
        self._note_usual(is_usual, robust_moments(self.moments, values, starts))
        if has_jumped.any():
            self.restart(has_jumped, values[rows], values[starts])
        return begins_to_vary | has_jumped

    def _has_jumped(self, batch: Moments, values: Floats, rows: Integers, starts: Integers) -> Flags:
        """The columns in which whole episodes, one after another, have kept to one level far from the usual one."""
        reach = _JUMP_DEVIATIONS * self._usual_deviation
        is_apart: Flags = (batch.low > self._usual_mean + reach) | (batch.high < self._usual_mean - reach)
        self._episodes_at_level[~is_apart] = 0
        if not is_apart.any():
            return is_apart

        level = initial_moments(values[np.ix_(rows, is_apart)])
        # A ramp does not stay, and a constant may be the flag of a regime.
        has_stayed = np.abs(level.mean - self._level[is_apart]) <= np.sqrt(level.variance)
        has_stayed &= ~level.is_constant()
        self._level[is_apart] = np.where(has_stayed, self._level[is_apart], level.mean)
        episodes = min(len(starts), _JUMP_EPISODES / _MIN_JUMP_BATCHES)
        self._episodes_at_level[is_apart] = has_stayed * (self._episodes_at_level[is_apart] + episodes)
        if not len(starts):
            return np.zeros_like(is_apart)
        starts_have_moved = np.abs(np.median(values[starts], axis=0) - self._starts.mean) > reach
        starts_have_moved |= self._starts.rows == 0
        has_jumped: Flags = starts_have_moved & (self._episodes_at_level >= _JUMP_EPISODES)
        return has_jumped

    def _note_usual(self, columns: Flags, starts: Moments) -> None:
        self._unusual_batches[columns] = 0
        np.copyto(self._usual_mean, self.moments.mean, where=columns)
        np.copyto(self._usual_deviation, np.sqrt(self.moments.variance), where=columns)
        np.copyto(self.table[6:12], self._starts.merged(starts), where=columns)

    def restart(self, columns: Flags, values: Floats, starts: Floats) -> None:
        """These columns forget their past, and take their statistics from `values` and `starts`."""
        self.table[:, columns] = 0.0
        self.table[:6, columns] = initial_moments(values[:, columns])
        self._note_usual(columns, robust_moments(self.moments, starts, np.arange(len(starts))))
        self._first_start[columns] = self._starts.mean[columns]
        self._first_start_deviation[columns] = np.sqrt(self._starts.variance[columns])

    def changed_columns(self, values: Floats, starts: Floats, *, whole_episodes: bool) -> Flags:
        """The columns in which the first observations of another run, and its starts, cannot be from the same env."""
        is_outside = (values < self.moments.low) | (values > self.moments.high)
        changed_columns: Flags = is_outside.mean(axis=0) > 0.5
        batch = initial_moments(values)
        new = robust_moments(batch, starts, np.arange(len(starts)))
        changed_columns |= self._have_other_starts(batch, new) & (self._starts.rows > 0) & (new.rows > 0)
        if whole_episodes:  # this serves statistics that know no starts: those of recorded data, and of format 1
            reach = _MOVED_DEVIATIONS * np.sqrt(self.moments.variance)
            shifts = np.array([batch.mean, new.mean]) - self.moments.mean
            changed_columns |= (self._starts.rows == 0) & ((shifts > reach).all(axis=0) | (shifts < -reach).all(axis=0))
        return changed_columns

    def _have_other_starts(self, batch: Moments, new: Moments) -> Flags:
        """`new` are the moments of the starts, and `batch` those of all observations, which must confirm it."""
        deviation = np.sqrt(self.moments.variance)
        start_deviation = np.sqrt(self._starts.variance)
        error = _STANDARD_ERRORS * start_deviation / np.sqrt(np.maximum(new.rows, 1))
        # An env that plays its data in order begins as it did in the first batch, and not as it does on average.
        distance = np.minimum(np.abs(new.mean - self._starts.mean), np.abs(new.mean - self._first_start))
        has_moved = (distance > np.maximum(error, deviation)) & (np.abs(batch.mean - self.moments.mean) > deviation)
        has_shrunk = _SHRINK_FACTOR * np.sqrt(new.variance) < np.minimum(start_deviation, self._first_start_deviation)
        has_shrunk &= (new.rows >= _MIN_STARTS_FOR_SPREAD) & ~new.is_constant()
        has_shrunk &= _SHRINK_FACTOR * np.sqrt(batch.variance) < deviation
        have_changed: Flags = has_moved | has_shrunk
        return have_changed

    def assume(self, count: int, mean: Doubles, variance: Doubles) -> None:
        """Continues from moments that were gathered elsewhere, and whose range and starts are not known."""
        deviation = np.sqrt(variance)
        self.table[:] = 0.0
        self.table[:5] = np.full_like(mean, count), mean, variance, mean - CLIP * deviation, mean + CLIP * deviation
        self._usual_mean[:] = mean
        self._usual_deviation[:] = deviation
