"""What DQN and SAC share: replay, and target networks that follow the trained ones."""

from typing import Annotated

import numpy as np
from pydantic import Field

from rollick.algos.learner import Algorithm, Setup, Update
from rollick.algos.shared.transition_learner import TransitionConfig, TransitionLearner
from rollick.base.arrays import NamedArrays
from rollick.base.config import Count, Fraction, Positive, Whole
from rollick.base.errors import InputError, count_of, warn
from rollick.data.datasets.rows import as_segment
from rollick.data.replay.buffer import Drawing, Replay, replay_bytes
from rollick.data.replay.config import ReplayConfig
from rollick.data.returns import RewardShaping
from rollick.data.segment import Segment, SegmentShape
from rollick.data.transitions import Transitions
from rollick.policies.standard import StandardPolicy
from rollick.policies.towers import Towers

Tau = Annotated[Positive, Field(le=1)]
_USUAL_TARGET_PERIOD = 100


class OffPolicyConfig(TransitionConfig):
    # Statistics that move change the meaning of the target network's inputs, which can cost more than it gains.
    normalize_observations: bool = False
    gamma: Fraction = 0.99
    rollout: Count = 32
    n_step: Count = 1
    warmup: Annotated[Whole, Field(ge=0)] = 1000
    updates_per_step: Positive = 1.0
    replay: ReplayConfig = ReplayConfig()
    tau: Tau = 0.005
    target_every: Count | None = None
    reward: RewardShaping = RewardShaping()


class OffPolicyLearner(TransitionLearner):
    """`target` follows `followed`."""

    config: OffPolicyConfig

    def __init__(self, setup: Setup, policy: StandardPolicy, followed: Towers, target: Towers) -> None:
        super().__init__(setup, policy, {"target": target})
        self.segment_shape, self._followed, self.target = SegmentShape(self.config.rollout), followed, target
        self._period = self.config.target_every or (_USUAL_TARGET_PERIOD if self.config.tau == 1 else 1)
        self._steps = 0
        target.follow(followed, self.config.tau)  # compiles it at the start
        target.follow(followed, 1.0)

    def prepare(self, steps: int) -> None:
        self._steps = steps

    def observe(self, segment: Segment) -> None:
        if self.rate(self._steps) > 0:  # statistics are weights too
            self.take_in(segment.rows.inputs(), np.flatnonzero(segment.acted()))

    def update(self, batch: Transitions, steps: int) -> Update:
        update = super().update(batch, steps)
        if self.updates % self._period == 0:
            self.target.follow(self._followed, self.config.tau)
        return update

    def start_from(self, weights: NamedArrays) -> None:
        super().start_from(weights)
        self.target.follow(self._followed, 1.0)


class OffPolicy(Algorithm):
    reads = "outcomes"

    def make_buffer(self, setup: Setup) -> Replay:
        config: OffPolicyConfig = setup.algo
        if config.replay.size < (least := setup.columns * (setup.frames + 1)):
            raise InputError(
                f"algo.replay.size is {config.replay.size:,}, which cannot hold a transition of each of "
                f"{count_of(setup.columns, 'env')}. Raise it to {least:,} or more."
            )
        drawing = Drawing._make(getattr(config, name) for name in Drawing._fields)
        return Replay(config.replay, drawing, setup.spaces, setup.frames, setup.seed)

    def begin(self, setup: Setup, learner: OffPolicyLearner, buffer: Replay) -> None:
        rows = 0
        for chunk in setup.open_data().chunks() if setup.open_data else ():
            learner.observe(segment := as_segment(chunk, setup.spaces))
            buffer.prefill(segment)
            rows += len(segment.rows.last)
        if rows > len(buffer):
            warn(f"The data takes {rows:,} rows, but algo.replay.size is {len(buffer):,}, so only its end is kept.")

    def memory_bytes(self, setup: Setup) -> dict[str, int]:
        config, spaces = setup.algo, setup.spaces
        replay = replay_bytes(config.replay, spaces, setup.frames)
        segment = SegmentShape(config.rollout).size_bytes(setup.columns, spaces)
        return {
            f"the replay of algo.replay.size, {config.replay.size:,} rows": replay,
            "the rows of env.count x algo.rollout": 2 * segment,
        }
