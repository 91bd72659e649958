"""Keeps a copy of a run in storage, from a thread that training never waits for."""

import collections
import concurrent.futures.thread  # noqa: F401 (see `_finish_forgotten`)
import logging
import math
import os
import shlex
import threading
import time
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, RollickError, brief, warn
from rollick.runs import checkpoint, files, locate
from rollick.runs.locate import RECORD
from rollick.runs.lock import FolderLost
from rollick.runs.storage import layout, uris
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import StorageError, Store, UploadError
from rollick.runs.sync import lineage, writers
from rollick.runs.sync.uploader import Uploader
from rollick.runs.sync.writers import TakenOver

WAIT_VARIABLE = "ROLLICK_STORAGE_WAIT_SECONDS"
_WAIT_SECONDS = 600.0
_WAIT_WHILE_FAILING_SECONDS = 60.0
_WAIT_AFTER_SIGNAL_SECONDS = 20.0  # Kubernetes and Slurm kill a job 30 s after SIGTERM
_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30.0
_LAST_PAUSES_SECONDS = 1.0
_SILENT_SECONDS = 2.0
RUNNING: dict[str, Any] = {"format": checkpoint.FORMAT, "status": "running"}
"""What a stored record says before anything else is written: the next job, and an earlier release, go by it."""

_log = logging.getLogger("rollick")
_started: "weakref.WeakSet[Mirror]" = weakref.WeakSet()


class _Cancelled(Exception):
    """The run has stopped waiting for the upload, and no longer holds its folder."""


class Mirror:
    """Call `claim` or `rejoin`, and then `start`. Nothing is written to the storage before those."""

    def __init__(self, storage: str, keep: int | None, is_interrupted: Callable[[], bool]) -> None:
        self._storage = self._remote = RemotePath(Store(uris.uri_for(storage)))
        self._keep = keep
        self._is_interrupted = is_interrupted
        self._wait_seconds = given_wait_seconds()
        self._local = Path()
        self._remote_record: lineage.Record = {}
        self._writer = 0
        self._check_folder: Callable[[], None] = lambda: None
        self._uploader: Uploader | None = None
        self._thread: threading.Thread | None = None
        self._changed = threading.Condition()
        self._requested = self._done = 0
        self._is_finishing = self._has_given_up = self._is_taken_over = False
        self._error: str | None = None
        self._messages: collections.deque[tuple[Callable[[str], None], str]] = collections.deque()

    @property
    def uri(self) -> str:
        return str(self._remote)

    @property
    def is_current(self) -> bool:
        return self._done == self._requested

    def _set_folder(self, local: Path) -> None:
        self._local = local
        self._remote = self._storage / local.name
        uris.checked(self.uri)
        if (path := self._remote.local_path) and path.resolve().is_relative_to(local.resolve()):
            raise InputError(f"storage is where the run's own folder is, {local}. Name another folder, or a URI.")

    def check(self, out: Path | None) -> None:
        """Refuses early what `claim` would refuse only after the envs and kernels have been built."""
        self._storage.check_reachable()
        if out:
            self._set_folder(Path(os.path.abspath(out)))  # noqa: PTH100 (keeps links)
            if self._remote.names():
                raise self.refusal()

    def refusal(self) -> InputError:
        return InputError(
            f"{self.uri} already exists, and is never overwritten. Give this run's folder another name, choose another "
            f"storage, or continue that run with: rollick resume {shlex.quote(self.uri)}"
        )

    def claim(self, local: Path, record: dict[str, Any]) -> bool:
        """Takes the place of that name, unless something is there."""
        self._set_folder(local)
        self._remote_record = record | RUNNING
        return not self._remote.names() and (self._remote / RECORD).create(files.json_bytes(self._remote_record))

    def rejoin(self, local: Path, run_id: str, fetched_from: str | None) -> None:
        """For a resume. If the run was fetched from this storage, the user has chosen among what lies there."""
        try:
            local_progress = lineage.read_progress(local)
            if self.claim(local, local_progress.record | {"id": run_id}):
                return
            stored = lineage.read_progress(self._remote)
            if stored.run_id != run_id:
                raise self.refusal()
            if fetched_from != str(self._storage) and stored.has_work_missing_from(local_progress):
                raise InputError(
                    f"{self.uri} has reached step {stored.steps:,} with work that {local} lacks. Continue from there "
                    f"with: rollick resume {shlex.quote(self.uri)}\nTo go on from the local folder instead, add "
                    "another storage, or storage=null."
                )
            self._remote_record = stored.record | RUNNING if stored.record else self._remote_record
            self._writer = self._latest_writer()
            if stored.record.get("status", "running") == "running":
                self._writer = writers.take_over(self._remote, self._writer)
            (self._remote / RECORD).write(files.json_bytes(self._remote_record))
        except StorageError as error:
            raise StorageError(f"{error}\nTo train without this storage, add storage=null.") from None

    def _latest_writer(self) -> int:
        """The checkpoints count too, since a copy of the storage may lack the writers' files."""
        names = layout.checkpoint_names((self._remote / locate.CHECKPOINTS).names())
        return max([writers.latest_writer(self._remote), *(parsed.writer for parsed in names.values())])

    def start(self, check_folder: Callable[[], None]) -> None:
        """The local folder is now as training will continue it. `check_folder` raises once it is no longer there."""
        self._check_folder = check_folder
        self._uploader = Uploader(
            self._local,
            self._remote,
            self._remote_record,
            self._writer,
            self._keep,
            self._check_cancelled,
            self._warn_later,
        )
        _started.add(self)
        self.request()

    def request(self) -> None:
        """The local folder has changed. This returns at once."""
        with self._changed:
            self._requested += 1
            self._has_given_up = False
            if self._thread is None and not self._is_taken_over:
                self._thread = threading.Thread(target=self._work, name="rollick-mirror", daemon=True)
                self._thread.start()

    def report(self) -> None:
        """Emits the upload thread's messages. A warning belongs to the caller's thread, which may catch it."""
        while self._messages:
            say, text = self._messages.popleft()
            say(text)

    def finish(self) -> None:
        """Waits a bounded time for the storage to catch up, and raises UploadError if it has not."""
        try:
            with self._changed:
                self._is_finishing = True
                self._changed.notify_all()
            self._wait()
        finally:
            with self._changed:
                self._is_finishing = False
                self._has_given_up = True
                self._changed.notify_all()
        self.report()
        if self._is_taken_over:
            raise UploadError(f"This job's work is whole only in {self._local}, since {self._error}")
        if self.is_current:
            return
        message = f"The last upload to {self.uri} did not finish."
        try:
            self._check_folder()
        except FolderLost as error:
            raise UploadError(f"{message} {error}") from None
        cause = self._error or f"The time ran out; {WAIT_VARIABLE} sets it."
        raise UploadError(
            f"{message} {cause}\nThe run is whole only in {self._local}. "
            f"To catch up: rollick resume {shlex.quote(str(self._local))}"
        )

    def _wait(self) -> None:
        began = time.monotonic()
        has_logged = False
        failing_since = signalled_at = math.inf
        while thread := self._thread:
            now = time.monotonic()
            failing_since = min(failing_since, now) if self._error else math.inf
            signalled_at = min(signalled_at, now) if self._is_interrupted() else math.inf
            deadline = min(began + _WAIT_SECONDS, failing_since + _WAIT_WHILE_FAILING_SECONDS)
            deadline = min(deadline, signalled_at + _WAIT_AFTER_SIGNAL_SECONDS)
            if self._wait_seconds is not None:
                deadline = began + self._wait_seconds
            if now >= deadline:
                return
            if not has_logged and now >= began + _SILENT_SECONDS:
                has_logged = True
                _log.info(f"Waiting up to {deadline - now:.0f} s for the last upload to {self.uri}")
            thread.join(0.05)

    def _check_cancelled(self) -> None:
        if self._has_given_up:
            raise _Cancelled
        self._check_folder()

    def _warn_later(self, text: str) -> None:
        self._messages.append((warn, text))

    def _work(self) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while True:
            with self._changed:
                if self.is_current or self._has_given_up or self._is_taken_over:
                    self._thread = None
                    return
            if self._try_once():
                pause = _FIRST_PAUSE_SECONDS
                continue
            with self._changed:
                if not self._has_given_up:
                    self._changed.wait(min(pause, _LAST_PAUSES_SECONDS) if self._is_finishing else pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _try_once(self) -> bool:
        """False if it should be tried again after a pause."""
        assert self._uploader is not None
        requested = self._requested
        try:
            self._check_cancelled()
            is_complete = self._uploader.catch_up(lambda: self._requested > requested)
        except _Cancelled:
            return True
        except FolderLost:  # the run reports it at its next write
            self._has_given_up = True
            return True
        except TakenOver as error:
            self._error = str(error)
            self._is_taken_over = True
            self._warn_later(f"{error} Training goes on in its own folder only, and will end with an error.")
            return True
        except Exception as error:  # whatever it is, it must not cost the run
            cause = str(error) if isinstance(error, RollickError) else f"{type(error).__name__}: {error}."
            if self._error is None and not self._is_finishing:
                since = time.strftime("%H:%M:%S")
                self._warn_later(f"Uploads have been failing since {since}. {cause} Training goes on; so do retries.")
            self._error = cause
            return False
        if self._error and not self._is_finishing:
            self._messages.append((_log.info, f"Uploads to {self.uri} work again."))
        self._error = None
        if is_complete:
            self._done = requested
        return is_complete or self._requested > requested


def _finish_forgotten() -> None:
    """For a Trainer that is never closed. Its uploads would end with the interpreter."""
    for mirror in list(_started):
        thread = mirror._thread
        if thread and thread.is_alive() and not mirror._has_given_up:  # in a forked process it is not alive
            try:
                mirror.finish()
            except UploadError as error:
                _log.error(f"error: {error}")


# `atexit` would be too late: the thread pools that S3's client looks up names in are shut down by a hook of this kind.
# These run in reverse order, and that one has been registered by the import above.
threading._register_atexit(_finish_forgotten)  # type: ignore[attr-defined]


def given_wait_seconds() -> float | None:
    if not (text := os.environ.get(WAIT_VARIABLE)):
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise InputError(f"{WAIT_VARIABLE} is {brief(text)}. Set it to a number of seconds, such as 120.")
    return seconds
