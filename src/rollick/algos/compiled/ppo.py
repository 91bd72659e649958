"""The loss of `algos/ppo.py` with its derivative, fused with the network's passes.

It has a routine for the actor's outputs and one for the critic's, which each get a block of rows at a time.
A name such as `by_log_prob` is the loss's gradient by that value.
"""

from typing import NamedTuple

import numpy as np

from rollick.algos.compiled import densities
from rollick.algos.on_policy import MAX_LOG_RATIO, Batch, Coefficients
from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros
from rollick.data.segment import Segment
from rollick.data.sequences import acted_in_sequences
from rollick.data.spaces import Inputs
from rollick.kernels import functions
from rollick.kernels.blocks import MAX_BLOCK_ROWS
from rollick.kernels.compiler import kernel, prepare, reduction
from rollick.kernels.program import Slot
from rollick.kernels.routines import Routine, array_at, vectorised_routine
from rollick.kernels.thread_pool import MAX_TASKS
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.compiled.passes import Fused, shard_count
from rollick.networks.compiled.updater import CompiledUpdater
from rollick.networks.updater import AdamConfig, Loss, Metrics

_TERMS = ("policy_loss", "value_loss", "entropy", "kl", "bounds_loss", "clip_fraction")
_POLICY, _VALUE, _ENTROPY, _KL, _BOUNDS, _CLIPPED = range(len(_TERMS))
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)


class _Workspace(NamedTuple):
    share: Floats  # one over the count of the minibatch's rows, as one value
    sums: Doubles  # [task, term], and a last row for their total
    scratch: Floats  # [thread, line, row]


class ShardedUpdater(CompiledUpdater):
    def __init__(
        self,
        network: CompiledNetwork,
        loss: Loss,
        optimizer: AdamConfig,
        minibatch: int,
        steps: int,
        soft_bounds: Floats,
    ) -> None:
        """`steps` is the length of a sequence."""
        super().__init__(network, loss, optimizer, None, shard_count(network.spec, minibatch))
        spaces = network.spec.spaces
        scratch = aligned_zeros((network.model.threads.size, 9, MAX_BLOCK_ROWS))
        self._work = _Workspace(np.ones(1, np.float32), aligned_zeros((MAX_TASKS + 1, 8), np.float64), scratch)
        discrete = spaces.actions.edges if spaces.actions.elements else None
        box = (network.log_std, soft_bounds) if spaces.actions.box_size else None
        self._fixed = self._work, discrete, box
        matrix = np.zeros((0, 0), np.float32)
        blank = Batch(spaces.blank_inputs(0), matrix, matrix.ravel(), matrix.ravel(), matrix, matrix)
        self._actor_loss = Routine(_actor_gradient, *self._fixed, blank, Coefficients(*[0.0] * 6))
        self._critic_loss = Routine(_critic_gradient, self._work, blank, Coefficients(*[0.0] * 6))
        losses = {"actor": self._actor_loss, "critic": self._critic_loss}
        self._pass = Fused(network.model, losses, -(-minibatch // steps), steps, self._adam.shards)
        self._acted_counts: Integers = np.zeros(0, np.int64)
        prepare(_count_rows, self._acted_counts, 0, self._acted_counts, self._work.share)
        prepare(_take_means, self._work.sums, 0, 0)

    def load(self, batch: Batch, coefficients: Coefficients, segment: Segment | None = None) -> None:
        """A recurrent network needs the batch's segment."""
        spaces = self.network.spec.spaces
        rows = len(batch.action)
        widths = spaces.observation_size, spaces.pixel_size, spaces.choices if batch.inputs.mask.size else 0
        values = (rows, self.network.spec.widths["critic"])
        shapes = [*((rows, width) for width in (*widths, spaces.action_size)), (rows,), (rows,), values, values]
        if [np.shape(array) for array in (*batch.inputs, *batch[1:])] != shapes:
            raise ValueError(f"a batch must have the shapes {shapes}")
        chosen = batch.action[:, : spaces.actions.elements]
        if not ((chosen >= 0) & (chosen < np.diff(spaces.actions.edges).astype(np.float32))).all():
            raise ValueError("a batch holds an action outside the action space")
        inputs = Inputs._make(map(np.ascontiguousarray, batch.inputs, (np.float32, np.uint8, bool)))
        batch = Batch(inputs, *(np.ascontiguousarray(array, np.float32) for array in batch[1:]))
        self._coefficients = Coefficients(*map(float, coefficients))
        self._actor_loss.refix(*self._fixed, batch, self._coefficients)
        self._critic_loss.refix(self._work, batch, self._coefficients)
        self._pass.point(Slot.VALUES, inputs.observation)
        self._pass.point(Slot.PIXELS, inputs.pixels)
        self._pick_count = rows
        if self.network.state_size:
            assert segment is not None
            self._acted = segment.acted()
            self._acted_counts = acted_in_sequences(segment)
            self._pick_count = len(self._acted_counts)
            self._pass.point_to_sequences(segment.rows.first, segment.state, rows)
            self._pass.point(Slot.ACTED, self._acted)

    def compute_gradients_of(self, picks: Integers) -> Metrics:
        """As `compute_gradients`, for some rows or sequences of the batch that was loaded."""
        picks = np.ascontiguousarray(picks, np.int64)
        rows = _count_rows(picks, self._pick_count, self._acted_counts, self._work.share)
        tasks, shards = self._pass.run(picks)
        policy, value, entropy, kl, bounds, _ = terms = _take_means(self._work.sums, tasks, rows)
        weight = self._coefficients
        loss = policy + weight.value * value - weight.entropy * entropy + weight.kl * kl + weight.bounds * bounds
        return self._with_norm(dict(zip(_TERMS, terms, strict=True), loss=loss), rows, shards)


@kernel
def _count_rows(picks: Integers, limit: int, acted_counts: Integers, share: Floats) -> int:
    """With no `acted_counts`, each pick is one row."""
    is_outside = False
    for index in range(len(picks)):
        is_outside |= (picks[index] < 0) | (picks[index] >= limit)
    if is_outside:
        raise IndexError("a minibatch picks a row outside the batch")
    rows = len(picks)
    for index in range(len(picks) if len(acted_counts) else 0):
        rows += acted_counts[picks[index]] - 1
    if not rows:
        raise IndexError("a minibatch is empty")
    share[0] = 1 / rows
    return rows


@kernel
def _take_means(sums: Doubles, tasks: int, rows: int) -> tuple[float, ...]:
    """Leaves the sums at zero."""
    total = sums[MAX_TASKS]
    for term in range(len(total)):
        total[term] = 0.0
        for task in range(tasks):
            total[term] += sums[task, term]
            sums[task, term] = 0.0
        total[term] /= rows
    return total[_POLICY], total[_VALUE], total[_ENTROPY], total[_KL], total[_BOUNDS], total[_CLIPPED]


@reduction
def _total(values: Floats, count: int) -> float:
    result = np.float32(0)
    for row in range(count):
        result += values[row]
    return float(result)


@vectorised_routine
def _actor_gradient(
    task: int,
    thread: int,
    count: int,
    picks: int,
    block: int,
    stride: int,
    gradients: int,
    accumulate: int,
    work: _Workspace,
    edges: Integers | None,
    box: tuple[Floats, Floats] | None,
    batch: Batch,
    weight: Coefficients,
) -> None:
    """`box` has `log_std` and the soft bounds. Numba drops the code for an argument that is None."""
    rows = array_at(picks, np.int64, (count,))
    scratch = work.scratch[thread]
    sums = work.sums[task]
    share = work.share[0]
    log_prob, entropy, advantage, by_log_prob = scratch[0], scratch[1], scratch[2], scratch[3]
    surrogate, divergence, clipped = scratch[4], scratch[5], scratch[6]
    for row in range(count):
        log_prob[row] = entropy[row] = _ZERO
    elements = choices = 0
    if edges is not None:
        elements, choices = len(edges) - 1, edges[-1]
        if batch.inputs.mask.shape[1]:
            densities.apply_masks(array_at(block, np.float32, (choices, stride)), batch.inputs.mask, rows)
        for element in range(elements):
            logits = array_at(
                block + 4 * edges[element] * stride, np.float32, (edges[element + 1] - edges[element], stride)
            )
            densities.categorical_density(logits, batch.action[:, element], rows, log_prob, entropy, scratch[7:])
    if box is not None:
        for index in range(len(box[0])):
            means = array_at(block + 4 * (choices + index) * stride, np.float32, (stride,))
            densities.gaussian_density(means, box[0][index], batch.action[:, elements + index], rows, log_prob, entropy)

    for row in range(count):
        log_prob[row] -= batch.log_prob[rows[row]]
        advantage[row] = batch.advantage[rows[row]]
    low, high = np.float32(1 - weight.clip), np.float32(1 + weight.clip)
    kl_weight = np.float32(weight.kl)
    for row in range(count):
        capped = log_prob[row] > np.float32(MAX_LOG_RATIO)
        log_ratio = np.float32(MAX_LOG_RATIO) if capped else log_prob[row]
        ratio = functions.exp(log_ratio)
        clipped_ratio = low if ratio < low else high if ratio > high else ratio
        gain, clipped_gain = ratio * advantage[row], clipped_ratio * advantage[row]
        surrogate[row] = clipped_gain if clipped_gain < gain else gain
        divergence[row] = ratio - _ONE - log_ratio
        clipped[row] = _ONE if clipped_ratio != ratio else _ZERO
        derivative = kl_weight * (ratio - _ONE) - (_ZERO if clipped_gain < gain else gain)
        by_log_prob[row] = _ZERO if capped else derivative * share
    sums[_POLICY] -= _total(surrogate, count)
    sums[_ENTROPY] += _total(entropy, count)
    sums[_KL] += _total(divergence, count)
    sums[_CLIPPED] += _total(clipped, count)
    by_entropy = np.float32(-weight.entropy * share)
    if edges is not None:
        for element in range(elements):
            logits = array_at(
                block + 4 * edges[element] * stride, np.float32, (edges[element + 1] - edges[element], stride)
            )
            densities.categorical_gradient(logits, batch.action[:, element], rows, by_log_prob, by_entropy, entropy)
    if box is not None:
        log_std, soft_bounds = box
        by_log_std = array_at(gradients, np.float32, (len(log_std),))
        by_bounds = np.float32(weight.bounds * share)
        for index in range(len(log_std)):
            means = array_at(block + 4 * (choices + index) * stride, np.float32, (stride,))
            precision = functions.exp(-log_std[index])
            actions = batch.action[:, elements + index]
            gradient, beyond = densities.gaussian_gradient(
                means, precision, actions, rows, by_log_prob, soft_bounds[index], by_bounds
            )
            by_log_std[index] = (by_log_std[index] if accumulate else _ZERO) + gradient + by_entropy * count
            sums[_BOUNDS] += beyond


@vectorised_routine
def _critic_gradient(
    task: int,
    thread: int,
    count: int,
    picks: int,
    block: int,
    stride: int,
    _gradients: int,
    _accumulate: int,
    work: _Workspace,
    batch: Batch,
    weight: Coefficients,
) -> None:
    rows = array_at(picks, np.int64, (count,))
    old, target, loss = work.scratch[thread, 0], work.scratch[thread, 1], work.scratch[thread, 2]
    limit = np.float32(weight.value_clip)
    scale = _TWO * np.float32(weight.value * work.share[0])
    for head in range(batch.value.shape[1]):
        values = array_at(block + 4 * head * stride, np.float32, (stride,))
        for row in range(count):
            old[row] = batch.value[rows[row], head]
            target[row] = batch.target[rows[row], head]
        for row in range(count):
            move = values[row] - old[row]
            error = values[row] - target[row]
            clipped_error = old[row] + (limit if move > 0 else -limit) - target[row]
            is_clipped = (abs(move) > limit) & (abs(clipped_error) > abs(error))
            loss[row] = clipped_error * clipped_error if is_clipped else error * error
            values[row] = _ZERO if is_clipped else scale * error
        work.sums[task, _VALUE] += _total(loss, count)
