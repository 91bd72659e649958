"""What on-policy algorithms share: an actor-critic, its value normaliser, and the batch that a loss takes."""

import math
from typing import ClassVar, NamedTuple

import numpy as np

from rollick.algos.learner import AlgoConfig, Algorithm, Setup
from rollick.algos.rollouts import RolloutLearner, check_estimates, minibatch_of, rollout_bytes
from rollick.base.arrays import Floats, Integers, NamedArrays
from rollick.base.config import Count, FlagOrAuto, Fraction, NotNegative, Positive
from rollick.base.group import ALONE, Group
from rollick.base.schedules import Rate, Scheduled, rate_at, value_at
from rollick.data.returns import RewardShaping, generalised_advantages
from rollick.data.segment import Segment
from rollick.data.sequences import acted_in_sequences
from rollick.data.spaces import Inputs
from rollick.networks.build import build_network, torch_reason
from rollick.networks.compiled.passes import shard_count, working_rows
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import actor_critic_spec
from rollick.networks.updater import AdamConfig, Metrics
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.moments import Summary, summary_of

MAX_LOG_RATIO = 20.0
"""Probability ratios are capped here, far past any clip, so that one wild sample cannot overflow float32."""
TINY = float(np.finfo(np.float32).tiny)


class OnPolicyConfig(AdamConfig, AlgoConfig):
    """docs/reference/configuration.md explains each key."""

    lr: Rate = 3e-4
    gamma: Fraction = 0.99
    gae_lambda: Fraction = 0.95
    rollout: Count = 128
    epochs: Count = 10
    minibatch: Count = 256
    sequence_length: Count = 32
    clip: Scheduled | None = 0.2
    value_coef: NotNegative = 0.5
    entropy_coef: Scheduled = 0.0
    bounds_coef: NotNegative = 0.0
    bounds_start: NotNegative = 1.1
    max_grad_norm: Positive | None = 0.5
    adam_epsilon: Positive = 1e-5
    normalize_observations: FlagOrAuto = True
    normalize_advantages: bool = True
    normalize_values: bool = True
    reward: RewardShaping = RewardShaping()


class Batch(NamedTuple):
    """A rollout, flattened and ready for a loss. Values are in the critic's normalised units."""

    inputs: Inputs  # the mask has no columns if nothing is forbidden
    action: Floats
    log_prob: Floats
    advantage: Floats
    value: Floats  # [row, head]: for the env's rewards, and then for RND's bonus if there is one
    target: Floats


class Coefficients(NamedTuple):
    """The loss's settings during one update. A clip that is off is infinite."""

    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    bounds: float


class OnPolicyLearner(RolloutLearner):
    """A subclass sets `updaters["policy"]`, and writes `learn`."""

    policy: ActorCritic
    config: OnPolicyConfig

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        super().__init__(setup, policy, sequence_length_of(setup))
        self.needs_warm_up = self.statistics.normalises or self.config.normalize_values

    def coefficients_at(self, steps: int) -> Coefficients:
        config = self.config
        clip = math.inf if config.clip is None else rate_at(config.clip, steps)
        entropy = value_at(config.entropy_coef, steps)
        return Coefficients(clip, math.inf, config.value_coef, entropy, kl=0.0, bounds=config.bounds_coef)

    def advantages_of(self, segment: Segment, rewards: Floats, values: Floats, metrics: Metrics) -> Floats:
        """GAE. The values and the result are [row, head]."""
        by_column = values.reshape(rewards.shape)
        advantages = generalised_advantages(segment, rewards, by_column, self.config.gamma, self.config.gae_lambda)
        check_estimates(values, advantages)
        return advantages.reshape(-1, 1)

    def normalised(self, advantages: Floats, rows: Integers) -> Floats:
        if not self.config.normalize_advantages or len(rows) * self.group.size < 2:
            return advantages
        mean, variance, largest = pooled_summary(advantages, rows, self.group)
        least_spread = 1e-8 * min(largest, 1.0)
        return (advantages - np.float32(mean)) / np.float32(max(math.sqrt(variance) + least_spread, TINY))

    def batch_of(self, segment: Segment, inputs: Inputs, advantages: Floats, values: Floats, targets: Floats) -> Batch:
        """The values and their targets are in reward units."""
        if inputs.mask.all():
            inputs = inputs._replace(mask=inputs.mask[:, :0])
        action = segment.rows.action.reshape(len(values), -1)
        values, targets = map(self.policy.value_normaliser.normalise, (values, targets))
        return Batch(inputs, action, segment.rows.log_prob.reshape(-1), advantages, values, targets)

    def picks_of(self, segment: Segment, rows: Integers) -> Integers:
        """What minibatches are made of: the rows that acted, or for a recurrent network their sequences."""
        return np.flatnonzero(acted_in_sequences(segment)) if self.policy.state_size else rows

    def fit_value_scale(self, batch: Segment) -> None:
        if not self.config.normalize_values:
            return
        if self.statistics.may_be_another_task:
            self.policy.value_normaliser.count[0] = 0
        self.fit_value_normaliser(batch)

    def fit_value_normaliser(self, batch: Segment) -> None:
        """To returns without the critic's values, since an untrained one's would swamp small rewards for good."""
        rows = np.flatnonzero(batch.acted())
        rewards = self.rewards_of(batch, rows, update_statistics=False)
        no_values = np.zeros((rewards.size, self.policy.value_heads), np.float32)
        self.policy.value_normaliser.update(self.advantages_of(batch, rewards, no_values, {}), rows, self.group)

    def expect_another_task(self) -> None:
        if self.policy.observation_normaliser.fitted or self.policy.value_normaliser.fitted:
            super().expect_another_task()

    def start_from(self, weights: NamedArrays) -> None:
        super().start_from(self.policy.with_own_heads(weights))


def pooled_summary(values: Floats, rows: Integers, group: Group) -> Summary:
    """The mean and the variance are those of all learners' values."""
    own = summary_of(values, rows)
    mean, variance = group.moments(len(rows), np.array(own.mean), np.array(own.variance))
    return Summary(float(mean), float(variance), own.largest)


def explained_variance(returns: Floats, errors: Floats, rows: Integers, group: Group = ALONE) -> float:
    spread = pooled_summary(returns, rows, group).variance
    return 1.0 - pooled_summary(errors, rows, group).variance / spread if spread > 0 else 0.0


def sequence_length_of(setup: Setup) -> int:
    return 1 if setup.net.recurrent == "none" else int(min(setup.algo.sequence_length, setup.algo.rollout))


class OnPolicyAlgorithm(Algorithm):
    Learner: ClassVar[type[OnPolicyLearner]]
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_observations", "normalize_values")

    def spec(self, setup: Setup) -> NetworkSpec:
        return actor_critic_spec(setup.net, setup.spaces)

    def make_learner(self, setup: Setup) -> OnPolicyLearner:
        network = build_network(self.spec(setup), setup.hardware(minibatch_of(setup)), setup.seed)
        return self.Learner(setup, ActorCritic([network]))

    def make_policy(self, setup: Setup) -> ActorCritic:
        return ActorCritic([build_network(self.spec(setup), setup.hardware(setup.columns), seed=None)])

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        spec = self.spec(setup)
        cost = spec.cost()
        if torch_reason([spec], setup.device):  # autograd keeps every layer's results
            copies = 8
            by_thread = ""
            rows = 4 * max(minibatch_of(setup), setup.columns)
        else:
            copies = 8 + shard_count(spec, minibatch_of(setup))
            steps = sequence_length_of(setup)
            by_thread = " on each of threads" + " in sequences of algo.sequence_length" * (steps > 1)
            rows = 4 * steps * working_rows(spec, -(-minibatch_of(setup) // steps), steps, setup.threads)
            rows += 2 * working_rows(spec, setup.columns * setup.algo.rollout // steps, steps, setup.threads)
        has_encoders = any(block.layers for block in spec.blocks if "encoder." in block.name)
        keys = "net.hidden and its encoders" if has_encoders else "net.hidden"
        return rollout_bytes(setup) | {
            f"the network of {keys}, with its gradients and optimizer": 4 * copies * cost.parameters,
            f"the activations of {keys}, for algo.minibatch samples{by_thread}": 4 * rows * cost.activations,
        }
