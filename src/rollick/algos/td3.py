"""Twin delayed DDPG (Fujimoto et al., 2018).

With `twin_critics=false policy_delay=1 target_noise=0`, it is DDPG (Lillicrap et al., 2016).
"""

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.off_policy import Noise, OffPolicyAlgorithm, OffPolicyConfig, OffPolicyLearner
from rollick.base.arrays import Floats, State
from rollick.base.config import Count, NotNegative
from rollick.base.device import DeviceArray, namespace
from rollick.base.schedules import Scheduled, rate_at, value_at
from rollick.data.spaces import Inputs
from rollick.data.transitions import Transitions
from rollick.networks.build import make_updater
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.updater import Loss, Metrics
from rollick.policies.deterministic import UNIFORM, Deterministic


class TD3Config(OffPolicyConfig):
    """Noise is in units where the action's bounds are -1 and 1."""

    name: str = "td3"
    critic_lr: Scheduled | None = None
    policy_delay: Count = 2
    target_noise: NotNegative = 0.2
    target_noise_clip: NotNegative = 0.5
    exploration_noise: Scheduled = 0.1
    twin_critics: bool = True


def td_target(actor: Network, critics: Network, batch: Transitions, noise: DeviceArray) -> DeviceArray:
    """r + gamma * min(Q1', Q2'), by the target networks. Noise on the next action smooths the value over its like."""
    xp = namespace(noise)
    next_action = (xp.tanh(actor(batch.following)) + noise).clip(-1, 1)
    next_values = critics(batch.following, next_action)
    next_value = xp.minimum(next_values[:, 0], next_values[:, -1])
    return batch.reward + xp.where(batch.discount > 0, batch.discount * next_value, 0)


def critic_loss(values: DeviceArray, target: DeviceArray, weight: DeviceArray) -> Metrics:
    """Half the squared error of each critic. `values` is [row, critic]."""
    errors = values - target[:, None]
    loss = 0.5 * (weight[:, None] * errors**2).sum() / len(values)
    return {"loss": loss, "q_mean": values.mean(), "errors": abs(errors).mean(1)}


def critic_derivative(values: Floats, target: Floats, weight: Floats) -> DeviceArray:
    return weight[:, None] * (values - target[:, None]) / len(values)


def actor_loss(outputs: DeviceArray, critics: Network, inputs: Inputs) -> Metrics:
    """The actor climbs the first critic."""
    action = namespace(outputs).tanh(outputs)
    return {"loss": -critics(inputs, action, "q1").mean()}


def actor_derivative(outputs: Floats, critics: CompiledNetwork, inputs: Inputs) -> DeviceArray:
    action = np.tanh(outputs)
    values, to_action = critics.vjp(inputs, action, "q1")
    return to_action(np.full_like(values, -1 / len(values))) * (1 - action**2)


class TD3Learner(OffPolicyLearner):
    config: TD3Config

    def __init__(self, setup: Setup, policy: Deterministic) -> None:
        super().__init__(setup, policy)
        config = self.config
        self.target_actor = policy.actor.copy()
        self.targets["target_actor"] = self.target_actor, policy.actor
        self.target_period = config.target_every or max(self.target_period, config.policy_delay)
        self.updaters = {
            "actor": make_updater(policy.actor, Loss(actor_loss, actor_derivative, can_be_captured=True), config),
            "critics": make_updater(policy.critics, Loss(critic_loss, critic_derivative, can_be_captured=True), config),
        }
        self._noise = Noise((config.minibatch, setup.spaces.action_size), setup, self.critics.device)
        self._td_target = self.critics.device.captured(td_target)
        policy.exploration = value_at(config.exploration_noise, 0)

    def prepare(self, steps: int) -> None:
        noise = value_at(self.config.exploration_noise, steps)
        self.policy.exploration = UNIFORM if self.is_warming_up(steps) else noise

    def learn(self, batch: Transitions, steps: int) -> Metrics:
        config = self.config
        lr = self.lr_at(steps)
        critic_lr = lr if config.critic_lr is None else self.second_lr(rate_at(config.critic_lr, steps), steps)
        noise = (config.target_noise * self._noise.draw()).clip(-config.target_noise_clip, config.target_noise_clip)

        target = self._td_target(self.target_actor, self.target_critics, batch, noise)
        critic = self.updaters["critics"].step(
            batch.inputs, batch.action, lr=critic_lr, target=target, weight=batch.weight
        )
        metrics = {"critic_loss": critic["loss"], "q_mean": critic["q_mean"], "errors": critic["errors"], "lr": lr}
        if self.updates % config.policy_delay == 0:
            actor = self.updaters["actor"].step(batch.inputs, lr=lr, critics=self.critics, inputs=batch.inputs)
            metrics["actor_loss"] = actor["loss"]
        return metrics

    def state_dict(self) -> State:
        return {**super().state_dict(), "streams": self._noise.streams}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._noise.streams[:] = state["streams"]


class TD3(OffPolicyAlgorithm):
    Config = TD3Config
    Learner = TD3Learner
    fixed_keys = (*OffPolicyAlgorithm.fixed_keys, "twin_critics")

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        return Deterministic.specs(setup.net, setup.spaces, setup.algo.twin_critics)

    def policy_on(self, networks: list[Network], setup: Setup) -> Deterministic:
        return Deterministic(networks)
