"""sweep.json: which points a sweep has chosen, and how far each of their trials has come."""

import json
import statistics
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field

from rollick.base.errors import InputError
from rollick.base.passwords import without_secrets
from rollick.runs import checkpoint, files
from rollick.runs.checkpoint import DamagedCheckpoint
from rollick.runs.locate import SWEEP_RECORD
from rollick.runs.storage.remote_path import Place

SETTINGS = "sweep.yaml"
TRIALS = "trials"
FRESH = "fresh"
MAX_BYTES = 64 * 2**20

Status = Literal["pending", "running", "paused", "interrupted", "finished", "failed", "stopped", "replaced"]
_Index = Annotated[int, Field(ge=0, lt=2**63)]


class _Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)


class TrialEntry(_Entry):
    seed: _Index
    status: Status = "pending"
    scores: list[float | None] = Field(default_factory=list)
    """One for each stage that it has completed."""
    steps: _Index = 0
    seconds: float = 0.0
    error: str | None = None

    @property
    def score(self) -> float | None:
        return self.scores[-1] if self.scores and self.status != "failed" else None

    def has_completed(self, stage: int) -> bool:
        """One that met its own limits early has no later stage left to do."""
        return len(self.scores) > stage or self.status == "finished"


class PointEntry(_Entry):
    """One choice of values, with a trial for each seed."""

    number: _Index
    branch: _Index = 0
    """Its place in `tune.points`."""
    values: dict[str, Any]
    task: _Index = 0
    """Scores compare only between points with the same number."""
    stage: _Index = 0
    """The last that the scheduler has let it train."""
    parent: _Index | None = None
    forked_at: _Index = 0
    """The first stage with its own values. Those before were its parent's."""
    trials: list[TrialEntry] = Field(min_length=1)
    fresh: list[TrialEntry] = Field(default_factory=list)
    """Trials on other seeds, once it has won."""
    evaluation: dict[str, Any] | None = None
    """The evaluation of its best checkpoint on new episodes, once it has won."""

    def folder_of(self, trial: TrialEntry) -> tuple[str, str]:
        return FRESH if any(trial is fresh for fresh in self.fresh) else TRIALS, f"{self.number:03d}-seed{trial.seed}"

    def has_completed(self, stage: int) -> bool:
        return all(trial.has_completed(stage) for trial in self.trials)

    def score_at(self, stage: int) -> float | None:
        """The mean over its seeds. None unless each has one, or a point that fails on some seeds could win."""
        scores = [trial.scores[min(stage, len(trial.scores) - 1)] if trial.scores else None for trial in self.trials]
        return mean_of(scores) if self.has_completed(stage) else None

    @property
    def score(self) -> float | None:
        """At the last stage that all its seeds have completed."""
        unfinished = [len(trial.scores) for trial in self.trials if trial.status != "finished"]
        if self.status == "failed" or 0 in unfinished:
            return None
        return self.score_at(min(unfinished, default=2**31) - 1)

    @property
    def status(self) -> Status:
        order: tuple[Status, ...] = ("running", "failed", "interrupted", "pending", "paused", "replaced", "stopped")
        return next((status for status in order if any(trial.status == status for trial in self.trials)), "finished")


def mean_of(scores: list[float | None]) -> float | None:
    return statistics.fmean(score for score in scores if score is not None) if scores and None not in scores else None


class SweepRecord(_Entry):
    format: int = checkpoint.FORMAT
    id: str
    status: str = "running"
    uri: str | None = None
    metric: str
    mode: Literal["max", "min"]
    has_logged_metric: bool = False
    """Whether any trial has logged the metric."""
    first_format: int = checkpoint.FORMAT
    """The format in which the sweep began. Its settings keep the meaning that they had then."""
    points: list[PointEntry] = Field(default_factory=list)

    @property
    def has_several_tasks(self) -> bool:
        return len({point.task for point in self.points}) > 1

    def merit(self, score: float | None) -> tuple[bool, float]:
        """A sort key that puts the best score first, and a missing one last."""
        return score is None, (score or 0.0) * (-1 if self.mode == "max" else 1)

    def ranked(self) -> list[PointEntry]:
        """On each task, those that finished, and then by how far they came: different stages do not compare."""

        def place(point: PointEntry) -> tuple[Any, ...]:
            stages = 2**31 if point.status == "finished" else min(len(trial.scores) for trial in point.trials)
            return point.task, point.score is None, -stages, self.merit(point.score)

        return sorted(self.points, key=place)

    def scored_points(self) -> list[PointEntry]:
        """Those that finished with a score."""
        finished = [point for point in self.points if point.status == "finished"]
        return [point for point in finished if point.score is not None] if self.has_logged_metric else []

    @property
    def winner(self) -> PointEntry | None:
        if self.has_several_tasks:
            return None
        return min(self.scored_points(), key=lambda point: self.merit(point.score), default=None)

    def best_trial(self, point: PointEntry) -> TrialEntry:
        return min(point.trials, key=lambda trial: self.merit(trial.score))

    def all_trials(self) -> Iterator[tuple[PointEntry, TrialEntry]]:
        return ((point, trial) for point in self.points for trial in (*point.trials, *point.fresh))

    def as_file(self) -> bytes:
        values = self.model_dump()
        values |= without_secrets(self.model_extra or {})  # in format 1, the command may hold some
        return files.to_json(values).encode() + b"\n"


def read_sweep_record(sweep: Place) -> SweepRecord:
    try:
        values = json.loads(checkpoint.read_sized(sweep, SWEEP_RECORD, 0, MAX_BYTES))
        checkpoint.check_format(values["format"], sweep)
        record = SweepRecord.model_validate(values)
    except DamagedCheckpoint as error:
        cause = error.cause
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        cause = f"{SWEEP_RECORD} does not hold a sweep's record"
    else:
        if record.format == 1:
            record.has_logged_metric = any(set(trial.scores) - {None} for _, trial in record.all_trials())
            record.first_format = 1
        numbers = {point.number for point in record.points}
        forks = [point for point in record.points if point.parent is not None]
        has_parents = all(point.parent in numbers and (point.parent or 0) < point.number for point in forks)
        if len(numbers) == len(record.points) and has_parents:
            return record
        cause = f"the points in {SWEEP_RECORD} do not fit together"
    raise InputError(f"The sweep {sweep} is damaged: {cause}. Each of its trials still opens as a run.")
