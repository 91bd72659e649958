"""The `algo` section for IMPALA. docs/guides/asynchronous.md explains each key."""

from rollick.algos.shared.actor_critic import ActorCriticConfig
from rollick.base.config import Count, Fraction, Positive
from rollick.base.schedules import Scheduled


class IMPALAConfig(ActorCriticConfig):
    name: str = "impala"
    lr: Scheduled = 1e-3
    gae_lambda: Fraction = 1.0
    rollout: Count = 32
    epochs: Count = 1
    minibatch: Count = 512
    clip: Scheduled | None = None
    entropy_coef: Scheduled = 0.01
    max_weight: Positive = 1.0
    max_trace_weight: Positive = 1.0
