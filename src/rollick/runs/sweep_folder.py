"""A sweep's folder, and its copy in storage. Trials write and mirror their own folders inside it."""

import logging
import os
import shlex
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import filelock

from rollick.base import yaml_text
from rollick.base.config_files import local_form, shared_form
from rollick.base.errors import InputError, RollickError, warn
from rollick.runs import checkpoint, files, locate
from rollick.runs.fetch import folder_for, reopen
from rollick.runs.folder import RUNS, UPLOAD_FAILED, RunFolder, new_folder
from rollick.runs.locate import SWEEP_RECORD
from rollick.runs.lock import LOCK, FolderLock
from rollick.runs.record import read_record
from rollick.runs.storage import uris
from rollick.runs.storage.remote_path import Place, RemotePath
from rollick.runs.storage.store import Store, UploadError
from rollick.runs.sweep_record import FRESH, SETTINGS, TRIALS, SweepRecord, read_sweep_record
from rollick.runs.sync import writers
from rollick.runs.sync.mirror import RUNNING, Mirror
from rollick.runs.sync.sweep_uploader import SweepUploader
from rollick.runs.sync.writers import TakenOver

_ASK_EVERY_SECONDS = 0.2
_REST_PER_WRITE = 20
"""A large record is written less often, so that writing it takes at most 1/20 of the time."""

_log = logging.getLogger("rollick")


def sweep_at(given: str | os.PathLike[str]) -> Place | None:
    """None if this names no sweep."""
    text = os.fspath(given)
    if uris.is_uri(text):
        remote = RemotePath(Store(uris.checked(text)))
        return remote if (remote / SWEEP_RECORD).size() is not None else None
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (these keep links, and never raise)
    return path if os.path.isfile(path / SWEEP_RECORD) else None  # noqa: PTH113


def bring_up_to_date(trial: Path, uri: str) -> None:
    """Fetches what the trial's copy in storage has and its folder lacks."""
    if (RemotePath(Store(uri)) / locate.RECORD).size() is not None:
        folder, *_ = reopen(uri, into=trial)
        folder.close()


def wait_for_writer(trial: Path, seconds: float, gives_up: Callable[[], bool]) -> None:
    """Until no other process holds the trial's folder. Whoever opens it reports one that still does."""
    deadline = time.monotonic() + seconds
    while (trial / LOCK).exists():
        try:
            with filelock.FileLock(trial / LOCK, timeout=_ASK_EVERY_SECONDS):
                return
        except OSError as error:
            if not isinstance(error, filelock.Timeout) or gives_up() or time.monotonic() > deadline:
                return


class SweepFolder:
    record: SweepRecord
    fetched_from: str | None = None
    """The storage that it was fetched from. The user has named that, so it needs no trust."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with files.trying_to(f"write to the sweep {path}"):
            path.mkdir(parents=True, exist_ok=True)
        self._lock = FolderLock(path, "sweep")
        self._lock.acquire()
        self._uploader: SweepUploader | None = None
        self._rest_until = 0.0
        self._is_saved = True

    @property
    def path(self) -> Path:
        """Raises once the folder has been moved or removed, since the path may then lead to another sweep."""
        self._lock.check()
        return self._path

    @classmethod
    def create(cls, out: Path | None, label: str, text: str, record: SweepRecord, storage: str | None) -> "SweepFolder":
        if out and os.path.lexists(out) and not _is_unused(out):
            hint = f", or continue that sweep with: rollick resume {shlex.quote(str(out))}" if sweep_at(out) else ""
            raise InputError(f"{out} already exists and is not empty, and is never overwritten. Choose a new one{hint}")
        if storage:
            RemotePath(Store(uris.uri_for(storage))).check_reachable()
        with files.trying_to(f"make the sweep's folder in {RUNS}"):
            self = cls((out or new_folder(RUNS, label)).absolute())
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.record = record
            self.mirror_to(storage)
            self.write_settings(text)
            self.save()
            on_failure.pop_all()
        return self

    @classmethod
    def open(cls, place: Place) -> "SweepFolder":
        """One that lies in storage is first brought to a folder under runs/."""
        record = read_sweep_record(place)
        if isinstance(place, Path) and record.uri == uris.LOCAL + str(place):
            place = RemotePath(Store(record.uri))
        self = cls(place if isinstance(place, Path) else folder_for(place, record.id, _is_free_for))
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if isinstance(place, RemotePath):
                self._fetch(place, record)
                self.fetched_from = str(place).rpartition("/")[0]
            self.record = read_sweep_record(self.path)
            on_failure.pop_all()
        return self

    def _fetch(self, remote: RemotePath, stored: SweepRecord) -> None:
        _log.info(f"Fetching {remote} into {self.path}")
        local_stages = _completed_stages(read_sweep_record(self.path)) if sweep_at(self.path) else 0
        for kind in (TRIALS, FRESH):
            for name in (remote / kind).names():
                if name.replace("-seed", "", 1).isdecimal():
                    bring_up_to_date(self.path / kind / name, str(remote / kind / name))
        if _completed_stages(stored) >= local_stages:
            settings = checkpoint.read_sized(remote, SETTINGS, 0, yaml_text.MAX_BYTES)
            files.replace_config(self.path / SETTINGS, local_form(settings, self.path / SETTINGS))
            files.replace_file(self.path / SWEEP_RECORD, stored.as_file())

    def mirror_to(self, storage: str | None) -> None:
        self.record.format = checkpoint.FORMAT  # so that earlier releases no longer write to a sweep of theirs
        self.record.uri = None
        if not storage:
            return
        remote = RemotePath(Store(uris.checked(f"{uris.uri_for(storage)}/{self.path.name}")))
        if remote.local_path and remote.local_path.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"storage is where the sweep's own folder is, {self.path}. Name another folder, or a URI.")
        self.record.uri = str(remote)
        writer = 0
        if remote.names() or not (remote / SWEEP_RECORD).create(self.record.model_copy(update=RUNNING).as_file()):
            stored = read_sweep_record(remote) if sweep_at(str(remote)) else None
            if not stored or stored.id != self.record.id:
                raise InputError(f"{remote} already exists, and is never overwritten. Choose another --out or storage.")
            if _completed_stages(stored) > _completed_stages(self.record):
                raise InputError(
                    f"{remote} has work that {self.path} lacks. Continue from there with: rollick resume "
                    f"{shlex.quote(str(remote))}\nTo go on from the local folder instead, add storage=null."
                )
            writer = writers.latest_writer(remote)
            if stored.status == "running":
                writer = writers.take_over(remote, writer)
            (remote / SWEEP_RECORD).write(stored.model_copy(update=RUNNING).as_file())
        self._uploader = SweepUploader(remote, self.record.id, writer)

    def mirror_trial(self, trial: Path) -> None:
        """Uploads a trial of which the storage lacks anything. A trial that trains mirrors itself."""
        with suppress(RollickError):  # `close` tries again, and reports it
            self._send_trial(trial)

    def _send_trial(self, trial: Path) -> None:
        if not self._uploader or not locate.is_run(trial):
            return
        storage = f"{self.record.uri}/{trial.parent.name}"
        record = read_record(trial)
        if record.get("uri") == f"{storage}/{trial.name}" and not record.get(UPLOAD_FAILED):
            return
        if record.get("status") == "failed" and not locate.list_checkpoints(trial):  # the sweep's record has its error
            return
        self._uploader.check_writer()
        with closing(RunFolder(trial)) as folder:
            folder.record = record
            mirror = Mirror(storage, None, lambda: self.record.status == "interrupted")
            mirror.rejoin(trial, str(record.get("id")), None)
            folder.mirror_to(mirror)

    def write_settings(self, text: str) -> None:
        files.replace_config(self.path / SETTINGS, text.encode())
        if self._uploader:
            self._uploader.send(SETTINGS, shared_form(text.encode()))

    def save(self, *, may_wait: bool = False) -> None:
        """With `may_wait`, the write may be put off: for changes that can be recovered from the trials' folders.

        It raises once another job has taken the sweep over, since each new trial would take one of that job's.
        """
        self._lock.check()
        self._is_saved = False
        self._write_record(may_wait)
        if self._uploader and self._uploader.taken_over:
            raise UploadError(f"This job's work is whole only in {self._path}, since {self._uploader.taken_over}")

    def catch_up(self) -> None:
        self._lock.check()
        if not self._is_saved:
            self._write_record(may_wait=True)

    def _write_record(self, may_wait: bool) -> None:
        started = time.monotonic()
        if started >= self._rest_until or not may_wait:
            data = self.record.as_file()
            files.replace_file(self.path / SWEEP_RECORD, data)
            if self._uploader:
                self._uploader.send(SWEEP_RECORD, data)
            self._rest_until = started + _REST_PER_WRITE * (time.monotonic() - started)
            self._is_saved = True

    def close(self) -> None:
        """Raises UploadError if the storage lacks a part of the sweep or of a trial."""
        try:
            if self._uploader:
                self._finish_uploads(self._uploader)
        finally:
            self._lock.release()

    def _finish_uploads(self, uploader: SweepUploader) -> None:
        try:
            with closing(uploader):
                for point, trial in self.record.all_trials():
                    self._send_trial(self.path.joinpath(*point.folder_of(trial)))
        except TakenOver as error:
            raise UploadError(f"This job's work is whole only in {self._path}, since {error}") from None
        except (InputError, UploadError) as error:
            cause = str(error).partition("\n")[0]  # the rest is advice for a single run
            message = (
                f"The copy at {self.record.uri} lacks a part of this sweep. {cause}\nThe sweep is whole only in "
                f"{self._path}. To catch up: rollick resume {shlex.quote(str(self._path))}"
            )
            if self.record.status != "failed":
                raise UploadError(message) from None
            warn(message)  # the error that ended the sweep is the one to raise


def _is_unused(out: Path) -> bool:
    with suppress(OSError):
        return all(path.name == LOCK for path in out.iterdir())
    return False


def _is_free_for(path: Path, sweep_id: str) -> bool:
    return _is_unused(path) or read_sweep_record(path).id == sweep_id


def _completed_stages(record: SweepRecord) -> int:
    return sum(len(trial.scores) for _, trial in record.all_trials())
