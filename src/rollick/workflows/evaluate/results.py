"""The result of an evaluation."""

import bisect
import logging
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick.collect.episodes import Episode
from rollick.collect.evaluation import Step
from rollick.collect.info_numbers import averaged, by_name
from rollick.collect.statistics import interval_95
from rollick.workflows.evaluate.players import Players

_OUTCOMES = {1: "win", 0: "draw", -1: "loss"}


@dataclass(frozen=True)
class Evaluation:
    """Episodes are in the order of their seeds. Returns are the env's own rewards, unshaped."""

    run: str | None = field(repr=False, compare=False)
    """The run or the baseline's env, as it was named."""
    checkpoint: str | None = field(repr=False, compare=False)
    overrides: dict[str, Any] = field(repr=False, compare=False)
    """The overrides by dotted key. For a grid, the value that this evaluation used."""
    returns: list[float] = field(repr=False)
    lengths: list[int] = field(repr=False)
    episodes: int
    reward_mean: float
    reward_std: float | None
    reward_ci95: tuple[float, float] | None
    """Student's 95% interval for the mean, as (low, high). There is none if the returns show no spread."""
    length_mean: float
    policies: dict[str, dict[str, Any]] = field(repr=False)
    """For each policy that played: reward_mean, reward_std and reward_ci95 of the mean return of its agents."""
    info: dict[str, float] = field(repr=False, compare=False)  # It may depend on which env copy played.
    """For each number in the env's infos, the means over the episodes of KEY/sum, KEY/mean and KEY/last."""
    info_std: dict[str, float | None] = field(repr=False, compare=False)
    """Their standard deviations over the episodes. With one episode there is none."""
    metrics: dict[str, float] = field(repr=False)
    """The mean of each metric that callbacks logged."""
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    """Against an opponent. The policy wins if its agents' mean return is above that of every other agent."""
    opening: int = 0
    """Up to this many of each player's first moves were random, since the games would otherwise have repeated."""
    trajectories: list[list[Step]] | None = field(default=None, repr=False, compare=False)
    """Each episode's steps, if they were asked for."""

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {name: value for name, value in vars(self).items() if name != "trajectories"}


def _std(values: Sequence[float]) -> float | None:
    """The sample standard deviation. The first value is subtracted, so that equal values give exactly 0."""
    with np.errstate(all="ignore"):
        std = float(np.std(np.subtract(values, values[0]), ddof=1)) if len(values) > 1 else math.nan
    return std if math.isfinite(std) else None


def _reward_statistics(returns: Sequence[float], are_repeats: bool) -> dict[str, Any]:
    std = statistics.stdev(returns) if len(returns) > 1 else None
    interval = None if are_repeats else interval_95(returns)
    return {"reward_mean": statistics.fmean(returns), "reward_std": std, "reward_ci95": interval}


class EpisodeResults:
    """Gathers each episode's result as a row of `--table`, and summarizes the rows."""

    def __init__(self, players: Players) -> None:
        self._players = players
        self._rows: list[dict[str, Any]] = []
        # The first returns of each side in each batch. A batch is the episodes that parallel envs began together.
        self._first_returns: dict[tuple[int, int], list[float]] = {}
        self._varies_within_a_batch = False

    def add(self, episode: Episode) -> float:
        """Records an episode, and returns the reward of the agents that are evaluated."""
        evaluated = self._players.evaluated_agents(episode.id)
        returns = list(episode.returns.values())
        reward = float(sum(returns[index] for index in evaluated))
        row: dict[str, Any] = {"episode": episode.id, "reward": reward, "length": episode.length}
        if self._players.has_opponent:
            lead = reward / len(evaluated) - max(np.delete(returns, evaluated))
            row["outcome"] = _OUTCOMES[int(np.sign(lead))]
        by_policy = defaultdict(list)
        for name, value in zip(self._players(episode.id), returns, strict=True):
            by_policy[name.partition(" ")[0]].append(value)  # A baseline's or opponent's name ends in its agent.
        row |= {f"policy/{name}/reward": statistics.fmean(values) for name, values in by_policy.items()}
        row |= {f"info/{name}": value for name, value in episode.numbers.items()}
        bisect.insort(self._rows, row, key=lambda row: row["episode"])
        batch_and_side = episode.id - episode.env_index, episode.id % self._players.turns
        if self._first_returns.setdefault(batch_and_side, returns) != returns:
            self._varies_within_a_batch = True
        return reward

    def _are_repeats(self) -> bool:
        """Whether the episodes repeat each other, so that a confidence interval would mislead.

        They do if returns differ only between sides, or only between batches, as when env copies ignore their seeds.
        """
        if len(self._first_returns) < len(self._rows):
            return not self._varies_within_a_batch
        outcomes = {(side, *returns) for (_, side), returns in self._first_returns.items()}
        return len(outcomes) <= self._players.turns

    def table_rows(self) -> list[dict[str, Any]]:
        """The rows, without the policy's own column if there is only one agent."""
        if len(self._players.default_names) > 1:
            return self._rows
        return [{key: row[key] for key in row if not key.startswith("policy/")} for row in self._rows]

    def _columns(self, prefix: str) -> list[dict[str, float]]:
        """For each episode, the columns whose names have this prefix, without it."""
        return [{key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)} for row in self._rows]

    def summarize(self, **fields: Any) -> Evaluation:
        """`fields` are those of an Evaluation that do not come from the episodes."""
        returns = [row["reward"] for row in self._rows]
        lengths = [row["length"] for row in self._rows]
        by_policy = defaultdict(list)
        for rewards in self._columns("policy/"):
            for key, value in rewards.items():
                by_policy[key.removesuffix("/reward")].append(value)
        if self._players.has_opponent:
            outcomes = Counter(row["outcome"] for row in self._rows)
            fields |= {"wins": outcomes["win"], "draws": outcomes["draw"], "losses": outcomes["loss"]}
        elif len(self._players.default_names) > 1 and len(by_policy) == 1 and not any(returns):
            logging.getLogger("rollick").info("It played itself, and the returns cancel out. Try --opponent random.")
        infos = self._columns("info/")
        are_repeats = self._are_repeats()
        return Evaluation(
            returns=returns,
            lengths=lengths,
            episodes=len(returns),
            **_reward_statistics(returns, are_repeats),
            length_mean=statistics.fmean(lengths),
            policies={name: _reward_statistics(values, are_repeats) for name, values in by_policy.items()},
            info=averaged(infos),
            info_std={name: _std(values) for name, values in by_name(infos).items()},
            opening=self._players.opening,
            **fields,
        )
