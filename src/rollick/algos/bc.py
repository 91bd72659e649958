"""Behaviour cloning: makes the recorded actions likely. PPO can add the same loss for demonstrations.

`compiled/cloning.py` has the loss's derivative for Rollick's kernels.
"""

import dataclasses
import functools
from typing import Any

from rollick.algos.compiled.cloning import cloning_gradient
from rollick.algos.densities import Density
from rollick.algos.learner import Setup
from rollick.algos.offline import OfflineAlgorithm, OfflineConfig, OfflineLearner
from rollick.base.schedules import Scheduled
from rollick.data.datasets.store import Dataset
from rollick.data.transitions import Transitions
from rollick.networks.build import make_updater, prepare_loss
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import describe, refuse_rnn
from rollick.networks.updater import Loss, Metrics, Updater
from rollick.policies.actor_critic import CRITIC_HEAD, ActorCritic

Tensor = Any


class BCConfig(OfflineConfig):
    name: str = "bc"
    lr: Scheduled = 1e-3


def cloning_loss(outputs: Tensor, log_std: Tensor, batch: Transitions, density: Density) -> Metrics:
    """The mean of -weight * log p(action)."""
    log_prob, _ = density(outputs, log_std, batch.inputs.mask, batch.action)
    return {"loss": -(batch.weight * log_prob).mean()}


def _loss_for(network: Network) -> Loss:
    actions = network.spec.spaces.actions
    function = functools.partial(cloning_loss, density=Density(actions, network.device))
    return Loss(function, fused=functools.partial(cloning_gradient, actions=actions))


class BCLearner(OfflineLearner):
    def __init__(self, setup: Setup, network: Network) -> None:
        super().__init__(setup, network)
        self.updaters = {"policy": make_updater(network, _loss_for(network), self.config, output="actor")}
        self.policy.has_critic = False
        for name in CRITIC_HEAD:  # PPO then starts from no estimate, rather than from a random one
            network.arrays[name][...] = 0

    def learn(self, batch: Transitions, lr: float) -> Metrics:
        return self.updaters["policy"].step(batch.inputs, lr=lr, batch=batch)


class BC(OfflineAlgorithm):
    Config = BCConfig
    Learner = BCLearner
    reads = "actions"

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        [spec] = super().specs(setup)
        return [dataclasses.replace(spec, description=describe(setup.net, setup.spaces))]


class Demonstrations:
    """The config's `data`, as a second loss for an on-policy learner."""

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        assert setup.open_data is not None
        refuse_rnn(setup.net, "the cloning loss on `data`")
        self.data = Dataset(setup.open_data(), setup.algo.cloning_minibatch, setup.seed)
        self._policy = policy
        self._loss = prepare_loss(policy.network, _loss_for(policy.network), "actor")

    def add_gradients(self, updater: Updater, coefficient: float) -> Metrics:
        batch = self.data.sample()
        batch = batch._replace(inputs=self._policy.standardise(batch.inputs), weight=batch.weight * coefficient)
        metrics = updater.add_gradients(self._loss, "actor", batch.inputs, batch=batch)
        return {"cloning_loss": metrics["loss"] / coefficient, "grad_norm": metrics["grad_norm"]}
