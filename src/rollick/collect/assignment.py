"""Which policy sits in which slot, and how self-play seats them anew for each episode."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Doubles, Flags, Integers, State
from rollick.envs.env import Env
from rollick.kernels.compiler import kernel
from rollick.kernels.random import Streams, make_streams, uniform


class Match(NamedTuple):
    """In each episode one of the agents `rotating` keeps its own policy, and the rest get a drawn opponent's."""

    rotating: Sequence[int]
    opponents: Sequence[Sequence[str]]
    """For each opponent, the policy of each agent."""
    chances: Sequence[float]
    """At the start."""


class PolicyAssignment:
    """`seats[slot]` is the number of a policy, and `seated[policy, slot]` says the same."""

    def __init__(self, env: Env, names: list[str], seats: Sequence[str], match: Match | None) -> None:
        self._env, self._names, self._match = env, names, match
        self.seats: Integers = np.zeros(env.slots, np.int64)
        self.seated: Flags = np.zeros((len(names), env.slots), bool)
        self.seat(seats)
        self.home = self.seats.copy()
        self.marks = np.array([zlib.crc32(name.encode()) for name in names], np.int64)[self.home]
        """By which a resume tells that each slot still has the policy of the same name."""
        if match:
            self.chances: Doubles = np.array(match.chances, np.float64)
            self._rotating = np.array(match.rotating, np.int64)
            self._opponents = np.array([[names.index(name) for name in own] for own in match.opponents], np.int64)
            self._turns, self._streams = np.zeros(env.count, np.int64), np.zeros(env.count, np.uint64)

    def seat(self, names: Sequence[str]) -> None:
        """For the episodes that the next reset begins."""
        if len(names) != len(self.seats):
            raise ValueError(f"each of the {len(self.seats)} slots needs the name of its policy")
        numbers = {name: number for number, name in enumerate(self._names)}
        self._set([numbers[name] for name in names])

    def _set(self, seats: Integers | list[int]) -> None:
        self.seats[:] = seats
        self.seated[:] = self.seats == np.arange(len(self._names))[:, None]

    def reset(self, seeds: Sequence[int]) -> None:
        if self._match:
            self._streams[:], self._turns[:] = make_streams(seeds, "opponents"), np.array(seeds) % len(self._rotating)
            self.draw(np.ones(len(seeds), bool))

    def draw(self, ended: Flags) -> None:
        if self._match:
            table = self.home, self._rotating, self._opponents, self.chances
            _draw(ended, *table, self._turns, self._streams, self.seats, self.seated)

    def state_dict(self) -> State | None:
        if not self._match:
            return None
        return {"seats": self.seats, "turns": self._turns, "streams": self._streams, "chances": self.chances}

    def load_state_dict(self, state: State | None) -> None:
        if self._match:
            if not state or not 0 <= state["seats"].min() <= state["seats"].max() < len(self._names):
                raise ValueError("the saved seats are not those of these policies")
            self._set(state["seats"])
            self._turns[:], self._streams[:], self.chances[:] = state["turns"], state["streams"], state["chances"]


@kernel
def _draw(
    ended: Flags,
    home: Integers,
    rotating: Integers,
    opponents: Integers,
    chances: Doubles,
    turns: Integers,
    streams: Streams,
    seats: Integers,
    seated: Flags,
) -> None:
    agents = opponents.shape[1]
    for env in range(len(ended)):
        if ended[env]:
            rest, drawn = uniform(streams, env), 0
            for opponent in range(len(chances)):
                drawn = opponent if rest >= 0 and chances[opponent] > 0 else drawn
                rest -= chances[opponent]
            turns[env] += 1
            for agent in range(agents):
                slot, is_own = env * agents + agent, agent == rotating[turns[env] % len(rotating)]
                seated[seats[slot], slot] = False
                seats[slot] = home[slot] if is_own else opponents[drawn, agent]
                seated[seats[slot], slot] = True
