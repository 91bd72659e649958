"""SAC's losses and their gradients on Rollick's kernels. `learner.py` states the same losses in PyTorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.sac.update import ActorLosses, CriticLosses, SACLearner
from rollick.algos.shared.compiled_passes import Forward, Trainable
from rollick.base.arrays import Floats
from rollick.data.transitions import Transitions
from rollick.kernels import functions
from rollick.kernels.compiler import bind, kernel
from rollick.networks.compiled.towers import CompiledTowers
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.squashed import LEAST_LOG_STD, LOG_2, MOST_LOG_STD

_ONE, _TWO = np.float32(1), np.float32(2)


class _Drawn(NamedTuple):
    """The actor's latest actions."""

    rows: Floats  # [row, input]: the observation and then the action, as critics take them
    log_prob: Floats
    offset: Floats  # [row, value]: from the mean, before squashing
    is_free: Floats  # [row, value]: 1 where the log deviation is not clamped, and else 0


class CompiledLearner(SACLearner):
    def __init__(self, setup: Setup, actor: CompiledTowers, critics: CompiledTowers, target: CompiledTowers) -> None:
        super().__init__(setup, actor, critics, target)
        rows, epsilon, spaces = self.config.minibatch, self.config.adam_epsilon, setup.spaces
        self.optimisers["actor"] = self._actor = Trainable(actor, rows, epsilon)
        self.optimisers["critics"] = self._critics = Trainable(critics, rows, epsilon)
        self._target, vector = Forward(target, rows), np.zeros(rows, np.float32)
        offset, is_free = np.zeros((2, rows, spaces.action_size), np.float32)
        inputs = np.zeros((rows, spaces.observation_size + spaces.action_size), np.float32)
        self._drawn = drawn = _Drawn(inputs, vector, offset, is_free)
        self._shapes = [(rows, spaces.observation_size), offset.shape]
        self._squash = bind(_squash, drawn, like=(offset, offset, offset))
        self._critic_loss = bind(_critic_loss, drawn, like=(1.0, offset, vector, vector, vector, offset, vector))
        self._actor_loss = bind(_actor_loss, drawn, like=(1.0, offset))
        self._through_tanh = bind(_through_tanh, drawn, like=(1.0, offset, offset))

    def _act(self, run: Callable[[Floats], Floats], observation: Floats, noise: Floats) -> Floats:
        """Fills `_drawn`, and returns the actor's outputs."""
        if [observation.shape, noise.shape] != self._shapes:
            raise ValueError(f"observations and noise must have the shapes {self._shapes}")
        outputs = run(observation)
        self._squash(_floats(observation), outputs, _floats(noise))
        return outputs

    def compute_critic_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> CriticLosses:
        if not batch.reward.shape == batch.discount.shape == batch.weight.shape == self._drawn.log_prob.shape:
            raise ValueError("a batch does not fit algo.minibatch")
        self._act(self._actor.infer, batch.following.observation, noise)
        later, errors = self._target.infer(self._drawn.rows), np.empty(len(noise), np.float32)
        values = self._critics.forward(np.concatenate([batch.inputs.observation, batch.action], axis=1))
        given = _floats(batch.reward), _floats(batch.discount), _floats(batch.weight)
        loss, q_mean = self._critic_loss(temperature, later, *given, values, errors)
        return CriticLosses(loss, q_mean, self._critics.backward(values), errors)

    def compute_actor_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> ActorLosses:
        outputs = self._act(self._actor.forward, batch.inputs.observation, noise)
        values = self._critics.forward(self._drawn.rows)
        loss, entropy = self._actor_loss(temperature, values)
        self._through_tanh(temperature, self._critics.slopes_of_last_inputs(values, noise.shape[1]), outputs)
        return ActorLosses(loss, entropy, self._actor.backward(outputs))


def _floats(array: Floats) -> Floats:
    return np.ascontiguousarray(array, np.float32)


@kernel
def _squash(drawn: _Drawn, observation: Floats, outputs: Floats, noise: Floats) -> None:
    (rows, size), seen = noise.shape, observation.shape[1]
    for row in range(rows):
        total = 0.0
        for index in range(seen):
            drawn.rows[row, index] = observation[row, index]
        for index in range(size):
            raw = outputs[row, size + index]
            log_std = np.float32(LEAST_LOG_STD if raw < LEAST_LOG_STD else MOST_LOG_STD if raw > MOST_LOG_STD else raw)
            offset = functions.exp(log_std) * noise[row, index]
            free = outputs[row, index] + offset
            tail = functions.exp(-_TWO * abs(free))
            size_of_action = (_ONE - tail) / (_ONE + tail)
            drawn.rows[row, seen + index] = -size_of_action if free < 0 else size_of_action
            drawn.offset[row, index], drawn.is_free[row, index] = offset, log_std == raw
            log_slope = 2 * (LOG_2 - abs(free) - functions.log(_ONE + tail))
            total -= 0.5 * noise[row, index] * noise[row, index] + log_std + HALF_LOG_TAU + log_slope
        drawn.log_prob[row] = total


@kernel
def _critic_loss(
    drawn: _Drawn,
    temperature: float,
    later: Floats,
    reward: Floats,
    discount: Floats,
    weight: Floats,
    values: Floats,
    errors: Floats,
) -> tuple[float, float]:
    """Returns the loss and the mean value, and overwrites `values` [row, critic] with the loss's gradient."""
    rows, loss, total = len(values), 0.0, 0.0
    for row in range(rows):
        future = min(later[row, 0], later[row, 1]) - temperature * drawn.log_prob[row]
        target = reward[row] + (discount[row] * future if discount[row] > 0 else 0.0)
        first, second = values[row, 0] - target, values[row, 1] - target
        loss, total = loss + weight[row] * (first * first + second * second), total + values[row, 0] + values[row, 1]
        values[row, 0], values[row, 1] = weight[row] * first / rows, weight[row] * second / rows
        errors[row] = (abs(first) + abs(second)) / 2
    return loss / (2 * rows), total / (2 * rows)


@kernel
def _actor_loss(drawn: _Drawn, temperature: float, values: Floats) -> tuple[float, float]:
    """Returns the loss and the entropy, and overwrites `values` with the loss's gradient."""
    rows, worth, entropy = len(values), 0.0, 0.0
    for row in range(rows):
        lower = int(values[row, 1] < values[row, 0])
        worth, entropy = worth + values[row, lower], entropy - drawn.log_prob[row]
        values[row, lower], values[row, 1 - lower] = -1 / rows, 0.0
    return -(temperature * entropy + worth) / rows, entropy / rows


@kernel
def _through_tanh(drawn: _Drawn, temperature: float, by_action: Floats, outputs: Floats) -> None:
    """Overwrites the actor's outputs with the loss's gradient, given that of the critics' part by the action.

    Before squashing, the log-probability has the slope 2 tanh, and by the log deviation also -1.
    """
    (rows, size), pull = by_action.shape, temperature / len(by_action)
    for row in range(rows):
        for index in range(size):
            action = drawn.rows[row, drawn.rows.shape[1] - size + index]
            outputs[row, index] = by_mean = by_action[row, index] * (1 - action * action) + 2 * pull * action
            outputs[row, size + index] = drawn.is_free[row, index] * (by_mean * drawn.offset[row, index] - pull)
