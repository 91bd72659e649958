"""Proximal policy optimisation (Schulman et al., 2017).

`clipped_loss` runs on torch. The kernels run its twin in `compiled/ppo.py` instead, so change both.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from rollick.algos.bc import Demonstrations
from rollick.algos.compiled.ppo import ShardedUpdater
from rollick.algos.densities import Density
from rollick.algos.learner import Setup
from rollick.algos.local_critic import LocalCritic
from rollick.algos.on_policy import (
    MAX_LOG_RATIO,
    Batch,
    Coefficients,
    OnPolicyAlgorithm,
    OnPolicyConfig,
    OnPolicyLearner,
    explained_variance,
    sequence_length_of,
)
from rollick.algos.rnd import RND, RNDSection
from rollick.algos.rollouts import check_estimates, means_of, minibatch_of
from rollick.base.arrays import Floats, Integers, State
from rollick.base.config import Count, NotNegative, Positive, Section
from rollick.base.schedules import Adaptive, Controlled, Scheduled, value_at
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Segment
from rollick.data.sequences import Sequences
from rollick.data.spaces import Inputs
from rollick.kernels.random import Shuffler
from rollick.networks.build import make_updater
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.network import Network
from rollick.networks.spec import NetworkSpec
from rollick.networks.standard import actor_critic_spec
from rollick.networks.updater import Loss, Metrics, Updater
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.distributions import log_probabilities

Tensor = Any


class KLPenalty(Section):
    """A loss of `coef` times the KL divergence. `coef` then adapts, to keep the divergence near `target`."""

    coef: NotNegative = 0.0
    target: Positive | None = 0.01


class PPOConfig(OnPolicyConfig):
    name: str = "ppo"
    value_clip: Positive | None = None
    kl_penalty: KLPenalty = KLPenalty()
    target_kl: Positive | None = None
    bootstrap_truncated: bool = True
    cloning_coef: Scheduled = 0.2
    cloning_minibatch: Count = 256
    rnd: RNDSection = None


def clipped_loss(
    outputs: Tensor, log_std: Tensor, batch: Any, coefficients: Coefficients, density: Density, soft_bounds: Tensor
) -> Metrics:
    """`outputs` are the actor's and then the critic's, and `batch` is a minibatch of tensors."""
    actor, value = outputs.split([density.actions.outputs, batch.value.shape[1]], 1)
    log_prob, entropy = density(actor, log_std, batch.inputs.mask, batch.action)

    log_ratio = (log_prob - batch.log_prob).clamp(max=MAX_LOG_RATIO)
    ratio = log_ratio.exp()
    clipped_ratio = ratio.clamp(1 - coefficients.clip, 1 + coefficients.clip)
    policy_loss = -(ratio * batch.advantage).minimum(clipped_ratio * batch.advantage).mean()
    kl = (ratio - 1 - log_ratio).mean()  # unbiased for KL(old, new), and never negative

    clipped_value = batch.value + (value - batch.value).clamp(-coefficients.value_clip, coefficients.value_clip)
    value_loss = (value - batch.target).square().maximum((clipped_value - batch.target).square()).sum() / len(value)

    means = actor[:, density.actions.choices :]
    bounds_loss = (means.abs() - soft_bounds).relu().square().sum() / len(means)

    loss = policy_loss + coefficients.value * value_loss - coefficients.entropy * entropy
    loss = loss + coefficients.kl * kl + coefficients.bounds * bounds_loss
    terms = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy, "kl": kl}
    return {"loss": loss, **terms, "bounds_loss": bounds_loss, "clip_fraction": (clipped_ratio != ratio).float().mean()}


class ClippedObjective:
    """Takes the gradient of `clipped_loss` on minibatches of one batch, which stays on the device meanwhile."""

    def __init__(self, network: Network, setup: Setup) -> None:
        actions = setup.spaces.actions
        soft_bounds = np.where(actions.range().bounded, setup.algo.bounds_start, np.inf).astype(np.float32)
        self._put = network.device.put
        density = Density(actions, network.device)
        function = functools.partial(clipped_loss, density=density, soft_bounds=self._put(soft_bounds))
        loss = Loss(function, can_be_captured=True)
        self.updater: Updater
        if isinstance(network, CompiledNetwork):
            self.updater = ShardedUpdater(
                network, loss, setup.algo, minibatch_of(setup), sequence_length_of(setup), soft_bounds
            )
        else:
            self.updater = make_updater(network, loss, setup.algo)
        self.updater.advice = "Lower algo.lr, or turn on algo.normalize_observations and algo.normalize_values."

    def load(self, batch: Batch, coefficients: Coefficients, segment: Segment | None = None) -> None:
        """A recurrent network needs the batch's segment."""
        if isinstance(self.updater, ShardedUpdater):
            self.updater.load(batch, coefficients, segment)
            return
        self._batch: Any = self._put(batch)
        self._coefficients = coefficients
        self._sequences = Sequences(segment) if segment and self.updater.network.state_size else None

    def compute_gradients(self, picks: Integers) -> Metrics:
        """`picks` are the numbers of rows, or else of sequences."""
        if isinstance(self.updater, ShardedUpdater):
            return self.updater.compute_gradients_of(picks)
        packed = self._sequences.pack(picks) if self._sequences else None
        seen = self._put(packed.rows if packed else picks)
        acted = self._put(packed.rows[packed.acted]) if packed else seen
        values, pixels, mask = self._batch.inputs
        inputs = Inputs(values.index_select(0, seen), pixels.index_select(0, seen), mask.index_select(0, acted))
        minibatch = Batch(inputs, *(column.index_select(0, acted) for column in self._batch[1:]))
        return self.updater.compute_gradients(
            inputs, sequences=packed, batch=minibatch, coefficients=self._coefficients
        )


def _kl_factor(kl: float, target: float) -> float:
    if kl > 2 * target:
        return 1.5
    return 1 / 1.5 if kl < target / 2 else 1.0


class PPOLearner(OnPolicyLearner):
    config: PPOConfig

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        super().__init__(setup, policy)
        config = self.config
        self.objective = ClippedObjective(policy.network, setup)
        self.updaters = {"policy": self.objective.updater}
        self._adaptive_lr = Controlled(config.lr.start if isinstance(config.lr, Adaptive) else 0.0)
        self._kl_coef = Controlled(config.kl_penalty.coef)
        self._rnd = RND(setup, policy.network) if config.rnd else None
        self._local_critic = LocalCritic(setup, policy) if setup.spaces.state_size else None
        self._demonstrations = Demonstrations(setup, policy) if setup.open_data else None
        threads = policy.network.model.threads if isinstance(policy.network, CompiledNetwork) else None
        self._shuffler: Any = Shuffler(setup.seed, "minibatches", threads)

    def lr_at(self, steps: int) -> float:
        if isinstance(self.config.lr, Adaptive):
            return self.adjust_rate(self._adaptive_lr.value)
        return super().lr_at(steps)

    def learn(self, segment: Segment, rows: Integers, inputs: Inputs, rewards: Floats, steps: int) -> Metrics:
        config, policy = self.config, self.policy
        metrics: Metrics = {}
        values = own_values = policy.values_along(inputs, segment)
        mix = self._local_critic and self._local_critic.mix(own_values, segment, rows, inputs, rewards)
        if mix:
            values = mix.values
            metrics["central_share"] = mix.central_share
        head_advantages = self.advantages_of(segment, rewards, values, metrics)
        returns = own_returns = np.add(values, head_advantages)
        if mix:
            own_returns = returns.copy()
            own_returns[:, 0] = mix.central_returns
        metrics["explained_variance"] = explained_variance(returns[:, 0], head_advantages[:, 0], rows, self.group)
        advantages = head_advantages[:, 0]
        if config.rnd:
            advantages = advantages + np.float32(config.rnd.scale) * head_advantages[:, 1]
        if config.normalize_values and self.lr_at(steps) > 0:
            policy.update_popart(own_returns, rows, self.group)

        batch = self.batch_of(segment, inputs, self.normalised(advantages, rows), own_values, own_returns)
        if self._local_critic:
            self._local_critic.learn(inputs, returns, rows, self.lr_at(steps), self._shuffler)
        picks = self.picks_of(segment, rows)
        metrics |= self.optimize(batch, segment, picks, len(rows), steps, self._kl_of_epochs(segment, inputs, rows))
        if self._rnd:
            metrics["rnd_loss"] = self._rnd.learn(segment)
        return metrics

    def optimize(
        self, batch: Batch, segment: Segment | None, picks: Any, samples: int, steps: int, kl_of_epochs: Iterator[float]
    ) -> Metrics:
        """Runs the epochs, and then adapts whatever goes by the KL divergence."""
        config = self.config
        coefficients = self.coefficients_at(steps)
        coefficients = coefficients._replace(value_clip=config.value_clip or math.inf, kl=self._kl_coef.value)
        self.objective.load(batch, coefficients, segment)
        history, kl = self._run_epochs(picks, samples, steps, kl_of_epochs)
        metrics = means_of(history)
        if config.kl_penalty.coef:
            metrics["kl_coef"] = self._kl_coef.value

        if isinstance(config.lr, Adaptive) and config.lr.per == "update":
            self._adapt_lr(kl)
        if config.kl_penalty.coef and config.kl_penalty.target is not None:
            # It is bounded, so that it recovers soon from a long stretch on one side of the target.
            self._kl_coef.value = min(max(self._kl_coef.value * _kl_factor(kl, config.kl_penalty.target), 1e-4), 1e4)
        return metrics

    def advantages_of(self, segment: Segment, rewards: Floats, values: Floats, metrics: Metrics) -> Floats:
        """RND's bonus has a second head."""
        config = self.config
        if not config.bootstrap_truncated:
            segment = segment.with_terminal_ends()
        heads = [(rewards, config.gamma, True)]
        if self._rnd and config.rnd:
            bonus = self._rnd.bonus(segment)
            heads.append((bonus, config.rnd.gamma, config.rnd.episodic))
            metrics["rnd_bonus"] = float(bonus.sum()) / segment.steps()
        advantages = np.empty_like(values)
        for head, (reward, gamma, episodic) in enumerate(heads):
            value = np.ascontiguousarray(values[:, head]).reshape(reward.shape)
            advantage = generalised_advantages(segment, reward, value, gamma, config.gae_lambda, episodic=episodic)
            advantages[:, head] = advantage.reshape(-1)
        check_estimates(values, advantages)
        return advantages

    def _run_epochs(
        self, picks: Integers, samples: int, steps: int, kl_of_epochs: Iterator[float]
    ) -> tuple[list[Metrics], float]:
        """`picks` are rows or sequences. Returns each minibatch's metrics, and the KL divergence at the end."""
        config = self.config
        updater = self.objective.updater
        adapts_each_epoch = isinstance(config.lr, Adaptive) and config.lr.per == "epoch"
        cloning_coef = value_at(config.cloning_coef, steps)
        # Minibatches are equal to within a unit, so none is dropped and no tiny one takes a noisy step.
        group = self.group
        count = min(-(-sum(group.counts(samples)) // (config.minibatch * group.size)), *group.counts(len(picks)))
        edges = list(itertools.pairwise(len(picks) * index // count for index in range(count + 1)))
        history: list[Metrics] = []
        is_too_far = False
        for order in self._shuffler.shuffles(picks, config.epochs):
            lr = self.lr_at(steps)
            for start, stop in edges:
                metrics = self.objective.compute_gradients(order[start:stop])
                if self._demonstrations and cloning_coef:
                    metrics |= self._demonstrations.add_gradients(updater, cloning_coef)
                history.append(metrics)
                is_too_far = config.target_kl is not None and float(metrics["kl"]) > 1.5 * config.target_kl
                if is_too_far:
                    break
                updater.apply_gradients(lr)
            if adapts_each_epoch:
                self._adapt_lr(next(kl_of_epochs))
            if is_too_far:
                break

        history = self.fetch(history)
        if is_too_far:
            return history, history[-1]["kl"]
        if len(history) > 1:  # the last epoch's, without the first minibatch, which saw the collecting policy
            return history, fmean(metrics["kl"] for metrics in history[1:][-count:])
        if isinstance(config.lr, Adaptive) or config.kl_penalty.coef:  # the only KL so far was before any step
            return history, self.fetch([self.objective.compute_gradients(order)])[0]["kl"]
        return history, 0.0

    def _kl_of_epochs(self, segment: Segment, inputs: Inputs, rows: Integers) -> Iterator[float]:
        """The KL divergence of the present policy from that at the last call, or at first from the collecting one."""
        policy = self.policy
        before = segment.rows.log_prob.reshape(-1)[rows]
        taken = segment.rows.action.reshape(segment.rows.last.size, -1)
        while True:
            outputs = policy.network.along(inputs, segment, "actor")
            now = log_probabilities(policy.spaces.actions, outputs, policy.log_std(), inputs.mask, taken, rows)
            log_ratio = np.minimum(now - before, MAX_LOG_RATIO, dtype=np.float64)
            before = now
            yield float(self.group.means([(np.expm1(log_ratio) - log_ratio).mean()], len(rows))[0])

    def _adapt_lr(self, kl: float) -> None:
        lr = self.config.lr
        assert isinstance(lr, Adaptive)
        self._adaptive_lr.value = min(max(self._adaptive_lr.value / _kl_factor(kl, lr.kl), lr.min), lr.max)

    def close(self) -> None:
        super().close()
        if self._rnd:
            self._rnd.close()
        if self._local_critic:
            self._local_critic.network.close()
        if self._demonstrations:
            self._demonstrations.data.close()

    def describe(self) -> dict[str, str]:
        return super().describe() | (self._demonstrations.data.describe() if self._demonstrations else {})

    def state_dict(self) -> State:
        return {
            **super().state_dict(),
            **({"local_critic": self._local_critic.state_dict()} if self._local_critic else {}),
            "adaptive_rate": self._adaptive_lr.state_dict(),
            "kl_coef": self._kl_coef.state_dict(),
            "novelty": self._rnd.state_dict() if self._rnd else None,
            "demonstrations": self._demonstrations.data.state_dict() if self._demonstrations else None,
            "streams": self._shuffler.streams,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._adaptive_lr.load_state_dict(state["adaptive_rate"])
        self._kl_coef.load_state_dict(state["kl_coef"])
        if self._rnd:
            self._rnd.load_state_dict(state["novelty"])
        if self._local_critic and "local_critic" in state:
            self._local_critic.load_state_dict(state["local_critic"])
        elif self._local_critic:  # a run that began without one goes on as it was
            self._local_critic.network.close()
            self._local_critic = None
        if self._demonstrations and state.get("demonstrations"):
            self._demonstrations.data.load_state_dict(state["demonstrations"])
        self._shuffler.streams[:] = state["streams"]


class PPO(OnPolicyAlgorithm):
    Config = PPOConfig
    Learner = PPOLearner
    fixed_keys = (*OnPolicyAlgorithm.fixed_keys, "rnd.outputs", "rnd.target", "rnd.predictor")
    reads = "actions"  # of the config's `data`, as demonstrations

    def spec(self, setup: Setup) -> NetworkSpec:
        return actor_critic_spec(setup.net, setup.spaces, value_heads=2 if setup.algo.rnd else 1)
