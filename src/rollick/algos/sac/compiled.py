"""SAC's losses and their gradients, between passes on Rollick's kernels. `learner.py` states them in PyTorch."""

from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.sac.update import ActorLosses, CriticLosses, SACLearner
from rollick.algos.shared.compiled_passes import Forward, Trainable
from rollick.base.arrays import Floats
from rollick.data.transitions import Transitions
from rollick.kernels import functions
from rollick.kernels.compiler import bind, kernel
from rollick.policies.compiled_towers import CompiledTowers
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.squashed import LEAST_LOG_STD, LOG_2, MOST_LOG_STD

_ONE, _TWO = np.float32(1), np.float32(2)


class _Drawn(NamedTuple):
    """Each is [row, value], but for `log_prob` [row]."""

    action: Floats
    log_prob: Floats
    offset: Floats  # from the mean, before squashing
    is_free: Floats  # 1 where the log deviation is not clamped, and else 0


class CompiledLearner(SACLearner):
    def __init__(self, setup: Setup, actor: CompiledTowers, critics: CompiledTowers, target: CompiledTowers) -> None:
        super().__init__(setup, actor, critics, target)
        rows, epsilon = self.config.minibatch, self.config.adam_epsilon
        self.optimisers["actor"] = self._actor = Trainable(actor, rows, epsilon)
        self.optimisers["critics"] = self._critics = Trainable(critics, rows, epsilon)
        self._target, self._rows = Forward(target, rows), np.arange(rows)
        action, offset, is_free = np.zeros((3, rows, setup.spaces.action_size), np.float32)
        self._drawn = _Drawn(action, np.zeros(rows, np.float32), offset, is_free)
        self._squash = bind(_squash, self._drawn, like=(action, action))

    def _act(self, observation: Floats, noise: Floats) -> _Drawn:
        if noise.shape != self._drawn.action.shape:
            raise ValueError(f"the noise has shape {noise.shape}, not {self._drawn.action.shape}")
        self._squash(self._actor.forward(observation), np.ascontiguousarray(noise, np.float32))
        return self._drawn

    def compute_critic_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> CriticLosses:
        drawn = self._act(batch.following.observation, noise)
        later = self._target.forward(np.concatenate([batch.following.observation, drawn.action], axis=1))
        future = np.minimum(later[:, 0], later[:, 1]) - temperature * drawn.log_prob
        target = batch.reward + np.where(batch.discount > 0, batch.discount * future, 0)
        values = self._critics.forward(np.concatenate([batch.inputs.observation, batch.action], axis=1))
        errors = values - target[:, None]
        slopes, sizes = errors * (batch.weight / len(errors))[:, None], np.abs(errors)
        loss, q_mean = 0.5 * float((slopes * errors).sum()), float(values.sum()) / values.size
        return CriticLosses(loss, q_mean, self._critics.backward(slopes), (sizes[:, 0] + sizes[:, 1]) / 2)

    def compute_actor_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> ActorLosses:
        (action, log_prob, offset, is_free), rows = self._act(batch.inputs.observation, noise), len(noise)
        values = self._critics.forward(np.concatenate([batch.inputs.observation, action], axis=1))
        lower, slopes = (self._rows, (values[:, 1] < values[:, 0]).view(np.uint8)), np.zeros_like(values)
        slopes[lower] = -1 / rows
        by_action, pull = self._critics.slopes_of_last_inputs(slopes, action.shape[1]), temperature / rows
        # Before squashing, the log-probability has the slope 2 tanh, and by the log deviation also -1.
        by_mean = by_action * (1 - action * action) + 2 * pull * action
        norm = self._actor.backward(np.concatenate([by_mean, is_free * (by_mean * offset - pull)], axis=1))
        entropy = -float(log_prob.sum()) / rows
        return ActorLosses(-temperature * entropy - float(values[lower].sum()) / rows, entropy, norm)


@kernel
def _squash(drawn: _Drawn, outputs: Floats, noise: Floats) -> None:
    rows, size = noise.shape
    for row in range(rows):
        total = 0.0
        for index in range(size):
            raw = outputs[row, size + index]
            log_std = np.float32(LEAST_LOG_STD if raw < LEAST_LOG_STD else MOST_LOG_STD if raw > MOST_LOG_STD else raw)
            offset = functions.exp(log_std) * noise[row, index]
            free = outputs[row, index] + offset
            tail = functions.exp(-_TWO * abs(free))
            size_of_action = (_ONE - tail) / (_ONE + tail)
            drawn.action[row, index] = -size_of_action if free < 0 else size_of_action
            drawn.offset[row, index], drawn.is_free[row, index] = offset, log_std == raw
            log_slope = 2 * (LOG_2 - abs(free) - functions.log(_ONE + tail))
            total -= 0.5 * noise[row, index] ** 2 + log_std + HALF_LOG_TAU + log_slope
        drawn.log_prob[row] = total
