"""One PPO update, apart from the gradient: advantages, normalisers and epochs."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from rollick.algos.learner import Setup, Update
from rollick.algos.ppo.config import PPOConfig
from rollick.algos.ppo.controls import Controls
from rollick.algos.ppo.terms import SOFT_BOUND, Batch, Coefficients, Losses
from rollick.algos.shared.standard_learner import StandardLearner
from rollick.base.arrays import Floats, Integers, NamedArrays, State
from rollick.base.errors import Diverged, RunError, require_extra
from rollick.base.schedules import value_at
from rollick.data.datasets.store import Dataset
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.sequences import Packed, Sequences
from rollick.data.spaces import Spaces
from rollick.data.transitions import Transitions
from rollick.kernels.random import make_streams, shuffle
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.network import Network
from rollick.policies.normaliser import Normaliser
from rollick.policies.towers import refuse_memory

if TYPE_CHECKING:
    from rollick.algos.shared.novelty import Distillation


class PPOLearner(StandardLearner):
    """A backend adds the gradient and the optimiser's step."""

    policy: ActorCritic

    def __init__(self, setup: Setup, network: Network) -> None:
        self.config: PPOConfig = setup.algo
        self.backend, self.policy = network.backend, ActorCritic(network)
        rollout = self.config.rollout
        span = min(self.config.sequence_length, rollout) if network.state_size else rollout + 1
        self.segment_shape = SegmentShape(rollout, sequence_length=span)
        self._normalises = self.config.normalize_observations and setup.spaces.observation_size > 0
        self.needs_warm_up = self._normalises or self.config.normalize_values
        self.soft_bounds = np.where(setup.spaces.actions.range().bounded, SOFT_BOUND, np.inf).astype(np.float32)
        self._novelty = _make_novelty(setup, network) if self.config.rnd else None
        self.optimiser_steps = 0
        self._streams = make_streams([setup.seed], "minibatches")
        self._controls = Controls(self.config)
        self._demonstrations = _open_demonstrations(setup, network)
        self._cloning_coef = 0.0
        self._cloning_losses: list[float] = []
        _load_kernels(setup.spaces)

    @abstractmethod
    def load_batch(self, batch: Batch, coefficients: Coefficients) -> None:
        """Sets what `compute_gradients` works on."""

    @abstractmethod
    def compute_gradients(self, rows: Integers) -> Losses:
        """Fills `gradients` for these rows of the batch."""

    def compute_gradients_along(self, packed: Packed, acted: Integers) -> Losses:
        """The same for a recurrent network. The loss is over `packed.rows[acted]`."""
        raise NotImplementedError(f"the {self.backend} backend has no recurrent networks")

    @abstractmethod
    def add_cloning_gradients(self, shown: Transitions) -> tuple[float, float]:
        """Adds to `gradients` those of the mean of -weight * log p(action). Returns that loss, and the new norm."""

    @abstractmethod
    def apply_gradients(self, scale: float, rate: float) -> None:
        """Takes Adam's step number `optimiser_steps`, with the gradients multiplied by `scale`."""

    @abstractmethod
    def gradients(self) -> NamedArrays:
        """Named and shaped as the network's parameters."""

    @abstractmethod
    def moments(self) -> State:
        """Adam's `first_moments` and `second_moments`, each named and shaped as the network's parameters."""

    @abstractmethod
    def load_moments(self, state: State) -> None: ...

    def update(self, batch: Segment, steps: int) -> Update:
        config, policy = self.config, self.policy
        rows = np.flatnonzero(batch.acted())
        if not len(rows):
            return Update({}, 0)
        rate, coefficients = self.adjust_rate(self._controls.rate(steps)), self._controls.coefficients(steps)
        learning = rate > 0  # statistics are weights too, so a rate of zero leaves the whole policy as it is

        raw = batch.rows.inputs()
        inputs, metrics = policy.standardise(raw), {"lr": rate}
        values = policy.values_along(inputs, batch)
        by_head = self._advantages(batch, values, metrics)
        returns: Floats = np.add(values, by_head)
        metrics["explained_variance"] = _explained_variance(returns[:, 0][rows], by_head[:, 0][rows])
        advantages = by_head[:, 0] + np.float32(config.rnd.scale) * by_head[:, 1] if config.rnd else by_head[:, 0]
        if config.normalize_advantages and len(rows) > 1:
            own = advantages[rows].astype(np.float64)
            advantages = (advantages - np.float32(own.mean())) / np.float32(own.std() + 1e-8)
        if config.normalize_values and learning:
            policy.track_returns(returns, rows)
        if inputs.mask.all():
            inputs = inputs._replace(mask=inputs.mask[:, :0])
        elif learning and not policy.expects_masks and not inputs.mask[rows].all():
            policy.note_masks()
        taken = batch.rows.action.reshape(len(values), -1), batch.rows.log_prob.reshape(-1)
        reduce = policy.value_normaliser.reduce
        self.load_batch(Batch(*inputs, *taken, advantages, reduce(values), reduce(returns)), coefficients)

        steps_before = self.optimiser_steps
        self._cloning_coef, self._cloning_losses = value_at(config.cloning_coef, steps), []
        losses, latest_kl = self._run_epochs(*self._minibatch_units(batch, rows), len(rows), rate)
        metrics |= zip(Losses._fields, np.mean(losses, axis=0).tolist(), strict=True)
        if config.kl_penalty.coef:
            metrics["kl_coef"] = coefficients.kl
        if self._cloning_losses:
            metrics["cloning_loss"] = float(np.mean(self._cloning_losses)) / self._cloning_coef
        self._controls.adapt_to(latest_kl)
        if self._novelty:
            metrics["rnd_loss"] = self._novelty.learn(batch)

        # Only now, so that the batch was learned from as the policy saw it when it acted.
        if self._normalises and learning and policy.observation_normaliser.fitted:
            policy.observation_normaliser.update(raw.observation, rows)
        policy.version += 1
        return Update(metrics, self.optimiser_steps - steps_before)

    def _advantages(self, batch: Segment, values: Floats, metrics: dict[str, float]) -> Floats:
        """Values and advantages are both [row, head]."""
        config, shape = self.config, batch.rows.last.shape
        streams = [(config.reward.apply(batch.rows.reward), config.gamma, True)]
        if self._novelty and config.rnd:
            streams.append((bonus := self._novelty.bonus(batch), config.rnd.gamma, config.rnd.episodic))
            metrics["rnd_bonus"] = float(bonus.sum()) / batch.steps()
        advantages = np.empty_like(values)
        for head, (rewards, gamma, episodic) in enumerate(streams):
            own = np.ascontiguousarray(values[:, head]).reshape(shape)
            found = generalised_advantages(batch, rewards, own, gamma, config.gae_lambda, episodic=episodic)
            advantages[:, head] = found.reshape(-1)
        if not np.isfinite(values).all():
            raise Diverged("Learning diverged: the critic's values are not finite. Lower algo.lr.")
        if not np.isfinite(advantages).all():
            raise RunError("The returns are too large for float32. Scale the rewards down with algo.reward.scale.")
        return advantages

    def _minibatch_units(self, batch: Segment, rows: Integers) -> tuple[Integers, Callable[[Integers], Losses]]:
        """What minibatches are made of (rows, or whole sequences), and the function that takes some of them."""
        if not self.policy.state_size:
            return rows.copy(), self.compute_gradients
        sequences, acted = Sequences(batch), batch.acted().reshape(-1)

        def compute_gradients(picks: Integers) -> Losses:
            packed = sequences.pack(picks)
            return self.compute_gradients_along(packed, np.flatnonzero(acted[packed.rows]))

        return sequences.acted, compute_gradients

    def _run_epochs(
        self, units: Integers, compute_gradients: Callable[[Integers], Losses], rows: int, rate: float
    ) -> tuple[list[Losses], float]:
        """Returns every minibatch's losses, and the KL divergence that the update ended with."""
        config = self.config
        # Minibatches are equal to within a unit, so none is dropped and no tiny one takes a noisy step.
        count = min(-(-rows // config.minibatch), len(units))
        edges = list(itertools.pairwise(len(units) * index // count for index in range(count + 1)))
        history: list[Losses] = []
        for _ in range(config.epochs):
            shuffle(units, self._streams, 0)
            for start, stop in edges:
                history.append(losses := self._with_cloning(compute_gradients(units[start:stop])))
                if not math.isfinite(sum(losses)):
                    raise Diverged(
                        "Learning diverged: the loss or its gradient is not finite, and no step was taken. Lower "
                        "algo.lr, or turn on algo.normalize_observations and algo.normalize_values."
                    )
                if config.target_kl is not None and losses.kl > 1.5 * config.target_kl:
                    return history, losses.kl
                self.optimiser_steps += 1
                self.apply_gradients(min(1.0, (config.max_grad_norm or math.inf) / (losses.grad_norm + 1e-6)), rate)
        if len(history) == 1:  # that was measured before the only step, so it is zero
            return history, compute_gradients(units).kl if self._controls.follows_kl() else 0.0
        latest = history[1:][-count:]
        return history, sum(losses.kl for losses in latest) / len(latest)

    def _with_cloning(self, losses: Losses) -> Losses:
        if not self._demonstrations or not self._cloning_coef:
            return losses
        shown = self._demonstrations.sample()
        shown = shown._replace(inputs=self.policy.standardise(shown.inputs), weight=shown.weight * self._cloning_coef)
        loss, norm = self.add_cloning_gradients(shown)
        self._cloning_losses.append(loss)
        return losses._replace(grad_norm=norm)

    def warm_up(self, batch: Segment) -> None:
        rows, inputs = np.flatnonzero(batch.acted()), batch.rows.inputs()
        if not len(rows):
            return
        if self._normalises:
            self.policy.observation_normaliser.update(inputs.observation, rows)
        if self.config.normalize_values:  # an untrained critic's guesses would swamp small rewards for good
            no_values = np.zeros((len(inputs.mask), len(self.policy.value_normaliser.mean)), np.float32)
            self.policy.value_normaliser.update(self._advantages(batch, no_values, {}), rows)
        self.needs_warm_up = False

    def start_from(self, weights: NamedArrays) -> None:
        self.policy.load_weights(self.policy.with_own_heads(weights))
        self.needs_warm_up = False
        self._warn_of_other_scaling(self._normalises)

    def close(self) -> None:
        super().close()
        if self._demonstrations:
            self._demonstrations.close()

    def describe(self) -> dict[str, str]:
        return super().describe() | (self._demonstrations.describe() if self._demonstrations else {})

    def state_dict(self) -> State:
        return {
            **self.moments(),
            **self._controls.state_dict(),
            "novelty": self._novelty.state_dict() if self._novelty else None,
            "demonstrations": self._demonstrations.state_dict() if self._demonstrations else None,
            "optimiser_steps": self.optimiser_steps,
            "streams": self._streams,
            "needs_warm_up": self.needs_warm_up,
        }

    def load_state_dict(self, state: State) -> None:
        self.load_moments(state)
        self._controls.load_state_dict(state)
        if self._novelty:
            self._novelty.load_state_dict(state["novelty"])
        if self._demonstrations and state.get("demonstrations"):
            self._demonstrations.load_state_dict(state["demonstrations"])
        self.optimiser_steps, self.needs_warm_up = int(state["optimiser_steps"]), state["needs_warm_up"]
        self._streams[:] = state["streams"]


def _open_demonstrations(setup: Setup, network: Network) -> Dataset | None:
    if not setup.open_data:
        return None
    refuse_memory(network.architecture, "the cloning loss on `data`")
    return Dataset(setup.open_data(), setup.algo.cloning_minibatch, setup.seed)


def _make_novelty(setup: Setup, network: Network) -> "Distillation":
    require_extra("torch", "torch", "algo.rnd")
    from rollick.algos.shared.novelty import Distillation

    hardware = setup.hardware(setup.algo.minibatch)
    if network.backend == "torch":  # torch has one set of threads, and the policy has chosen them
        hardware = hardware._replace(threads=None, may_use_fewer_threads=False)
    return Distillation(setup.algo.rnd, setup.spaces.observations, hardware, setup.seed)


def _load_kernels(spaces: Spaces) -> None:
    """Calls each kernel of the update once, so that compiling them is part of the start and not of the run's time."""
    rows, picks = Rows.zeros(2, 2, spaces), np.arange(2)
    segment = Segment(rows, np.full(2, 2, np.int64), np.zeros((2, 2, 0), np.float32), SegmentShape(1))
    generalised_advantages(segment, rows.reward, rows.reward, 1.0, 1.0)
    shuffle(picks, np.zeros(1, np.uint64), 0)
    normaliser = Normaliser(2)
    normaliser.update(rows.reward, picks)
    normaliser.standardise(rows.reward)


def _explained_variance(returns: Floats, errors: Floats) -> float:
    spread = float(returns.var(dtype=np.float64))
    return 1.0 - float(errors.var(dtype=np.float64)) / spread if spread > 0 else 0.0
