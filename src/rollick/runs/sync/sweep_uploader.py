"""Sends a sweep's own files to its place in storage, from a thread. Its trials have a Mirror each."""

import json
import threading
import time

from rollick.runs import checkpoint
from rollick.runs.checkpoint import DamagedCheckpoint
from rollick.runs.locate import SWEEP_RECORD
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import StorageError, UploadError
from rollick.runs.sweep_record import MAX_BYTES
from rollick.runs.sync import writers
from rollick.runs.sync.mirror import WAIT_VARIABLE, given_wait_seconds
from rollick.runs.sync.writers import TakenOver

_UPLOAD_EVERY_SECONDS = 1.0
_CHECK_EVERY_SECONDS = 5.0
_LAST_UPLOAD_SECONDS = 20.0


class SweepUploader:
    def __init__(self, remote: RemotePath, sweep_id: str, writer: int) -> None:
        self._remote = remote
        self._sweep_id = sweep_id
        self._writer = writer
        given = given_wait_seconds()
        self._wait_seconds = _LAST_UPLOAD_SECONDS if given is None else given
        self._files: dict[str, bytes] = {}
        self._sent: dict[str, bytes] = {}
        self._error: StorageError | None = None
        self.taken_over: TakenOver | None = None
        self._closing = threading.Event()
        self._has_given_up = False
        self._thread = threading.Thread(target=self._work, name="rollick-sweep-uploader", daemon=True)
        self._thread.start()

    def send(self, name: str, data: bytes) -> None:
        """This returns at once."""
        self._files[name] = data

    def check_writer(self) -> None:
        writers.check_still_writer(self._remote, self._writer)
        try:
            stored_id = json.loads(checkpoint.read_sized(self._remote, SWEEP_RECORD, 0, MAX_BYTES))["id"]
        except StorageError:
            raise
        except (DamagedCheckpoint, ValueError, LookupError, TypeError):  # such a record is written anew
            return
        if stored_id != self._sweep_id:
            raise TakenOver(f"{self._remote} now holds another sweep.")

    def close(self) -> None:
        """Waits a bounded time for the files to arrive, and raises if they have not."""
        self._closing.set()
        try:
            self._thread.join(self._wait_seconds)
        finally:
            self._has_given_up = True
        if self.taken_over:
            raise self.taken_over
        if self._unsent():
            raise UploadError(str(self._error or f"The time ran out; {WAIT_VARIABLE} sets it."))

    def _unsent(self) -> dict[str, bytes]:
        return {name: data for name, data in list(self._files.items()) if self._sent.get(name) is not data}

    def _work(self) -> None:
        next_check = time.monotonic() + _CHECK_EVERY_SECONDS
        while not self._has_given_up:
            is_last = self._closing.is_set()
            try:
                if not is_last and time.monotonic() >= next_check:  # the sweep must hear of it before its next trial
                    next_check = time.monotonic() + _CHECK_EVERY_SECONDS
                    writers.check_still_writer(self._remote, self._writer)
                for name, data in self._unsent().items():
                    writers.publish(self._remote, self._remote / name, data, self.check_writer)
                    self._sent[name] = data
            except TakenOver as error:
                self.taken_over = error
                return
            except StorageError as error:
                self._error = error
                time.sleep(_UPLOAD_EVERY_SECONDS)
                continue
            self._error = None
            if is_last:
                return
            self._closing.wait(_UPLOAD_EVERY_SECONDS)
