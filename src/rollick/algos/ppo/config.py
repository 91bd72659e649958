"""The `algo` section for PPO. docs/configuration.md explains each key."""

from rollick.algos.learner import AlgoConfig
from rollick.algos.shared.novelty_config import Novelty
from rollick.base.config import Count, Fraction, NotNegative, Positive, Section
from rollick.base.schedules import Rate, Scheduled
from rollick.data.returns import RewardShaping


class KLPenalty(Section):
    """A loss of `coef` times the KL divergence. `coef` then adapts, to keep the divergence near `target`."""

    coef: NotNegative = 0.0
    target: Positive | None = 0.01


class PPOConfig(AlgoConfig):
    name: str = "ppo"
    lr: Rate = 3e-4
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    rollout: Count = 128
    epochs: Count = 10
    minibatch: Count = 256
    sequence_length: Count = 32
    clip: Scheduled | None = 0.2
    value_clip: Positive | None = None
    value_coef: NotNegative = 0.5
    entropy_coef: Scheduled = 0.0
    bounds_coef: NotNegative = 0.0
    kl_penalty: KLPenalty = KLPenalty()
    target_kl: Positive | None = None
    max_grad_norm: Positive | None = 0.5
    adam_epsilon: Positive = 1e-5
    normalize_observations: bool = True
    normalize_advantages: bool = True
    normalize_values: bool = True
    reward: RewardShaping = RewardShaping()
    cloning_coef: Scheduled = 0.2
    cloning_minibatch: Count = 256
    rnd: Novelty = None
