"""The categorical critics of `algos/simba.py`, with their derivatives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.kernels import functions
from rollick.kernels.compiler import bind, kernel, reduction
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.updater import Metrics
from rollick.policies.categorical import BINS

_ZERO = np.float32(0)


class CategoricalKernels:
    def __init__(self, minibatch: int) -> None:
        logits = np.zeros((minibatch, 2, BINS), np.float32)
        vector = np.zeros(minibatch, np.float32)
        self._shape = logits.shape
        like = logits, logits, vector, 1.0, vector, vector, vector, vector, vector
        self._critic_loss = bind(_critic_loss, np.zeros(BINS + 1, np.float32), like=like)
        self._means = bind(_means, like=(logits, vector, logits[0]))

    def critic(
        self,
        logits: Floats,
        batch: Transitions,
        next_values: Floats,
        next_log_prob: Floats,
        temperature: float,
        bins: Floats,
    ) -> tuple[Floats, Metrics]:
        errors = np.empty(len(logits), np.float32)
        if not batch.reward.shape == batch.discount.shape == batch.weight.shape == next_log_prob.shape == errors.shape:
            raise ValueError("a batch does not fit algo.minibatch")
        given = (np.ascontiguousarray(array, np.float32) for array in (batch.reward, batch.discount, batch.weight))
        by_critic = logits.reshape(self._shape), next_values.reshape(self._shape)
        numbers = self._critic_loss(*by_critic, next_log_prob, temperature, bins, *given, errors)
        metrics = dict(zip(("loss", "q_mean", "clipped_below", "clipped_above"), numbers, strict=True))
        return logits, metrics | {"errors": errors}

    def expected_values(self, critics: CompiledNetwork, bins: Floats) -> "_ExpectedValues":
        return _ExpectedValues(critics, bins, self._means)


class _ExpectedValues(NamedTuple):
    critics: CompiledNetwork
    bins: Floats
    means: Callable[[Floats, Floats, Floats], None]

    def vjp(self, inputs: Inputs, action: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        logits, to_action = self.critics.vjp(inputs, action)
        by_logit = logits.reshape(-1, 2, BINS)
        values = np.empty((len(logits), 2), np.float32)
        self.means(by_logit, self.bins, values)
        return values, lambda by_value: to_action((by_logit * by_value[:, :, None]).reshape(logits.shape))


@reduction
def _softmax(logits: Floats, bins: Floats) -> tuple[np.float32, np.float32]:
    """Overwrites the logits with probabilities. Returns the mean, and the log of the sum of the exponentials."""
    highest = logits[0]
    for index in range(BINS):
        highest = logits[index] if logits[index] > highest else highest
    total = weighted = _ZERO
    for index in range(BINS):
        logits[index] = functions.exp(logits[index] - highest)
    for index in range(BINS):
        total += logits[index]
        weighted += logits[index] * bins[index]
    for index in range(BINS):
        logits[index] /= total
    return weighted / total, highest + functions.log(total)


@reduction
def _dot(one: Floats, other: Floats) -> np.float32:
    total = _ZERO
    for index in range(BINS):
        total += one[index] * other[index]
    return total


@kernel
def _means(logits: Floats, bins: Floats, values: Floats) -> None:
    """Fills `values`, and overwrites the logits with each value's derivative by them."""
    for row in range(len(logits)):
        for critic in range(2):
            probs = logits[row, critic]
            mean, _ = _softmax(probs, bins)
            values[row, critic] = mean
            for index in range(BINS):
                probs[index] *= bins[index] - mean


@kernel
def _critic_loss(
    target: Floats,
    logits: Floats,
    next_logits: Floats,
    next_log_prob: Floats,
    temperature: float,
    bins: Floats,
    reward: Floats,
    discount: Floats,
    weight: Floats,
    errors: Floats,
) -> tuple[float, float, float, float]:
    """Returns the loss, the mean value and what is clipped on either side. Overwrites `logits` with the gradient."""
    rows = len(logits)
    spacing = (np.float64(bins[-1]) - bins[0]) / (BINS - 1)
    loss = total = below = above = 0.0
    for row in range(rows):
        first, _ = _softmax(next_logits[row, 0], bins)
        second, _ = _softmax(next_logits[row, 1], bins)
        next_probs = next_logits[row, int(second < first)]
        future = discount[row] * (bins[0] - temperature * next_log_prob[row]) if discount[row] > 0 else 0.0
        start = (reward[row] + future - bins[0]) / spacing
        for index in range(BINS + 1):
            target[index] = 0.0
        for index in range(BINS):
            place = start + discount[row] * index
            inside = min(place, BINS - 1.0) if place > 0 else 0.0  # a NaN must not become an index
            below += next_probs[index] * max(inside - place, 0.0)
            above += next_probs[index] * max(place - inside, 0.0)
            lower = int(inside)
            target[lower] += next_probs[index] * (lower + 1 - inside)
            target[lower + 1] += next_probs[index] * (inside - lower)
        target_value = _dot(target, bins)
        share = np.float32(weight[row] / rows)
        errors[row] = 0.0
        for critic in range(2):
            probs = logits[row, critic]
            weighted_logits = _dot(target, probs)
            value, log_total = _softmax(probs, bins)
            loss += float(share * (log_total - weighted_logits))
            total += float(value)
            errors[row] += abs(value - target_value) / 2
            for index in range(BINS):
                probs[index] = share * (probs[index] - target[index])
    return loss, total / (2 * rows), below * spacing / rows, above * spacing / rows
