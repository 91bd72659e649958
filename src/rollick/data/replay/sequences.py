"""Replay for recurrent networks, with stored states and burn-in (Kapturowski et al., 2019).

Every row keeps its state, so a sequence may start anywhere. It lies within one episode, and sequences are drawn until
they hold a minibatch of transitions. So every row of a loss is a real one, however short the episodes are. Only the
layers up to the recurrent one run on padding, to the length of the longest sequence.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Integers
from rollick.base.errors import InputError
from rollick.data.histories import History, RecurrentInputs, state_before
from rollick.data.replay import sampling
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.replay.ring import NONE, OLDEST, Ring, can_be_sampled
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.kernels.compiler import bind, inner, kernel
from rollick.kernels.random import Streams, uniform


class _Drawn(NamedTuple):
    """The latest batch's sequences. Their transitions lie in the batch one sequence after another."""

    sequences: Integers  # [1]: how many entries of the others count
    lengths: Integers
    burn_in_starts: Integers  # the numbers of rows
    burn_in_lengths: Integers


class SequenceBuffer(ReplayBuffer):
    """Its batches' `inputs` and `following` are `RecurrentInputs`."""

    def __init__(self, setup: Any, state_size: int, sequence_length: int, burn_in: int, **settings: Any) -> None:
        self._state_size = state_size
        super().__init__(setup, **settings)
        self._spaces = setup.spaces
        minibatch = len(self._batch.key)
        if sequence_length > minibatch:
            raise InputError(
                f"algo.sequence_length is {sequence_length:,}, but algo.minibatch counts transitions, and is only "
                f"{minibatch:,}. Raise that to several times the length."
            )
        self._drawn = _Drawn(np.zeros(1, np.int64), *np.zeros((3, minibatch), np.int64))
        fixed = self._ring, self._window, self._streams, self._batch, self._drawn, sequence_length, burn_in
        self._draw = bind(_sample_sequences, *fixed, like=(1.0,))
        sampling.prepare_paths(self._ring, self._batch.inputs)

    def _store(self, segment: Segment, latest: Integers) -> None:
        rows = segment.rows
        observation = np.concatenate([rows.observation, state_before(rows.first, segment.state)], axis=2)
        super()._store(dataclasses.replace(segment, rows=rows._replace(observation=observation)), latest)

    def sample(self) -> Transitions:
        batch = super().sample()
        count = self._drawn.sequences[0]
        lengths, burn_in_starts, burn_in_lengths = (array[:count].copy() for array in self._drawn[1:])
        offsets = lengths.cumsum() - lengths
        sequence = np.repeat(np.arange(count), lengths)
        step = np.arange(len(sequence)) - offsets[sequence]

        paths = sampling.paths_from(self._ring, batch.key[offsets], step.max() + self._window.steps)
        final_steps = np.count_nonzero(paths[1:] != paths[:-1], axis=0)
        following_step = np.minimum(step + self._window.steps, final_steps[sequence])
        steps = self._observations(paths[: following_step.max() + 1])
        burn_in = self._observations(sampling.paths_from(self._ring, burn_in_starts, burn_in_lengths.max())[:-1])
        state = self._ring.rows.observation[burn_in_starts % self._config.size, -self._state_size :]

        def history_up_to(step: Integers) -> History:
            needed = steps.take(slice((step.max() + 1) * count))
            return History(state, burn_in, burn_in_lengths, needed, step * count + sequence)

        inputs = RecurrentInputs(batch.inputs, history_up_to(step))
        following = RecurrentInputs(batch.following, history_up_to(following_step))
        return batch._replace(inputs=inputs, following=following)

    def _observations(self, paths: Integers) -> Inputs:
        inputs: Inputs = self._spaces.blank_inputs(paths.size)
        sampling.observe_rows(self._ring, paths.ravel(), inputs)
        return inputs


@inner
def _walk_back(ring: Ring, number: int, most: int) -> tuple[int, int]:
    """The row so many steps earlier in its episode, or else the earliest that is left; and the steps taken."""
    for steps in range(most):
        earlier = ring.rows.previous[number % len(ring.following)]
        if earlier < ring.counts[OLDEST] or not can_be_sampled(ring, earlier):
            return number, steps
        number = earlier
    return number, most


@inner
def _pick_sequence(ring: Ring, streams: Streams, most: int) -> tuple[int, int]:
    """The first row and the length of a window of `most` steps, cut to its episode.

    A window is laid at random over a drawn row, which finds a long one more often than one that is cut. Keeping it with
    the chance 1 / length undoes that. Every row is then in as many windows as any other.
    """
    capacity = len(ring.following)
    while True:
        number = sampling.pick(ring, streams, 0, 1)
        before = int(uniform(streams, 0) * most)
        longest_kept = int(1 / (1 - uniform(streams, 0)))
        start, length = _walk_back(ring, number, min(before, longest_kept))
        length += 1
        for _ in range(min(most - 1 - before, longest_kept)):
            number = ring.following[number % capacity]
            if ring.following[number % capacity] == NONE:
                break
            length += 1
        if length <= longest_kept:
            return start, length


@kernel
def _sample_sequences(
    ring: Ring,
    window: sampling.NStepConfig,
    streams: Streams,
    batch: Transitions,
    drawn: _Drawn,
    sequence_length: int,
    burn_in: int,
    beta: float,
) -> None:
    """With priorities, a sequence's chance is the mean of its rows', and they share the weight that corrects for it."""
    capacity = len(ring.following)
    leaves = ring.tree[len(ring.tree) // 2 :]
    filled = sequence = 0
    least = np.inf
    while filled < len(batch.key):
        number, length = _pick_sequence(ring, streams, sequence_length)
        drawn.burn_in_starts[sequence], drawn.burn_in_lengths[sequence] = _walk_back(ring, number, burn_in)
        stop = min(filled + length, len(batch.key))
        chance = 0.0
        for row in range(filled, filled + length):
            if row < stop:
                batch.key[row] = number
                sampling.read_transition(ring, window, batch, row)
            chance += (leaves[number % capacity] if len(ring.priority) else 1.0) / length
            number = ring.following[number % capacity]
        for row in range(filled, stop):
            batch.weight[row] = chance
        least = min(least, batch.weight[filled])
        drawn.lengths[sequence] = stop - filled
        filled = stop
        sequence += 1
    drawn.sequences[0] = sequence
    for row in range(len(batch.key)):
        batch.weight[row] = (least / batch.weight[row]) ** beta
