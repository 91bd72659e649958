"""Inputs that come with the steps that led up to them, for the recurrent networks of off-policy algorithms.

A batch stays a row for each transition, and a network gives a row of outputs for each. So no loss knows of sequences.
"""

from typing import NamedTuple, Self

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.data.spaces import Inputs


class History(NamedTuple):
    """Sequences side by side: step t of sequence s is row `t * sequences + s`. Short ones are padded at the end."""

    state: Floats  # [sequence, size]: the policy's, before the burn-in
    burn_in: Inputs  # steps that only bring that state up to date, and get no gradient
    burn_in_lengths: Integers  # [sequence]
    steps: Inputs  # those that follow
    rows: Integers  # where each row of the inputs lies in `steps`


class RecurrentInputs(Inputs):
    history: History

    def __new__(cls, inputs: Inputs, history: History) -> Self:
        made = super().__new__(cls, *inputs)
        made.history = history
        return made


def state_before(first: Flags, state: Floats) -> Floats:
    """A stored state counts for nothing where an episode starts."""
    return np.where(first[..., None], np.float32(0), state)


def after_state(inputs: Inputs, first: Flags, state: Floats) -> Inputs:
    """Each row as a sequence of one step, if there is a state."""
    if not state.size:
        return inputs
    rows = np.arange(len(first))
    history = History(state_before(first, state), inputs.take(slice(0)), np.zeros_like(rows), inputs, rows)
    return RecurrentInputs(inputs, history)
