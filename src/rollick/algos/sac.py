"""Soft actor-critic, with twin critics and a tuned temperature (Haarnoja et al., 2018).

These losses run on torch. The kernels run their twins in `compiled/sac.py` instead, so change both.
"""

import math
from typing import Any, ClassVar

from rollick.algos.compiled.sac import SACKernels
from rollick.algos.learner import Setup
from rollick.algos.off_policy import Noise, OffPolicyAlgorithm, OffPolicyConfig, OffPolicyLearner
from rollick.base.arrays import State
from rollick.base.config import Count, Number, Positive
from rollick.base.device import Device, DeviceArray, namespace
from rollick.base.schedules import Scheduled, rate_at, value_at
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.kernels.adam import FIRST_DECAY, SECOND_DECAY
from rollick.networks.build import make_updater
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.updater import Loss, Metrics
from rollick.policies.distributions import HALF_LOG_TAU
from rollick.policies.squashed import LEAST_LOG_STD, LOG_2, MOST_LOG_STD, SquashedGaussian

Tensor = Any
_MOST_LOG_TEMPERATURE = 30.0  # either way: a target that cannot be met must not overflow


class SACConfig(OffPolicyConfig):
    name: str = "sac"
    critic_lr: Scheduled | None = None
    policy_delay: Count = 1
    temperature: Positive = 1.0
    temperature_lr: Scheduled | None = None
    target_entropy: Number | None = None
    entropy_per_action_value: ClassVar[float] = -1.0
    """It gives the target where `target_entropy` is None."""


def sample_actions(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Squashed actions and their log-probabilities, by the reparameterisation trick. `noise` is standard normal."""
    mean, log_std = outputs.chunk(2, 1)
    log_std = log_std.clamp(LEAST_LOG_STD, MOST_LOG_STD)
    unsquashed = mean + log_std.exp() * noise
    softplus = namespace(outputs).nn.functional.softplus
    log_derivative = 2 * (LOG_2 - unsquashed - softplus(-2 * unsquashed))  # log(1 - tanh^2), without cancelling
    return unsquashed.tanh(), -(0.5 * noise.square() + log_std + HALF_LOG_TAU + log_derivative).sum(1)


def td_target(batch: Transitions, next_values: Tensor, next_log_prob: Tensor, temperature: Tensor) -> Tensor:
    """r + gamma * (min(Q1', Q2') - temperature * log p(a')), by the target critics."""
    soft_value = next_values.amin(1) - temperature * next_log_prob
    return batch.reward + (batch.discount * soft_value).where(batch.discount > 0, 0.0)


def critic_loss(
    values: Tensor, batch: Transitions, next_values: Tensor, next_log_prob: Tensor, temperature: Tensor
) -> Metrics:
    errors = values - td_target(batch, next_values, next_log_prob, temperature)[:, None]
    loss = (batch.weight * 0.5 * errors.square().sum(1)).mean()
    return {"loss": loss, "q_mean": values.mean(), "errors": errors.abs().mean(1)}


def actor_loss(outputs: Tensor, critics: Network, inputs: Inputs, noise: Tensor, temperature: Tensor) -> Metrics:
    action, log_prob = sample_actions(outputs, noise)
    loss = (temperature * log_prob - critics(inputs, action).min(1).values).mean()
    return {"loss": loss, "entropy": -log_prob.mean()}


class Temperature:
    """Tuned by Adam on the loss log(temperature) * (entropy - target). On torch, its numbers become tensors."""

    def __init__(self, config: SACConfig, action_size: int, device: Device) -> None:
        usual = config.entropy_per_action_value * action_size
        self._target_entropy = usual if config.target_entropy is None else config.target_entropy
        self._epsilon = config.adam_epsilon
        self._start = math.log(config.temperature)
        self.log: DeviceArray = self._start
        self._moments: tuple[DeviceArray, ...] = (0.0, 0.0)
        self._step = device.captured(self._adam_step)

    @property
    def value(self) -> DeviceArray:
        return math.exp(self.log) if isinstance(self.log, float) else self.log.exp()

    def tune(self, entropy: DeviceArray, step: int, lr: float) -> None:
        corrections = 1 - FIRST_DECAY**step, 1 - SECOND_DECAY**step
        self.log, self._moments = self._step(self.log, self._moments, entropy, corrections, float(lr))

    def _adam_step(self, log: Any, moments: Any, entropy: Any, corrections: Any, lr: Any) -> tuple[Any, Any]:
        on_host = isinstance(entropy, float)
        # On a device, learning that has diverged is found only later.
        gradient = (entropy if on_host else entropy.double().nan_to_num(0.0, 0.0, 0.0)) - self._target_entropy
        first = gradient + FIRST_DECAY * (moments[0] - gradient)
        second = gradient**2 + SECOND_DECAY * (moments[1] - gradient**2)
        log = log - lr * (first / corrections[0]) / ((second / corrections[1]) ** 0.5 + self._epsilon)
        limit = _MOST_LOG_TEMPERATURE
        return min(max(log, -limit), limit) if on_host else log.clamp(-limit, limit), (first, second)

    def state_dict(self) -> State:
        log = {"start": self._start, "value": float(self.log)}
        return {"log_temperature": log, "temperature_moments": list(map(float, self._moments))}

    def load_state_dict(self, state: State) -> None:
        """A new `algo.temperature` takes the place of the tuned one."""
        if state["log_temperature"]["start"] == self._start:
            self.log = float(state["log_temperature"]["value"])
        self._moments = tuple(map(float, state["temperature_moments"]))


class SACLearner(OffPolicyLearner):
    config: SACConfig

    def __init__(self, setup: Setup, policy: SquashedGaussian) -> None:
        super().__init__(setup, policy)
        self.actor = policy.actor
        device = self.actor.device
        shape = self.config.minibatch, setup.spaces.action_size
        self.temperature = Temperature(self.config, setup.spaces.action_size, device)
        self._noise = Noise((2, *shape), setup, device)
        kernels = SACKernels(shape) if self.backend == "compiled" else None
        self._sample_actions = kernels.sample_actions if kernels else device.captured(sample_actions)
        of_actor = Loss(actor_loss, fused=kernels.actor if kernels else None, can_be_captured=True)
        self.updaters = {
            "actor": make_updater(self.actor, of_actor, self.config),
            "critics": make_updater(self.critics, self.loss_of_critics(kernels), self.config),
        }

    def loss_of_critics(self, kernels: SACKernels | None) -> Loss:
        return Loss(critic_loss, fused=kernels.critic if kernels else None, can_be_captured=True)

    def update_critics(self, batch: Transitions, lr: float, **given: Any) -> Metrics:
        critic = self.updaters["critics"].step(batch.inputs, batch.action, lr=lr, batch=batch, **given)
        return {"critic_loss": critic["loss"], "q_mean": critic["q_mean"], "errors": critic["errors"]}

    def critics_for_actor(self) -> Any:
        """What gives the actor's loss its values, [row, critic]."""
        return self.critics

    def prepare(self, steps: int) -> None:
        self.policy.exploration = float(self.is_warming_up(steps))  # 1 acts uniformly

    def learn(self, batch: Transitions, steps: int) -> Metrics:
        config = self.config
        lr = critic_lr = temperature_lr = self.lr_at(steps)
        if config.critic_lr is not None:
            critic_lr = self.second_lr(rate_at(config.critic_lr, steps), steps)
        if config.temperature_lr is not None:  # it may stay at 0, since the networks still learn
            temperature_lr = self.second_lr(value_at(config.temperature_lr, steps), steps)
        temperature = self.temperature.value
        noise = self._noise.draw()

        next_action, next_log_prob = self._sample_actions(self.actor(batch.following), noise[0])
        next_values = self.target_critics(batch.following, next_action)
        metrics = self.update_critics(
            batch, critic_lr, next_values=next_values, next_log_prob=next_log_prob, temperature=temperature
        )
        if self.updates % config.policy_delay == 0:
            critics = self.critics_for_actor()
            actor = self.updaters["actor"].step(
                batch.inputs, lr=lr, critics=critics, inputs=batch.inputs, noise=noise[1], temperature=temperature
            )
            self.temperature.tune(actor["entropy"], self.updates // config.policy_delay, temperature_lr)
            metrics |= {"actor_loss": actor["loss"], "entropy": actor["entropy"]}
        return metrics | {"temperature": temperature, "lr": lr}

    def rescale_values(self, factor: float) -> None:
        self.rescale_critics(factor)
        if not self.updates:  # or an inherited policy would be made more random than it was
            self.temperature.log -= math.log(factor)

    def rescale_critics(self, factor: float) -> None:
        super().rescale_values(factor)

    def state_dict(self) -> State:
        return {**super().state_dict(), **self.temperature.state_dict(), "streams": self._noise.streams}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.temperature.load_state_dict(state)
        self._noise.streams[:] = state["streams"]


class SAC(OffPolicyAlgorithm):
    Config = SACConfig
    Learner = SACLearner

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        return SquashedGaussian.specs(setup.net, setup.spaces)

    def policy_on(self, networks: list[Network], setup: Setup) -> SquashedGaussian:
        return SquashedGaussian(networks)
