"""Starts the process that supervises one Ray node, reads its reports, and ends it.

Ray runs below that process and not below the driver. So signals for the driver's group do not reach it, its settings
stay out of the driver, a call that hangs can be given up, and a process is left to clean up if the driver is killed.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from rollick.base import guard
from rollick.base.errors import InputError, RunError

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from rollick.cluster.supervisor_process import main; main()"
_ENDING_SECONDS = 15.0
_LONGEST_PARENT_BYTES = 40  # Ray's sockets lie below it, and the path of a socket is limited to about 100 bytes


class NodeSupervisor:
    """`task` names a function of `supervisor_tasks`, which gets `arguments`. They are on a command line: no secrets."""

    def __init__(self, task: str, variables: Mapping[str, str], **arguments: Any) -> None:
        folder = _new_folder()
        self._log = folder / "supervisor.log"
        self._connection, other_end = Pipe()
        with self._log.open("wb") as log, other_end:
            setup = {"folder": str(folder), "owner": os.getpid(), "connection": other_end.fileno()}
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, json.dumps([task, arguments, setup]), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[other_end.fileno()],
                env={**os.environ, **variables},
                start_new_session=True,
            )
        # It also runs if the supervisor is garbage collected, or is still there when Python exits.
        self.close = weakref.finalize(self, _end, os.getpid(), process, self._connection, folder)

    def tell(self, command: str) -> None:
        with suppress(OSError):  # `report` raises if the process has died
            self._connection.send(command)

    def report(self, seconds: float) -> dict[str, Any] | None:
        """The next report, or None if there is none within `seconds`. A failure is raised."""
        if not self._connection.poll(min(seconds, 1e6)):  # a longer timeout overflows the system call
            return None
        try:
            report: dict[str, Any] = self._connection.recv()
        except (EOFError, OSError):
            lines = self._log.read_text(errors="replace").splitlines() if self._log.exists() else []
            raise RunError("\n  ".join(["The process that keeps Ray running has died.", *lines[-10:]])) from None
        if "error" in report:
            raise report["error"]
        return report


def _new_folder() -> Path:
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    if len(os.fsencode(Path(parent).absolute())) > _LONGEST_PARENT_BYTES:
        parent = "/tmp"
    try:
        return Path(tempfile.mkdtemp(prefix="rollick-ray-", dir=parent)).absolute()
    except OSError as error:
        raise InputError(
            f"Cannot make a folder for Ray in {parent}: {error.strerror}. "
            f"Set RAY_TMPDIR to a writable folder whose path has at most {_LONGEST_PARENT_BYTES} characters."
        ) from None


def _end(owner_pid: int, process: subprocess.Popen[bytes], connection: Connection, folder: Path) -> None:
    if os.getpid() != owner_pid:  # a fork of the driver
        return
    with process, connection:
        try:
            with suppress(OSError, subprocess.TimeoutExpired):
                connection.send("end")  # closing the connection would not do, since a fork may hold it open
                process.wait(_ENDING_SECONDS)
        finally:
            guard.signal_group(process.pid, signal.SIGKILL)
            shutil.rmtree(folder, ignore_errors=True)
