"""The `algo` sections for behaviour cloning and IQL. docs/guides/offline.md explains each key."""

from typing import Annotated

from pydantic import Field

from rollick.algos.shared.off_policy import Tau
from rollick.algos.shared.transition_learner import TransitionConfig
from rollick.base.config import Count, Fraction, NotNegative, Number, Positive
from rollick.base.schedules import Scheduled
from rollick.data.returns import RewardShaping


class OfflineConfig(TransitionConfig):
    steps_per_iteration: Count = 100
    min_log_std: Annotated[Number, Field(ge=-20, le=5)] = -2.5


class BCConfig(OfflineConfig):
    name: str = "bc"
    lr: Scheduled = 1e-3


class IQLConfig(OfflineConfig):
    name: str = "iql"
    gamma: Fraction = 0.99
    expectile: Annotated[Positive, Field(lt=1)] = 0.7
    beta: NotNegative = 3.0
    max_weight: Annotated[Number, Field(ge=1, le=1e30)] = 100.0
    tau: Tau = 0.005
    reward: RewardShaping = RewardShaping()
