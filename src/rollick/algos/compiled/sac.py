"""The losses of `algos/sac.py` with their derivatives."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.kernels import functions
from rollick.kernels.compiler import bind, kernel
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.updater import Metrics
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.squashed import LEAST_LOG_STD, LOG_2, MOST_LOG_STD

_ONE, _TWO = np.float32(1), np.float32(2)


class _Sampled(NamedTuple):
    """The latest actions, and what their derivative needs. All but `log_prob` are [row, value]."""

    action: Floats
    log_prob: Floats
    offset: Floats  # from the mean, before squashing
    is_unclamped: Floats  # 1 where the log deviation is within its limits, and else 0


class SACKernels:
    def __init__(self, action_shape: tuple[int, ...]) -> None:
        action, offset, is_unclamped = np.zeros((3, *action_shape), np.float32)
        vector = np.zeros(len(action), np.float32)
        self._sampled = _Sampled(action, vector, offset, is_unclamped)
        self._sample = bind(_sample, self._sampled, like=(action, action))
        self._critic_loss = bind(_critic_loss, like=(action, action, vector, 1.0, vector, vector, vector, vector))
        self._actor_loss = bind(_actor_loss, vector, like=(1.0, action))
        self._through_tanh = bind(_through_tanh, self._sampled, like=(1.0, action, action))

    def sample_actions(self, outputs: Floats, noise: Floats) -> tuple[Floats, Floats]:
        """The next call overwrites the results."""
        rows, size = self._sampled.action.shape
        if noise.shape != (rows, size) or outputs.shape != (rows, 2 * size):
            raise ValueError("a batch does not fit algo.minibatch")
        self._sample(outputs, _floats(noise))
        return self._sampled.action, self._sampled.log_prob

    def critic(
        self, values: Floats, batch: Transitions, next_values: Floats, next_log_prob: Floats, temperature: float
    ) -> tuple[Floats, Metrics]:
        errors = np.empty(len(values), np.float32)
        if not batch.reward.shape == batch.discount.shape == batch.weight.shape == next_log_prob.shape == errors.shape:
            raise ValueError("a batch does not fit algo.minibatch")
        given = _floats(batch.reward), _floats(batch.discount), _floats(batch.weight)
        loss, q_mean = self._critic_loss(values, next_values, next_log_prob, temperature, *given, errors)
        return values, {"loss": loss, "q_mean": q_mean, "errors": errors}

    def actor(
        self, outputs: Floats, critics: CompiledNetwork, inputs: Inputs, noise: Floats, temperature: float
    ) -> tuple[Floats, Metrics]:
        action, _ = self.sample_actions(outputs, noise)
        values, to_action = critics.vjp(inputs, action)
        loss, entropy = self._actor_loss(temperature, values)
        self._through_tanh(temperature, to_action(values), outputs)
        return outputs, {"loss": loss, "entropy": entropy}


def _floats(array: Floats) -> Floats:
    return np.ascontiguousarray(array, np.float32)


@kernel
def _sample(sampled: _Sampled, outputs: Floats, noise: Floats) -> None:
    rows, size = noise.shape
    for row in range(rows):
        log_prob = 0.0
        for index in range(size):
            raw = outputs[row, size + index]
            log_std = np.float32(LEAST_LOG_STD if raw < LEAST_LOG_STD else MOST_LOG_STD if raw > MOST_LOG_STD else raw)
            offset = functions.exp(log_std) * noise[row, index]
            unsquashed = outputs[row, index] + offset
            tail = functions.exp(-_TWO * abs(unsquashed))
            magnitude = (_ONE - tail) / (_ONE + tail)
            sampled.action[row, index] = -magnitude if unsquashed < 0 else magnitude
            sampled.offset[row, index] = offset
            sampled.is_unclamped[row, index] = log_std == raw
            log_derivative = 2 * (LOG_2 - abs(unsquashed) - functions.log(_ONE + tail))
            log_prob -= 0.5 * noise[row, index] * noise[row, index] + log_std + HALF_LOG_TAU + log_derivative
        sampled.log_prob[row] = log_prob


@kernel
def _critic_loss(
    values: Floats,
    next_values: Floats,
    next_log_prob: Floats,
    temperature: float,
    reward: Floats,
    discount: Floats,
    weight: Floats,
    errors: Floats,
) -> tuple[float, float]:
    """Returns the loss and the mean value, and overwrites `values` [row, critic] with the loss's gradient."""
    rows = len(values)
    loss = total = 0.0
    for row in range(rows):
        soft_value = min(next_values[row, 0], next_values[row, 1]) - temperature * next_log_prob[row]
        target = reward[row] + (discount[row] * soft_value if discount[row] > 0 else 0.0)
        first, second = values[row, 0] - target, values[row, 1] - target
        loss += weight[row] * (first * first + second * second)
        total = total + values[row, 0] + values[row, 1]
        values[row, 0] = weight[row] * first / rows
        values[row, 1] = weight[row] * second / rows
        errors[row] = (abs(first) + abs(second)) / 2
    return loss / (2 * rows), total / (2 * rows)


@kernel
def _actor_loss(log_prob: Floats, temperature: float, values: Floats) -> tuple[float, float]:
    """Returns the loss and the entropy, and overwrites `values` with the loss's gradient."""
    rows = len(values)
    value = entropy = 0.0
    for row in range(rows):
        lower = int(values[row, 1] < values[row, 0])
        value += values[row, lower]
        entropy -= log_prob[row]
        values[row, lower] = -1 / rows
        values[row, 1 - lower] = 0.0
    return -(temperature * entropy + value) / rows, entropy / rows


@kernel
def _through_tanh(sampled: _Sampled, temperature: float, by_action: Floats, outputs: Floats) -> None:
    """Overwrites the actor's outputs with the loss's gradient, given that of the critics' part by the action.

    The log-probability has the derivative 2 tanh by the unsquashed action, and by the log deviation also -1.
    """
    rows, size = by_action.shape
    by_log_prob = temperature / rows
    for row in range(rows):
        for index in range(size):
            action = sampled.action[row, index]
            by_mean = by_action[row, index] * (1 - action * action) + 2 * by_log_prob * action
            by_log_std = by_mean * sampled.offset[row, index] - by_log_prob
            outputs[row, index] = by_mean
            outputs[row, size + index] = sampled.is_unclamped[row, index] * by_log_std
