"""Behaviour cloning: makes the recorded actions likely. PPO can add the same loss for demonstrations."""

import dataclasses
import functools
import itertools
from typing import Any

import numpy as np

from rollick.algos.compiled.densities import FORBIDDEN
from rollick.algos.densities import Density
from rollick.algos.learner import Setup
from rollick.algos.offline import OfflineAlgorithm, OfflineConfig, OfflineLearner
from rollick.base.arrays import Flags, Floats
from rollick.base.schedules import Scheduled
from rollick.data.actions import Actions
from rollick.data.datasets.store import DatasetBuffer
from rollick.data.transitions import Transitions
from rollick.networks.build import make_updater, prepare_loss
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import describe, refuse_rnn
from rollick.networks.updater import Loss, Metrics, Updater
from rollick.policies.actor_critic import CRITIC_HEAD, ActorCritic
from rollick.policies.distributions import HALF_LOG_TAU

Tensor = Any


class BCConfig(OfflineConfig):
    name: str = "bc"
    lr: Scheduled = 1e-3


def cloning_loss(
    outputs: Tensor, log_std: Tensor, mask: Tensor, action: Tensor, weight: Tensor, density: Density
) -> Metrics:
    """The mean of -weight * log p(action)."""
    log_prob, _ = density(outputs, log_std, mask, action)
    return {"loss": -(weight * log_prob).mean()}


def cloning_gradient(
    outputs: Floats, log_std: Floats, mask: Flags, action: Floats, weight: Floats, actions: Actions
) -> tuple[tuple[Floats, Floats], Metrics]:
    """For the kernels: the gradients by `outputs` and `log_std`, and the loss. Outputs past the actor's get zero."""
    rows = np.arange(len(outputs))
    gradient = np.zeros(outputs.shape[::-1], np.float32)  # [output, row], so that NumPy's loops run along the rows
    log_prob = np.zeros(len(rows), np.float32)
    weight = weight / np.float32(len(rows))
    for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
        allowed = mask[:, start:stop].T
        logits = np.ascontiguousarray(np.where(allowed, outputs[:, start:stop].T, np.float32(FORBIDDEN)))
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        chosen = action[:, element].astype(np.int64)
        log_prob += logits[chosen, rows] - np.log(total)
        gradient[start:stop] = odds * (weight / total)
        gradient[start + chosen, rows] -= weight
    means = slice(actions.choices, actions.outputs)
    precision = np.exp(-log_std)[:, None]
    noise = np.ascontiguousarray((action[:, actions.elements :] - outputs[:, means]).T) * precision
    log_prob -= (0.5 * noise * noise).sum(axis=0) + (log_std + HALF_LOG_TAU).sum()
    gradient[means] = -weight * noise * precision
    log_std_gradient = (weight * (1 - noise * noise)).sum(axis=1)
    return (np.ascontiguousarray(gradient.T), log_std_gradient), {"loss": -float((weight * log_prob).sum())}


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
        updater = self.updaters["policy"]
        return updater.step(batch.inputs, lr=lr, mask=batch.inputs.mask, action=batch.action, weight=batch.weight)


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
        self.data = DatasetBuffer(setup.open_data(), setup.algo.cloning_minibatch, setup.seed)
        self._policy = policy
        self._loss = prepare_loss(policy.network, _loss_for(policy.network), "actor")

    def add_gradients(self, updater: Updater, coefficient: float) -> Metrics:
        batch = self.data.sample()
        inputs = self._policy.standardise(batch.inputs)
        given = {"mask": inputs.mask, "action": batch.action, "weight": batch.weight * coefficient}
        metrics = updater.add_gradients(self._loss, "actor", inputs, **given)
        return {"cloning_loss": metrics["loss"] / coefficient, "grad_norm": metrics["grad_norm"]}
