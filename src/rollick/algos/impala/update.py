"""One IMPALA update, apart from the gradient."""

import math

import numpy as np

from rollick.algos.impala.config import IMPALAConfig
from rollick.algos.learner import Setup, Update
from rollick.algos.shared.actor_critic import (
    ActorCriticLearner,
    check_estimates,
    check_losses,
    explained_variance,
    means_of,
)
from rollick.algos.shared.surrogate.terms import MAX_LOG_RATIO, Coefficients, Losses
from rollick.base.arrays import Floats, Integers
from rollick.base.errors import Diverged
from rollick.base.schedules import rate_at, value_at
from rollick.data.returns import generalised_advantages, v_trace
from rollick.data.segment import Segment, example_segment
from rollick.data.sequences import Sequences
from rollick.data.spaces import Inputs
from rollick.networks.network import Network
from rollick.policies.distributions import log_probabilities


class IMPALALearner(ActorCriticLearner):
    config: IMPALAConfig

    def __init__(self, setup: Setup, network: Network) -> None:
        super().__init__(setup, network)
        segment = example_segment(setup.spaces)
        rows, actions = segment.rows, setup.spaces.actions
        v_trace(segment, rows.reward, rows.reward, rows.reward, rows.reward, 1.0, 1.0)
        outputs = np.zeros((2, actions.outputs), np.float32)
        log_probabilities(actions, outputs, network.log_std(), rows.mask[:, 0], rows.action[:, 0], np.arange(2))

    def update(self, batch: Segment, steps: int) -> Update:
        config, policy = self.config, self.policy
        rows = np.flatnonzero(batch.acted())
        if not len(rows):
            return Update({}, 0)
        rate, raw = self.adjust_rate(rate_at(config.lr, steps)), batch.rows.inputs()
        clip = math.inf if config.clip is None else rate_at(config.clip, steps)
        entropy = value_at(config.entropy_coef, steps)
        coefficients = Coefficients(clip, math.inf, config.value_coef, entropy, 0.0, config.bounds_coef)
        inputs, metrics = policy.standardise(raw), {"lr": rate, "policy_lag": batch.lag_behind(policy.version)}

        if rate > 0:
            self._take_in_rewards(batch, rows)
        history = []
        for epoch in range(config.epochs):
            advantages, values, targets = self._estimates(batch, inputs, rows, metrics)
            if config.normalize_values and rate > 0 and epoch == 0:
                policy.track_returns(targets, rows)
            self._load(batch, inputs, (advantages, values, targets), coefficients)
            history.append(check_losses(self._differentiate(batch, rows)))
            self._descend(history[-1], rate)
        metrics |= means_of(history)
        if rate > 0:  # statistics are weights too, so a rate of zero leaves the whole policy as it is
            self._take_in(batch, rows)
        policy.version += 1
        return Update(metrics, config.epochs)

    def _estimates(
        self, batch: Segment, inputs: Inputs, rows: Integers, metrics: dict[str, float]
    ) -> tuple[Floats, Floats, Floats]:
        """By the present weights: the advantages, and the values and their targets [row, 1].

        The surrogate loss multiplies an advantage by the ratio of present to collecting probability. So an advantage
        is scaled down here where that ratio is above `max_weight`, which leaves IMPALA's truncated weight.
        """
        config, policy, shape = self.config, self.policy, batch.rows.last.shape
        outputs, reduced = policy.network.along(inputs, batch)
        if not np.isfinite(outputs).all():
            raise Diverged("Learning diverged: the actor's outputs are not finite. Lower algo.lr.")
        values, taken = policy.value_normaliser.restore(reduced), batch.rows.action.reshape(len(reduced), -1)
        now = log_probabilities(policy.spaces.actions, outputs, policy.network.log_std(), inputs.mask, taken, rows)
        ratio = np.ones(len(values), np.float32)
        ratio[rows] = np.exp(np.clip(now - batch.rows.log_prob.reshape(-1)[rows], -MAX_LOG_RATIO, MAX_LOG_RATIO))
        weight, trace = np.minimum(ratio, config.max_weight), np.minimum(ratio, config.max_trace_weight)
        given = self._rewards(batch), values.reshape(shape), weight.reshape(shape), trace.reshape(shape)
        errors, advantages = (own.reshape(-1) for own in v_trace(batch, *given, config.gamma, config.gae_lambda))
        check_estimates(values, advantages)
        targets: Floats = values + errors[:, None]
        if "weight_mean" not in metrics:
            metrics["weight_mean"] = float(weight[rows].mean())
            metrics["explained_variance"] = explained_variance(targets[rows, 0], errors[rows])
        return np.multiply(self._standardised(advantages, rows), weight / ratio, dtype=np.float32), values, targets

    def _differentiate(self, batch: Segment, rows: Integers) -> Losses:
        if not self.policy.state_size:
            return self.surrogate.compute_gradients(rows)
        packed = (sequences := Sequences(batch)).pack(sequences.acted)
        return self.surrogate.compute_gradients_along(packed, np.flatnonzero(batch.acted().reshape(-1)[packed.rows]))

    def _first_returns(self, batch: Segment) -> Floats:
        config, none = self.config, np.zeros(batch.rows.last.shape, np.float32)
        returns = generalised_advantages(batch, self._rewards(batch), none, config.gamma, config.gae_lambda)
        check_estimates(none, returns)
        return returns.reshape(-1, 1)
