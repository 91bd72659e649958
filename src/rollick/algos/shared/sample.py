"""What statistics are taken from: the observations that were acted on, and the rewards that followed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment


class Sample(NamedTuple):
    """A row for each action. The field names are stored."""

    observation: Floats
    first: Flags  # whether the observation is an episode's first
    reward: Floats  # shaped
    last: Flags  # whether the reward is an episode's last


def sample_of(segment: Segment, shaping: RewardShaping) -> Sample:
    rows = segment.rows
    acted = np.flatnonzero(segment.acted())
    arrived = acted + len(segment.length)
    rewards = shaping.apply(rows.reward.take(arrived))
    return Sample(rows.inputs().observation[acted], rows.first.take(acted), rewards, rows.last.take(arrived))


def joined(samples: Sequence[Sample]) -> Sample:
    return Sample._make(np.concatenate(arrays) for arrays in zip(*samples, strict=True))
