"""Implicit Q-learning (Kostrikov et al., 2022).

The policy's critic is the paper's V. All values are learned in the units of its value normaliser.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rollick.algos.bc import cloning_gradient, cloning_loss
from rollick.algos.densities import Density
from rollick.algos.learner import Setup
from rollick.algos.off_policy import Tau
from rollick.algos.offline import OfflineAlgorithm, OfflineConfig, OfflineLearner
from rollick.base.arrays import Floats
from rollick.base.config import Fraction, NotNegative, Number, Positive
from rollick.base.device import DeviceArray, namespace
from rollick.data.actions import Actions
from rollick.data.datasets.store import DatasetBuffer
from rollick.data.returns import RewardShaping
from rollick.data.transitions import Transitions
from rollick.networks.build import make_updater
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import critics_spec
from rollick.networks.updater import Loss, Metrics

Tensor = Any
_LONGEST_HORIZON = 1000


class IQLConfig(OfflineConfig):
    name: str = "iql"
    gamma: Fraction = 0.99
    expectile: Annotated[Positive, Field(lt=1)] = 0.7
    beta: NotNegative = 3.0
    max_weight: Annotated[Number, Field(ge=1, le=1e30)] = 100.0
    tau: Tau = 0.005
    reward: RewardShaping = RewardShaping()


def critic_loss(values: DeviceArray, target: DeviceArray) -> Metrics:
    return {"loss": 0.5 * ((values - target) ** 2).sum(1).mean()}


def critic_derivative(values: Floats, target: Floats) -> DeviceArray:
    return (values - target) / len(values)


class PolicyLoss:
    """V's expectile regression, plus cloning that is weighted by exp(beta * advantage). V is the last output."""

    def __init__(self, config: IQLConfig, density: Density) -> None:
        self._config = config
        self._density = density

    def __call__(self, outputs: Tensor, log_std: Tensor, batch: Transitions, q_value: Tensor) -> Metrics:
        config = self._config
        advantage = q_value - outputs[:, -1]
        value_loss = ((config.expectile - (advantage < 0).float()).abs() * advantage.square()).mean()
        weight = (config.beta * advantage.detach()).exp().clamp(max=config.max_weight)
        actor = cloning_loss(outputs[:, :-1], log_std, batch.inputs.mask, batch.action, weight, self._density)
        return _policy_metrics(actor["loss"], value_loss, weight.mean())

    def fused(self, outputs: Floats, log_std: Floats, batch: Transitions, q_value: Floats) -> tuple[Any, Metrics]:
        config = self._config
        advantage = q_value - outputs[:, -1]
        tilted = np.where(advantage < 0, np.float32(1 - config.expectile), np.float32(config.expectile)) * advantage
        weight = np.minimum(np.exp(config.beta * advantage), config.max_weight)
        weight[weight < 1e-20] = 0  # denormal gradients are very slow
        actions = self._density.actions
        gradients, actor = cloning_gradient(outputs, log_std, batch.inputs.mask, batch.action, weight, actions)
        gradients[0][:, -1] = -2 / len(outputs) * tilted
        return gradients, _policy_metrics(actor["loss"], float((tilted * advantage).mean()), float(weight.mean()))


def _policy_metrics(actor_loss: DeviceArray, value_loss: DeviceArray, weight: DeviceArray) -> Metrics:
    return {"loss": actor_loss + value_loss, "actor_loss": actor_loss, "value_loss": value_loss, "weight_mean": weight}


def one_hot(action: DeviceArray, actions: Actions) -> DeviceArray:
    """An action as critics take it: discrete elements become one-hot, and Box values stay."""
    xp = namespace(action)
    parts = []
    for element, count in enumerate(np.diff(actions.edges).tolist()):
        is_chosen = action[:, element, None] == xp.arange(count, device=action.device)
        parts.append(xp.asarray(is_chosen, dtype=action.dtype))
    return xp.concatenate([*parts, action[:, actions.elements :]], 1)


class IQLLearner(OfflineLearner):
    config: IQLConfig

    def __init__(self, setup: Setup, network: Network, critics: Network) -> None:
        super().__init__(setup, network)
        self._critics = critics
        self._target_critics = critics.copy()
        self.extra_networks = {"critics": critics, "target": self._target_critics}
        policy_loss = PolicyLoss(self.config, Density(setup.spaces.actions, network.device))
        self.updaters = {
            "policy": make_updater(network, Loss(policy_loss, fused=policy_loss.fused), self.config),
            "critics": make_updater(critics, Loss(critic_loss, critic_derivative), self.config),
        }

    def learn(self, batch: Transitions, lr: float) -> Metrics:
        policy = self.policy
        batch = policy.network.device.put(batch._replace(reward=policy.limit_rewards(batch.reward, self.config.reward)))
        xp = namespace(batch.reward)
        action = one_hot(batch.action, policy.spaces.actions)
        next_value = policy.value_normaliser.restore(policy.network(batch.following, output="critic")[:, 0])
        future = xp.where(batch.discount > 0, batch.discount * next_value, 0)
        target = policy.value_normaliser.normalise(batch.reward + future)
        q_values = self._target_critics(batch.inputs, action)

        q_value = xp.minimum(q_values[:, 0], q_values[:, 1])
        metrics = self.updaters["policy"].step(batch.inputs, lr=lr, batch=batch, q_value=q_value)
        critic = self.updaters["critics"].step(batch.inputs, action, lr=lr, target=target[:, None])
        self._target_critics.polyak_update(self._critics, self.config.tau)
        del metrics["loss"]
        return metrics | {"critic_loss": critic["loss"]}

    def fit(self, data: DatasetBuffer) -> None:
        """Values count from that of the mean reward, in units of the rewards' root mean square.

        So `beta` means the same for rewards of any scale, and learning starts near the right level.
        """
        super().fit(data)
        policy = self.policy
        policy.reward_statistics.forget()
        for batch in data.iter_batches():
            policy.reward_statistics.update(batch.reward, batch.discount == 0)
        sums = np.zeros(3)
        for batch in data.iter_batches():
            reward = policy.limit_rewards(batch.reward, self.config.reward).astype(np.float64)
            sums += reward.sum(), np.square(reward).sum(), batch.discount.sum(dtype=np.float64)
        mean, square, discount = sums / data.rows
        policy.value_normaliser.count[:] = 1  # so few that PPO's first returns take over
        policy.value_normaliser.variance[:] = square or 1.0
        policy.value_normaliser.mean[:] = mean / max(1 - discount, 1 / _LONGEST_HORIZON)


class IQL(OfflineAlgorithm):
    Config = IQLConfig
    Learner = IQLLearner
    reads = "outcomes"

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        return [*super().specs(setup), critics_spec(setup.net, setup.spaces)]
