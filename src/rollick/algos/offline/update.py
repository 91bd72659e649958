"""One update of behaviour cloning and of IQL, apart from the losses and their gradients."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.offline.config import IQLConfig, OfflineConfig
from rollick.algos.shared.transition_learner import Lesson, TransitionLearner
from rollick.base.arrays import Floats, NamedArrays
from rollick.data.datasets.store import Dataset
from rollick.data.transitions import Transitions
from rollick.networks.architecture import CRITIC_HEAD, LOG_STD
from rollick.networks.network import Network
from rollick.networks.towers import Towers, for_critic
from rollick.policies.actor_critic import ActorCritic

_LONGEST_HORIZON = 1000
_MOST_SAMPLE_VALUES = 2**23


class OfflineLearner(TransitionLearner):
    config: OfflineConfig
    policy: ActorCritic

    def __init__(self, setup: Setup, network: Network, kept: dict[str, Towers]) -> None:
        super().__init__(setup, ActorCritic(network), kept)

    def fit(self, data: Dataset) -> None:
        """Fits the normalisers to the data. Statistics from `init_from` stay wherever they fit it."""
        observations = self._draw_observations(data)
        normaliser = self.policy.observation_normaliser
        if normaliser.fitted:
            normaliser.refit(observations, np.zeros(len(observations), bool), whole_episodes=True)
        elif self._normalises and not self._is_borrowed:
            normaliser.update(observations, np.arange(len(observations)))

    def _draw_observations(self, data: Dataset) -> Floats:
        """All of them, or of large data a random share. They are judged together, so their order does not matter."""
        share = _MOST_SAMPLE_VALUES / max(data.rows * self.policy.spaces.observation_size, 1)
        random = np.random.default_rng(0)
        drawn = []
        for batch in data.everything():
            rows = len(batch.action)
            self._note_masks(batch.inputs, np.arange(rows))
            drawn.append(batch.inputs.observation[random.random(rows) < share])
        return np.concatenate(drawn)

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
        self._critics, self._target = critics, target
        target.follow(critics, self.config.tau)  # compiles it at the start
        target.follow(critics, 1.0)

    @abstractmethod
    def compute_policy_gradients(self, batch: Transitions, action: Floats) -> PolicyLosses:
        """Of the actor's loss plus V's. `action` is the batch's, as critics take it."""

    @abstractmethod
    def compute_critic_gradients(self, batch: Transitions, action: Floats, target: Floats) -> tuple[float, float]:
        """Of half the squared errors of both critics. Returns that loss, and the gradient's norm."""

    def fit(self, data: Dataset) -> None:
        """Values count from that of the mean reward, in units of the rewards' root mean square.

        So `beta` means the same for rewards of any scale, and learning starts near the right level.
        """
        super().fit(data)
        self.policy.reward_statistics.forget()
        for batch in data.everything():
            self.policy.reward_statistics.update(batch.reward, batch.discount == 0)
        sums = np.zeros(3)
        for batch in data.everything():
            reward = self._rewards(batch).astype(np.float64)
            sums += reward.sum(), np.square(reward).sum(), batch.discount.sum(dtype=np.float64)
        mean, square, discount = sums / data.rows
        normaliser = self.policy.value_normaliser
        # A count of one lets PPO's first returns take over.
        normaliser.count[:], normaliser.variance[:] = 1, square or 1.0
        normaliser.mean[:] = mean / max(1 - discount, 1 / _LONGEST_HORIZON)

    def _rewards(self, batch: Transitions) -> Floats:
        if self.config.reward.clip == "auto":
            return self.policy.reward_statistics.limit(batch.reward)
        return batch.reward

    def learn(self, batch: Transitions, steps: int) -> Lesson:
        policy, rate, rows = self.policy, self.rate(steps), len(batch.action)
        action, normaliser = for_critic(batch.action, policy.spaces.actions), policy.value_normaliser
        later = policy.network.critic(batch.following, np.ones(rows, bool), np.zeros((rows, 0), np.float32))[:, 0]
        future = np.where(batch.discount > 0, batch.discount * normaliser.restore(later), 0)
        losses = self.compute_policy_gradients(batch, action)
        self._step_policy(losses.actor_loss + losses.value_loss, losses.grad_norm, rate)
        loss, norm = self.compute_critic_gradients(batch, action, normaliser.reduce(self._rewards(batch) + future))
        self.descend("critics", loss, norm, rate)
        self._target.follow(self._critics, self.config.tau)
        return {**losses._asdict(), "critic_loss": loss, "lr": rate}, None
