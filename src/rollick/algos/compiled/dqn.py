"""The loss of `algos/dqn.py` with its derivative."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.data.spaces import Spaces
from rollick.data.transitions import Transitions
from rollick.kernels.compiler import bind, inner, kernel, reduction
from rollick.networks.updater import Metrics
from rollick.policies.q_policy import Head, best_choice

_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class _Head(NamedTuple):
    edges: Integers
    dueling: bool
    huber: float
    choices: Integers  # this and the next two are scratch space: [element], [quantile], [quantile]
    value: Floats
    target: Floats


class DQNKernel:
    def __init__(self, spaces: Spaces, minibatch: int, head: Head, huber: float) -> None:
        example = Transitions.zeros(minibatch, spaces)
        self._layouts = [(array.shape, array.dtype, True) for array in _given(example)]
        self._shape = minibatch, (spaces.choices + head.dueling) * head.quantiles
        value, target = np.zeros((2, head.quantiles), np.float32)
        settings = _Head(
            spaces.actions.edges, head.dueling, huber, np.zeros(spaces.action_size, np.int64), value, target
        )
        matrix = example.action
        self._loss = bind(_loss, settings, like=(matrix, matrix, matrix, *_given(example), matrix, example.reward))

    def __call__(
        self, outputs: Floats, batch: Transitions, next_choosing: Floats, next_target: Floats
    ) -> tuple[Floats, Metrics]:
        given = _given(batch)
        fits = outputs.shape == next_choosing.shape == next_target.shape == self._shape
        if not fits or [(array.shape, array.dtype, array.flags.c_contiguous) for array in given] != self._layouts:
            raise ValueError("a batch does not fit the spaces and algo.minibatch")
        gradient = np.zeros(outputs.shape, np.float32)
        errors = np.empty(len(outputs), np.float32)
        loss, q_mean = self._loss(outputs, next_choosing, next_target, *given, gradient, errors)
        return gradient, {"loss": loss, "q_mean": q_mean, "errors": errors}


def _given(batch: Transitions) -> tuple[Floats, Floats, Floats, Flags, Floats]:
    return batch.action, batch.reward, batch.discount, batch.following.mask, batch.weight


@inner
def _value_of(head: _Head, outputs: Floats, result: Floats) -> None:
    """The quantiles of the action in `head.choices`."""
    count = len(result)
    edges = head.edges
    for quantile in range(count):
        total = _ZERO
        for element in range(len(head.choices)):
            total += outputs[head.choices[element] * count + quantile]
            for choice in range(edges[element], edges[element + 1] if head.dueling else 0):
                total -= outputs[choice * count + quantile] / np.float32(edges[element + 1] - edges[element])
        state = outputs[edges[-1] * count + quantile] if head.dueling else _ZERO
        result[quantile] = state + total / np.float32(len(head.choices))


@inner
def _backward_value(head: _Head, quantile: int, derivative: float, gradient: Floats) -> None:
    """Passes one quantile's derivative back through `_value_of`."""
    count = len(head.value)
    edges = head.edges
    share = derivative / len(head.choices)
    for element in range(len(head.choices)):
        gradient[head.choices[element] * count + quantile] += share
        for choice in range(edges[element], edges[element + 1] if head.dueling else 0):
            gradient[choice * count + quantile] -= share / (edges[element + 1] - edges[element])
    if head.dueling:
        gradient[edges[-1] * count + quantile] = derivative


@reduction
def _against_targets(value: np.float32, targets: Floats, level: np.float32, huber: np.float32) -> tuple[float, float]:
    """Sums over the targets of the tilted Huber loss, and of its derivative by `value`."""
    loss = derivative = _ZERO
    for index in range(len(targets)):
        error = targets[index] - value
        clipped = huber if error > huber else -huber if error < -huber else error
        tilt = _ONE - level if error < 0 else level
        loss += tilt * clipped * (error - _HALF * clipped)
        derivative -= tilt * clipped
    return 2.0 * loss, 2.0 * derivative  # type: ignore[return-value]


@kernel
def _loss(
    head: _Head,
    outputs: Floats,
    next_choosing: Floats,
    next_target: Floats,
    action: Floats,
    reward: Floats,
    discount: Floats,
    mask: Flags,
    weight: Floats,
    gradient: Floats,
    errors: Floats,
) -> tuple[float, float]:
    count = len(head.value)
    edges = head.edges
    total = values = 0.0
    for row in range(len(outputs)):
        for element in range(len(head.choices)):
            start, stop = edges[element], edges[element + 1]
            head.choices[element] = best_choice(next_choosing[row], mask[row], start, stop, count)
        _value_of(head, next_target[row], head.target)
        for quantile in range(count):
            future = discount[row] * head.target[quantile] if discount[row] > 0 else _ZERO
            head.target[quantile] = reward[row] + future
        for element in range(len(head.choices)):
            if not 0 <= action[row, element] < edges[element + 1] - edges[element]:
                raise ValueError("a batch holds an action outside the action space")
            head.choices[element] = edges[element] + int(action[row, element])
        _value_of(head, outputs[row], head.value)
        share = weight[row] / (len(outputs) * count * count)
        error = 0.0
        for quantile in range(count):
            level = np.float32((quantile + 0.5) / count)
            loss, derivative = _against_targets(head.value[quantile], head.target, level, np.float32(head.huber))
            _backward_value(head, quantile, share * derivative, gradient[row])
            total += share * loss
            values += head.value[quantile]
            error += head.target[quantile] - head.value[quantile]
        errors[row] = error / count
    return total, values / (len(outputs) * count)
