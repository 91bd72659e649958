"""IMPALA (Espeholt et al., 2018): collectors do not wait for the learner, and V-trace corrects for their lag.

Its loss is PPO's, without the clip. `data/returns.py` has V-trace.
"""

import numpy as np

from rollick.algos.learner import Setup
from rollick.algos.on_policy import (
    MAX_LOG_RATIO,
    OnPolicyAlgorithm,
    OnPolicyConfig,
    OnPolicyLearner,
    explained_variance,
)
from rollick.algos.ppo import ClippedObjective
from rollick.algos.rollouts import check_estimates, means_of
from rollick.base.arrays import Floats, Integers
from rollick.base.config import Count, Fraction, Positive
from rollick.base.errors import Diverged
from rollick.base.schedules import Scheduled
from rollick.data.buffer import Buffer, ColumnRolloutBuffer
from rollick.data.returns import prepare_v_trace, v_trace
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.networks.updater import Metrics
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.distributions import log_probabilities, prepare_log_probabilities


class IMPALAConfig(OnPolicyConfig):
    """docs/guides/asynchronous.md explains each key."""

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


class IMPALALearner(OnPolicyLearner):
    config: IMPALAConfig

    def __init__(self, setup: Setup, policy: ActorCritic) -> None:
        super().__init__(setup, policy)
        self.objective = ClippedObjective(policy.network, setup)
        self.updaters = {"policy": self.objective.updater}
        prepare_v_trace()
        prepare_log_probabilities()

    def learn(self, segment: Segment, rows: Integers, inputs: Inputs, rewards: Floats, steps: int) -> Metrics:
        config, policy = self.config, self.policy
        lr = self.lr_at(steps)
        metrics: Metrics = {"policy_lag": segment.lag_behind(policy.version)}
        history = []
        for epoch in range(config.epochs):
            advantages, values, targets = self._estimates(segment, inputs, rewards, rows, metrics)
            if config.normalize_values and lr > 0 and epoch == 0:
                policy.update_popart(targets, rows)
            batch = self.batch_of(segment, inputs, advantages, values, targets)
            self.objective.load(batch, self.coefficients_at(steps), segment)
            history.append(self.objective.compute_gradients(self.picks_of(segment, rows)))
            self.objective.updater.apply_gradients(lr)
        return metrics | means_of(self.fetch(history))

    def _estimates(
        self, segment: Segment, inputs: Inputs, rewards: Floats, rows: Integers, metrics: Metrics
    ) -> tuple[Floats, Floats, Floats]:
        """By the present weights: the advantages, and the values and their targets [row, 1].

        The loss multiplies an advantage by the ratio of present to collecting probability. So an advantage is scaled
        down here where that ratio is above `max_weight`, which leaves IMPALA's truncated weight.
        """
        config, policy = self.config, self.policy
        outputs, values = np.hsplit(policy.network.along(inputs, segment), [policy.spaces.actions.outputs])
        if not np.isfinite(outputs).all():
            raise Diverged("Learning diverged: the actor's outputs are not finite. Lower algo.lr.")
        values = policy.value_normaliser.restore(values)
        taken = segment.rows.action.reshape(len(values), -1)
        now = log_probabilities(policy.spaces.actions, outputs, policy.log_std(), inputs.mask, taken, rows)
        ratio = np.ones(len(values), np.float32)
        ratio[rows] = np.exp(np.clip(now - segment.rows.log_prob.reshape(-1)[rows], -MAX_LOG_RATIO, MAX_LOG_RATIO))
        weight = np.minimum(ratio, config.max_weight)
        trace = np.minimum(ratio, config.max_trace_weight)

        by_column = values.reshape(rewards.shape), weight.reshape(rewards.shape), trace.reshape(rewards.shape)
        errors, advantages = map(np.ravel, v_trace(segment, rewards, *by_column, config.gamma, config.gae_lambda))
        check_estimates(values, advantages)
        targets: Floats = values + errors[:, None]
        if "weight_mean" not in metrics:
            metrics["weight_mean"] = float(weight[rows].mean())
            metrics["explained_variance"] = explained_variance(targets[:, 0], errors, rows)
        return np.multiply(self.normalised(advantages, rows), weight / ratio, dtype=np.float32), values, targets


class IMPALA(OnPolicyAlgorithm):
    Config = IMPALAConfig
    Learner = IMPALALearner
    is_asynchronous = True

    def make_buffer(self, setup: Setup) -> Buffer:
        return ColumnRolloutBuffer(setup.algo.minibatch)
