"""Deep Q-learning (Mnih et al., 2015), with double Q-learning, dueling heads and quantile regression.

`QuantileLoss` runs on torch. The kernels run its twin in `compiled/dqn.py` instead, so change both.
"""

import itertools
import math
from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator

from rollick.algos.compiled.dqn import DQNKernel
from rollick.algos.learner import Setup
from rollick.algos.off_policy import OffPolicyAlgorithm, OffPolicyConfig, OffPolicyLearner, Tau
from rollick.base.config import Count, Positive, PositiveOrAuto
from rollick.base.device import namespace
from rollick.base.schedules import Linear, Scheduled, Share, over, value_at
from rollick.data.actions import Actions
from rollick.data.transitions import Transitions
from rollick.networks.build import make_updater
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.updater import Loss, Metrics
from rollick.policies.q_policy import Head, QPolicy, q_spec

Tensor = Any
_EPSILON = Linear(start=1.0, end=0.05, fraction=0.2)


class DQNConfig(OffPolicyConfig):
    name: str = "dqn"
    lr: Scheduled = 5e-4
    minibatch: Count = 64
    n_step: Count = 3
    max_grad_norm: Positive | None = 10.0
    updates_per_step: Positive = 0.25
    tau: Tau = 1.0
    epsilon: Annotated[Share, over(_EPSILON)] = _EPSILON
    double: bool = True
    dueling: bool = False
    quantiles: Count = 1
    huber: PositiveOrAuto | None = "auto"

    @model_validator(mode="after")
    def _quantiles_need_huber(self) -> Self:
        if self.quantiles > 1 and self.huber is None:
            raise ValueError("with a squared loss the outputs would be no quantiles, so huber cannot be null")
        return self

    @property
    def huber_threshold(self) -> float:
        """A Huber loss learns something like the median return, and so overlooks a rare large loss or gain."""
        if self.huber == "auto":
            return 1.0 if self.quantiles > 1 else math.inf
        return self.huber or math.inf

    @property
    def head(self) -> Head:
        return Head(self.quantiles, self.dueling)


class QuantileLoss:
    """The loss of Dabney et al. (2018), doubled so that one quantile gives the plain Huber loss."""

    def __init__(self, config: DQNConfig, actions: Actions) -> None:
        self._config = config
        self._elements = [slice(*span) for span in itertools.pairwise(actions.edges.tolist())]

    def quantiles_of(self, outputs: Tensor, choices: list[Tensor]) -> Tensor:
        """[row, quantile], of an action that is given as a choice in each of its discrete elements."""
        torch = namespace(outputs)
        by_choice = outputs.unflatten(1, (-1, self._config.quantiles))  # a dueling head's state value comes last
        parts = []
        for element, choice in zip(self._elements, choices, strict=True):
            part = by_choice[:, element].gather(1, choice[:, None, None].expand(-1, 1, self._config.quantiles))[:, 0]
            parts.append(by_choice[:, -1] + part - by_choice[:, element].mean(1) if self._config.dueling else part)
        return parts[0] if len(parts) == 1 else torch.stack(parts).mean(0)

    def td_target(self, batch: Transitions, next_choosing: Tensor, next_target: Tensor) -> Tensor:
        """r + gamma * Q'(s', a'), where a' is the best allowed action by `next_choosing`."""
        means = next_choosing.unflatten(1, (-1, self._config.quantiles)).mean(2)
        mask = batch.following.mask
        best = [means[:, element].masked_fill(~mask[:, element], -math.inf).argmax(1) for element in self._elements]
        discount = batch.discount[:, None]
        return batch.reward[:, None] + (discount * self.quantiles_of(next_target, best)).where(discount > 0, 0.0)

    def __call__(self, outputs: Tensor, batch: Transitions, next_choosing: Tensor, next_target: Tensor) -> Metrics:
        count = self._config.quantiles
        action: Tensor = batch.action
        values = self.quantiles_of(outputs, list(action.long().T))
        errors = self.td_target(batch, next_choosing, next_target)[:, None, :] - values[:, :, None]
        clipped = errors.clamp(-self._config.huber_threshold, self._config.huber_threshold)
        levels = (namespace(outputs).arange(count, device=outputs.device) + 0.5) / count
        tilt = 2 * (levels[:, None] - (errors < 0).float()).abs()
        loss = (batch.weight * (tilt * clipped * (errors - clipped / 2)).mean((1, 2))).mean()
        return {"loss": loss, "q_mean": values.mean(), "errors": errors.mean((1, 2))}


class DQNLearner(OffPolicyLearner):
    config: DQNConfig

    def __init__(self, setup: Setup, policy: QPolicy) -> None:
        super().__init__(setup, policy)
        config = self.config
        policy.exploration = value_at(config.epsilon, 0)
        loss = Loss(QuantileLoss(config, setup.spaces.actions), can_be_captured=True)
        if self.backend == "compiled":
            loss = loss._replace(fused=DQNKernel(setup.spaces, config.minibatch, config.head, config.huber_threshold))
        self.updaters = {"network": make_updater(policy.network, loss, config)}

    def prepare(self, steps: int) -> None:
        self.policy.exploration = value_at(self.config.epsilon, steps)

    def learn(self, batch: Transitions, steps: int) -> Metrics:
        lr = self.lr_at(steps)
        next_target = self.target_critics(batch.following)
        next_choosing = self.critics(batch.following) if self.config.double else next_target
        metrics = self.updaters["network"].step(
            batch.inputs, lr=lr, batch=batch, next_choosing=next_choosing, next_target=next_target
        )
        metrics["lr"] = lr
        metrics["epsilon"] = self.policy.exploration
        return metrics


class DQN(OffPolicyAlgorithm):
    Config: ClassVar[type[DQNConfig]] = DQNConfig
    Learner = DQNLearner
    fixed_keys = ("normalize_observations", "dueling", "quantiles")

    def specs(self, setup: Setup) -> list[NetworkSpec]:
        return [q_spec(setup.net, setup.spaces, setup.algo.head, replays_sequences=True)]

    def policy_on(self, networks: list[Network], setup: Setup) -> QPolicy:
        return QPolicy(networks, setup.algo.head)

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        pairs = 32 * setup.algo.minibatch * setup.algo.quantiles**2
        return super().memory_bytes(setup) | {"the pairs of algo.quantiles": pairs}
