"""Parallelised Q-network (Gallici et al., 2025): Q(lambda) on fresh rollouts, with no replay or target network.

Many envs decorrelate the data, and layer norm keeps bootstrapping stable.
"""

import math
from typing import Annotated

import numpy as np

from rollick.algos.learner import AlgoConfig, Algorithm, Setup
from rollick.algos.off_policy import network_bytes
from rollick.algos.rollouts import RolloutLearner, check_estimates, means_of, minibatch_of, minibatches, rollout_bytes
from rollick.base.arrays import Floats, Integers, State
from rollick.base.config import Count, FlagOrAuto, Fraction, Positive
from rollick.base.device import DeviceArray
from rollick.base.errors import InputError, warn
from rollick.base.schedules import Linear, Scheduled, Share, over, value_at
from rollick.data.actions import Actions
from rollick.data.returns import RewardShaping, lambda_returns
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.kernels.random import Shuffler
from rollick.networks.build import build_network, make_updater
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import refuse_rnn
from rollick.networks.updater import AdamConfig, Loss, Metrics
from rollick.policies.moments import summary_of
from rollick.policies.q_policy import Head, QPolicy, q_spec

_HEAD = Head(quantiles=1, dueling=False)
_LR = Linear(start=1e-3, end=1e-4)
_EPSILON = Linear(start=1.0, end=0.05, fraction=0.2)
_UNIT_RATE = 0.1  # the weight of one rollout in the returns' running mean square
_LEAST_UNIT = 1e-15  # until the first reward, all returns are zero


class PQNConfig(AdamConfig, AlgoConfig):
    """docs/guides/pqn.md explains each key."""

    name: str = "pqn"
    lr: Annotated[Scheduled, over(_LR)] = _LR
    gamma: Fraction = 0.99
    q_lambda: Fraction = 0.8
    rollout: Count = 32
    epochs: Count = 4
    minibatch: Count = 128
    epsilon: Annotated[Share, over(_EPSILON)] = _EPSILON
    max_grad_norm: Positive | None = 10.0
    normalize_observations: FlagOrAuto = "auto"
    reward: RewardShaping = RewardShaping()


def choice_weights(action: Floats, actions: Actions) -> Floats:
    """[row, choice]: each output's share in the action's value, which is the mean over its discrete elements."""
    weights = np.zeros((len(action), actions.choices), np.float32)
    weights[np.arange(len(action))[:, None], actions.edges[:-1] + action.astype(np.int64)] = 1 / actions.elements
    return weights


def td_loss(outputs: DeviceArray, weights: DeviceArray, target: DeviceArray) -> Metrics:
    values = (outputs * weights).sum(1)
    loss = ((values - target) ** 2).mean() / 2
    return {"loss": loss, "td_loss": loss, "q_mean": values.mean()}


def td_derivative(outputs: Floats, weights: Floats, target: Floats) -> DeviceArray:
    errors = (outputs * weights).sum(1) - target
    return weights * (errors / len(errors))[:, None]


class PQNLearner(RolloutLearner):
    """The network counts in units of the returns' root mean square, since layer norm bounds how fast outputs grow."""

    config: PQNConfig
    policy: QPolicy

    def __init__(self, setup: Setup, policy: QPolicy) -> None:
        super().__init__(setup, policy, sequence_length=1)
        loss = Loss(td_loss, td_derivative, can_be_captured=True)
        self.updaters = {"policy": make_updater(policy.network, loss, self.config)}
        self.updaters["policy"].advice = "Lower algo.lr, and keep net.layer_norm on."
        self._shuffler = Shuffler(setup.seed, "minibatches")
        self._unit = policy.reward_statistics.unit
        self.prepare(0)

    def prepare(self, steps: int) -> None:
        self.policy.exploration = value_at(self.config.epsilon, steps)

    def learn(self, segment: Segment, rows: Integers, inputs: Inputs, rewards: Floats, steps: int) -> Metrics:
        config, policy = self.config, self.policy
        lr = self.lr_at(steps)
        returns = self._returns(segment, rewards, self._best_values(inputs))
        if lr > 0:
            self._update_unit(_root_mean_square(returns, rows))
        unit = float(self._unit[0])
        targets = returns / unit
        action = segment.rows.action.reshape(len(targets), -1)

        history = []
        with np.errstate(over="ignore", invalid="ignore"):  # the updater reports what is not finite
            for picks in minibatches(self._shuffler, rows, config.minibatch, config.epochs, self.group):
                weights = choice_weights(action[picks], policy.spaces.actions)
                step = self.updaters["policy"].step(inputs.take(picks), lr=lr, weights=weights, target=targets[picks])
                history.append(step)
        metrics = means_of(self.fetch(history))
        return metrics | {"q_mean": metrics["q_mean"] * unit, "epsilon": policy.exploration}

    def _best_values(self, inputs: Inputs) -> Floats:
        """Of the best allowed action, in reward units. A final observation may allow none, and then all count."""
        values = self.policy.network.infer(inputs)
        starts = self.policy.spaces.actions.edges[:-1]
        best = np.maximum.reduceat(np.where(inputs.mask, values, -np.inf), starts, axis=1)
        best = np.where(best == -np.inf, np.maximum.reduceat(values, starts, axis=1), best)
        mean: Floats = best.mean(axis=1)
        return mean * np.float32(self._unit[0])

    def _returns(self, segment: Segment, rewards: Floats, values: Floats) -> Floats:
        config = self.config
        returns = lambda_returns(segment, rewards, values.reshape(rewards.shape), config.gamma, config.q_lambda)
        check_estimates(values, returns)
        return returns.reshape(-1)

    def _update_unit(self, size: float) -> None:
        """As in PopArt, the head is scaled against the unit, so that its estimates stay put."""
        arrays = self.policy.network.arrays
        old = float(self._unit[0])
        self._unit[0] = max(math.sqrt((1 - _UNIT_RATE) * old**2 + _UNIT_RATE * size**2), _LEAST_UNIT)
        for name in ("q.head.weight", "q.head.bias"):
            arrays[name][...] = arrays[name] * float(old / self._unit[0])

    def fit_value_scale(self, batch: Segment) -> None:
        """To returns without the network's values, since an untrained one's would swamp small rewards."""
        rows = np.flatnonzero(batch.acted())
        rewards = self.rewards_of(batch, rows, update_statistics=False)
        returns = self._returns(batch, rewards, np.zeros(rewards.size, np.float32))
        self._unit[0] = max(_root_mean_square(returns, rows), _LEAST_UNIT)

    def state_dict(self) -> State:
        return {**super().state_dict(), "streams": self._shuffler.streams}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._shuffler.streams[:] = state["streams"]


def _root_mean_square(values: Floats, rows: Integers) -> float:
    mean, variance, _ = summary_of(values, rows)
    return math.sqrt(mean**2 + variance)


class PQN(Algorithm):
    Config = PQNConfig
    fixed_keys = ("normalize_observations",)

    def spec(self, setup: Setup) -> NetworkSpec:
        refuse_rnn(setup.net, "PQN")
        if setup.net.module:
            raise InputError(
                "net.module does not work with pqn, which needs its own layer norm and head. "
                "Name your class as net.encoder instead."
            )
        return q_spec(setup.net, setup.spaces, _HEAD)

    def make_learner(self, setup: Setup) -> PQNLearner:
        network = build_network(self.spec(setup), setup.hardware(minibatch_of(setup)), setup.seed)
        if setup.net.hidden and not setup.net.layer_norm:
            warn("pqn has no target network, so it relies on layer norm to stay stable. Set net.layer_norm=true.")
        return PQNLearner(setup, QPolicy([network], _HEAD))

    def make_policy(self, setup: Setup) -> QPolicy:
        return QPolicy([build_network(self.spec(setup), setup.hardware(setup.columns), seed=None)], _HEAD)

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        return rollout_bytes(setup) | network_bytes([self.spec(setup)], minibatch_of(setup))
