"""What a report needs of one run. Whatever is damaged becomes a note, so that one run cannot stop the report."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.base import yaml_text
from rollick.base.errors import InputError, count_of
from rollick.base.passwords import without_passwords
from rollick.runs import checkpoint, locate
from rollick.runs.metrics_log import EVAL_PREFIX
from rollick.runs.record import read_record, resumes_in
from rollick.runs.storage.remote_path import Place
from rollick.runs.storage.store import StorageError
from rollick.workflows import settings
from rollick.workflows.report.history import MAX_METRICS, History, is_number, read_history
from rollick.workflows.scoring import score_in
from rollick.workflows.settings import Settings

_PHASES = ("collect", "learn", "server", "transfer", "retry", "sync", "eval", "gate")
_PART_OF_LEARNING = ("server", "transfer", "retry")
_RATING = ("steps", "elo", "low", "high")
_LEARNING_SECTIONS = ("algo", "env", "data", "policies", "selfplay")


@dataclass(eq=False)
class StoredRun:
    place: Place
    name: str
    status: str = "unknown"
    ending: str = ""
    """What stopped it, or its error."""
    settings: Settings = field(default_factory=dict)
    history: History = field(default_factory=History)
    ratings: list[dict[str, float]] = field(default_factory=list)
    last_gate: str | None = None
    """The decision of the one that self-play held when it stopped, which is in no line of metrics."""
    notes: list[str] = field(default_factory=list)

    def has_logged(self, metric: str) -> bool:
        """Whether the metric was ever logged as a number."""
        return metric in self.history.last or metric in self.history.curves

    def score(self, metric: str | None) -> float | None:
        history = self.history
        if metric is None or metric in history.ends_without_number:
            return None
        if not metric.startswith(EVAL_PREFIX) or not history.last_evaluation:
            return history.last.get(metric)
        if "eval.every_steps" not in self.settings and history.last_evaluation["steps"] < history.last["steps"]:
            return None  # A resume turned evaluation off, so the last one measured older weights.
        return score_in([history.last, history.last_evaluation], metric)

    @property
    def is_self_play(self) -> bool:
        return any(key.startswith("selfplay.") for key in self.settings)

    @property
    def is_offline(self) -> bool:
        has_only_data = "data.path" in self.settings and "env.id" not in self.settings
        return has_only_data or self.settings.get("algo.name") in ("bc", "iql")

    def seconds_by_phase(self) -> dict[str, float]:
        """The seconds spent in each phase. They add up to the time of the training loop."""
        spent = {phase: max(self.history.seconds.get(f"time/{phase}", 0.0), 0.0) for phase in _PHASES}
        spent["learn"] = max(spent["learn"] - sum(spent[phase] for phase in _PART_OF_LEARNING), 0.0)
        return spent | {"other": max(self.history.last.get("seconds", 0.0) - sum(spent.values()), 0.0)}


def read_run(place: Place, name: str, most_points: int) -> StoredRun:
    run = StoredRun(place, name)
    record = read_record(place)
    run.status = str(record.get("status") or "unknown")[:40]
    try:
        run.settings = settings.parse(_config_text(place), checkpoint.CONFIG)
    except StorageError:
        raise
    except InputError:
        pass
    # After the config was read, so that its secrets are known.
    run.ending = without_passwords(str(record.get("error") or record.get("stopped_by") or ""))[:1000]
    if not run.settings:
        run.notes.append(f"its {checkpoint.CONFIG} cannot be read, so it is compared with no other run.")
    elif changed := _changed_on_resume(record):
        # It was not trained with its present settings throughout, so it is not grouped with runs that were.
        run.settings = run.settings | {"changed_on_resume": ",".join(changed)}
    _add_history(run, most_points)
    if run.is_self_play:
        run.ratings, run.last_gate = _ratings(place)
    return run


def _config_text(run: Place) -> str:
    """Other users cannot read a config.yaml that holds secrets, so they get the newest checkpoint's copy."""
    folder = run
    if isinstance(run, Path) and (run / checkpoint.CONFIG).exists() and not os.access(run / checkpoint.CONFIG, os.R_OK):
        folder = next(reversed(locate.list_checkpoints(run).values()), run)
    return checkpoint.read_sized(folder, checkpoint.CONFIG, 0, yaml_text.MAX_BYTES).decode(errors="replace")


def _add_history(run: StoredRun, most_points: int) -> None:
    try:
        run.history = history = read_history(run.place, most_points)
    except OSError as error:
        run.notes.append(f"its metrics cannot be read: {error.strerror}.")
        return
    if history.damaged_lines:
        run.notes.append(f"left out {count_of(history.damaged_lines, 'damaged or unfinished line')} of its metrics.")
    if history.has_more_metrics:
        run.notes.append(f"only its first {MAX_METRICS} metrics are shown.")
    if not history.lines:
        run.notes.append("it has logged no metrics.")


def _changed_on_resume(record: dict[str, Any]) -> list[str]:
    with suppress(TypeError, AttributeError):
        keys = {key for resume in resumes_in(record) for key in resume.get("changed", ())}
        return sorted(key for key in keys if key.partition(".")[0] in _LEARNING_SECTIONS)
    return []


def _ratings(run: Place) -> tuple[list[dict[str, float]], str | None]:
    """And the last gate, from the newest checkpoint that has them, since new games change earlier ratings too."""
    with suppress(InputError):
        for path in reversed(locate.list_checkpoints(run).values()):
            with suppress(InputError, LookupError, TypeError):
                facts = checkpoint.read_manifest(path)["selfplay"]
                ratings = [
                    {"champion": number, **{key: row[key] for key in _RATING}}
                    for number, row in enumerate(facts["ratings"])
                    if all(is_number(row[key]) for key in _RATING)
                ]
                return ratings, facts.get("last_gate") and str(facts["last_gate"])[:40]
    return [], None
