"""One update of behaviour cloning and of IQL, apart from the losses and their gradients."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.offline.config import IQLConfig, OfflineConfig
from rollick.algos.shared.transition_learner import Lesson, TransitionLearner
from rollick.base.arrays import Floats, NamedArrays
from rollick.data.transitions import Transitions
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.architecture import CRITIC_HEAD, LOG_STD
from rollick.policies.network import Network
from rollick.policies.towers import Towers, for_critic

_LONGEST_HORIZON = 1000


class OfflineLearner(TransitionLearner):
    config: OfflineConfig
    policy: ActorCritic

    def __init__(self, setup: Setup, network: Network, kept: dict[str, Towers]) -> None:
        super().__init__(setup, ActorCritic(network), kept)

    def fit(self, batches: Iterable[Transitions]) -> None:
        """Fits the normalisers to all the data. Statistics from `init_from` stay."""
        self._normalises &= not self._is_borrowed
        for batch in batches:
            self._fit_to(batch)

    def _fit_to(self, batch: Transitions) -> None:
        self.take_in(batch.inputs, np.arange(len(batch.action)))

    def start_from(self, weights: NamedArrays) -> None:
        super().start_from(self.policy.with_own_heads(weights))

    def _step_policy(self, loss: float, norm: float, rate: float) -> None:
        """The actions of a deterministic expert would drive the deviation to zero, and the gradient out of bounds."""
        self.descend("policy", loss, norm, rate)
        network, least = self.policy.network, self.config.min_log_std
        if rate and self.policy.spaces.actions.box_size and (log_std := network.log_std()).min() < least:
            network.write({LOG_STD: np.maximum(log_std, np.float32(least))})


class BCLearner(OfflineLearner):
    def __init__(self, setup: Setup, network: Network) -> None:
        super().__init__(setup, network, {})
        self.policy.has_critic = False
        # PPO then starts from no estimate, rather than from a random one.
        network.write({name: 0 * own for name, own in network.parameters.items() if name.startswith(CRITIC_HEAD)})

    def _network_phrase(self) -> str:
        return self.policy.architecture.stages()

    @abstractmethod
    def compute_gradients(self, batch: Transitions) -> tuple[float, float]:
        """Of the mean of -log p(action). Returns that loss, and the gradient's norm."""

    def learn(self, batch: Transitions, steps: int) -> Lesson:
        (loss, norm), rate = self.compute_gradients(batch), self.rate(steps)
        self._step_policy(loss, norm, rate)
        return {"loss": loss, "grad_norm": norm, "lr": rate}, None


class PolicyLosses(NamedTuple):
    actor_loss: float
    value_loss: float
    weight_mean: float
    grad_norm: float


class IQLLearner(OfflineLearner):
    """The policy's critic is the paper's V. All values are learned in the units of its value normaliser."""

    config: IQLConfig

    def __init__(self, setup: Setup, network: Network, critics: Towers, target: Towers) -> None:
        super().__init__(setup, network, {"critics": critics, "target": target})
        self._critics, self._target, self._sums = critics, target, np.zeros(4)
        target.follow(critics, self.config.tau)  # compiles it at the start
        target.follow(critics, 1.0)

    @abstractmethod
    def compute_policy_gradients(self, batch: Transitions, action: Floats) -> PolicyLosses:
        """Of the actor's loss plus V's. `action` is the batch's, as critics take it."""

    @abstractmethod
    def compute_critic_gradients(self, batch: Transitions, action: Floats, target: Floats) -> tuple[float, float]:
        """Of half the squared errors of both critics. Returns that loss, and the gradient's norm."""

    def _fit_to(self, batch: Transitions) -> None:
        """Values count from that of the mean reward, in units of the rewards' root mean square.

        So `beta` means the same for rewards of any scale, and learning starts near the right level.
        """
        super()._fit_to(batch)
        reward, normaliser = batch.reward.astype(np.float64), self.policy.value_normaliser
        self._sums += len(reward), reward.sum(), np.square(reward).sum(), batch.discount.sum(dtype=np.float64)
        mean, square, discount = self._sums[1:] / self._sums[0]
        # A count of one lets PPO's first returns take over.
        normaliser.count[:], normaliser.variance[:] = 1, square or 1.0
        normaliser.mean[:] = mean / max(1 - discount, 1 / _LONGEST_HORIZON)

    def learn(self, batch: Transitions, steps: int) -> Lesson:
        policy, rate, rows = self.policy, self.rate(steps), len(batch.action)
        action, normaliser = for_critic(batch.action, policy.spaces.actions), policy.value_normaliser
        later = policy.network.critic(batch.following, np.ones(rows, bool), np.zeros((rows, 0), np.float32))[:, 0]
        future = np.where(batch.discount > 0, batch.discount * normaliser.restore(later), 0)
        losses = self.compute_policy_gradients(batch, action)
        self._step_policy(losses.actor_loss + losses.value_loss, losses.grad_norm, rate)
        loss, norm = self.compute_critic_gradients(batch, action, normaliser.reduce(batch.reward + future))
        self.descend("critics", loss, norm, rate)
        self._target.follow(self._critics, self.config.tau)
        return {**losses._asdict(), "critic_loss": loss, "lr": rate}, None
