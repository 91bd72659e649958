"""Finds the runs, rollouts and videos that a report's arguments name."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rollick.base.errors import InputError
from rollick.runs import locate
from rollick.runs.metrics_log import METRICS
from rollick.runs.storage import uris
from rollick.runs.storage.remote_path import Place, RemotePath
from rollick.runs.storage.store import StorageError, Store
from rollick.runs.sweep_folder import sweep_at
from rollick.runs.sweep_record import TRIALS, SweepRecord, read_sweep_record
from rollick.workflows.report import sweeps

ROLLOUTS = (".parquet",)
_SUFFIXES = (*ROLLOUTS, ".mp4", ".gif")
MAX_RUNS = 1000
MAX_DEPTH = 4
_MARKS = {locate.CHECKPOINTS, locate.RECORD, locate.SWEEP_RECORD, METRICS}


@dataclass
class Attachment:
    """A file of rollouts, or a video."""

    path: Path
    label: str
    run: int | None
    """The number of the run in whose folder it lies."""
    is_named: bool
    """Whether the user gave it as an argument."""


@dataclass
class Sources:
    runs: list[Place] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    sweeps: dict[Place, SweepRecord] = field(default_factory=dict)
    trials: dict[Place, list[int]] = field(default_factory=dict)
    """The numbers of each sweep's runs."""
    notes: list[str] = field(default_factory=list)


def find(arguments: Sequence[str]) -> Sources:
    runs: dict[str, Place] = {}
    files: dict[str, Attachment] = {}
    found = Sources()
    trials: dict[Place, list[str]] = {}
    for text in arguments:
        if not uris.is_uri(text) and Path(text).suffix.lower() in _SUFFIXES and not _local(text).is_dir():
            if not _local(text).is_file():
                raise InputError(f"There is no file {text}.")
            files.setdefault(_identity(_local(text)), Attachment(_local(text), Path(text).name, None, is_named=True))
            continue
        for place in _runs_meant_by(text):
            for run in _runs_of(place, found, trials):
                runs.setdefault(_identity(run), run)
            if len(runs) > MAX_RUNS:
                raise InputError(f"A report takes at most {MAX_RUNS:,} runs. Name fewer, or a folder further down.")
    if not runs and not files and not found.sweeps:
        raise InputError("Name a run, or a folder of runs, as in: rollick report runs --out report.html")
    found.runs = list(runs.values())
    found.names = _short_names(found.runs)
    numbers = {identity: number for number, identity in enumerate(runs)}
    found.trials = {sweep: [numbers[identity] for identity in identities] for sweep, identities in trials.items()}
    for number, run in enumerate(found.runs):
        for path in _attached_to(run):
            label = f"{found.names[number]}/{path.relative_to(str(run))}"
            file = files.setdefault(_identity(path), Attachment(path, label, number, is_named=False))
            if file.run is None:
                file.run = number
    found.attachments = list(files.values())
    return found


def _runs_of(place: Place, found: Sources, trials: dict[Place, list[str]]) -> list[Place]:
    """The run itself, or a sweep's trials, whose identities go into `trials`."""
    if not (sweep := sweep_at(str(place))):
        return [place]
    try:
        record = found.sweeps[sweep] = read_sweep_record(sweep)
    except StorageError:
        raise
    except InputError as error:
        found.notes.append(str(error))
        return list(_runs_in(place / TRIALS, 1, set()))
    runs, more = sweeps.runs_of(sweep, record)
    trials[sweep] = list(map(_identity, runs))
    if more:
        found.notes.append(f"{sweep.name}: only its best {len(runs)} trials have curves; {more:,} more are left out.")
    return runs


def _local(text: str) -> Path:
    if not text or "\0" in text or len(os.fsencode(text)) > 4096 or re.search(r"[^/]{256}", text):
        raise InputError(f"{text[:60]!r} cannot name a run or a file.")
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these keep links, and never raise)


def _identity(place: Place) -> str:
    return os.path.realpath(place) if isinstance(place, Path) else str(place)


def _runs_meant_by(text: str) -> list[Place]:
    if text.startswith(uris.LOCAL):
        text = uris.checked(text).removeprefix(uris.LOCAL)
    place: Place = RemotePath(Store(uris.checked(text))) if uris.is_uri(text) else _local(text)
    if isinstance(place, Path) and place.is_file():
        raise InputError(f"{text} is a file. A report takes run folders, and .parquet, .mp4 and .gif files.")
    runs = list(itertools.islice(_runs_in(place, MAX_DEPTH, set()), MAX_RUNS + 1))
    if runs:
        return runs
    if isinstance(place, Path) and place.is_dir() and place.parent.name != locate.CHECKPOINTS:
        raise InputError(f"{text} is not a run, and holds none within {MAX_DEPTH} levels of folders.")
    reference = locate.parse_reference(text)  # RUN@best and a checkpoint's folder stand for their run.
    if not reference.selector:
        raise InputError(f"{text} is a checkpoint without its run, and so has no metrics to report.")
    return [reference.folder]


def _runs_in(place: Place, depth: int, seen: set[str]) -> Iterator[Place]:
    if (identity := _identity(place)) in seen:  # Links may form a loop.
        return
    seen.add(identity)
    try:
        names = place.names() if isinstance(place, RemotePath) else [path.name for path in place.iterdir()]
    except OSError as error:
        if depth == MAX_DEPTH and isinstance(error, PermissionError):
            raise InputError(f"Cannot read {place}: {error.strerror}.") from None
        return
    # A project's own folder may well have one called checkpoints.
    if (_MARKS & set(names)) - {locate.CHECKPOINTS} or {locate.CHECKPOINTS, "config.yaml"} <= set(names):
        yield place
    elif depth:
        for name in sorted(names, key=_natural):
            if not name.startswith(".") and "/" not in name:
                yield from _runs_in(place / name, depth - 1, seen)


def _natural(name: str) -> list[str]:
    """A sort key that puts trial-2 before trial-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", name)]


def _short_names(runs: Sequence[Place]) -> list[str]:
    """Each run's last folder, and as many above it as tell it from the others."""
    paths = [str(run).split("/") for run in runs]
    names = [path[-1] for path in paths]
    for kept in range(2, max(map(len, paths), default=0) + 1):
        names = ["/".join(paths[i][-kept:]) if names.count(name) > 1 else name for i, name in enumerate(names)]
    return names


def _attached_to(run: Place) -> Iterator[Path]:
    if not isinstance(run, Path):
        return
    skipped = (locate.CHECKPOINTS, locate.SET_ASIDE)
    for folder, below, names in os.walk(run):
        below[:] = sorted(name for name in below if name not in skipped and name[0] != ".")
        for name in sorted(names, key=_natural):
            path = Path(folder, name)
            if path.suffix.lower() in _SUFFIXES and name[0] != "." and path.is_file():
                yield path
