"""A sweep, as `tune` and `resume` return it."""

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.base.errors import RollickError
from rollick.collect.statistics import interval_95
from rollick.runs import locate
from rollick.runs.sweep_record import PointEntry, SweepRecord, TrialEntry, mean_of


@dataclass(frozen=True)
class Trial:
    """One point on one seed."""

    run: Path
    point: int
    seed: int
    values: dict[str, Any]
    """What was chosen for the point, by dotted key."""
    status: str
    score: float | None
    steps: int
    seconds: float
    error: str | None = field(repr=False)
    _config: Callable[[], dict[str, Any]] = field(repr=False, compare=False)

    def __fspath__(self) -> str:
        return str(self.run)

    @functools.cached_property
    def config(self) -> dict[str, Any] | None:
        """Nested and complete. None if its values make no valid config."""
        with suppress(RollickError):
            return self._config()
        return None

    @property
    def checkpoint(self) -> Path | None:
        """The last checkpoint, which is the one that was scored."""
        return next(reversed(locate.list_checkpoints(self.run).values()), None) if locate.is_run(self.run) else None

    def summary(self) -> dict[str, Any]:
        names = ("point", "seed", "values", "config", "status", "score", "steps", "seconds", "error")
        return {"run": str(self.run), **{name: getattr(self, name) for name in names}}


@dataclass(frozen=True)
class Best(Trial):
    """The best point, by its best seed's run. `score` is the mean over its seeds."""

    scores: list[float | None]
    fresh: list[Trial] = field(repr=False)
    """Its config, trained again on other seeds."""
    evaluation: dict[str, Any] | None
    """Of `checkpoint` on new episodes: `episodes`, `seed`, `reward_mean` and `reward_ci95`."""

    @property
    def fresh_score(self) -> float | None:
        """Unlike `score`, it gains nothing from having been the luckiest."""
        return fresh_estimate(self.fresh)[0]

    @property
    def fresh_ci95(self) -> tuple[float, float] | None:
        return fresh_estimate(self.fresh)[1]

    def summary(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in ("scores", "fresh_score", "fresh_ci95", "evaluation")}
        checkpoint = self.checkpoint and str(self.checkpoint)
        return super().summary() | fields | {"checkpoint": checkpoint, "fresh": [run.summary() for run in self.fresh]}


def fresh_estimate(trials: list[Trial] | list[TrialEntry]) -> tuple[float | None, tuple[float, float] | None]:
    """The mean and its interval, once every trial has finished with a score."""
    scores = [trial.score if trial.status == "finished" else None for trial in trials]
    mean = mean_of(scores)
    return mean, None if mean is None else interval_95([score or 0.0 for score in scores])


def table_of(record: SweepRecord) -> list[dict[str, Any]]:
    has_tasks = record.has_several_tasks
    return [
        {
            "point": point.number,
            **({"task": point.task} if has_tasks else {}),
            "status": point.status,
            "score": point.score,
            "scores": [trial.score for trial in point.trials],
            "steps": min(trial.steps for trial in point.trials),
            "parent": point.parent,
            "values": point.values,
        }
        for point in record.ranked()
    ]


@dataclass(frozen=True)
class Sweep:
    path: Path
    metric: str
    mode: str
    status: str
    """finished or interrupted."""
    trials: list[Trial] = field(repr=False)
    best: Best | None
    """None if the points were scored on different envs."""
    uri: str | None
    _rows: list[dict[str, Any]] = field(repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    def table(self) -> list[dict[str, Any]]:
        """A row for each point, the best first, with a column for each key that varies. It suits `pandas.DataFrame`."""
        return [
            {name: fact for name, fact in row.items() if name != "values"}
            | {f"values.{key}" if key in row else key: value for key, value in row["values"].items()}
            for row in self._rows
        ]

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        facts = {"sweep": str(self.path), "status": self.status, "metric": self.metric, "mode": self.mode}
        trials = {"trials": [trial.summary() for trial in self.trials], "best": self.best and self.best.summary()}
        return facts | trials | {"points": self._rows} | ({"uri": self.uri} if self.uri else {})


def sweep_from(path: Path, record: SweepRecord, config_of: Callable[[PointEntry, TrialEntry], Any]) -> Sweep:
    def facts(point: PointEntry, trial: TrialEntry, score: float | None) -> dict[str, Any]:
        shared = trial.model_dump(include={"seed", "status", "steps", "seconds", "error"})
        place = {"run": path.joinpath(*point.folder_of(trial)), "point": point.number, "values": point.values}
        return shared | place | {"score": score, "_config": functools.partial(config_of, point, trial)}

    best = None
    if winner := record.winner:
        best = Best(
            **facts(winner, record.best_trial(winner), winner.score),
            scores=[trial.score for trial in winner.trials],
            fresh=[Trial(**facts(winner, trial, trial.score)) for trial in winner.fresh],
            evaluation=winner.evaluation,
        )
    trials = [Trial(**facts(point, trial, trial.score)) for point in record.points for trial in point.trials]
    return Sweep(path, record.metric, record.mode, record.status, trials, best, record.uri, table_of(record))
