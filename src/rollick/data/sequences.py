"""Cuts a segment into the sequences that a recurrent network learns along."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.data.segment import Segment


class Packed(NamedTuple):
    """Runs of consecutive rows, longest first, listed by step: every run's first row, then the second, and so on."""

    rows: Integers  # numbered as in `Rows.inputs`
    batch_sizes: Integers  # [step]: how many runs are still going
    state: Floats  # [run, size]: before its first row
    acted: Integers  # the places in `rows` of those to learn from


def acted_in_sequences(segment: Segment) -> Integers:
    """How many rows acted in each sequence. One begins at each stored state, and they are numbered as those lie."""
    starts = np.arange(0, len(segment.rows.last), segment.shape.sequence_length)
    return np.add.reduceat(segment.acted(), starts, dtype=np.int64).reshape(-1)


class Sequences:
    """A sequence is the rows of one column from one stored state to the next.

    A new episode inside it starts a new run from a state of zeros, so no layer needs to reset in mid-run.
    """

    def __init__(self, segment: Segment) -> None:
        first = segment.rows.first
        span = segment.shape.sequence_length
        height, self._columns = first.shape
        times = np.arange(height)[:, None]
        begins = (first | (times % span == 0)) & (times < segment.length)
        column, time = np.nonzero(begins.T)
        is_final = np.append(column[1:] != column[:-1], True)[: len(column)]
        self._lengths = np.where(is_final, segment.length[column], np.roll(time, -1)) - time
        self._starts = time * self._columns + column
        self._sequence = time // span * self._columns + column
        self._states = np.where(first[time, column, None], np.float32(0), segment.state[time // span, column])
        self._has_acted = segment.acted()
        self.filled: Integers = np.unique(self._sequence)
        """The numbers of the sequences that hold rows."""

    def pack(self, sequences: Integers) -> Packed:
        runs = np.flatnonzero(np.isin(self._sequence, sequences))
        runs = runs[np.argsort(-self._lengths[runs], kind="stable")]
        steps = np.arange(self._lengths[runs[0]])[:, None]
        going = steps < self._lengths[runs]
        rows = (self._starts[runs] + steps * self._columns)[going]
        return Packed(rows, going.sum(axis=1), self._states[runs], np.flatnonzero(self._has_acted.take(rows)))
