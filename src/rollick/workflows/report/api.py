"""Writes one HTML page that compares runs."""

import dataclasses
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, brief
from rollick.base.new_files import drafted, make_room, writing
from rollick.workflows.report import attachments, page, sources, sweeps
from rollick.workflows.report.groups import Scoring, Section, sections_of
from rollick.workflows.report.stored_run import read_run

Source = str | os.PathLike[str]
_POINTS_PER_METRIC = 25_000  # All runs share these, and each gets from 50 to 500.


@dataclass(frozen=True)
class Report:
    path: Path
    runs: list[dict[str, Any]] = field(repr=False)
    """Each with `run`, `env`, `group`, `status`, `steps`, `seconds` and `score`."""
    groups: list[dict[str, Any]] = field(repr=False)
    """Each with `env`, `task`, `label`, `runs`, `metric`, `scores`, `iqm` and `iqm_ci95`; by task, best first."""
    comparisons: list[dict[str, Any]] = field(repr=False)
    """Each with `env`, `group`, `other`, `probability` and `probability_ci95`."""
    sweeps: list[dict[str, Any]] = field(repr=False)
    """Each with `sweep`, `status`, `metric`, `mode`, `best` and `points`."""
    notes: list[str] = field(repr=False)
    """What was left out, and caveats about the scores."""

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return dataclasses.asdict(self) | {"path": str(self.path)}


def report(*runs: Source | Iterable[Source], out: Source = "report.html") -> Report:
    """Writes a page that compares runs, and works offline. It imports no code that a run names.

    Args:
        runs: Runs, sweeps, folders that hold them, URIs, or lists of these. Also .parquet, .mp4 and .gif files to show.
        out: The .html file. It may replace an earlier report, but no other file.
    """
    path = _checked(out)
    # A second `rollick report runs/* --out runs/report.html` is given the first one's page.
    found = sources.find([name for name in _names(runs) if os.path.abspath(name) != str(path)])  # noqa: PTH100
    points = min(max(_POINTS_PER_METRIC // max(len(found.runs), 1), 50), 500)
    stored = [read_run(place, name, points) for place, name in zip(found.runs, found.names, strict=True)]
    trial_scorings = {
        stored[number]: Scoring(record.metric, record.mode == "min", place.name)
        for place, record in found.sweeps.items()
        for number in found.trials[place]
    }
    sections = sections_of(stored, trial_scorings)
    described = [sweeps.describe(place, record) for place, record in found.sweeps.items()]
    notes = found.notes + [f"{run.name}: {note}" for run in stored for note in run.notes]
    embedded = attachments.embed(found.attachments, notes)
    page_sweeps = list(map(sweeps.for_page, described, found.trials.values()))
    text = page.render(stored, sections, sweeps=page_sweeps, notes=notes, **embedded)
    make_room(path)
    with drafted(path, may_replace=True) as draft, writing(path):
        draft.write_bytes(text.encode(errors="replace"))
    return _result(path, sections, described, notes)


def _names(given: Iterable[Any]) -> list[str]:
    names = []
    for argument in given:
        is_list = isinstance(argument, Iterable) and not isinstance(argument, str)
        for item in argument if is_list else [argument]:
            if not isinstance(item, str | os.PathLike):
                raise InputError(f"A report takes runs, paths and URIs, and {brief(item)} is none of these.")
            names.append(os.fspath(item))
    return names


def _checked(out: Source) -> Path:
    text = os.fspath(out)
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these keep links, and never raise)
    if path.suffix.lower() not in (".html", ".htm") or "://" in text or "\0" in text:
        raise InputError(f"A report is a local file whose name ends in .html, and {brief(text)} is not.")
    try:
        if path.exists():
            if not path.is_file():
                raise InputError(f"{text} is not a file. Choose another name for the report.")
            with path.open("rb") as file:
                start = file.read(512)
            if start and page.MARK.encode() not in start:
                raise InputError(f"{text} exists and is not a report, so it is not replaced. Choose another name.")
    except OSError as error:
        raise InputError(f"Cannot write the report to {text}: {error.strerror}.") from None
    return path


def _result(path: Path, sections: list[Section], described_sweeps: list[dict[str, Any]], notes: list[str]) -> Report:
    runs = []
    groups = []
    for section in sections:
        for group in section.groups:
            places = [str(run.place) for run in group.runs]
            groups.append({"env": section.env, "runs": places, "metric": section.metric, **group.summary()})
            for run in group.runs:
                last = run.history.last
                labels = {"run": str(run.place), "env": section.env, "group": group.label, "status": run.status}
                length = {"steps": int(last.get("steps", 0)), "seconds": last.get("seconds", 0.0)}
                runs.append({**labels, **length, "score": run.score(section.metric)})
    comparisons = [{"env": section.env, **pair._asdict()} for section in sections for pair in section.comparisons]
    cautions = [f"{section.env}: {caution}" for section in sections for caution in section.cautions]
    return Report(path, runs, groups, comparisons, described_sweeps, cautions + notes)
