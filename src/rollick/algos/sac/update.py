"""One SAC update, apart from the losses and their gradients: the critics, then the actor, then the temperature."""

import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.sac.config import SACConfig
from rollick.algos.shared.off_policy import OffPolicyLearner
from rollick.algos.shared.transition_learner import Lesson
from rollick.base.arrays import Floats, State
from rollick.base.schedules import Controlled, rate_at, value_at
from rollick.data.transitions import Transitions
from rollick.kernels.adam import FIRST_DECAY, SECOND_DECAY
from rollick.kernels.random import fill_normal, make_streams
from rollick.networks.towers import Towers
from rollick.policies.squashed import SquashedGaussian

_MOST_LOG_TEMPERATURE = 30.0  # either way: a target that cannot be met must not overflow


class CriticLosses(NamedTuple):
    loss: float
    q_mean: float
    grad_norm: float
    errors: Floats  # [row]: the mean distance of the two values from the target


class ActorLosses(NamedTuple):
    loss: float
    entropy: float
    grad_norm: float


class SACLearner(OffPolicyLearner):
    config: SACConfig

    def __init__(self, setup: Setup, actor: Towers, critics: Towers, target: Towers) -> None:
        super().__init__(setup, SquashedGaussian(actor, critics), critics, target)
        config, size = self.config, setup.spaces.action_size
        self._target_entropy = -size if config.target_entropy is None else config.target_entropy
        self.log_temperature, self._moments = Controlled(math.log(config.temperature)), [0.0, 0.0]
        self._streams, self._noise = (
            make_streams([setup.seed], "noise"),
            np.zeros((2, config.minibatch, size), np.float32),
        )
        fill_normal(self._noise.reshape(-1)[:0], self._streams, 0)  # compiles it at the start

    @abstractmethod
    def compute_critic_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> CriticLosses:
        """`noise` [row, value] is standard normal, for the actions that follow."""

    @abstractmethod
    def compute_actor_gradients(self, batch: Transitions, noise: Floats, temperature: float) -> ActorLosses:
        """It must follow `compute_critic_gradients` on the same batch, whose work a backend may use again."""

    def prepare(self, steps: int) -> None:
        super().prepare(steps)
        self.policy.exploration = float(steps < self.config.warmup and not self._is_borrowed)

    def learn(self, batch: Transitions, steps: int) -> Lesson:
        config, rate, temperature = self.config, self.rate(steps), math.exp(self.log_temperature.value)
        critic_rate = temperature_rate = rate
        if config.critic_lr is not None:
            critic_rate = self._own_rate(rate_at(config.critic_lr, steps), steps)
        if config.temperature_lr is not None:  # it may stay at 0, since the networks still learn
            temperature_rate = self._own_rate(value_at(config.temperature_lr, steps), steps)
        fill_normal(self._noise.reshape(-1), self._streams, 0)
        critic = self.compute_critic_gradients(batch, self._noise[0], temperature)
        self.descend("critics", critic.loss, critic.grad_norm, critic_rate)
        actor = self.compute_actor_gradients(batch, self._noise[1], temperature)
        self.descend("actor", actor.loss, actor.grad_norm, rate)
        self._tune_temperature(actor.entropy - self._target_entropy, temperature_rate)
        losses = {"critic_loss": critic.loss, "actor_loss": actor.loss, "q_mean": critic.q_mean}
        return {**losses, "entropy": actor.entropy, "temperature": temperature, "lr": rate}, critic.errors

    def _change_unit(self, factor: float, *, keeps_values: bool) -> None:
        super()._change_unit(factor, keeps_values=keeps_values)
        if keeps_values and not self.updates:  # or an inherited policy would be made more random than it was
            self.log_temperature.value -= math.log(factor)

    def _own_rate(self, scheduled: float, steps: int) -> float:
        """Self-play changes it by the same factor as `algo.lr`, even where it lists the rates for that."""
        usual = rate_at(self.config.lr, steps)
        return scheduled * (self.rate(steps) / usual) if usual else self.adjust_rate(scheduled)

    def _tune_temperature(self, slope: float, rate: float) -> None:
        """Adam on the loss log(temperature) * (entropy - target)."""
        first, second = self._moments
        self._moments = [slope + FIRST_DECAY * (first - slope), slope**2 + SECOND_DECAY * (second - slope**2)]
        mean = self._moments[0] / (1 - FIRST_DECAY**self.updates)
        spread = math.sqrt(self._moments[1] / (1 - SECOND_DECAY**self.updates))
        moved = self.log_temperature.value - rate * mean / (spread + self.config.adam_epsilon)
        self.log_temperature.value = min(max(moved, -_MOST_LOG_TEMPERATURE), _MOST_LOG_TEMPERATURE)

    def _network_phrase(self) -> str:
        return f"{self.policy.architecture.stages()}, an actor and two critics"

    def state_dict(self) -> State:
        temperature = {"log_temperature": self.log_temperature.state_dict(), "temperature_moments": self._moments}
        return {**super().state_dict(), **temperature, "streams": self._streams}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.log_temperature.load_state_dict(state["log_temperature"])
        self._moments, self._streams[:] = list(map(float, state["temperature_moments"])), state["streams"]
