"""Reward shaping and the maths of returns, as pure functions of arrays."""

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers
from rollick.base.config import Number, Positive, Section
from rollick.data.segment import Segment
from rollick.kernels.compiler import kernel


class RewardShaping(Section):
    """What a learner sees is `clip((reward + shift) * scale, -clip, clip)`. Scores stay unshaped."""

    shift: Number = 0.0
    scale: Number = 1.0
    clip: Positive | None = None

    def apply(self, reward: Floats) -> Floats:
        shaped = (reward + np.float32(self.shift)) * np.float32(self.scale)
        return shaped if self.clip is None else np.clip(shaped, -self.clip, self.clip)


def generalised_advantages(
    segment: Segment, reward: Floats, values: Floats, gamma: float, gae_lambda: float, *, episodic: bool = True
) -> Floats:
    """Generalised advantage estimation (Schulman et al., 2016). All arrays are [row, column].

        d = gamma ** duration[t + 1]
        delta[t] = reward[t + 1] + d * (0 if terminal[t + 1] else values[t + 1]) - values[t]
        advantage[t] = delta[t] + d * gae_lambda * advantage[t + 1]

    The advantage is zero in an episode's last row and from a column's newest row on, so sums stop there.
    If not `episodic`, the next episode's first row takes the place of a last row, and nothing is terminal.
    """
    rows = segment.rows
    if not reward.shape == values.shape == rows.last.shape or segment.length.shape != values.shape[1:]:
        raise ValueError(f"rewards {reward.shape} and values {values.shape} must be {rows.last.shape}")
    advantages = np.zeros(values.shape, np.float32)
    _accumulate(
        reward, rows.duration, rows.last, rows.terminal, segment.length, values, gamma, gae_lambda, episodic, advantages
    )
    return advantages


@kernel
def _accumulate(
    reward: Floats,
    duration: Floats,
    last: Flags,
    terminal: Flags,
    length: Integers,
    values: Floats,
    gamma: float,
    gae_lambda: float,
    episodic: bool,
    advantages: Floats,
) -> None:
    for row in range(len(values) - 2, -1, -1):
        after = row + 1
        for column in range(values.shape[1]):
            if after < length[column] and not last[row, column]:
                elapsed = duration[after, column]
                discount = gamma if elapsed == 1 else gamma**elapsed
                following = after + (not episodic and last[after, column] and after + 1 < length[column])
                future = 0.0 if episodic and terminal[after, column] else values[following, column]
                delta = reward[after, column] + discount * future - values[row, column]
                advantages[row, column] = delta + discount * gae_lambda * advantages[following, column]
