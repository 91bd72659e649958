"""The surrogate loss and its gradient on Rollick's kernels. `learner.py` states the same loss in PyTorch.

A task takes one tower and one shard of the minibatch. For each block of rows it runs the forward pass, the
loss's gradient and the backward pass, while the block's activations are still in the cache.
"""

from typing import NamedTuple

import numpy as np

from rollick.algos.shared import densities
from rollick.algos.shared.cloning import cloning_gradient
from rollick.algos.shared.compiled_passes import Differentiable
from rollick.algos.shared.shards import shard_count
from rollick.algos.shared.surrogate.terms import MAX_LOG_RATIO, Batch, Coefficients, Losses, Surrogate
from rollick.base.arrays import Doubles, Floats, Integers, NamedArrays, State, aligned_zeros
from rollick.data.transitions import Transitions
from rollick.kernels import adam, functions, mlp
from rollick.kernels import thread_pool as team
from rollick.kernels.compiler import bind, inner, kernel
from rollick.kernels.mlp import BLOCK_ROWS, Mlp
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.network import copy_into

_POLICY, _VALUE, _ENTROPY, _KL, _BOUNDS, _CLIPPED, _NORM = range(len(Losses._fields))
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)


class _Workspace(NamedTuple):
    edges: Integers
    value_output: int
    soft_bounds: Floats
    gradients: Floats  # [shard, parameter]; their sum ends up in shard 0
    sums: Doubles  # [task, loss]
    squares: Doubles
    losses: Doubles


class CompiledSurrogate(Surrogate):
    def __init__(
        self, network: CompiledNetwork, adam_epsilon: float, bounds_start: float, minibatch: int, cloning_minibatch: int
    ) -> None:
        super().__init__(network, bounds_start)
        self._network, self._adam_epsilon, size = network, adam_epsilon, len(network.mlp.parameters)
        gradients = aligned_zeros((shard_count(minibatch, network.architecture.cost().parameters), size))
        self._work = _Workspace(
            edges=self.spaces.actions.edges,
            value_output=network.value_output,
            soft_bounds=self.soft_bounds,
            gradients=gradients,
            sums=aligned_zeros((team.MAX_TASKS, 8), np.float64),
            squares=np.zeros(team.MAX_TASKS),
            losses=np.zeros(len(Losses._fields)),
        )
        first, second = aligned_zeros((2, size))
        self._gradients = network.views(gradients[0])
        self._moments = {"first_moments": network.views(first), "second_moments": network.views(second)}
        buffers = network.mlp.parameters, gradients[0], first, second
        self._adam = bind(adam.adam_step, network.mlp.board, buffers, like=(1.0, 1.0, 1.0, 1))
        matrix, vector = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
        self._example = Batch(
            matrix, np.zeros((2, 2), np.uint8), np.zeros((2, 2), bool), matrix, vector, vector, matrix, matrix
        )
        like = self._example, Coefficients(*[0.0] * 6), np.zeros(2, np.int64)
        self._gradient = bind(_minibatch_gradient, network.mlp, self._work, like=like)
        self._cloning = Differentiable(network, cloning_minibatch, towers=1) if cloning_minibatch else None

    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        rows, spaces, heads = len(batch.observation), self.spaces, self._network.architecture.value_heads
        widths = spaces.observation_size, 0, spaces.choices if batch.mask.size else 0, spaces.action_size
        shapes = [*((rows, width) for width in widths), (rows,), (rows,), (rows, heads), (rows, heads)]
        if [array.shape for array in batch] != shapes:
            raise ValueError(f"a batch must have the shapes {shapes}")
        chosen = batch.action[:, : spaces.actions.elements]
        if not ((chosen >= 0) & (chosen < np.diff(spaces.actions.edges).astype(np.float32))).all():
            raise ValueError("a batch holds an action outside the action space")
        self._batch = Batch._make(map(np.ascontiguousarray, batch, (array.dtype for array in self._example)))
        self._coefficients_now = Coefficients(*map(float, coefficients))

    def compute_gradients(self, rows: Integers) -> Losses:
        self._gradient(self._batch, self._coefficients_now, np.ascontiguousarray(rows, np.int64))
        return Losses(*self._work.losses.tolist())

    def add_cloning_gradients(self, shown: Transitions) -> tuple[float, float]:
        assert self._cloning is not None
        outputs, log_std = self._cloning.forward(shown.inputs.observation), self._network.log_std()
        loss, slopes, log_std_slopes = cloning_gradient(self.spaces.actions, outputs, log_std, shown)
        self._cloning.backward(slopes, log_std_slopes)
        total = self._work.gradients[0]
        total += self._cloning.flat_gradients
        return loss, float(np.square(total, dtype=np.float64).sum()) ** 0.5

    def apply_gradients(self, step: int, scale: float, rate: float) -> None:
        self._adam(scale, rate, self._adam_epsilon, step)

    def gradients(self) -> NamedArrays:
        return self._gradients

    def moments(self) -> State:
        return self._moments

    def load_moments(self, state: State) -> None:
        for name, arrays in self._moments.items():
            copy_into(arrays, state[name])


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
    log_prob, entropy, advantage, pull = scratch[0], scratch[1], scratch[2], scratch[3]
    surrogate, divergence, clipped = scratch[4], scratch[5], scratch[6]
    edges, elements, means = work.edges, len(work.edges) - 1, outputs[work.edges[-1] :]
    for row in range(count):
        log_prob[row] = entropy[row] = _ZERO
    if batch.mask.shape[1]:
        densities.apply_masks(outputs, batch.mask, rows)
    for element in range(elements):
        logits = outputs[edges[element] : edges[element + 1]]
        densities.categorical_density(logits, batch.action[:, element], rows, log_prob, entropy, scratch[7:])
    for index in range(len(work.soft_bounds)):
        actions = batch.action[:, elements + index]
        densities.gaussian_density(means[index], log_std[index], actions, rows, log_prob, entropy)
    for row in range(count):
        log_prob[row] -= batch.log_prob[rows[row]]
        advantage[row] = batch.advantage[rows[row]]
    low, high, kl_weight = np.float32(1 - weight.clip), np.float32(1 + weight.clip), np.float32(weight.kl)
    for row in range(count):
        capped = log_prob[row] > np.float32(MAX_LOG_RATIO)
        log_ratio = np.float32(MAX_LOG_RATIO) if capped else log_prob[row]
        ratio = functions.exp(log_ratio)
        held = low if ratio < low else high if ratio > high else ratio
        free_gain, held_gain = ratio * advantage[row], held * advantage[row]
        surrogate[row] = held_gain if held_gain < free_gain else free_gain
        divergence[row] = ratio - _ONE - log_ratio
        clipped[row] = _ONE if held != ratio else _ZERO
        slope = kl_weight * (ratio - _ONE) - (_ZERO if held_gain < free_gain else free_gain)
        pull[row] = _ZERO if capped else slope * share
    sums[_POLICY] -= densities.total(surrogate, count)
    sums[_ENTROPY] += densities.total(entropy, count)
    sums[_KL] += densities.total(divergence, count)
    sums[_CLIPPED] += densities.total(clipped, count)
    entropy_pull, bounds_pull = np.float32(-weight.entropy * share), np.float32(weight.bounds * share)
    for element in range(elements):
        logits = outputs[edges[element] : edges[element + 1]]
        densities.categorical_gradient(logits, batch.action[:, element], rows, pull, entropy_pull, entropy)
    for index in range(len(work.soft_bounds)):
        precision, actions = functions.exp(-log_std[index]), batch.action[:, elements + index]
        gradient, beyond = densities.gaussian_gradient(
            means[index], precision, actions, rows, pull, work.soft_bounds[index], bounds_pull
        )
        log_std_gradient[index] += gradient + entropy_pull * count
        sums[_BOUNDS] += beyond


@inner
def _critic_gradient(
    values: Floats, head: int, batch: Batch, weight: Coefficients, rows: Integers, share: np.float32, scratch: Floats
) -> float:
    """Overwrites the values with the loss's gradient, and returns the sum of the value loss."""
    old, target, loss = scratch[0], scratch[1], scratch[2]
    for row in range(len(rows)):
        old[row], target[row] = batch.value[rows[row], head], batch.target[rows[row], head]
    limit, pull = np.float32(weight.value_clip), _TWO * np.float32(weight.value * share)
    for row in range(len(rows)):
        move, error = values[row] - old[row], values[row] - target[row]
        held_error = old[row] + (limit if move > 0 else -limit) - target[row]
        held = (abs(move) > limit) & (abs(held_error) > abs(error))
        loss[row] = held_error * held_error if held else error * error
        values[row] = _ZERO if held else pull * error
    return densities.total(loss, len(rows))


@inner
def _shard_gradient(
    task: int, thread: int, shards: int, net: Mlp, work: _Workspace, batch: Batch, weight: Coefficients, picks: Integers
) -> None:
    tower, shard = task // shards, task % shards
    block, scratch = net.blocks[thread], net.transposed[thread]
    gradients, sums, share = work.gradients[shard], work.sums[task], np.float32(1 / len(picks))
    for index in range(len(sums)):
        sums[index] = 0.0
    for index in range(len(work.soft_bounds) if tower == 0 else 0):
        gradients[index] = 0.0
    columns = net.columns[tower, : net.layers[tower, 0, mlp.INPUTS]]
    blocks = (len(picks) + BLOCK_ROWS - 1) // BLOCK_ROWS
    first = shard * blocks // shards
    for index in range(first, (shard + 1) * blocks // shards):
        rows = picks[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS]
        for row in range(len(rows)):
            observation = batch.observation[rows[row]]
            for feature in range(len(columns)):
                block[feature, row] = observation[np.uint64(columns[feature])]
        outputs = block[mlp.forward(net, tower, thread, block, len(rows)) :]
        if tower == 0:
            _actor_gradient(outputs, net.parameters, gradients, work, batch, weight, rows, share, scratch, sums)
        for head in range(batch.value.shape[1] if tower == len(net.layers) - 1 else 0):
            values = outputs[work.value_output + head]
            sums[_VALUE] += _critic_gradient(values, head, batch, weight, rows, share, scratch)
        mlp.backward(net, tower, thread, len(rows), gradients, index > first)


_sharding = team.tasks(_shard_gradient)


@kernel
def _minibatch_gradient(net: Mlp, work: _Workspace, batch: Batch, weight: Coefficients, picks: Integers) -> None:
    outside = len(picks) == 0
    for index in range(len(picks)):
        outside |= (picks[index] < 0) | (picks[index] >= len(batch.observation))
    if outside:
        raise IndexError("a minibatch is empty, or picks a row outside the batch")
    shards = min(len(work.gradients), (len(picks) + BLOCK_ROWS - 1) // BLOCK_ROWS)
    tasks = shards * len(net.layers)
    team.run(net.board, tasks, _sharding((shards, net, work, batch, weight, picks)))
    for index in range(_NORM):
        total = 0.0
        for task in range(tasks):
            total += work.sums[task, index]
        work.losses[index] = total / len(picks)
    work.losses[_NORM] = adam.sum_shards(net.board, work.gradients, shards, work.squares)
