"""What an evaluation found."""

import dataclasses
import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick.collect.episodes import Episode
from rollick.collect.evaluation import Step
from rollick.collect.info_numbers import averaged, by_name
from rollick.collect.statistics import interval_95
from rollick.workflows.evaluate.seats import Seats

_OUTCOMES = {1: "win", 0: "draw", -1: "loss"}


@dataclass(frozen=True)
class Evaluation:
    """Episodes are in the order of their seeds. Returns are the env's own rewards, unshaped."""

    run: str | None = field(repr=False, compare=False)
    """The run or the baseline's env, as it was named."""
    checkpoint: str | None = field(repr=False, compare=False)
    overrides: dict[str, Any] = field(repr=False, compare=False)
    """By dotted key, with this evaluation's value of each grid."""
    returns: list[float] = field(repr=False)
    lengths: list[int] = field(repr=False)
    episodes: int
    reward_mean: float
    reward_std: float | None
    reward_ci95: tuple[float, float] | None
    """Student's 95% interval for the mean, as (low, high). There is none if the returns show no spread."""
    length_mean: float
    policies: dict[str, dict[str, Any]] = field(repr=False)
    """For each that played: reward_mean, reward_std and reward_ci95 of the mean return of its agents."""
    info: dict[str, float] = field(repr=False, compare=False)  # it may tell which copy of the env played
    """For each number in the env's infos, the means over the episodes of KEY/sum, KEY/mean and KEY/last."""
    info_std: dict[str, float | None] = field(repr=False, compare=False)
    """Their deviations over the episodes. With one episode there is none."""
    metrics: dict[str, float] = field(repr=False)
    """The mean of each metric that callbacks logged."""
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    """Against an opponent: by the mean return of the policy's agents, beside the highest of the other agents'."""
    opening: int = 0
    """If the games against an opponent would have repeated: up to so many first moves of each player were random."""
    trajectories: list[list[Step]] | None = field(default=None, repr=False, compare=False)
    """Each episode's steps, if they were asked for."""

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {own.name: getattr(self, own.name) for own in dataclasses.fields(self) if own.name != "trajectories"}


def _deviation(values: Sequence[float]) -> float | None:
    """Shifted by the first, so that equal values give exactly 0."""
    with np.errstate(all="ignore"):
        deviation = float(np.std(np.subtract(values, values[0]), ddof=1)) if len(values) > 1 else math.nan
    return deviation if math.isfinite(deviation) else None


def _spread(returns: Sequence[float], *, are_repeats: bool) -> dict[str, Any]:
    deviation = statistics.stdev(returns) if len(returns) > 1 else None
    interval = None if are_repeats else interval_95(returns)
    return {"reward_mean": statistics.fmean(returns), "reward_std": deviation, "reward_ci95": interval}


class Scoresheet:
    """Keeps what counts of each episode, as a row of `--table`."""

    def __init__(self, seats: Seats) -> None:
        self._seats = seats
        self._rows: dict[int, dict[str, Any]] = {}
        self._first_returns: dict[tuple[int, int], list[float]] = {}
        self._varies_in_a_round = False

    def add(self, episode: Episode) -> float:
        """Returns the reward of the agents that are evaluated."""
        own, by_agent = self._seats.own_agents(episode.id), list(episode.returns.values())
        reward, by_policy = float(sum(by_agent[place] for place in own)), defaultdict(list)
        row: dict[str, Any] = {"episode": episode.id, "reward": reward, "length": episode.length}
        if self._seats.has_opponent:
            row["outcome"] = _OUTCOMES[int(np.sign(reward / len(own) - max(np.delete(by_agent, own))))]
        for name, value in zip(self._seats.names(episode.id), by_agent, strict=True):
            by_policy[name].append(value)
        row |= {f"policy/{name}/reward": statistics.fmean(values) for name, values in by_policy.items()}
        self._rows[episode.id] = row | {f"info/{name}": value for name, value in episode.numbers.items()}
        round_and_seating = episode.id - episode.env_index, episode.id % self._seats.turns
        self._varies_in_a_round |= self._first_returns.setdefault(round_and_seating, by_agent) != by_agent
        return reward

    def _are_repeats(self) -> bool:
        """Whether returns differ only between seatings, or only between rounds of episodes that were played at once.

        The latter is what copies of an env do that ignore their seeds, and so all play the same episode.
        """
        if len(self._first_returns) < len(self._rows):
            return not self._varies_in_a_round
        outcomes = {(assignment, *returns) for (_, assignment), returns in self._first_returns.items()}
        return len(outcomes) <= self._seats.turns

    def _in_order(self) -> list[dict[str, Any]]:
        return [self._rows[number] for number in sorted(self._rows)]

    def rows(self) -> list[dict[str, Any]]:
        """A lone agent's policy has no column of its own."""
        if len(self._seats.home) > 1:
            return self._in_order()
        return [{key: row[key] for key in row if not key.startswith("policy/")} for row in self._in_order()]

    def sum_up(self, **rest: Any) -> Evaluation:
        rows, seats = self._in_order(), self._seats
        returns, lengths = [row["reward"] for row in rows], [row["length"] for row in rows]
        by_policy = defaultdict(list)
        for key, value in (item for row in rows for item in row.items() if item[0].startswith("policy/")):
            by_policy[key.removeprefix("policy/").removesuffix("/reward")].append(value)
        if seats.has_opponent:
            outcomes = [row["outcome"] for row in rows]
            rest |= {"wins": outcomes.count("win"), "draws": outcomes.count("draw"), "losses": outcomes.count("loss")}
        elif len(seats.home) > 1 == len(by_policy) and not any(returns):
            logging.getLogger("rollick").info("It played itself, and the returns cancel out. Try --opponent random.")
        numbers = [{key.removeprefix("info/"): row[key] for key in row if key.startswith("info/")} for row in rows]
        are_repeats = self._are_repeats()
        return Evaluation(
            returns=returns,
            lengths=lengths,
            episodes=len(rows),
            **_spread(returns, are_repeats=are_repeats),
            length_mean=statistics.fmean(lengths),
            policies={name: _spread(values, are_repeats=are_repeats) for name, values in by_policy.items()},
            info=averaged(numbers),
            info_std={name: _deviation(values) for name, values in by_name(numbers).items()},
            opening=seats.opening,
            **rest,
        )
