"""Plays games in envs of its own, and decides from them whether a candidate is stronger than the champion.

A set of games is the candidate in each seat, and the champion in all. If the two are equal, the candidate's mean
result over a set has expectation zero, whatever a seat is worth. Evidence is what a gambler would have who began
with 1 and staked a fixed share on each set. A fair game's gambler ever reaches 1 / p with a chance of at most p
(Ville's inequality), so it may be looked at after every batch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from rollick.base.arrays import Doubles
from rollick.base.seeds import derive_seed
from rollick.collect.collector import Collector
from rollick.collect.evaluation import play_round
from rollick.config.selfplay import GateConfig
from rollick.envs.env import Env
from rollick.policies.policy import Policy

_STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
_MOST_LOG_EVIDENCE = 690.0

Decision = Literal["stronger", "weaker", "mixed", "undecided"]
Play = Callable[[int, int], tuple[Doubles, Doubles]]
"""Plays so many sets, from a set's number on. Returns the candidate's and the champion's results [set, seat]."""


class Verdict(NamedTuple):
    decision: Decision
    wins: int
    draws: int
    losses: int
    stronger: float
    weaker: float
    seat_worse: float
    """These three are evidence. The last is the greatest that any one seat has become worse."""
    needed: float
    seat_gains: list[float]
    """For each seat, the candidate's mean result less the champion's."""


def evidence(results: Doubles) -> float:
    """The evidence that results between -1 and 1 have a mean above zero."""
    logs = np.log1p(_STAKES[:, None] * results).sum(axis=1)
    return float(np.exp(logs.clip(max=_MOST_LOG_EVIDENCE)).mean())


def results_by_seat(returns: Doubles) -> Doubles:
    """From returns [game, seat]: 1 for beating every other seat, and -1 for losing to all. They sum to zero."""
    return np.sign(returns[:, :, None] - returns[:, None, :]).sum(axis=2) / (returns.shape[1] - 1)  # type: ignore[no-any-return]


def judge(play: Play, seats: int, config: GateConfig, attempts: int = 1) -> Verdict:
    """A champion may be challenged in every round of each attempt, so each round gets its share of `alpha`."""
    needed = attempts * config.iterations.count / config.alpha
    max_sets = math.ceil(config.games.max / seats)
    candidate, champion = play(0, math.ceil(config.games.min / seats))
    while True:
        gains = candidate - champion
        stronger = evidence(candidate.mean(axis=1))
        weaker = evidence(-candidate.mean(axis=1))
        seat_worse = max(evidence(-gain / 2) for gain in gains.T)
        is_last = len(candidate) >= max_sets
        decision: Decision = "undecided"
        if weaker >= needed:
            decision = "weaker"
        elif stronger >= needed and seat_worse >= 1 / config.alpha:
            decision = "mixed"
        elif stronger >= needed and (is_last or (gains.sum(axis=0) >= 0).all()):  # a doubtful seat gets more games
            decision = "stronger"
        if decision != "undecided" or is_last:
            wins, draws, losses = (int((np.sign(candidate) == sign).sum()) for sign in (1, 0, -1))
            seat_gains = gains.mean(axis=0).tolist()
            return Verdict(decision, wins, draws, losses, stronger, weaker, seat_worse, needed, seat_gains)
        more = play(len(candidate), min(math.ceil(config.games.step / seats), max_sets - len(candidate)))
        candidate = np.concatenate([candidate, more[0]])
        champion = np.concatenate([champion, more[1]])


class Interrupted(Exception):
    """The games were given up."""


class Arena:
    """A side is a policy's name for each agent. `seats` are the agents that the sides compete in."""

    def __init__(self, env: Env, policies: Mapping[str, Policy], seats: Sequence[int]) -> None:
        self._seats = list(seats)
        self._collector = Collector(env, policies, {}, policy_names=[next(iter(policies))] * env.slots)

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
