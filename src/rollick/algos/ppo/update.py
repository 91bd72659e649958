"""One PPO update, apart from the gradient: advantages, normalisers, epochs, and what the KL controls."""

import itertools
import math
from abc import abstractmethod
from typing import NamedTuple

import numpy as np

from rollick.algos.learner import Learner, Setup, Update
from rollick.algos.ppo.config import PPOConfig
from rollick.base.arrays import Floats, Integers, NamedArrays, State
from rollick.base.errors import RunError, warn
from rollick.base.schedules import Adaptive, Controlled, value_at
from rollick.base.seeds import derive_seed
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.kernels.random import make_streams, shuffle
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.network import Network, copy_into
from rollick.policies.normaliser import Normaliser

SOFT_BOUND = 1.1
"""The bounds loss starts here, where an action's bounds are -1 and 1."""
MAX_LOG_RATIO = 20.0
"""Probability ratios are capped here, far past any clip, so that one wild row cannot overflow float32."""


class Batch(NamedTuple):
    """A segment's rows, flattened and ready for the loss. Values are in the critic's normalised units."""

    observation: Floats
    action: Floats
    log_prob: Floats
    advantage: Floats
    value: Floats
    target: Floats


class Coefficients(NamedTuple):
    """The loss's settings during one update. A clip that is off is infinite."""

    clip: float
    value_clip: float
    value: float
    entropy: float
    kl: float
    bounds: float


class Losses(NamedTuple):
    """Means over a minibatch, without their coefficients, and the norm of the gradient before clipping."""

    policy_loss: float
    value_loss: float
    entropy: float
    kl: float
    bounds_loss: float
    clip_fraction: float
    grad_norm: float


class PPOLearner(Learner):
    """A backend adds the gradient and the optimiser's step."""

    policy: ActorCritic
    gradients: NamedArrays
    first_moments: NamedArrays
    second_moments: NamedArrays
    """These three are live views, named and shaped as the network's parameters."""

    def __init__(self, setup: Setup, network: Network) -> None:
        self.config: PPOConfig = setup.algo
        self.backend = network.backend
        self.policy = ActorCritic(setup.spaces, network)
        initial = network.architecture.initial_weights(derive_seed(setup.seed, "weights"), setup.net.log_std_init)
        copy_into(network.parameters, initial)
        self.segment_shape = SegmentShape(self.config.rollout)
        self.needs_warm_up = self.config.normalize_observations or self.config.normalize_values
        self.soft_bounds = np.where(setup.spaces.action_range().bounded, SOFT_BOUND, np.inf).astype(np.float32)
        self.optimiser_steps = 0
        self._streams = make_streams([setup.seed], "minibatches")
        self._adaptive_rate = Controlled(self.config.lr.start if isinstance(self.config.lr, Adaptive) else 0.0)
        self._kl_coef = Controlled(self.config.kl_penalty.coef)
        _load_kernels()

    @abstractmethod
    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        """Sets what `compute_gradients` works on."""

    @abstractmethod
    def compute_gradients(self, rows: Integers) -> Losses:
        """Fills `gradients` for these rows of the batch."""

    @abstractmethod
    def apply_gradients(self, scale: float, rate: float) -> None:
        """Takes Adam's step number `optimiser_steps`, with the gradients multiplied by `scale`."""

    def update(self, batch: Segment, steps: int) -> Update:
        config, policy = self.config, self.policy
        rows = np.flatnonzero(batch.acted())
        if not len(rows):
            return Update({}, 0)
        rate = self._adaptive_rate.value if isinstance(config.lr, Adaptive) else value_at(config.lr, steps)
        learning = rate > 0  # statistics are weights too, so a rate of zero leaves the whole policy as it is

        inputs, values, advantages = self._estimate(batch)
        returns: Floats = np.add(values, advantages)
        metrics = {"lr": rate, "explained_variance": _explained_variance(returns[rows], advantages[rows])}
        if config.normalize_advantages and len(rows) > 1:
            own = advantages[rows].astype(np.float64)
            advantages = (advantages - np.float32(own.mean())) / np.float32(own.std() + 1e-8)
        if config.normalize_values and learning:
            policy.track_returns(returns, rows)
        shift, scale = map(np.float32, policy.value_normaliser.shift_and_scale())
        actions, log_probs = batch.rows.action.reshape(len(inputs), -1), batch.rows.log_prob.reshape(-1)
        old_values, targets = ((column - shift) / scale for column in (values, returns))
        self.load_batch(Batch(inputs, actions, log_probs, advantages, old_values, targets), self._coefficients(steps))

        steps_before = self.optimiser_steps
        losses, latest_kl = self._run_epochs(rows.copy(), rate)
        metrics |= zip(Losses._fields, (sum(column) / len(losses) for column in zip(*losses, strict=True)), strict=True)
        if config.kl_penalty.coef:
            metrics["kl_coef"] = self._kl_coef.value
        self._adapt_to(latest_kl)

        # Only now, so that the batch was learned from as the policy saw it when it acted.
        if config.normalize_observations and learning and policy.observation_normaliser.fitted:
            policy.observation_normaliser.update(batch.rows.observation.reshape(inputs.shape), rows)
        policy.version += 1
        return Update(metrics, self.optimiser_steps - steps_before)

    def _estimate(self, batch: Segment) -> tuple[Floats, Floats, Floats]:
        """Each row's network input, value and advantage."""
        config, rows = self.config, batch.rows
        inputs = self.policy.observation_normaliser.standardise(rows.observation.reshape(rows.last.size, -1))
        values = self.policy.values_of(inputs)
        rewards = config.reward.apply(rows.reward)
        advantages = generalised_advantages(
            batch, rewards, values.reshape(rewards.shape), config.gamma, config.gae_lambda
        )
        if not np.isfinite(advantages).all():
            raise RunError("The returns are too large for float32. Scale the rewards down with algo.reward.scale.")
        return inputs, values, advantages.reshape(-1)

    def _coefficients(self, steps: int) -> Coefficients:
        config = self.config
        return Coefficients(
            clip=math.inf if config.clip is None else value_at(config.clip, steps),
            value_clip=config.value_clip or math.inf,
            value=config.value_coef,
            entropy=value_at(config.entropy_coef, steps),
            kl=self._kl_coef.value,
            bounds=config.bounds_coef,
        )

    def _run_epochs(self, rows: Integers, rate: float) -> tuple[list[Losses], float]:
        """Returns every minibatch's losses, and the KL divergence that the update ended with."""
        config = self.config
        # Minibatches are equal to within a row, so none is dropped and no tiny one takes a noisy step.
        count = -(-len(rows) // config.minibatch)
        edges = list(itertools.pairwise(len(rows) * index // count for index in range(count + 1)))
        history: list[Losses] = []
        for _ in range(config.epochs):
            shuffle(rows, self._streams, 0)
            for start, stop in edges:
                history.append(losses := self.compute_gradients(rows[start:stop]))
                if not math.isfinite(sum(losses)):
                    raise RunError(
                        "Learning diverged: the loss or its gradient is not finite, and no step was taken. Lower "
                        "algo.lr, or turn on algo.normalize_observations and algo.normalize_values."
                    )
                if config.target_kl is not None and losses.kl > 1.5 * config.target_kl:
                    return history, losses.kl
                self.optimiser_steps += 1
                self.apply_gradients(min(1.0, (config.max_grad_norm or math.inf) / (losses.grad_norm + 1e-6)), rate)
        if len(history) == 1:  # that was measured before the only step, so it is zero
            return history, self.compute_gradients(rows).kl if self._follows_kl() else 0.0
        latest = history[1:][-count:]
        return history, sum(losses.kl for losses in latest) / len(latest)

    def _follows_kl(self) -> bool:
        return isinstance(self.config.lr, Adaptive) or self.config.kl_penalty.coef > 0

    def _adapt_to(self, kl: float) -> None:
        def factor(target: float) -> float:
            return 1.5 if kl > 2 * target else 1 / 1.5 if kl < target / 2 else 1.0

        lr, penalty = self.config.lr, self.config.kl_penalty
        if isinstance(lr, Adaptive):
            self._adaptive_rate.value = min(max(self._adaptive_rate.value / factor(lr.kl), lr.min), lr.max)
        if penalty.coef and penalty.target is not None:
            # Bounded, so that a long calm or a long storm is not remembered for ever.
            self._kl_coef.value = min(max(self._kl_coef.value * factor(penalty.target), 1e-4), 1e4)

    def warm_up(self, batch: Segment) -> None:
        rows = np.flatnonzero(batch.acted())
        if self.config.normalize_observations:
            observations = batch.rows.observation.reshape(batch.rows.last.size, -1)
            self.policy.observation_normaliser.update(observations, rows)
        if self.config.normalize_values:  # an untrained head has no estimates worth keeping in place
            _, values, advantages = self._estimate(batch)
            self.policy.value_normaliser.update((values + advantages).reshape(-1, 1), rows)
        self.needs_warm_up = not len(rows)

    def start_from(self, weights: NamedArrays) -> None:
        self.policy.load_weights(weights)
        self.needs_warm_up = False
        if self.config.normalize_observations and not self.policy.observation_normaliser.fitted:
            warn("The policy of init_from was trained on raw observations, so this run does not normalise them.")

    def state_dict(self) -> State:
        return {
            "first_moments": self.first_moments,
            "second_moments": self.second_moments,
            "optimiser_steps": self.optimiser_steps,
            "streams": self._streams,
            "adaptive_rate": self._adaptive_rate.state_dict(),
            "kl_coef": self._kl_coef.state_dict(),
            "needs_warm_up": self.needs_warm_up,
        }

    def load_state_dict(self, state: State) -> None:
        copy_into(self.first_moments, state["first_moments"])
        copy_into(self.second_moments, state["second_moments"])
        self.optimiser_steps, self.needs_warm_up = int(state["optimiser_steps"]), state["needs_warm_up"]
        self._streams[:] = state["streams"]
        self._adaptive_rate.load_state_dict(state["adaptive_rate"])
        self._kl_coef.load_state_dict(state["kl_coef"])


def _load_kernels() -> None:
    """Calls each kernel of the update once, so that compiling them is part of the start and not of the run's time."""
    rows, picks = Rows.zeros(2, 2, 2, 1), np.arange(2)
    segment = Segment(rows, np.full(2, 2, np.int64), np.zeros((2, 2, 0), np.float32), SegmentShape(1))
    generalised_advantages(segment, rows.reward, rows.reward, 1.0, 1.0)
    shuffle(picks, np.zeros(1, np.uint64), 0)
    normaliser = Normaliser(2)
    normaliser.update(rows.observation[0], picks)
    normaliser.standardise(rows.observation[0])


def _explained_variance(returns: Floats, errors: Floats) -> float:
    spread = float(returns.var(dtype=np.float64))
    return 1.0 - float(errors.var(dtype=np.float64)) / spread if spread > 0 else 0.0
