"""Beside a central critic, PPO trains one that sees only what the actor does, and mixes their estimates.

An env's state tells episodes apart, so over several epochs a central critic memorises a rollout's returns. On the next
rollout it can then be far worse than a critic without the state. Neither critic has seen a new rollout yet, so that
serves as a validation set, on which the mix is fitted.
"""

from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.rollouts import check_estimates, minibatch_of, minibatches
from rollick.base.arrays import Doubles, Floats, Integers, State
from rollick.base.device import DeviceArray
from rollick.base.group import Group
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.kernels.random import Shuffler
from rollick.networks.build import build_network, make_updater
from rollick.networks.standard import standard_spec
from rollick.networks.updater import Loss, Metrics, fetch_metrics
from rollick.policies.actor_critic import ActorCritic


def central_share(difference: Doubles, local_advantages: Floats, central_advantages: Floats, group: Group) -> float:
    """The share from 0 to 1 at which the mixed advantages are uncorrelated with the `difference` of the two values.

    That is the fixed point of TD learning (LSTD), so a critic that is right gets the whole share. The advantages' least
    variance is not: a right critic has large TD errors whenever the state changes, and those give an action its credit.
    """
    rows = len(difference)
    centred = difference - group.means([difference.mean()], rows)[0]
    local, central = group.means([(centred * each).mean() for each in (local_advantages, central_advantages)], rows)
    return float(np.clip(local / (local - central), 0, 1)) if local > central else float(local >= 0)


def value_loss(values: DeviceArray, target: DeviceArray) -> Metrics:
    return {"loss": ((values - target) ** 2).mean() / 2}


def value_derivative(values: Floats, target: Floats) -> DeviceArray:
    return (values - target) / values.size


class Mix(NamedTuple):
    values: Floats  # [row, head]
    central_share: float
    central_returns: Floats
    """[row]. Returns that bootstrap from the mix would pull the central critic towards the local one."""


class LocalCritic:
    """It has no memory, and counts in the central critic's normalised units."""

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        self._config = setup.algo
        self._value_normaliser = policy.value_normaliser
        hardware = setup.hardware(minibatch_of(setup))
        if policy.network.backend == "torch":  # torch has one set of threads, and the policy has chosen them
            hardware = hardware._replace(threads=None, device=policy.network.device.name, may_use_fewer_threads=False)
        hidden = setup.net.hidden if setup.net.critic_hidden is None else setup.net.critic_hidden
        net = setup.net.model_copy(update={"hidden": hidden, "recurrent": "none", "backend": policy.network.backend})
        spec = standard_spec(net, setup.spaces, {"local_critic": 1})
        self.network = build_network(spec, hardware, setup.seed)
        self._updater = make_updater(self.network, Loss(value_loss, value_derivative), setup.algo)
        self._updater.group = setup.group

    def mix(self, central: Floats, segment: Segment, rows: Integers, inputs: Inputs, rewards: Floats) -> Mix:
        """The one that fits this rollout best."""
        local = self.network.infer(inputs).repeat(central.shape[1], axis=1)  # the normaliser takes all heads
        local = self._value_normaliser.restore(local)
        by_local, by_central = (self._advantages_by(values, segment, rewards) for values in (local, central))
        difference = np.subtract(central, local, dtype=np.float64)[rows, 0]
        share = central_share(difference, by_local[rows], by_central[rows], self._updater.group)
        mixed = central.copy()  # RND's head stays as it is
        mixed[:, 0] = share * central[:, 0] + (1 - share) * local[:, 0]
        return Mix(mixed, share, central[:, 0] + by_central)

    def _advantages_by(self, values: Floats, segment: Segment, rewards: Floats) -> Floats:
        """Each row's, by the first head of `values`."""
        if not self._config.bootstrap_truncated:
            segment = segment.with_terminal_ends()
        by_column = np.ascontiguousarray(values[:, 0]).reshape(rewards.shape)
        advantages = generalised_advantages(segment, rewards, by_column, self._config.gamma, self._config.gae_lambda)
        check_estimates(values, advantages)
        return advantages.reshape(-1)

    def learn(self, inputs: Inputs, returns: Floats, rows: Integers, lr: float, shuffler: Shuffler) -> None:
        """`returns` are [row, head]."""
        config, updater = self._config, self._updater
        targets = self._value_normaliser.normalise(returns)[:, :1]
        for picks in minibatches(shuffler, rows, config.minibatch, config.epochs, updater.group):
            updater.step(inputs.take(picks), lr=lr, target=targets[picks])
        fetch_metrics([], [updater])  # on torch, this is what reports a step that was not finite

    def state_dict(self) -> State:
        return {"weights": self.network.parameters, **self._updater.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.network.load_weights(state["weights"])
        self._updater.load_state_dict(state)
