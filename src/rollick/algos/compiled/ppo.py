"""The loss of `algos/ppo.py` with its derivative, fused with the network's passes.

A task takes one branch of the network and one shard of the minibatch. For each block of rows it runs the forward
pass, the loss's derivative and the backward pass, while the block's activations are still in the cache.
A branch is the actor's MLP or the critic's. A name such as `by_log_prob` is the loss's gradient by that value.
"""

from typing import NamedTuple

import numpy as np

from rollick.algos.compiled import densities
from rollick.algos.on_policy import MAX_LOG_RATIO, Batch, Coefficients
from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros
from rollick.data.spaces import Inputs
from rollick.kernels import adam, functions, mlp, thread_pool
from rollick.kernels.compiler import bind, inner, kernel
from rollick.kernels.mlp_layout import BLOCK_ROWS, Mlp, shard_count, step_at
from rollick.kernels.norm_and_skip import total
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.compiled.updater import CompiledUpdater
from rollick.networks.updater import AdamConfig, Loss, Metrics

_TERMS = ("policy_loss", "value_loss", "entropy", "kl", "bounds_loss", "clip_fraction")
_POLICY, _VALUE, _ENTROPY, _KL, _BOUNDS, _CLIPPED = range(len(_TERMS))
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)


class _Workspace(NamedTuple):
    edges: Integers
    value_output: int  # where the values start among the last branch's outputs
    soft_bounds: Floats
    gradients: Floats  # [shard, parameter]
    sums: Doubles  # [task, term]
    squares: Doubles
    terms: Doubles


class ShardedUpdater(CompiledUpdater):
    def __init__(
        self, network: CompiledNetwork, loss: Loss, optimizer: AdamConfig, minibatch: int, soft_bounds: Floats
    ) -> None:
        super().__init__(network, loss, optimizer, None, shard_count(minibatch, network.spec.cost().parameters))
        self._work = _Workspace(
            edges=network.spec.spaces.actions.edges,
            value_output=network.output_places["critic"].outputs.start,
            soft_bounds=soft_bounds,
            gradients=self._shards,
            sums=aligned_zeros((thread_pool.MAX_TASKS, 8), np.float64),
            squares=np.zeros(thread_pool.MAX_TASKS),
            terms=np.zeros(len(_TERMS)),
        )
        matrix = np.zeros((2, 2), np.float32)
        inputs = Inputs(matrix, np.zeros((2, 2), np.uint8), np.zeros((2, 2), bool))
        like = Batch(inputs, matrix, matrix[0], matrix[0], matrix, matrix), Coefficients(*[0.0] * 6), np.arange(2)
        self._minibatch_gradient = bind(_minibatch_gradient, network.mlp, self._work, like=like)

    def load(self, batch: Batch, coefficients: Coefficients) -> None:
        spaces = self.network.spec.spaces
        rows = len(batch.action)
        widths = spaces.observation_size, 0, spaces.choices if batch.inputs.mask.size else 0, spaces.action_size
        values = (rows, self.network.spec.widths["critic"])
        shapes = [*((rows, width) for width in widths), (rows,), (rows,), values, values]
        if [np.shape(array) for array in (*batch.inputs, *batch[1:])] != shapes:
            raise ValueError(f"a batch must have the shapes {shapes}")
        chosen = batch.action[:, : spaces.actions.elements]
        if not ((chosen >= 0) & (chosen < np.diff(spaces.actions.edges).astype(np.float32))).all():
            raise ValueError("a batch holds an action outside the action space")
        inputs = Inputs._make(map(np.ascontiguousarray, batch.inputs, (np.float32, np.uint8, bool)))
        self._batch = Batch(inputs, *(np.ascontiguousarray(array, np.float32) for array in batch[1:]))
        self._coefficients = Coefficients(*map(float, coefficients))

    def compute_gradients_of(self, rows: Integers) -> Metrics:
        """As `compute_gradients`, for some rows of the batch that was loaded."""
        norm = self._minibatch_gradient(self._batch, self._coefficients, np.ascontiguousarray(rows, np.int64))
        policy, value, entropy, kl, bounds, _ = terms = self._work.terms.tolist()
        weight = self._coefficients
        loss = policy + weight.value * value - weight.entropy * entropy + weight.kl * kl + weight.bounds * bounds
        return self._with_norm(dict(zip(_TERMS, terms, strict=True), loss=loss), norm)


@inner
def _actor_gradient(
    outputs: Floats,
    log_std: Floats,
    log_std_gradient: Floats,
    work: _Workspace,
    batch: Batch,
    weight: Coefficients,
    rows: Integers,
    share: np.float32,
    scratch: Floats,
    sums: Doubles,
) -> None:
    """Overwrites the actor's outputs with the loss's gradient. `share` is one over the minibatch's size."""
    count = len(rows)
    log_prob, entropy, advantage, by_log_prob = scratch[0], scratch[1], scratch[2], scratch[3]
    surrogate, divergence, clipped = scratch[4], scratch[5], scratch[6]
    edges = work.edges
    elements = len(edges) - 1
    means = outputs[edges[-1] :]
    for row in range(count):
        log_prob[row] = entropy[row] = _ZERO
    if batch.inputs.mask.shape[1]:
        densities.apply_masks(outputs, batch.inputs.mask, rows)
    for element in range(elements):
        logits = outputs[edges[element] : edges[element + 1]]
        densities.categorical_density(logits, batch.action[:, element], rows, log_prob, entropy, scratch[7:])
    for index in range(len(work.soft_bounds)):
        actions = batch.action[:, elements + index]
        densities.gaussian_density(means[index], log_std[index], actions, rows, log_prob, entropy)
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
    sums[_POLICY] -= total(surrogate, count)
    sums[_ENTROPY] += total(entropy, count)
    sums[_KL] += total(divergence, count)
    sums[_CLIPPED] += total(clipped, count)
    by_entropy = np.float32(-weight.entropy * share)
    by_bounds = np.float32(weight.bounds * share)
    for element in range(elements):
        logits = outputs[edges[element] : edges[element + 1]]
        densities.categorical_gradient(logits, batch.action[:, element], rows, by_log_prob, by_entropy, entropy)
    for index in range(len(work.soft_bounds)):
        precision = functions.exp(-log_std[index])
        actions = batch.action[:, elements + index]
        gradient, beyond = densities.gaussian_gradient(
            means[index], precision, actions, rows, by_log_prob, work.soft_bounds[index], by_bounds
        )
        log_std_gradient[index] += gradient + by_entropy * count
        sums[_BOUNDS] += beyond


@inner
def _critic_gradient(
    values: Floats, head: int, batch: Batch, weight: Coefficients, rows: Integers, share: np.float32, scratch: Floats
) -> float:
    """Overwrites the values with the loss's gradient, and returns the sum of the value loss."""
    old, target, loss = scratch[0], scratch[1], scratch[2]
    for row in range(len(rows)):
        old[row], target[row] = batch.value[rows[row], head], batch.target[rows[row], head]
    limit = np.float32(weight.value_clip)
    scale = _TWO * np.float32(weight.value * share)
    for row in range(len(rows)):
        move = values[row] - old[row]
        error = values[row] - target[row]
        clipped_error = old[row] + (limit if move > 0 else -limit) - target[row]
        is_clipped = (abs(move) > limit) & (abs(clipped_error) > abs(error))
        loss[row] = clipped_error * clipped_error if is_clipped else error * error
        values[row] = _ZERO if is_clipped else scale * error
    return total(loss, len(rows))


@inner
def _shard_gradient(
    task: int, thread: int, shards: int, net: Mlp, work: _Workspace, batch: Batch, weight: Coefficients, picks: Integers
) -> None:
    branch, shard = divmod(task, shards)
    block = net.blocks[thread]
    scratch = net.transposed[thread]
    gradients = work.gradients[shard]
    sums = work.sums[task]
    share = np.float32(1 / len(picks))
    for index in range(len(sums)):
        sums[index] = 0.0
    for index in range(len(work.soft_bounds) if branch == 0 else 0):
        gradients[index] = 0.0
    columns = net.columns[branch, : step_at(net, branch, 0).inputs]
    blocks = (len(picks) + BLOCK_ROWS - 1) // BLOCK_ROWS
    first = shard * blocks // shards
    for index in range(first, (shard + 1) * blocks // shards):
        rows = picks[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS]
        for row in range(len(rows)):
            observation = batch.inputs.observation[rows[row]]
            for feature in range(len(columns)):
                block[feature, row] = observation[np.uint64(columns[feature])]
        outputs = block[mlp.forward(net, branch, thread, block, len(rows)) :]
        if branch == 0:
            _actor_gradient(outputs, net.parameters, gradients, work, batch, weight, rows, share, scratch, sums)
        for head in range(batch.value.shape[1] if branch == len(net.steps) - 1 else 0):
            values = outputs[work.value_output + head]
            sums[_VALUE] += _critic_gradient(values, head, batch, weight, rows, share, scratch)
        mlp.backward(net, branch, thread, len(rows), gradients, index > first)


_shard_job = thread_pool.tasks(_shard_gradient)


@kernel
def _minibatch_gradient(net: Mlp, work: _Workspace, batch: Batch, weight: Coefficients, picks: Integers) -> float:
    """Leaves the gradient in the first shard, and returns its norm."""
    outside = len(picks) == 0
    for index in range(len(picks)):
        outside |= (picks[index] < 0) | (picks[index] >= len(batch.inputs.observation))
    if outside:
        raise IndexError("a minibatch is empty, or picks a row outside the batch")
    shards = min(len(work.gradients), (len(picks) + BLOCK_ROWS - 1) // BLOCK_ROWS)
    tasks = shards * len(net.steps)
    thread_pool.run(net.board, tasks, _shard_job((shards, net, work, batch, weight, picks)))
    for index in range(len(work.terms)):
        term = 0.0
        for task in range(tasks):
            term += work.sums[task, index]
        work.terms[index] = term / len(picks)
    return adam.sum_shards(net.board, work.gradients, shards, work.squares)
