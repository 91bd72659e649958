"""Writes a run folder. One writer at a time holds its lock."""

import os
import re
import shutil
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

from rollick.base.errors import InputError, RunError, warn
from rollick.base.passwords import without_passwords, without_secrets
from rollick.runs import checkpoint, copies, files, locate, metrics_log, ranking
from rollick.runs.locate import CHECKPOINTS, RECORD, SET_ASIDE
from rollick.runs.lock import LOCK, FolderLock
from rollick.runs.metrics_log import METRICS, Metrics
from rollick.runs.pieces import PieceWriter
from rollick.runs.record import read_record
from rollick.runs.storage import layout
from rollick.runs.storage.store import UploadError
from rollick.runs.sync.mirror import Mirror

UPLOAD_FAILED = "upload_failed"
"""A key of run.json, from a failed last upload until the next resume."""
RUNS = Path("runs")
_MOST_NAMES_TRIED = 1000

_writers: "weakref.WeakValueDictionary[Path, RunFolder]" = weakref.WeakValueDictionary()


def check_unused(out: Path) -> None:
    """Refuses a place for a new run, unless it holds nothing but what a start that was killed leaves."""
    with files.trying_to(f"use {out} for the run"):
        if not out.exists():
            return
        if not out.is_dir():
            raise InputError(f"{out} is a file. A run needs a new folder.")
        leftovers = [LOCK, CHECKPOINTS, *(f".{name}{files.UNFINISHED}" for name in (RECORD, checkpoint.CONFIG))]
        if (out / CHECKPOINTS).is_dir() and read_record(out).get("status") == "running":
            leftovers.append(RECORD)
        used = any(path.name not in leftovers for path in out.iterdir()) or any(out.glob(f"{CHECKPOINTS}/*"))
    if used:
        hint = f", or continue that run with: rollick resume {out}" if locate.is_run(out) else ""
        raise InputError(f"{out} already exists and is not empty, and is never overwritten. Choose a new folder{hint}")


def label_for(source: str) -> str:
    """The env's part of a run's name. PettingZoo's factories are all called alike, so there the module is used."""
    place, _, name = source.rpartition(":")
    return place.rpartition(".")[2] if place.startswith(("pettingzoo.", "mpe2.")) else name.replace("<python>", "")


def new_folder(parent: Path, label: str) -> Path:
    """Makes a folder whose name no other process has taken."""
    parent.mkdir(parents=True, exist_ok=True)
    names = files.timed_names(re.sub(r"[^\w.-]+", "-", label)[:50].strip("-."))
    while True:
        path = parent / next(names)
        with suppress(FileExistsError):
            path.mkdir()
            return path


def _claimed_folder(out: Path | None, label: str, record: dict[str, Any], mirror: Mirror) -> Path:
    """A folder whose name was free in the storage too. Runs on other machines may start in the same second."""
    with ExitStack() as taken:  # Folders whose names are taken stay until the end, so that the next name differs.
        for _ in range(1 if out else _MOST_NAMES_TRIED):
            path = Path(os.path.abspath(out or new_folder(RUNS, label)))  # noqa: PTH100 (keeps links)
            with ExitStack() as cleanup:
                if not out or not path.exists():
                    path.mkdir(parents=True, exist_ok=True)
                    cleanup.callback(path.rmdir)
                if mirror.claim(path, record):
                    cleanup.pop_all()
                    return path
                taken.enter_context(cleanup.pop_all())
    raise mirror.refusal()


class RunFolder:
    def __init__(self, path: Path) -> None:
        """Takes the lock of an existing folder. An idle writer in this process is closed in favour of the new one."""
        self.path = path
        self.in_use = False
        """Set while a training loop runs, which no other writer may displace."""
        self._metrics: IO[bytes] | None = None
        self.record: dict[str, Any] = {}
        self.pieces = PieceWriter()
        self.mirror: Mirror | None = None
        self.is_trial = False
        """Set in a sweep, which tries a failed last upload again at its own end, and fails then if it must."""
        earlier = _writers.get(path.resolve())
        is_idle = earlier and earlier.is_open and not earlier.in_use and earlier._lock.is_in_place()
        self._displaced = earlier if is_idle else None
        if self._displaced:
            with suppress(UploadError):  # what is left to send is now this writer's
                self._displaced.close()
        self._lock: FolderLock = FolderLock(path, "run")
        # A writer that is dropped without `close` lets go at once, although its mirror still refers to the lock.
        weakref.finalize(self, self._lock.release).atexit = False
        self._acquire()
        try:
            copies.make_local(path)
        except BaseException:
            self.close()
            raise

    def _acquire(self) -> None:
        self._lock.acquire()
        _writers[self.path.resolve()] = self

    @classmethod
    def create(
        cls, out: Path | None, label: str, config_text: str, record: dict[str, Any], mirror: Mirror | None = None
    ) -> "RunFolder":
        """Starts a run in `out`, or in a new folder under runs/."""
        with files.trying_to(f"make the run's folder in {out or RUNS}"):
            path = _claimed_folder(out, label, record, mirror) if mirror else out or new_folder(RUNS, label)
            path = path.absolute()
            (path / CHECKPOINTS).mkdir(parents=True, exist_ok=True)
        folder = cls(path)
        try:
            check_unused(path)  # again, now that no one else can fill it
            folder.update_record(**record)
            folder.write_config(config_text)  # last, since it makes the folder a run, which needs its id
            folder.mirror_to(mirror)
        except BaseException:
            folder.close()
            raise
        return folder

    @property
    def is_open(self) -> bool:
        return self._lock.is_locked

    def mirror_to(self, mirror: Mirror | None) -> None:
        """From now on, checkpoints and changes to the record go to the storage too."""
        if mirror or self.record.get("uri"):
            self.record.pop(UPLOAD_FAILED, None)
            self.update_record(uri=mirror.uri if mirror else None)
        if mirror:
            for path in locate.list_checkpoints(self.path).values():
                checkpoint.remove_secrets(path)
            mirror.start(self._lock.check)
        self.mirror = mirror

    def write_config(self, text: str) -> None:
        self._lock.check()
        files.replace_config(self.path / checkpoint.CONFIG, text.encode())

    def update_record(self, /, **facts: Any) -> None:
        self._write_record(facts)
        if self.mirror:
            self.mirror.request()

    def _write_record(self, facts: dict[str, Any]) -> None:
        """A run of an earlier format takes on the present one, so that earlier releases no longer write to it."""
        self.record = without_secrets(self.record | facts | {"format": checkpoint.FORMAT})
        if isinstance(facts.get("error"), str):
            self.record["error"] = without_passwords(facts["error"])
        self._lock.check()
        files.replace_file(self.path / RECORD, files.json_bytes(self.record))

    def log(self, metrics: Metrics) -> None:
        self._lock.check()
        with files.writing(self.path / METRICS):
            self._metrics = self._metrics or (self.path / METRICS).open("ab")
            self._metrics.write(files.to_json(metrics).encode() + b"\n")
            self._metrics.flush()
        if self.mirror:
            self.mirror.report()

    def add_checkpoint(
        self,
        facts: dict[str, Any],
        contents: dict[str, bytes],
        keep: int | None,
        bulky: Mapping[str, Callable[[], bytes]] | None = None,
    ) -> Path:
        """Writes a checkpoint, and only then removes all but the newest `keep` and the best on each env.

        If the folder was moved, the checkpoint goes to its new place before FolderLost is raised.
        """
        if not self.is_open:
            raise RunError(f"This trainer no longer writes to {self.path}: it was closed, or the run was reopened.")
        place = self._lock.place()
        if place is None:
            self._lock.check()
        path = (place or self.path) / CHECKPOINTS / str(facts["steps"])
        with files.writing(path):
            if self._metrics:
                os.fsync(self._metrics.fileno())
            checkpoint.write_checkpoint(path, facts, contents, bulky, self.pieces)
            self._lock.check()
            if keep is not None:
                for old in ranking.surplus(list(locate.list_checkpoints(self.path).values()), keep):
                    self._lock.check()
                    checkpoint.remove_checkpoint(old)
        if self.mirror:
            self.mirror.request()
        return path

    def rewind(self, steps: int, iteration: int) -> None:
        """Makes the checkpoint at `steps` the newest. Later ones are moved aside, with the log that led to them."""
        self._displaced = None  # from here on, its state no longer continues what the folder holds
        self._lock.check()
        with files.writing(self.path):
            self.finish_writes()
            later = [path for step, path in locate.list_checkpoints(self.path).items() if step > steps]
            if later:
                warn(f"The checkpoints after step {steps} were moved to {self.set_aside(later)}.")
            metrics_log.trim(self.path, iteration)

    def set_aside(self, checkpoints: Sequence[Path]) -> Path:
        aside = new_folder(self.path / SET_ASIDE, "")
        if (self.path / METRICS).exists():
            shutil.copyfile(self.path / METRICS, aside / METRICS)
        for path in checkpoints:
            path.rename(aside / path.name)
        return aside

    def finish_writes(self) -> None:
        """Clears what a crash leaves in the middle of writing, replacing or removing a checkpoint."""
        for path in (self.path / CHECKPOINTS).glob(f".*{files.UNFINISHED}"):
            shutil.rmtree(path, ignore_errors=True)
        for path in (self.path / CHECKPOINTS).glob(f"[0-9]*{layout.REPLACED}"):
            if path.with_suffix("").exists():
                checkpoint.remove_checkpoint(path)
            else:
                path.rename(path.with_suffix(""))

    def close(self) -> None:
        """Raises UploadError if the storage lacks a part of the run.

        If the folder was never rewound, the writer that was displaced gets it back, with its unsaved work.
        """
        if self._metrics:
            with suppress(OSError):  # `log` has already reported it
                self._metrics.close()
        self._metrics = None
        try:
            if self.mirror and self.is_open:
                self._finish_uploads(self.mirror)
        finally:
            self._lock.release()
        if self._displaced:
            with suppress(InputError):
                self._displaced._acquire()
            self._displaced = None

    def _finish_uploads(self, mirror: Mirror) -> None:
        try:
            mirror.finish()
        except UploadError as error:
            with suppress(RunError):
                self._write_record({UPLOAD_FAILED: True})
            if self.record.get("status") == "failed":  # the error that ended the run is the one to raise
                warn(str(error))
            elif not self.is_trial:
                raise
