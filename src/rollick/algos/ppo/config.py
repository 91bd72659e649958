"""The `algo` section for PPO. docs/reference/configuration.md explains each key."""

from rollick.algos.shared.actor_critic import ActorCriticConfig
from rollick.algos.shared.novelty_config import Novelty
from rollick.base.config import Count, NotNegative, Positive, Section
from rollick.base.schedules import Scheduled


class KLPenalty(Section):
    """A loss of `coef` times the KL divergence. `coef` then adapts, to keep the divergence near `target`."""

    coef: NotNegative = 0.0
    target: Positive | None = 0.01


class PPOConfig(ActorCriticConfig):
    name: str = "ppo"
    value_clip: Positive | None = None
    kl_penalty: KLPenalty = KLPenalty()
    target_kl: Positive | None = None
    bootstrap_truncated: bool = True
    cloning_coef: Scheduled = 0.2
    cloning_minibatch: Count = 256
    rnd: Novelty = None
