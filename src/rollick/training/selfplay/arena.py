"""Plays the games of the gate and of the ratings, in envs of its own."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rollick.base.arrays import Doubles
from rollick.base.seeds import derive_seed
from rollick.collect.collector import Collector
from rollick.collect.evaluation import play_round
from rollick.envs.env import Env
from rollick.policies.policy import Policy
from rollick.training.selfplay.gate import results_by_seat


class Interrupted(Exception):
    """The games were given up."""


class Arena:
    """A side is a policy's name for each agent. `seats` are the agents that the sides compete in."""

    def __init__(self, env: Env, policies: Mapping[str, Policy], seats: Sequence[int]) -> None:
        self._seats = list(seats)
        self._collector = Collector(env, policies, {}, seats=[next(iter(policies))] * env.slots)

    def play(
        self,
        one: Sequence[str],
        other: Sequence[str],
        sets: range,
        seed: int,
        *,
        control: bool,
        interrupted: Callable[[], bool] = bool,
    ) -> tuple[Doubles, Doubles]:
        """Results [set, seat] of `one` in each seat against `other`; and, with `control`, of `other` alone.

        The games of a set share their seed, so that luck is the same in each and only the players differ.
        """
        matches = [[one[agent] if agent == seat else name for agent, name in enumerate(other)] for seat in self._seats]
        if control:
            matches.append(list(other))
        games = [(derive_seed(seed, number) % 2**31, players) for number in sets for players in matches]
        returns = np.zeros((len(games), len(other)))
        count = self._collector.env.count
        for first in range(0, len(games), count):
            if interrupted():
                raise Interrupted
            batch = games[first : first + count]
            padded = batch + batch[:1] * (count - len(batch))
            self._collector.assignment.assign([name for _, players in padded for name in players])
            for finished in play_round(self._collector, [seed for seed, _ in padded], len(batch)):
                returns[first + finished.env_index] = finished.returns
        results = results_by_seat(returns[:, self._seats]).reshape(len(sets), len(matches), len(self._seats))
        return results.diagonal(axis1=1, axis2=2), results[:, -1]
