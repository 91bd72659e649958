"""The process that supervises one Ray node (`main`), and its owner's handle on it (`NodeSupervisor`).

Ray runs below that process and not below the driver. So signals for the driver's group do not reach it, its settings
stay out of the driver, a call that hangs can be given up, and a process is left to clean up if the driver is killed.
"""

import ctypes
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
import weakref
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import psutil

from rollick.base import guard
from rollick.base.errors import InputError, RollickError, RunError
from rollick.base.machine import require_posix
from rollick.cluster import supervisor_tasks

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from rollick.cluster.supervisor import main; main()"
_PR_SET_CHILD_SUBREAPER = 36
_KILLING_SECONDS = 10.0
_ENDING_SECONDS = 15.0
_LONGEST_PARENT_BYTES = 40  # Ray's sockets lie below it, and the path of a socket is limited to about 100 bytes


class NodeSupervisor:
    """`task` names a function of `supervisor_tasks`, which gets `arguments`. They are on a command line: no secrets."""

    def __init__(self, task: str, variables: Mapping[str, str], **arguments: Any) -> None:
        require_posix("Starting Ray")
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


def main() -> None:
    """Runs the task, and kills everything below this process when its owner says "end", or dies."""
    task, arguments, setup = json.loads(sys.argv[1])
    os.set_inheritable(setup["connection"], False)  # Ray's processes must not hold it open
    # A scheduler may signal every process of a job. Unlike SIG_IGN, a handler is not handed down to Ray's workers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":  # orphans become children of this process, so that it can find them
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    owner = supervisor_tasks.Owner(Connection(setup["connection"]), queue.SimpleQueue(), Path(setup["folder"]))
    listener = threading.Thread(target=_listen, args=(owner, setup["owner"]))
    listener.start()
    try:
        getattr(supervisor_tasks, task)(owner, **arguments)
    except RollickError as error:
        owner.report(error=error)
    except Exception:
        owner.report(error=RunError(f"Ray failed.\n{traceback.format_exc().rstrip()}"))
    listener.join()


def _listen(owner: supervisor_tasks.Owner, owner_pid: int) -> None:
    try:
        # The connection stays open if the owner has forked, but this process gets a new parent in any case.
        while os.getppid() == owner_pid:
            _reap_orphans()
            if owner.connection.poll(0.5):
                if (command := owner.connection.recv()) == "end":
                    break
                owner.commands.put(command)
    finally:
        try:
            _kill_descendants()
            shutil.rmtree(owner.folder, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)  # this process, and any that its main thread has started meanwhile


def _reap_orphans() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _kill_descendants() -> None:
    deadline = time.monotonic() + _KILLING_SECONDS
    while (descendants := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
        _reap_orphans()
