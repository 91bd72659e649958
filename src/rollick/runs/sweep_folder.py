"""A sweep's folder, and its copy in storage. Trials write and mirror their own folders inside it."""

import logging
import os
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import filelock

from rollick.base import yaml_text
from rollick.base.errors import InputError, warn
from rollick.runs import checkpoint, files, locate
from rollick.runs.folder import LOCK, RUNS, RunFolder, new_folder, read_record
from rollick.runs.locate import SWEEP_RECORD
from rollick.runs.storage import uris
from rollick.runs.storage.fetch import folder_for, reopen
from rollick.runs.storage.mirror import Mirror
from rollick.runs.storage.remote_path import Place, RemotePath
from rollick.runs.storage.store import StorageError, Store
from rollick.runs.sweep_record import FRESH, SETTINGS, TRIALS, SweepRecord, read_sweep_record

_UPLOAD_EVERY_SECONDS, _LAST_UPLOAD_SECONDS, _ASK_EVERY_SECONDS = 1.0, 20.0, 0.2
_REST_PER_WRITE = 20
"""A large record is written less often, so that it takes at most one part in so many of the time."""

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
        reopen(uri, into=trial).folder.close()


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

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, filelock.FileLock(path / LOCK, thread_local=False)
        try:
            path.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise InputError(f"The sweep {path} is in use by another process. Stop that first.") from None
        except OSError as error:
            raise InputError(f"Cannot write to the sweep {path}: {error.strerror}.") from None
        self._remote: RemotePath | None = None
        self._unsent: dict[str, bytes] = {}
        self._closing, self._thread = threading.Event(), threading.Thread(target=self._upload, daemon=True)
        self._rest_until, self._is_saved = 0.0, True

    @classmethod
    def create(cls, out: Path | None, label: str, text: str, record: SweepRecord, storage: str | None) -> "SweepFolder":
        if out and os.path.lexists(out) and not _is_unused(out):
            hint = f", or continue that sweep with: rollick resume {shlex.quote(str(out))}" if sweep_at(out) else ""
            raise InputError(f"{out} already exists and is not empty, and is never overwritten. Choose a new one{hint}")
        if storage:
            RemotePath(Store(uris.uri_for(storage))).check_reachable()
        try:
            self = cls((out or new_folder(RUNS, label)).absolute())
        except OSError as error:
            raise InputError(f"Cannot make the sweep's folder in {RUNS}: {error.strerror}.") from None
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
            self.record = read_sweep_record(self.path)
            self.fetched_from = str(place).rpartition("/")[0] if isinstance(place, RemotePath) else None
            on_failure.pop_all()
        return self

    fetched_from: str | None = None
    """The storage. The user has named it, so it needs no trust."""

    def _fetch(self, remote: RemotePath, stored: SweepRecord) -> None:
        _log.info(f"Fetching {remote} into {self.path}")
        is_newer = not sweep_at(self.path) or _work_in(stored) >= _work_in(read_sweep_record(self.path))
        for kind in (TRIALS, FRESH):
            for name in (name for name in (remote / kind).names() if name.replace("-seed", "", 1).isdecimal()):
                bring_up_to_date(self.path / kind / name, str(remote / kind / name))
        if is_newer:
            files.replace_file(self.path / SETTINGS, checkpoint.read_sized(remote, SETTINGS, 0, yaml_text.MAX_BYTES))
            files.replace_file(self.path / SWEEP_RECORD, stored.as_file())

    def mirror_to(self, storage: str | None) -> None:
        self.record.uri = None
        if not storage:
            return
        remote = RemotePath(Store(uris.checked(f"{uris.uri_for(storage)}/{self.path.name}")))
        if remote.local_path and remote.local_path.resolve().is_relative_to(self.path.resolve()):
            raise InputError(f"storage is where the sweep's own folder is, {self.path}. Name another folder, or a URI.")
        self.record.uri = str(remote)
        if remote.names() or not (remote / SWEEP_RECORD).create(self.record.as_file()):
            stored = read_sweep_record(remote) if sweep_at(str(remote)) else None
            if not stored or stored.id != self.record.id:
                raise InputError(f"{remote} already exists, and is never overwritten. Choose another --out or storage.")
            if _work_in(stored) > _work_in(self.record):
                raise InputError(
                    f"{remote} has work that {self.path} lacks. Continue from there with: rollick resume "
                    f"{shlex.quote(str(remote))}\nTo go on from the local folder instead, add storage=null."
                )
        self._remote = remote
        self._thread.start()

    def mirror_trial(self, trial: Path) -> None:
        """For one that the storage has not seen. A trial that trains mirrors itself."""
        storage = f"{self.record.uri}/{trial.parent.name}"
        if not self.record.uri or not locate.is_run(trial):
            return
        if (record := read_record(trial)).get("uri") == f"{storage}/{trial.name}":
            return
        try:
            with closing(RunFolder(trial)) as folder:
                folder.record, mirror = record, Mirror(storage, None, lambda: False)
                mirror.rejoin(trial, str(record.get("id")), None)
                folder.mirror_to(mirror)
        except InputError as error:
            warn(f"{trial} is not mirrored yet. {error}")

    def write_settings(self, text: str) -> None:
        self._write(SETTINGS, text.encode())

    def save(self, *, may_wait: bool = False) -> None:
        """What `may_wait` is found again in the trials' folders, if it is lost."""
        self._is_saved = False
        if (started := time.monotonic()) >= self._rest_until or not may_wait:
            self._write(SWEEP_RECORD, self.record.as_file())
            self._rest_until, self._is_saved = started + _REST_PER_WRITE * (time.monotonic() - started), True

    def catch_up(self) -> None:
        if not self._is_saved:
            self.save(may_wait=True)

    def _write(self, name: str, data: bytes) -> None:
        files.replace_file(self.path / name, data)
        self._unsent[name] = data

    def _upload(self) -> None:
        assert self._remote is not None
        sent: dict[str, bytes] = {}
        while True:
            is_last = self._closing.is_set()
            with suppress(StorageError):  # it is tried again, and `close` reports what is left
                for name, data in list(self._unsent.items()):
                    if sent.get(name) is not data:
                        (self._remote / name).write(data)
                        sent[name] = data
                if is_last:
                    return
            self._closing.wait(_UPLOAD_EVERY_SECONDS) if not is_last else time.sleep(_UPLOAD_EVERY_SECONDS)

    def close(self) -> None:
        self._closing.set()
        try:
            if self._thread.is_alive():
                self._thread.join(_LAST_UPLOAD_SECONDS)
            if self._thread.is_alive():
                self._unsent.clear()
                warn(f"The last upload to {self._remote} did not finish. To catch up: rollick resume {self.path}")
        finally:
            self._lock.release()


def _is_unused(out: Path) -> bool:
    with suppress(OSError):
        return all(path.name == LOCK for path in out.iterdir())
    return False


def _is_free_for(path: Path, sweep_id: str) -> bool:
    return _is_unused(path) or read_sweep_record(path).id == sweep_id


def _work_in(record: SweepRecord) -> int:
    return sum(len(trial.scores) for _, trial in record.all_trials())
