"""One PPO update, apart from the gradient: advantages and epochs."""

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from rollick.algos.learner import Setup, Update
from rollick.algos.ppo.config import PPOConfig
from rollick.algos.ppo.controls import Controls
from rollick.algos.shared.actor_critic import (
    ActorCriticLearner,
    check_estimates,
    check_losses,
    explained_variance,
    means_of,
)
from rollick.algos.shared.surrogate.terms import MAX_LOG_RATIO, Losses
from rollick.base.arrays import Floats, Integers, State
from rollick.base.errors import require_extra
from rollick.base.schedules import value_at
from rollick.data.datasets.store import Dataset
from rollick.data.returns import generalised_advantages
from rollick.data.segment import Segment
from rollick.data.sequences import Sequences
from rollick.data.spaces import Inputs
from rollick.kernels.random import make_streams, shuffle
from rollick.networks.network import Network
from rollick.networks.towers import refuse_memory
from rollick.policies.distributions import log_probabilities

if TYPE_CHECKING:
    from rollick.algos.shared.novelty import Distillation


class PPOLearner(ActorCriticLearner):
    config: PPOConfig

    def __init__(self, setup: Setup, network: Network) -> None:
        super().__init__(setup, network, setup.algo.cloning_minibatch if setup.open_data else 0)
        self._novelty = _make_novelty(setup, network) if self.config.rnd else None
        self._streams = make_streams([setup.seed], "minibatches")
        self._controls = Controls(self.config)
        self._demonstrations = _open_demonstrations(setup, network)
        self._cloning_coef = 0.0
        self._cloning_losses: list[float] = []
        shuffle(np.arange(2), np.zeros(1, np.uint64), 0)  # compiles it at the start

    def update(self, batch: Segment, steps: int) -> Update:
        config, policy = self.config, self.policy
        rows = np.flatnonzero(batch.acted())
        if not len(rows):
            return Update({}, 0)
        rate, coefficients = self.adjust_rate(self._controls.rate(steps)), self._controls.coefficients(steps)
        learning = rate > 0  # statistics are weights too, so a rate of zero leaves the whole policy as it is

        if learning:
            self._take_in_rewards(batch, rows)
        inputs, metrics = policy.standardise(batch.rows.inputs()), {"lr": rate}
        values = policy.values_along(inputs, batch)
        by_head = self._advantages(batch, values, metrics)
        returns: Floats = np.add(values, by_head)
        metrics["explained_variance"] = explained_variance(returns[:, 0][rows], by_head[:, 0][rows])
        advantages = by_head[:, 0] + np.float32(config.rnd.scale) * by_head[:, 1] if config.rnd else by_head[:, 0]
        if config.normalize_values and learning:
            policy.track_returns(returns, rows)
        self._load(batch, inputs, (self._standardised(advantages, rows), values, returns), coefficients)

        steps_before = self.optimiser_steps
        self._cloning_coef, self._cloning_losses = value_at(config.cloning_coef, steps), []
        moves = self._moves(batch, inputs, rows) if self._controls.adapts_each_epoch() else None
        losses, latest_kl = self._run_epochs(*self._minibatch_units(batch, rows), len(rows), rate, moves)
        metrics |= means_of(losses)
        if config.kl_penalty.coef:
            metrics["kl_coef"] = coefficients.kl
        if self._cloning_losses:
            metrics["cloning_loss"] = float(np.mean(self._cloning_losses)) / self._cloning_coef
        self._controls.adapt_to(latest_kl)
        if self._novelty:
            metrics["rnd_loss"] = self._novelty.learn(batch)
        if learning:
            self._take_in(batch, rows)
        policy.version += 1
        return Update(metrics, self.optimiser_steps - steps_before)

    def _advantages(self, batch: Segment, values: Floats, metrics: dict[str, float]) -> Floats:
        """Values and advantages are both [row, head]."""
        config, shape = self.config, batch.rows.last.shape
        if not config.bootstrap_truncated:
            batch = batch.with_terminal_ends()
        streams = [(self._rewards(batch), config.gamma, True)]
        if self._novelty and config.rnd:
            streams.append((bonus := self._novelty.bonus(batch), config.rnd.gamma, config.rnd.episodic))
            metrics["rnd_bonus"] = float(bonus.sum()) / batch.steps()
        advantages = np.empty_like(values)
        for head, (rewards, gamma, episodic) in enumerate(streams):
            own = np.ascontiguousarray(values[:, head]).reshape(shape)
            found = generalised_advantages(batch, rewards, own, gamma, config.gae_lambda, episodic=episodic)
            advantages[:, head] = found.reshape(-1)
        check_estimates(values, advantages)
        return advantages

    def _minibatch_units(self, batch: Segment, rows: Integers) -> tuple[Integers, Callable[[Integers], Losses]]:
        """What minibatches are made of (rows, or whole sequences), and the function that takes some of them."""
        if not self.policy.state_size:
            return rows.copy(), self.surrogate.compute_gradients
        sequences, acted = Sequences(batch), batch.acted().reshape(-1)

        def compute_gradients(picks: Integers) -> Losses:
            packed = sequences.pack(picks)
            return self.surrogate.compute_gradients_along(packed, np.flatnonzero(acted[packed.rows]))

        return sequences.acted, compute_gradients

    def _moves(self, batch: Segment, inputs: Inputs, rows: Integers) -> Iterator[float]:
        """The KL divergence of the present policy from that at the last call, or at first from the collecting one."""
        network, before = self.policy.network, batch.rows.log_prob.reshape(-1)[rows]
        taken = batch.rows.action.reshape(batch.rows.last.size, -1)
        while True:
            outputs = network.along(inputs, batch)[0]
            now = log_probabilities(self.policy.spaces.actions, outputs, network.log_std(), inputs.mask, taken, rows)
            log_ratio, before = np.minimum(now - before, MAX_LOG_RATIO, dtype=np.float64), now
            yield float((np.expm1(log_ratio) - log_ratio).mean())

    def _run_epochs(
        self,
        units: Integers,
        compute_gradients: Callable[[Integers], Losses],
        rows: int,
        rate: float,
        moves: Iterator[float] | None,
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
                history.append(losses := check_losses(self._with_cloning(compute_gradients(units[start:stop]))))
                if config.target_kl is not None and losses.kl > 1.5 * config.target_kl:
                    if moves:
                        self._controls.adapt_rate(next(moves))
                    return history, losses.kl
                self._descend(losses, rate)
            if moves:
                rate = self.adjust_rate(self._controls.adapt_rate(next(moves)))
        if len(history) == 1:  # that was measured before the only step, so it is zero
            return history, compute_gradients(units).kl if self._controls.follows_kl() else 0.0
        latest = history[1:][-count:]
        return history, sum(losses.kl for losses in latest) / len(latest)

    def _with_cloning(self, losses: Losses) -> Losses:
        if not self._demonstrations or not self._cloning_coef:
            return losses
        shown = self._demonstrations.sample()
        shown = shown._replace(inputs=self.policy.standardise(shown.inputs), weight=shown.weight * self._cloning_coef)
        loss, norm = self.surrogate.add_cloning_gradients(shown)
        self._cloning_losses.append(loss)
        return losses._replace(grad_norm=norm)

    def _first_returns(self, batch: Segment) -> Floats:
        heads = self.policy.architecture.value_heads
        return self._advantages(batch, np.zeros((batch.rows.last.size, heads), np.float32), {})

    def close(self) -> None:
        super().close()
        if self._demonstrations:
            self._demonstrations.close()

    def describe(self) -> dict[str, str]:
        return super().describe() | (self._demonstrations.describe() if self._demonstrations else {})

    def state_dict(self) -> State:
        return {
            **super().state_dict(),
            **self._controls.state_dict(),
            "novelty": self._novelty.state_dict() if self._novelty else None,
            "demonstrations": self._demonstrations.state_dict() if self._demonstrations else None,
            "streams": self._streams,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._controls.load_state_dict(state)
        if self._novelty:
            self._novelty.load_state_dict(state["novelty"])
        if self._demonstrations and state.get("demonstrations"):
            self._demonstrations.load_state_dict(state["demonstrations"])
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
