"""Which policy acts in which slot, and how self-play draws the opponents of each episode."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Integers, State
from rollick.envs.env import Env
from rollick.kernels.random import Streams, make_streams, uniform
from rollick.kernels.routines import Routine, routine


class Match(NamedTuple):
    """In each episode one of the agents `rotating` keeps its own policy, and the rest get a drawn opponent's."""

    rotating: Sequence[int]
    opponents: Sequence[Sequence[str]]
    """For each opponent, the policy of each agent."""
    chances: Sequence[float]
    """At the start."""


class PolicyAssignment:
    """`policy_ids[slot]` is the index of a policy in `names`, and `assigned[policy, slot]` says the same."""

    def __init__(self, env: Env, names: list[str], by_slot: Sequence[str], match: Match | None) -> None:
        self._ids = {name: index for index, name in enumerate(names)}
        self._match = match
        self.policy_ids: Integers = np.zeros(env.slots, np.int64)
        self.assigned: Flags = np.zeros((len(names), env.slots), bool)
        self.assign(by_slot)
        self.default_ids = self.policy_ids.copy()
        """Each slot's policy while no opponent takes its place."""
        self.policy_hashes = np.array([zlib.crc32(name.encode()) for name in by_slot], np.int64)
        """By which a resume tells that each slot still has the policy of the same name."""
        self.draw_opponents: Routine | None = None
        """For those of the envs from its first operand to its second whose episodes have ended."""
        if match:
            self.chances: Doubles = np.array(match.chances, np.float64)
            self._rotating = np.array(match.rotating, np.int64)
            self._opponents = np.array([[self._ids[name] for name in side] for side in match.opponents], np.int64)
            self._turns = np.zeros(env.count, np.int64)
            self._streams = np.zeros(env.count, np.uint64)
            self.draw_opponents = self._drawing_for(env.timestep.ended)

    def assign(self, by_slot: Sequence[str]) -> None:
        """For the episodes that the next reset begins."""
        if len(by_slot) != len(self.policy_ids):
            raise ValueError(f"each of the {len(self.policy_ids)} slots needs the name of its policy")
        self._set([self._ids[name] for name in by_slot])

    def _set(self, policy_ids: Integers | list[int]) -> None:
        self.policy_ids[:] = policy_ids
        self.assigned[:] = self.policy_ids == np.arange(len(self._ids))[:, None]

    def reset(self, seeds: Sequence[int]) -> None:
        if self._match:
            self._streams[:] = make_streams(seeds, "opponents")
            self._turns[:] = np.array(seeds) % len(self._rotating)
            self._drawing_for(np.ones(len(seeds), bool)).run(0, len(seeds))

    def _drawing_for(self, ended: Flags) -> Routine:
        match = self.default_ids, self._rotating, self._opponents, self.chances
        return Routine(_draw, ended, *match, self._turns, self._streams, self.policy_ids, self.assigned)

    def state_dict(self) -> State | None:
        if not self._match:
            return None
        return {"seats": self.policy_ids, "turns": self._turns, "streams": self._streams, "chances": self.chances}

    def load_state_dict(self, state: State | None) -> None:
        if self._match:
            if not state or not 0 <= state["seats"].min() <= state["seats"].max() < len(self._ids):
                raise ValueError("the saved opponents are not among these policies")
            self._set(state["seats"])
            self._turns[:], self._streams[:], self.chances[:] = state["turns"], state["streams"], state["chances"]


@routine
def _draw(
    first: int,
    stop: int,
    ended: Flags,
    default_ids: Integers,
    rotating: Integers,
    opponents: Integers,
    chances: Doubles,
    turns: Integers,
    streams: Streams,
    policy_ids: Integers,
    assigned: Flags,
) -> None:
    agents = opponents.shape[1]
    for env in range(first, stop):
        if ended[env]:
            rest = uniform(streams, env)
            drawn = 0
            for opponent in range(len(chances)):
                drawn = opponent if rest >= 0 and chances[opponent] > 0 else drawn
                rest -= chances[opponent]
            turns[env] += 1
            for agent in range(agents):
                slot = env * agents + agent
                is_learning = agent == rotating[turns[env] % len(rotating)]
                assigned[policy_ids[slot], slot] = False
                policy_ids[slot] = default_ids[slot] if is_learning else opponents[drawn, agent]
                assigned[policy_ids[slot], slot] = True
