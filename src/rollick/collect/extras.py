"""The values and action probabilities that policies give for the steps that they take."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.collect.collector import Collector
from rollick.data.spaces import Inputs
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy


class PolicyExtras(NamedTuple):
    """By slot, for the latest tick. NaN where a policy has none."""

    value: Floats
    log_prob: Floats
    probabilities: Floats  # [slot, choice]


class PolicyWithExtras(Policy):
    """Wraps a policy, so that its decisions also have values and probabilities in `extras`."""

    def __init__(self, inner: Policy) -> None:
        super().__init__(inner.spaces)
        self._inner = inner
        self.state_size, self.always_draws = inner.state_size, inner.always_draws
        self._gives_values = inner.has_critic and not inner.spaces.state_size

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        extras = {"value": self._inner.estimate_values(inputs, first, state)} if self._gives_values else {}
        if (probabilities := self._inner.probabilities(inputs, first, state)) is not None:
            extras["probabilities"] = probabilities
        return self._inner.act(inputs, first, state, active, streams)._replace(extras=extras)


def extras_of(collector: Collector, acted: Flags) -> PolicyExtras:
    """`acted` [policy, slot] is who was active before the tick."""
    slots, choices = collector.env.timestep.mask.shape
    extras = PolicyExtras._make(np.full(shape, np.nan, np.float32) for shape in (slots, slots, (slots, choices)))
    for decision, rows in zip(collector.decisions, acted, strict=True):
        extras.log_prob[rows] = decision.log_prob[rows]
        if (value := decision.extras.get("value")) is not None:
            extras.value[rows] = value[rows]
        if (probabilities := decision.extras.get("probabilities")) is not None:
            extras.probabilities[rows, : probabilities.shape[1]] = probabilities[rows]
    return extras
