"""What a replay buffer or a dataset hands to a learner."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.data.spaces import Inputs, Spaces


class Transitions(NamedTuple):
    """A row for each action. Its value is `reward + discount * value(following)`. Observations are raw."""

    inputs: Inputs
    action: Floats  # as a policy samples it: Box values have the bounds -1 and 1
    reward: Floats  # shaped, and summed with its discounts up to `following`
    discount: Floats  # zero if the episode terminated
    following: Inputs
    weight: Floats  # corrects for rows that are sampled more often than others
    key: Integers  # by which the buffer knows the row again

    @classmethod
    def zeros(cls, rows: int, spaces: Spaces) -> "Transitions":
        return cls(
            inputs=spaces.blank_inputs(rows),
            action=np.zeros((rows, spaces.action_size), np.float32),
            reward=np.zeros(rows, np.float32),
            discount=np.zeros(rows, np.float32),
            following=spaces.blank_inputs(rows),
            weight=np.ones(rows, np.float32),
            key=np.zeros(rows, np.int64),
        )
