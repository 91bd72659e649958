"""The `algo` section for DQN. docs/guides/off_policy.md explains each key."""

import math
from typing import Annotated, Self

from pydantic import model_validator

from rollick.algos.shared.off_policy import OffPolicyConfig, Tau
from rollick.base.config import Count, Positive, PositiveOrAuto
from rollick.base.schedules import Linear, Scheduled, Share, over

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
