"""One DQN update, apart from the loss and its gradient."""

from abc import abstractmethod
from typing import NamedTuple

from rollick.algos.dqn.config import DQNConfig
from rollick.algos.learner import Setup
from rollick.algos.shared.off_policy import OffPolicyLearner
from rollick.algos.shared.transition_learner import Lesson
from rollick.base.arrays import Floats
from rollick.base.schedules import value_at
from rollick.data.transitions import Transitions
from rollick.networks.towers import Towers
from rollick.policies.q_policy import QPolicy


class Losses(NamedTuple):
    loss: float
    q_mean: float
    grad_norm: float
    errors: Floats  # [row]: the target less the value, as means over the quantiles


class DQNLearner(OffPolicyLearner):
    config: DQNConfig

    def __init__(self, setup: Setup, policy: QPolicy, online: Towers, target: Towers) -> None:
        super().__init__(setup, policy, online, target)
        self.huber = self.config.huber_threshold
        epsilon = self.config.epsilon
        policy.exploration = value_at(epsilon, 0)

    @abstractmethod
    def compute_gradients(self, batch: Transitions) -> Losses: ...

    def prepare(self, steps: int) -> None:
        super().prepare(steps)
        self.policy.exploration = value_at(self.config.epsilon, steps)

    def learn(self, batch: Transitions, steps: int) -> Lesson:
        (loss, q_mean, norm, errors), rate = self.compute_gradients(batch), self.rate(steps)
        self.descend("network", loss, norm, rate)
        metrics = {"loss": loss, "q_mean": q_mean, "grad_norm": norm, "lr": rate, "epsilon": self.policy.exploration}
        return metrics, errors

    def _network_phrase(self) -> str:
        quantiles = f", {self.config.quantiles} quantiles" if self.config.quantiles > 1 else ""
        return f"{self.policy.architecture.stages()}{', dueling' * self.config.dueling}{quantiles}"
