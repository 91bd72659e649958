"""What the learners from single transitions share: a gradient step for each batch, and target networks."""

import math
from abc import abstractmethod
from typing import Protocol

import numpy as np

from rollick.algos.learner import AlgoConfig, Setup, Update
from rollick.algos.shared.standard_learner import StandardLearner
from rollick.base.arrays import Floats, NamedArrays, State
from rollick.base.config import Count, FlagOrAuto, Positive
from rollick.base.errors import Diverged
from rollick.base.schedules import Scheduled, rate_at
from rollick.data.segment import SegmentShape
from rollick.data.transitions import Transitions
from rollick.kernels.adam import clipping_scale
from rollick.networks.network import check_shapes
from rollick.networks.towers import Layout, Towers
from rollick.policies.standard import StandardPolicy

Lesson = tuple[dict[str, float], Floats | None]
"""An update's metrics, and each row's error."""


class TransitionConfig(AlgoConfig):
    lr: Scheduled = 3e-4
    minibatch: Count = 256
    max_grad_norm: Positive | None = None
    adam_epsilon: Positive = 1e-8
    normalize_observations: FlagOrAuto = True


class Optimiser(Protocol):
    def step(self, number: int, rate: float, gradient_scale: float = 1.0) -> None: ...
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State) -> None: ...


class TransitionLearner(StandardLearner):
    """A backend fills `optimisers`. `kept` are the networks that are no part of the policy."""

    segment_shape = SegmentShape(1)
    config: TransitionConfig

    def __init__(self, setup: Setup, policy: StandardPolicy, kept: dict[str, Towers]) -> None:
        self.config, self.policy, self.backend, self._kept = setup.algo, policy, policy.modules[0].backend, kept
        self.optimisers: dict[str, Optimiser] = {}
        self.updates, self._is_borrowed = 0, False
        self._set_up_normaliser(self.config.normalize_observations)

    @abstractmethod
    def learn(self, batch: Transitions, steps: int) -> Lesson:
        """Takes gradient step number `updates`, on a batch whose observations are standardised."""

    def update(self, batch: Transitions, steps: int) -> Update:
        if (inputs := self.policy.standardise(batch.inputs)) is not batch.inputs:
            following = inputs if batch.following is batch.inputs else self.policy.standardise(batch.following)
            batch = batch._replace(inputs=inputs, following=following)
        self.updates += 1
        with np.errstate(over="ignore", invalid="ignore"):  # `descend` reports what is not finite
            metrics, errors = self.learn(batch, steps)
        self.policy.version += 1
        return Update(metrics, 1, errors)

    def descend(self, name: str, loss: float, norm: float, rate: float) -> None:
        """Takes an optimiser's step, once its gradients are set."""
        if not math.isfinite(loss + norm):
            raise Diverged(
                f"Learning diverged: the loss of the {name} or its gradient is not finite. Lower algo.lr, or scale "
                "large rewards down with algo.reward.scale."
            )
        self.optimisers[name].step(self.updates, rate, clipping_scale(norm, self.config.max_grad_norm))

    def rate(self, steps: int) -> float:
        return self.adjust_rate(rate_at(self.config.lr, steps))

    def start_from(self, weights: NamedArrays) -> None:
        self.policy.load_weights(weights)
        self._is_borrowed = True
        self._warn_of_other_scaling()

    def state_dict(self) -> State:
        return {
            "optimisers": {name: optimiser.state_dict() for name, optimiser in self.optimisers.items()},
            "networks": {name: towers.parameters for name, towers in self._kept.items()},
            "updates": self.updates,
            "is_borrowed": self._is_borrowed,
        }

    def load_state_dict(self, state: State) -> None:
        for name, optimiser in self.optimisers.items():
            optimiser.load_state_dict(state["optimisers"][name])
        for name, towers in self._kept.items():
            check_shapes(towers.parameters, saved := state["networks"][name])
            towers.write({key: saved[key] for key in towers.parameters})
        self.updates, self._is_borrowed = int(state["updates"]), bool(state["is_borrowed"])


def network_bytes(layouts: list[Layout], minibatch: int) -> dict[str, int]:
    """Each network has gradients, two moments and a target, and keeps its activations twice."""
    architecture, towers = layouts[0].architecture, sum(len(layout.outputs) for layout in layouts)
    outputs, spaces = sum(sum(layout.outputs.values()) for layout in layouts), architecture.spaces
    row = towers * architecture.cost().activations + outputs + spaces.observation_size + spaces.pixel_size
    return {
        "the networks of net.hidden, with their optimisers": 24 * sum(layout.parameter_count() for layout in layouts),
        "the activations of net.hidden, for algo.minibatch rows": 8 * minibatch * row,
    }
