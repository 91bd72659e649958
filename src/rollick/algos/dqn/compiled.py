"""DQN's loss and its gradient on Rollick's kernels. `learner.py` states the same loss in PyTorch."""

from typing import NamedTuple

import numpy as np

from rollick.algos.dqn.update import DQNLearner, Losses
from rollick.algos.learner import Setup
from rollick.algos.shared.compiled_passes import Forward, Trainable
from rollick.base.arrays import Flags, Floats, Integers
from rollick.data.transitions import Transitions
from rollick.kernels.compiler import bind, inner, kernel, reduction
from rollick.networks.compiled.towers import CompiledTowers
from rollick.policies.q_policy import QPolicy, best_choice

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class _Head(NamedTuple):
    edges: Integers
    dueling: bool
    huber: float
    choices: Integers  # this and the next two are scratch space: [element], [quantile], [quantile]
    value: Floats
    target: Floats


class CompiledLearner(DQNLearner):
    def __init__(self, setup: Setup, policy: QPolicy, online: CompiledTowers, target: CompiledTowers) -> None:
        super().__init__(setup, policy, online, target)
        config, actions = self.config, setup.spaces.actions
        self.optimisers["network"] = self._online = Trainable(online, config.minibatch, config.adam_epsilon)
        self._target, self._example = (
            Forward(target, config.minibatch),
            Transitions.zeros(config.minibatch, setup.spaces),
        )
        value = np.zeros(config.quantiles, np.float32)
        scratch = np.zeros(actions.elements, np.int64), value, value.copy()
        matrix, given = np.zeros((2, 2), np.float32), _given(self._example)
        self._shapes = [(array.shape, array.dtype, True) for array in given]
        like = (matrix, matrix, matrix, *given, matrix, self._example.reward)
        self._loss = bind(_loss, _Head(actions.edges, config.dueling, self.huber, *scratch), like=like)

    def compute_gradients(self, batch: Transitions) -> Losses:
        given = _given(batch)
        if [(array.shape, array.dtype, array.flags.c_contiguous) for array in given] != self._shapes:
            raise ValueError("a batch does not fit the spaces and algo.minibatch")
        later = self._target.infer(batch.following.observation)
        chooser = self._online.infer(batch.following.observation) if self.config.double else later
        outputs = self._online.forward(batch.inputs.observation)
        slopes, errors = np.zeros(outputs.shape, np.float32), np.empty(len(outputs), np.float32)
        loss, q_mean = self._loss(outputs, chooser, later, *given, slopes, errors)
        return Losses(loss, q_mean, self._online.backward(slopes), errors)


def _given(batch: Transitions) -> tuple[Floats, Floats, Floats, Flags, Floats]:
    return batch.action, batch.reward, batch.discount, batch.following.mask, batch.weight


@inner
def _value_of(head: _Head, outputs: Floats, result: Floats) -> None:
    """The quantiles of the action in `head.choices`."""
    count, edges = len(result), head.edges
    for quantile in range(count):
        total = _ZERO
        for element in range(len(head.choices)):
            total += outputs[head.choices[element] * count + quantile]
            for choice in range(edges[element], edges[element + 1] if head.dueling else 0):
                total -= outputs[choice * count + quantile] / np.float32(edges[element + 1] - edges[element])
        state = outputs[edges[-1] * count + quantile] if head.dueling else _ZERO
        result[quantile] = state + total / np.float32(len(head.choices))


@inner
def _spread(head: _Head, quantile: int, slope: float, slopes: Floats) -> None:
    """Passes one quantile's slope back through `_value_of`."""
    count, edges, share = len(head.value), head.edges, slope / len(head.choices)
    for element in range(len(head.choices)):
        slopes[head.choices[element] * count + quantile] += share
        for choice in range(edges[element], edges[element + 1] if head.dueling else 0):
            slopes[choice * count + quantile] -= share / (edges[element + 1] - edges[element])
    if head.dueling:
        slopes[edges[-1] * count + quantile] = slope


@reduction
def _against_targets(value: np.float32, targets: Floats, level: np.float32, huber: np.float32) -> tuple[float, float]:
    """Sums over the targets of the tilted Huber loss, and of its slope by `value`."""
    loss = slope = _ZERO
    for index in range(len(targets)):
        error = targets[index] - value
        held = huber if error > huber else -huber if error < -huber else error
        tilt = _ONE - level if error < 0 else level
        loss += tilt * held * (error - _HALF * held)
        slope -= tilt * held
    return 2.0 * loss, 2.0 * slope  # type: ignore[return-value]


@kernel
def _loss(
    head: _Head,
    outputs: Floats,
    chooser: Floats,
    later: Floats,
    action: Floats,
    reward: Floats,
    discount: Floats,
    mask: Flags,
    weight: Floats,
    slopes: Floats,
    errors: Floats,
) -> tuple[float, float]:
    count, edges, total, values = len(head.value), head.edges, 0.0, 0.0
    for row in range(len(outputs)):
        for element in range(len(head.choices)):
            head.choices[element] = best_choice(chooser[row], mask[row], edges[element], edges[element + 1], count)
        _value_of(head, later[row], head.target)
        for quantile in range(count):
            future = discount[row] * head.target[quantile] if discount[row] > 0 else _ZERO
            head.target[quantile] = reward[row] + future
        for element in range(len(head.choices)):
            if not 0 <= action[row, element] < edges[element + 1] - edges[element]:
                raise ValueError("a batch holds an action outside the action space")
            head.choices[element] = edges[element] + int(action[row, element])
        _value_of(head, outputs[row], head.value)
        share, error = weight[row] / (len(outputs) * count * count), 0.0
        for quantile in range(count):
            level = np.float32((quantile + 0.5) / count)
            loss, slope = _against_targets(head.value[quantile], head.target, level, np.float32(head.huber))
            _spread(head, quantile, share * slope, slopes[row])
            total, values = total + share * loss, values + head.value[quantile]
            error += head.target[quantile] - head.value[quantile]
        errors[row] = error / count
    return total, values / (len(outputs) * count)
