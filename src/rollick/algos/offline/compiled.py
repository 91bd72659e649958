"""The losses of behaviour cloning and IQL with their gradients, between passes on Rollick's kernels."""

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.offline.update import BCLearner, IQLLearner, PolicyLosses
from rollick.algos.shared.cloning import cloning_gradient
from rollick.algos.shared.compiled_passes import Forward, Trainable
from rollick.base.arrays import Floats
from rollick.data.transitions import Transitions
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.compiled.towers import CompiledTowers


class CompiledBC(BCLearner):
    def __init__(self, setup: Setup, network: CompiledNetwork) -> None:
        super().__init__(setup, network)
        self._actor = Trainable(network, self.config.minibatch, self.config.adam_epsilon, towers=1)
        self.optimisers["policy"] = self._actor

    def compute_gradients(self, batch: Transitions) -> tuple[float, float]:
        outputs, log_std = self._actor.forward(batch.inputs.observation), self.policy.network.log_std()
        loss, slopes, log_std_slopes = cloning_gradient(self.policy.spaces.actions, outputs, log_std, batch)
        return loss, self._actor.backward(slopes, log_std_slopes)


class CompiledIQL(IQLLearner):
    def __init__(self, setup: Setup, network: CompiledNetwork, critics: CompiledTowers, target: CompiledTowers) -> None:
        super().__init__(setup, network, critics, target)
        rows, epsilon = self.config.minibatch, self.config.adam_epsilon
        self.optimisers["policy"] = self._network = Trainable(network, rows, epsilon)
        self.optimisers["critics"] = self._twins = Trainable(critics, rows, epsilon)
        self._target_twins = Forward(target, rows)

    def compute_policy_gradients(self, batch: Transitions, action: Floats) -> PolicyLosses:
        config, observation, rows = self.config, batch.inputs.observation, len(action)
        worth = self._target_twins.infer(np.concatenate([observation, action], axis=1))
        outputs = self._network.forward(observation)  # the actor's, and then V
        advantage = np.minimum(worth[:, 0], worth[:, 1]) - outputs[:, -1]
        tilted = np.where(advantage < 0, np.float32(1 - config.expectile), np.float32(config.expectile)) * advantage
        weight = np.minimum(np.exp(config.beta * advantage), config.max_weight)
        weight[weight < 1e-20] = 0  # denormal gradients are very slow
        actor_loss, slopes, log_std_slopes = cloning_gradient(
            self.policy.spaces.actions, outputs, self.policy.network.log_std(), batch._replace(weight=weight)
        )
        slopes[:, -1] = -2 / rows * tilted
        value_loss, weight_mean = float((tilted * advantage).sum()) / rows, float(weight.sum()) / rows
        return PolicyLosses(actor_loss, value_loss, weight_mean, self._network.backward(slopes, log_std_slopes))

    def compute_critic_gradients(self, batch: Transitions, action: Floats, target: Floats) -> tuple[float, float]:
        errors = self._twins.forward(np.concatenate([batch.inputs.observation, action], axis=1)) - target[:, None]
        return 0.5 * float(np.square(errors).sum()) / len(errors), self._twins.backward(errors / len(errors))
