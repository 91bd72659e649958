"""What PPO and IMPALA share: an actor-critic, its normalisers, and steps down the surrogate loss."""

import math
from abc import abstractmethod
from statistics import fmean
from typing import ClassVar

import numpy as np

from rollick.algos.learner import AlgoConfig, Algorithm, Learner, Setup
from rollick.algos.shared.sample import sample_of
from rollick.algos.shared.shards import shard_count
from rollick.algos.shared.standard_learner import StandardLearner
from rollick.algos.shared.surrogate import make_surrogate
from rollick.algos.shared.surrogate.terms import Batch, Coefficients, Losses
from rollick.base.arrays import Floats, Integers, NamedArrays, State
from rollick.base.config import Count, FlagOrAuto, Fraction, NotNegative, Positive
from rollick.base.errors import Diverged, RunError
from rollick.base.schedules import Rate, Scheduled
from rollick.data.returns import RewardShaping, generalised_advantages
from rollick.data.segment import Segment, SegmentShape, example_segment
from rollick.data.spaces import Inputs
from rollick.kernels.adam import clipping_scale
from rollick.networks.architecture import Architecture
from rollick.networks.network import Network, make_network, torch_reason
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.policy import Policy

_TINY = float(np.finfo(np.float32).tiny)


class ActorCriticConfig(AlgoConfig):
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


class ActorCriticLearner(StandardLearner):
    policy: ActorCritic
    config: ActorCriticConfig

    def __init__(self, setup: Setup, network: Network, cloning_minibatch: int = 0) -> None:
        config = self.config = setup.algo
        self.backend, self.policy = network.backend, ActorCritic(network)
        self.surrogate = make_surrogate(
            network, config.adam_epsilon, config.bounds_start, _minibatch(setup), cloning_minibatch
        )
        span = min(config.sequence_length, config.rollout) if network.state_size else config.rollout + 1
        self.segment_shape = SegmentShape(config.rollout, sequence_length=span)
        self._set_up_normaliser(config.normalize_observations)
        self.needs_warm_up = self._normalises or config.normalize_values
        self.optimiser_steps = 0

        rows = (segment := example_segment(setup.spaces)).rows
        generalised_advantages(segment, rows.reward, rows.reward, 1.0, 1.0)

    @abstractmethod
    def _first_returns(self, batch: Segment) -> Floats:
        """[row, head], as if every value were zero."""

    def expect_another_task(self) -> None:
        if self.policy.observation_normaliser.fitted or self.policy.value_normaliser.fitted:
            super().expect_another_task()
            self.needs_warm_up = self.config.lr != 0  # statistics are weights too

    def warm_up(self, batch: Segment) -> None:
        policy = self.policy
        rows = np.flatnonzero(batch.acted())
        if not len(rows):
            return
        fits_values = self.config.normalize_values
        if self._may_be_another_task:
            fits_values &= self._refit(sample_of(batch, self.config.reward))
            if fits_values:  # the critic's outputs carry over, in the new units
                policy.value_normaliser.count[0] = 0
        elif self._normalises:
            policy.observation_normaliser.update(batch.rows.inputs().observation, rows, batch.rows.first.reshape(-1))
        self._take_in_rewards(batch, rows)
        if fits_values:  # an untrained critic's guesses would swamp small rewards for good
            policy.value_normaliser.update(self._first_returns(batch), rows)
        self.needs_warm_up = False

    def _take_in_rewards(self, batch: Segment, rows: Integers) -> None:
        """It comes before `_rewards`, which judges by them."""
        arrived = rows + len(batch.length)
        shaped = self.config.reward.apply(batch.rows.reward.take(arrived))
        self.policy.reward_statistics.update(shaped, batch.rows.last.take(arrived))

    def _rewards(self, batch: Segment) -> Floats:
        """Those to learn from, [row, column]."""
        shaped = self.config.reward.apply(batch.rows.reward)
        return self.policy.reward_statistics.limit(shaped) if self.config.reward.clip == "auto" else shaped

    def _standardised(self, advantages: Floats, rows: Integers) -> Floats:
        if not self.config.normalize_advantages or len(rows) < 2:
            return advantages
        own = advantages[rows].astype(np.float64)
        least_spread = 1e-8 * min(float(np.abs(own).max()), 1.0)
        return (advantages - np.float32(own.mean())) / np.float32(max(own.std() + least_spread, _TINY))

    def _load(self, batch: Segment, inputs: Inputs, estimates: tuple[Floats, ...], weights: Coefficients) -> None:
        """`estimates` are the advantages, and in reward units the values and their targets."""
        advantages, values, targets = estimates
        if inputs.mask.all():
            inputs = inputs._replace(mask=inputs.mask[:, :0])
        taken = batch.rows.action.reshape(len(values), -1), batch.rows.log_prob.reshape(-1)
        reduce = self.policy.value_normaliser.reduce
        self.surrogate.load_batch(Batch(*inputs, *taken, advantages, reduce(values), reduce(targets)), weights)

    def _descend(self, losses: Losses, rate: float) -> None:
        self.optimiser_steps += 1
        scale = clipping_scale(losses.grad_norm, self.config.max_grad_norm)
        self.surrogate.apply_gradients(self.optimiser_steps, scale, rate)

    def _take_in(self, batch: Segment, rows: Integers) -> None:
        """Adds new rows to the statistics. It comes last, so that a batch is learned from as the policy saw it."""
        raw = batch.rows.inputs()
        self._note_masks(raw, rows)
        normaliser = self.policy.observation_normaliser
        if self._normalises and normaliser.fitted:
            normaliser.update(raw.observation, rows, batch.rows.first.reshape(-1))

    def start_from(self, weights: NamedArrays) -> None:
        self.policy.load_weights(self.policy.with_own_heads(weights))
        self.needs_warm_up = False
        self._warn_of_other_scaling()

    def state_dict(self) -> State:
        progress = {"optimiser_steps": self.optimiser_steps, "needs_warm_up": self.needs_warm_up}
        return {**self.surrogate.moments(), **progress, "may_be_another_task": self._may_be_another_task}

    def load_state_dict(self, state: State) -> None:
        self.surrogate.load_moments(state)
        self.optimiser_steps, self.needs_warm_up = int(state["optimiser_steps"]), state["needs_warm_up"]
        self._may_be_another_task = bool(state.get("may_be_another_task"))


def check_estimates(values: Floats, advantages: Floats) -> None:
    if not np.isfinite(values).all():
        raise Diverged("Learning diverged: the critic's values are not finite. Lower algo.lr.")
    if not np.isfinite(advantages).all():
        raise RunError("The returns are too large for float32. Scale the rewards down with algo.reward.scale.")


def check_losses(losses: Losses) -> Losses:
    if not math.isfinite(sum(losses)):
        raise Diverged(
            "Learning diverged: the loss or its gradient is not finite, and no step was taken. Lower "
            "algo.lr, or turn on algo.normalize_observations and algo.normalize_values."
        )
    return losses


def means_of(history: list[Losses]) -> dict[str, float]:
    return dict(zip(Losses._fields, map(fmean, zip(*history, strict=True)), strict=True))


def explained_variance(returns: Floats, errors: Floats) -> float:
    spread = float(returns.var(dtype=np.float64))
    return 1.0 - float(errors.var(dtype=np.float64)) / spread if spread > 0 else 0.0


class ActorCriticAlgorithm(Algorithm):
    fixed_keys: ClassVar[tuple[str, ...]] = ("normalize_observations", "normalize_values")

    @abstractmethod
    def _learner_for(self, setup: Setup, network: Network) -> Learner: ...

    def _architecture(self, setup: Setup) -> Architecture:
        return Architecture(setup.net, setup.spaces)

    def make_learner(self, setup: Setup) -> Learner:
        hardware = setup.hardware(_minibatch(setup))
        return self._learner_for(setup, make_network(self._architecture(setup), hardware, setup.seed))

    def make_policy(self, setup: Setup) -> Policy:
        return ActorCritic(make_network(self._architecture(setup), setup.hardware(setup.columns), seed=None))

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        architecture, rollout, minibatch = self._architecture(setup), setup.algo.rollout, _minibatch(setup)
        cost, segment = architecture.cost(), SegmentShape(rollout).size_bytes(setup.columns, setup.spaces)
        if torch_reason(architecture, setup.device):  # autograd keeps every layer's results
            copies, activations = 8, 4 * max(minibatch, setup.columns) * cost.activations
        else:
            copies, activations = 8 + shard_count(minibatch, cost.parameters), 128 * setup.threads * cost.activations
        keys = "net.hidden" if all(plan.is_plain for plan in architecture.encoders) else "net.hidden and its encoders"
        return {
            "the rows of env.count x algo.rollout": 3 * segment + 32 * rollout * setup.columns,
            f"the network of {keys}, with its gradients and optimiser": 4 * copies * cost.parameters,
            f"the activations of {keys}, for algo.minibatch rows": 4 * activations,
        }


def _minibatch(setup: Setup) -> int:
    return int(min(setup.algo.minibatch, setup.algo.rollout * setup.columns))
