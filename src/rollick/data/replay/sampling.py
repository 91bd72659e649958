"""Samples n-step transitions from the replay buffer's ring, and updates their priorities."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.data.replay.ring import NONE, OLDEST, TOTAL, Ring, can_be_sampled, copy, in_stack, set_error, set_priority
from rollick.data.returns import discount_over
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.kernels import sum_tree
from rollick.kernels.compiler import inner, kernel, prepare
from rollick.kernels.random import Streams, uniform


class NStepConfig(NamedTuple):
    """How rewards are shaped and summed."""

    steps: int
    gamma: float
    shift: float
    scale: float
    low: float
    high: float
    log: bool


@inner
def pick(ring: Ring, streams: Streams, index: int, count: int) -> int:
    """A row's number. With priorities, sample `index` of `count` comes from its own stratum of their total."""
    oldest = ring.counts[OLDEST]
    capacity = len(ring.following)
    while True:
        point = uniform(streams, 0)
        if len(ring.priority):
            number = oldest + (sum_tree.find(ring.tree, (index + point) / count) - oldest) % capacity
        else:
            number = oldest + int(point * (ring.counts[TOTAL] - oldest))
        if can_be_sampled(ring, number):
            return int(number)
        set_priority(ring, number % capacity, 0.0)  # its first frames have been overwritten


@inner
def _observe(ring: Ring, slot: int, inputs: Inputs, row: int) -> None:
    copy(ring.rows.observation[slot], inputs.observation[row])
    copy(ring.rows.mask[slot], inputs.mask[row])
    images = ring.frame_edges
    for age in range(ring.frames if len(images) > 1 else 0):
        for image in range(len(images) - 1):
            frame = ring.rows.frame[slot][in_stack(images, 1, image, 0)]
            copy(frame, inputs.pixels[row][in_stack(images, ring.frames, image, age)])
        slot = ring.rows.older_frame[slot] % len(ring.following)


@kernel
def observe_rows(ring: Ring, numbers: Integers, inputs: Inputs) -> None:
    """Fills `inputs` with the observations of these rows."""
    for row in range(len(numbers)):
        _observe(ring, numbers[row] % len(ring.following), inputs, row)


def paths_from(ring: Ring, numbers: Integers, steps: int) -> Integers:
    """[steps + 1, path]: these rows, and those that follow each. Where no row follows, the last is repeated."""
    paths = np.empty((steps + 1, len(numbers)), np.int64)
    paths[0] = numbers
    _follow(ring.following, paths)
    return paths


@kernel
def _follow(following: Integers, paths: Integers) -> None:
    for step in range(1, len(paths)):
        for path in range(paths.shape[1]):
            number = following[paths[step - 1, path] % len(following)]
            paths[step, path] = paths[step - 1, path] if number == NONE else number


def prepare_paths(ring: Ring, like: Inputs) -> None:
    prepare(_follow, ring.following, np.zeros((2, 2), np.int64))
    prepare(observe_rows, ring, ring.following, like)


@inner
def read_transition(ring: Ring, window: NStepConfig, batch: Transitions, row: int) -> None:
    """Fills a row of the batch from its key. A window ends early with its episode, or at its env's newest step."""
    rows = ring.rows
    capacity = len(ring.following)
    slot = batch.key[row] % capacity
    _observe(ring, slot, batch.inputs, row)
    reward = 0.0
    discount = 1.0
    for step in range(window.steps):
        if ring.following[slot] == NONE:
            break
        slot = ring.following[slot] % capacity
        if step == 0:
            copy(rows.action[slot], batch.action[row])
        shaped = (rows.reward[slot] + window.shift) * window.scale
        shaped = min(max(shaped, window.low), window.high)
        reward += discount * (np.log(shaped) if window.log else shaped)
        discount *= discount_over(rows.duration[slot], window.gamma)
    batch.reward[row] = reward
    batch.discount[row] = 0.0 if rows.terminal[slot] else discount
    _observe(ring, slot, batch.following, row)


@kernel
def sample_batch(ring: Ring, window: NStepConfig, streams: Streams, batch: Transitions, beta: float) -> None:
    """The ring must hold a transition. Weights are (1 / probability) ** beta, over the largest of the batch."""
    capacity = len(ring.following)
    count = len(batch.key)
    for row in range(count):
        batch.key[row] = pick(ring, streams, row, count)
        read_transition(ring, window, batch, row)
    if len(ring.priority):
        leaves = ring.tree[len(ring.tree) // 2 :]
        least = np.inf
        for row in range(count):
            least = min(least, leaves[batch.key[row] % capacity])
        for row in range(count):
            batch.weight[row] = (least / leaves[batch.key[row] % capacity]) ** beta


@kernel
def reprioritize(ring: Ring, keys: Integers, errors: Floats) -> None:
    """A row that has been overwritten since it was sampled is skipped."""
    for row in range(len(keys)):
        if ring.counts[OLDEST] <= keys[row] < ring.counts[TOTAL] and can_be_sampled(ring, keys[row]):
            set_error(ring, keys[row] % len(ring.following), errors[row])


@kernel
def restore_priorities(ring: Ring, saved: Floats) -> None:
    """`saved` ends with the newest row's. Rows that it does not reach get the highest."""
    for number in range(ring.counts[OLDEST], ring.counts[TOTAL]):
        slot = number % len(ring.following)
        index = len(saved) + number - ring.counts[TOTAL]
        if ring.following[slot] != NONE:
            set_priority(ring, slot, np.float64(saved[index]) if index >= 0 else ring.highest[0])
