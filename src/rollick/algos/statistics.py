"""Keeps the statistics that a policy normalises by up to date: those of observations, rewards and values.

They are part of the weights, so a learner leaves them alone if its learning rate is zero.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays, State
from rollick.base.errors import warn
from rollick.base.group import ALONE, Group
from rollick.data.device.rollout import Rollout
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.policies.standard import StandardPolicy

_BLOCK_STEPS = 1000
_MOST_SHARED_OBSERVATIONS = 4096
# The typical rewards that are learned from as they are, and what others are scaled to. Sizes are rounded up to
# a power of two, so a reward of 1 has the size 2.
_LEAST_REWARD, _MOST_REWARD = 0.5, 32.0
_SCALED_REWARD = 2.0


class Sample(NamedTuple):
    """The observations that were acted on, and the rewards that followed. The field names are stored."""

    observation: Floats
    first: Flags  # whether the observation is an episode's first
    reward: Floats  # shaped
    last: Flags  # whether the reward is an episode's last


def sample_of(segment: Segment | Rollout, shaping: RewardShaping) -> Sample:
    """Of a large Rollout it has all the rewards, and only some of the observations."""
    if isinstance(segment, Rollout):
        readout = segment.read()
        return Sample(readout.observation, readout.first, shaping.apply(readout.reward.ravel()), readout.last.ravel())
    rows = segment.rows
    acted = np.flatnonzero(segment.acted())
    arrived = acted + len(segment.length)
    rewards = shaping.apply(rows.reward.take(arrived))
    return Sample(rows.inputs().observation[acted], rows.first.take(acted), rewards, rows.last.take(arrived))


def _concatenated(samples: Sequence[Sample]) -> Sample:
    return Sample._make(np.concatenate(arrays) for arrays in zip(*samples, strict=True))


class Statistics:
    """Several learners share their samples, and each then computes the same statistics from them."""

    def __init__(
        self, policy: StandardPolicy, normalize_observations: bool | Literal["auto"], group: Group = ALONE
    ) -> None:
        self._policy = policy
        self._group = group
        self.normalises = bool(normalize_observations) and policy.spaces.observation_size > 0
        self.is_inherited = False
        """Whether the policy came from `init_from`."""
        self.may_be_another_task = False
        """Whether they come from what may be another task, and have yet to be checked against this one."""
        policy.observation_normaliser.keeps_fit_columns = normalize_observations == "auto"
        policy.reward_statistics.prepare_kernels()
        if self.normalises:
            policy.observation_normaliser.prepare_kernels()

    def start_from(self, weights: NamedArrays) -> None:
        """Loads another run's policy. Weights mean nothing under another scaling of their inputs, so its own holds."""
        self._policy.load_weights(weights)
        self.is_inherited = True
        normaliser = self._policy.observation_normaliser
        if self.normalises and not normaliser.fitted and not normaliser.keeps_fit_columns:
            warn("The policy of init_from was trained on raw observations, so this run does not normalise them.")
        elif not self.normalises and normaliser.fitted:
            warn("The policy of init_from needs normalised observations, so its statistics are kept.")

    def pooled(self, sample: Sample) -> Sample:
        """With the other learners' samples. It has all the rewards, and a limited number of observations from each."""
        if self._group.size == 1:
            return sample
        rows = self._shared(np.arange(len(sample.first)))
        return Sample._make(self._group.joined(sample.observation[rows], sample.first[rows], *sample[2:]))

    def _shared(self, rows: Integers) -> Integers:
        if len(rows) <= _MOST_SHARED_OBSERVATIONS:
            return rows
        # A stride could meet the same envs every time. The count is a seed that a resume restores.
        generator = np.random.default_rng(self._policy.observation_normaliser.count)
        return np.sort(generator.choice(rows, _MOST_SHARED_OBSERVATIONS, replace=False))

    def add_rows(self, observation: Floats, rows: Integers, first: Flags) -> None:
        """Adds these rows of a segment, and those of the other learners."""
        if self._group.size > 1:
            rows = self._shared(rows)
            observation, first = self._group.joined(observation[rows], first[rows])
            rows = np.arange(len(first))
        self._policy.observation_normaliser.update(observation, rows, first)

    def refit(self, sample: Sample) -> bool:
        """Drops the inherited statistics that do not fit this task. Returns whether the rewards' scale has changed."""
        policy = self._policy
        if policy.observation_normaliser.fitted:
            most_have_ended = bool(2 * sample.last.sum() >= max(sample.first.sum(), 1))
            policy.observation_normaliser.refit(sample.observation, sample.first, whole_episodes=most_have_ended)
        has_other_rewards = not policy.reward_statistics.fits(sample.reward, sample.last)
        if has_other_rewards:
            policy.reward_statistics.forget()
        return has_other_rewards

    def add_observations(self, sample: Sample) -> None:
        if self.normalises:
            self._policy.observation_normaliser.update(sample.observation, np.arange(len(sample.first)), sample.first)

    def note_masks(self, inputs: Inputs, rows: Integers) -> None:
        if self._policy.expects_masks:
            return
        if any(self._group.counts(not inputs.mask.all() and not inputs.mask[rows].all())):
            self._policy.note_masks()


class ReplayStatistics(Statistics):
    """Takes in steps by the block, since an off-policy segment is too short to tell a glitch from a shift."""

    def __init__(
        self,
        policy: StandardPolicy,
        normalize_observations: bool | Literal["auto"],
        reward: RewardShaping,
        warmup: int,
        group: Group = ALONE,
    ) -> None:
        """The first block is of `warmup` steps at most."""
        super().__init__(policy, normalize_observations, group)
        self._reward = reward
        self._pending: list[Sample] = []
        self._first_block_steps = self._block_steps = min(warmup, _BLOCK_STEPS)
        self._most_block_steps = _BLOCK_STEPS
        self.found_other_rewards = False
        """Whether the latest call of `observe` found that inherited values do not suit this task's rewards."""

    def expect_another_task(self) -> None:
        self.may_be_another_task = True
        self._pending.clear()
        self._block_steps = self._first_block_steps

    def observe(self, segment: Segment | Rollout, *, has_learned: bool) -> float | None:
        """If the reward that the critics count as 1 has grown, and their estimates still hold, returns the factor."""
        self.found_other_rewards = False
        if isinstance(segment, Segment):
            self.note_masks(segment.rows.inputs(), np.flatnonzero(segment.acted()))
        self._pending.append(self.pooled(sample_of(segment, self._reward)))
        steps = sum(len(sample.reward) for sample in self._pending)
        if steps < max(self._block_steps, 1):
            return None
        block = _concatenated(self._pending)
        self._pending.clear()
        self._block_steps = min(2 * steps, self._most_block_steps)
        return self._take_in(block, has_learned)

    def _take_in(self, sample: Sample, has_learned: bool) -> float | None:
        normaliser = self._policy.observation_normaliser
        rewards = self._policy.reward_statistics
        self.found_other_rewards = self.may_be_another_task and self.refit(sample)
        self.may_be_another_task = False
        if normaliser.fitted or not self.is_inherited:
            self.add_observations(sample)
        is_first_estimate = not rewards.largest
        rewards.update(sample.reward, sample.last)
        if self._reward.scale != "auto" or not rewards.largest:
            return None
        size = rewards.typical() / rewards.unit[0]
        # Later rewards that are smaller come from better play, and not from the env's units.
        if size <= _MOST_REWARD and (size >= _LEAST_REWARD or not is_first_estimate):
            return None
        rewards.unit[0] *= size / _SCALED_REWARD
        has_values = self.is_inherited or (has_learned and size > 1)
        return size / _SCALED_REWARD if has_values and not self.found_other_rewards else None

    def state_dict(self) -> State:
        return {
            "pending": [_concatenated(self._pending)._asdict()] if self._pending else [],
            "block_rows": self._block_steps,
            "most_block_rows": self._most_block_steps,
            "may_be_another_task": self.may_be_another_task,
            "is_borrowed": self.is_inherited,
        }

    def load_state_dict(self, state: State) -> None:
        """A run of format 1 goes on taking in each segment as it comes."""
        self._pending = [Sample(**arrays) for arrays in state.get("pending", [])]
        self._block_steps = int(state.get("block_rows", 0))
        self._most_block_steps = int(state.get("most_block_rows", 0))
        self.may_be_another_task = bool(state.get("may_be_another_task"))
        self.is_inherited = bool(state["is_borrowed"])
