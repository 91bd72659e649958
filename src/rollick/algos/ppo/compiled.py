"""PPO's loss and its gradient on Rollick's kernels. `learner.py` states the same loss in PyTorch.

A task takes one tower and one shard of the minibatch. For each block of rows it runs the forward pass, the
loss's gradient and the backward pass, while the block's activations are still in the cache.
"""

from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.ppo.update import MAX_LOG_RATIO, Batch, Coefficients, Losses, PPOLearner
from rollick.algos.shared import densities
from rollick.algos.shared.shards import shard_count
from rollick.base.arrays import Doubles, Floats, Integers, aligned_zeros
from rollick.base.errors import count_of
from rollick.kernels import adam, functions, mlp, simd, team
from rollick.kernels.compiler import bind, inner, kernel
from rollick.kernels.mlp import BLOCK_ROWS, Mlp
from rollick.policies.compiled_network import CompiledNetwork
from rollick.policies.network import Architecture

_POLICY, _VALUE, _ENTROPY, _KL, _BOUNDS, _CLIPPED, _NORM = range(len(Losses._fields))
_ZERO, _ONE, _TWO = np.float32(0), np.float32(1), np.float32(2)


class _Workspace(NamedTuple):
    actor_outputs: int
    gaussian: bool
    value_output: int
    soft_bounds: Floats
    gradients: Floats  # [shard, parameter]; their sum ends up in shard 0
    sums: Doubles  # [task, loss]
    squares: Doubles
    losses: Doubles


class CompiledLearner(PPOLearner):
    def __init__(self, setup: Setup) -> None:
        architecture = Architecture.of(setup.net, setup.spaces)
        self._network = network = CompiledNetwork(architecture, setup.threads)
        super().__init__(setup, network)
        self._chosen = "it serves MLPs on the CPU" if setup.net.backend == "auto" else "net.backend asks for it"
        size = len(network.mlp.parameters)
        largest_minibatch = min(self.config.minibatch, self.config.rollout * setup.columns)
        gradients = aligned_zeros((shard_count(largest_minibatch, architecture.parameter_count()), size))
        self._work = _Workspace(
            actor_outputs=architecture.outputs,
            gaussian=architecture.gaussian,
            value_output=network.value_output,
            soft_bounds=self.soft_bounds,
            gradients=gradients,
            sums=aligned_zeros((team.MAX_TASKS, 8), np.float64),
            squares=np.zeros(team.MAX_TASKS),
            losses=np.zeros(len(Losses._fields)),
        )
        first, second = aligned_zeros((2, size))
        self.gradients, self.first_moments, self.second_moments = map(network.views, (gradients[0], first, second))
        buffers = network.mlp.parameters, gradients[0], first, second
        self._adam = bind(adam.adam_step, network.mlp.board, buffers, like=(1.0, 1.0, 1.0, 1))
        matrix, vector = np.zeros((2, 2), np.float32), np.zeros(2, np.float32)
        like = Batch(matrix, matrix, *[vector] * 4), Coefficients(*[0.0] * 6), np.zeros(2, np.int64)
        self._gradient = bind(_minibatch_gradient, network.mlp, self._work, like=like)

    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        rows, spaces = len(batch.observation), self.policy.spaces
        shapes = [(rows, spaces.observation_size), (rows, spaces.action_size), *[(rows,)] * 4]
        if [array.shape for array in batch] != shapes:
            raise ValueError(f"a batch must have the shapes {shapes}")
        if spaces.choices and not 0 <= batch.action.min() <= batch.action.max() < spaces.choices:
            raise ValueError("a batch holds an action outside the action space")
        self._batch = Batch(*(np.ascontiguousarray(array, np.float32) for array in batch))
        self._coefficients_now = Coefficients(*map(float, coefficients))

    def compute_gradients(self, rows: Integers) -> Losses:
        self._gradient(self._batch, self._coefficients_now, np.ascontiguousarray(rows, np.int64))
        return Losses(*self._work.losses.tolist())

    def apply_gradients(self, scale: float, rate: float) -> None:
        self._adam(scale, rate, self.config.adam_epsilon, self.optimiser_steps)

    def describe(self) -> dict[str, str]:
        threads = count_of(self._network.team.size, "thread")
        backend = f"compiled, {simd.chosen_width()} vectors, {threads} ({self._chosen})"
        return {"network": str(self._network.architecture), "backend": backend}

    def close(self) -> None:
        self._network.team.close()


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
    if work.gaussian:
        densities.gaussian_density(outputs, log_std, batch.action, rows, log_prob, entropy)
    else:
        densities.categorical_density(outputs, batch.action, rows, log_prob, entropy)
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
    if not work.gaussian:
        densities.categorical_gradient(outputs, batch.action, rows, pull, entropy, entropy_pull)
        return
    for index in range(len(outputs)):
        precision, actions = functions.exp(-log_std[index]), batch.action[:, index]
        gradient, beyond = densities.gaussian_gradient(
            outputs[index], precision, actions, rows, pull, work.soft_bounds[index], bounds_pull
        )
        log_std_gradient[index] += gradient + entropy_pull * count
        sums[_BOUNDS] += beyond


@inner
def _critic_gradient(
    values: Floats, batch: Batch, weight: Coefficients, rows: Integers, share: np.float32, scratch: Floats
) -> float:
    """Overwrites the values with the loss's gradient, and returns the sum of the value loss."""
    old, target, loss = scratch[0], scratch[1], scratch[2]
    for row in range(len(rows)):
        old[row], target[row] = batch.value[rows[row]], batch.target[rows[row]]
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
    if tower == 0 and work.gaussian:
        for index in range(work.actor_outputs):
            gradients[index] = 0.0
    blocks = (len(picks) + BLOCK_ROWS - 1) // BLOCK_ROWS
    first = shard * blocks // shards
    for index in range(first, (shard + 1) * blocks // shards):
        rows = picks[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS]
        for row in range(len(rows)):
            observation = batch.observation[rows[row]]
            for feature in range(len(observation)):
                block[feature, row] = observation[feature]
        head = mlp.forward(net, tower, thread, len(rows))
        if tower == 0:
            outputs = block[head : head + work.actor_outputs]
            _actor_gradient(outputs, net.parameters, gradients, work, batch, weight, rows, share, scratch, sums)
        if tower == len(net.layers) - 1:
            sums[_VALUE] += _critic_gradient(block[head + work.value_output], batch, weight, rows, share, scratch)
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
