"""Hindsight experience replay (Andrychowicz et al., 2017): learning as if what was achieved had been the goal.

Goals are replaced when a batch is sampled, so the ring and its checkpoints are those of any replay buffer.
"""

import dataclasses
from typing import Any

import numpy as np

from rollick.algos.learner import Setup
from rollick.base.arrays import Flags, Floats, Integers
from rollick.base.errors import InputError
from rollick.data.replay import sampling
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.replay.ring import NONE, OLDEST, Ring
from rollick.data.segment import Segment
from rollick.data.transitions import Transitions
from rollick.envs.goals import Goals, goal_parts
from rollick.kernels.compiler import bind, kernel
from rollick.kernels.random import Streams, uniform

_REACH = 1000
"""A goal comes from at most so many steps away, since an episode may never end."""


class HindsightBuffer(ReplayBuffer):
    _relabels = True

    def __init__(self, setup: Setup, **settings: Any) -> None:
        conflicts = {
            "net.recurrent, whose stored states have seen the real goal": setup.net.recurrent != "none",
            "net.preprocessor, since the buffer holds its results and not the goals": setup.net.preprocessor,
            "env.frame_stack, which stacks the goals too": setup.frames > 1,
        }
        if conflict := next((name for name, is_used in conflicts.items() if is_used), None):
            raise InputError(f"algo.replay.hindsight does not work with {conflict}. Leave out one of them.")
        self._achieved, self._desired = (slice(part.start, part.stop) for part in goal_parts(setup.spaces))
        super().__init__(setup, **settings)
        config = self._config.hindsight
        assert config and setup.make_env
        self._env = setup.make_env()
        try:
            self._goals = Goals(self._env, config.ends_at_goal)
        except BaseException:
            self.close()
            raise
        share = config.goals / (config.goals + 1)
        looks_back = config.strategy == "episode"
        takes_final = config.strategy == "final"
        candidates = np.zeros(2 * _REACH, np.int64)
        fixed = self._ring, self._streams, share, looks_back, takes_final, candidates
        self._pick_goals = bind(_pick_goals, *fixed, like=(self._batch.key, self._batch.key))
        sampling.prepare_paths(self._ring, self._batch.inputs)

    def sample(self) -> Transitions:
        batch = super().sample()
        sources = np.empty_like(batch.key)
        self._pick_goals(batch.key, sources)
        chosen = np.flatnonzero(sources != NONE)
        goals = self._ring.rows.observation[sources[chosen] % self._config.size, self._achieved]

        path = sampling.paths_from(self._ring, batch.key, self._window.steps)
        reward, discount, ends = self._returns(path[:, chosen], goals)
        batch.reward[chosen] = reward
        batch.discount[chosen] = discount
        if (ends != path[-1, chosen]).any():
            path[-1, chosen] = ends
            sampling.observe_rows(self._ring, path[-1], batch.following)
        batch.inputs.observation[chosen, self._desired] = goals
        batch.following.observation[chosen, self._desired] = goals
        return batch

    def _returns(self, path: Integers, goals: Floats) -> tuple[Floats, Floats, Integers]:
        """For other goals: each window's n-step reward, its discount, and the row that it ends in."""
        stored = self._ring.rows
        reward = np.zeros(len(goals), np.float32)
        discount = np.ones(len(goals), np.float32)
        ends = path[0].copy()
        is_over = np.zeros(len(goals), bool)
        for numbers in path[1:]:
            going = np.flatnonzero(~is_over & (numbers != ends))
            ends[going] = numbers[going]
            slots = numbers[going] % self._config.size
            achieved = stored.observation[slots, self._achieved]
            paid = self._goals.reward(achieved, goals[going]).astype(np.float32)
            reward[going] += discount[going] * self._shaping.apply(paid)
            discount[going] *= self._window.gamma ** stored.duration[slots]
            is_over[going] = self._goals.ends(achieved, goals[going]) | self._has_failed(slots)
        discount[is_over] = 0.0
        return reward, discount, ends

    def _has_failed(self, slots: Integers) -> Flags:
        """Whether an episode terminated there for another reason than its own goal."""
        failed = self._ring.rows.terminal[slots]
        final = self._ring.rows.observation[slots[failed]]
        failed[failed] = ~self._goals.ends(final[:, self._achieved], final[:, self._desired])
        return failed

    def for_statistics(self, segment: Segment) -> Segment:
        """Half of its steps get the goal that they achieved, so that normalisers fit both kinds of goal and reward."""
        rows = segment.rows._replace(observation=segment.rows.observation.copy(), reward=segment.rows.reward.copy())
        generator = np.random.default_rng(self._ring.counts)  # a seed that a resume restores
        times, columns = np.nonzero(segment.acted() & (generator.random(rows.last.shape) < 0.5))
        achieved = rows.observation[times + 1, columns, self._achieved]
        rows.observation[times, columns, self._desired] = achieved
        rows.reward[times + 1, columns] = self._goals.reward(achieved, achieved)
        return dataclasses.replace(segment, rows=rows)

    def _store(self, segment: Segment, latest: Integers) -> None:
        rows = segment.rows
        times, columns = np.nonzero(segment.acted())
        before = rows.observation[times, columns]
        after = rows.observation[times + 1, columns]
        if not rows.mask[times, columns].all():
            raise InputError(
                "algo.replay.hindsight does not work with action masks, which may depend on the goal. Set "
                "env.action_mask=false if the env accepts every action, or algo.replay.hindsight=false."
            )
        if (before[:, self._desired] != after[:, self._desired]).any():
            raise InputError(
                "The env's desired_goal changed within an episode, and algo.replay.hindsight cannot tell how another "
                "goal would have. Start a new episode for each goal, or set algo.replay.hindsight=false."
            )
        outcome = rows.reward[times + 1, columns], rows.terminal[times + 1, columns]
        self._goals.check(after[:, self._achieved], after[:, self._desired], *outcome)
        super()._store(segment, latest)

    def close(self) -> None:
        self._env.close()


@kernel
def _pick_goals(
    ring: Ring,
    streams: Streams,
    share: float,
    looks_back: bool,
    takes_final: bool,
    candidates: Integers,
    keys: Integers,
    sources: Integers,
) -> None:
    """For `share` of the transitions, a row of the same episode that a step led to. For the others, NONE."""
    capacity = len(ring.following)
    for row in range(len(keys)):
        sources[row] = NONE
        if uniform(streams, 0) >= share:
            continue
        count = 0
        number = ring.following[keys[row] % capacity]
        while number != NONE and count < _REACH:
            candidates[count] = number
            count += 1
            number = ring.following[number % capacity]
        number = keys[row]
        for _ in range(_REACH if looks_back else 0):
            earlier = ring.rows.previous[number % capacity]
            if earlier < ring.counts[OLDEST]:
                break
            candidates[count] = number
            count += 1
            number = earlier
        sources[row] = candidates[count - 1 if takes_final else int(uniform(streams, 0) * count)]
