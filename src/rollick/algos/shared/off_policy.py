"""What DQN and SAC share: replay, and target networks that follow the trained ones."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rollick.algos.learner import Algorithm, Setup, Update
from rollick.algos.shared.sample import Sample, joined, sample_of
from rollick.algos.shared.transition_learner import TransitionConfig, TransitionLearner
from rollick.base.arrays import NamedArrays, State
from rollick.base.config import Count, FlagOrAuto, Fraction, NumberOrAuto, Positive, Whole
from rollick.base.errors import InputError, count_of
from rollick.data.datasets.rows import as_segment
from rollick.data.replay.buffer import Drawing, ReplayBuffer, replay_bytes
from rollick.data.replay.config import ReplayConfig
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment, SegmentShape
from rollick.data.transitions import Transitions
from rollick.networks.towers import Towers
from rollick.policies.standard import StandardPolicy

Tau = Annotated[Positive, Field(le=1)]
_USUAL_TARGET_PERIOD = 100
_BLOCK_ROWS = 1000
# The typical rewards that are learned from as they are, and what others are scaled to. Sizes are rounded up to
# a power of two, so a reward of 1 has the size 2.
_LEAST_REWARD, _MOST_REWARD = 0.5, 32.0
_SCALED_REWARD = 2.0


class _ScaledRewards(RewardShaping):
    scale: NumberOrAuto = "auto"


class OffPolicyConfig(TransitionConfig):
    # Statistics that move change the meaning of the target network's inputs, which can cost more than it gains.
    normalize_observations: FlagOrAuto = "auto"
    gamma: Fraction = 0.99
    rollout: Count = 32
    n_step: Count = 1
    warmup: Annotated[Whole, Field(ge=0)] = 1000
    updates_per_step: Positive = 1.0
    replay: ReplayConfig = ReplayConfig()
    tau: Tau = 0.005
    target_every: Count | None = None
    reward: _ScaledRewards = _ScaledRewards()


class OffPolicyLearner(TransitionLearner):
    """`target` follows `followed`."""

    config: OffPolicyConfig

    def __init__(self, setup: Setup, policy: StandardPolicy, followed: Towers, target: Towers) -> None:
        super().__init__(setup, policy, {"target": target})
        self.segment_shape, self._followed, self.target = SegmentShape(self.config.rollout), followed, target
        self._period = self.config.target_every or (_USUAL_TARGET_PERIOD if self.config.tau == 1 else 1)
        self._steps = 0
        self._pending: list[Sample] = []
        # The first rows are taken in just before the first update.
        self._first_block_rows = min(self.config.warmup - self.config.rollout * setup.columns, _BLOCK_ROWS)
        self._block_rows = self._first_block_rows
        self._most_block_rows = _BLOCK_ROWS
        target.follow(followed, self.config.tau)  # compiles it at the start
        target.follow(followed, 1.0)

    def prepare(self, steps: int) -> None:
        self._steps = steps

    def expect_another_task(self) -> None:
        super().expect_another_task()
        self._pending.clear()
        self._block_rows = self._first_block_rows

    def observe(self, segment: Segment) -> None:
        """Statistics take in rows by the block, since a segment is too short to tell a glitch from a shift."""
        if self.rate(self._steps) == 0:  # statistics are weights too
            return
        self._note_masks(segment.rows.inputs(), np.flatnonzero(segment.acted()))
        self._pending.append(sample_of(segment, self.config.reward))
        rows = sum(len(sample.reward) for sample in self._pending)
        if rows >= max(self._block_rows, 1):
            self._take_in(joined(self._pending))
            self._pending.clear()
            self._block_rows = min(2 * rows, self._most_block_rows)

    def _take_in(self, sample: Sample) -> None:
        normaliser = self.policy.observation_normaliser
        rewards = self.policy.reward_statistics
        has_other_rewards = self._may_be_another_task and self._refit(sample)
        self._may_be_another_task = False
        if self._normalises and (normaliser.fitted or not self._is_borrowed):
            normaliser.update(sample.observation, np.arange(len(sample.first)), sample.first)
        is_first_estimate = not rewards.largest
        rewards.update(sample.reward, sample.last)
        if self.config.reward.scale != "auto" or not rewards.largest:
            return
        size = rewards.typical() / rewards.unit[0]
        # Later rewards that are smaller come from better play, and not from the env's units.
        if size > _MOST_REWARD or (is_first_estimate and size < _LEAST_REWARD):
            has_learned_values = self._is_borrowed or (self.updates > 0 and size > 1)
            self._change_unit(size / _SCALED_REWARD, keeps_values=has_learned_values and not has_other_rewards)

    def _change_unit(self, factor: float, *, keeps_values: bool) -> None:
        """To keep its values, a critic's heads are scaled the other way, as in PopArt."""
        self.policy.reward_statistics.unit[0] *= factor
        for network in (self._followed, self.target) if keeps_values else ():
            heads = [f"{tower}.head.{part}" for tower in network.layout.outputs for part in ("weight", "bias")]
            network.write({name: network.parameters[name] / np.float32(factor) for name in heads})

    def update(self, batch: Transitions, steps: int) -> Update:
        rewards = self.policy.reward_statistics
        unit = float(rewards.unit[0])
        reward = batch.reward
        if self.config.reward.clip == "auto":
            reward = rewards.limit(reward, self.config.n_step)
        if unit != 1:
            reward = reward / np.float32(unit)
        update = super().update(batch if reward is batch.reward else batch._replace(reward=reward), steps)
        update.metrics["q_mean"] *= unit
        if self.updates % self._period == 0:
            self.target.follow(self._followed, self.config.tau)
        return update

    def start_from(self, weights: NamedArrays) -> None:
        super().start_from(weights)
        self.target.follow(self._followed, 1.0)

    def state_dict(self) -> State:
        pending = [joined(self._pending)._asdict()] if self._pending else []
        blocks = {"pending": pending, "block_rows": self._block_rows, "most_block_rows": self._most_block_rows}
        return {**super().state_dict(), **blocks, "may_be_another_task": self._may_be_another_task}

    def load_state_dict(self, state: State) -> None:
        """A run of format 1 goes on taking in each segment as it comes."""
        super().load_state_dict(state)
        self._pending = [Sample(**arrays) for arrays in state.get("pending", [])]
        self._block_rows = int(state.get("block_rows", 0))
        self._most_block_rows = int(state.get("most_block_rows", 0))
        self._may_be_another_task = bool(state.get("may_be_another_task"))


class OffPolicy(Algorithm):
    reads = "outcomes"

    def make_buffer(self, setup: Setup) -> ReplayBuffer:
        config: OffPolicyConfig = setup.algo
        if config.replay.size < (least := setup.columns * (setup.frames + 1)):
            raise InputError(
                f"algo.replay.size is {config.replay.size:,}, which cannot hold a transition of each of "
                f"{count_of(setup.columns, 'env')}. Raise it to {least:,} or more."
            )
        drawing = Drawing._make(getattr(config, name) for name in Drawing._fields)
        return ReplayBuffer(config.replay, drawing, setup.spaces, setup.frames, setup.seed)

    def begin(self, setup: Setup, learner: OffPolicyLearner, buffer: ReplayBuffer) -> None:
        rows = 0
        for chunk in setup.open_data().chunks() if setup.open_data else ():
            learner.observe(segment := as_segment(chunk, setup.spaces))
            buffer.prefill(segment)
            rows += len(segment.rows.last)
        if rows > len(buffer):
            raise InputError(
                f"The data takes {rows:,} rows, but algo.replay.size is {len(buffer):,}, so its start would never be "
                f"learned from. Raise that to {rows:,} or more, or give less data."
            )

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        config, spaces = setup.algo, setup.spaces
        replay = replay_bytes(config.replay, spaces, setup.frames)
        segment = SegmentShape(config.rollout).size_bytes(setup.columns, spaces)
        return {
            f"the replay of algo.replay.size, {config.replay.size:,} rows": replay,
            "the rows of env.count x algo.rollout": 2 * segment,
        }
