"""Starts the process that keeps one Ray node, hears its reports, and ends it.

Ray runs below that process and not below the driver. So signals for the driver's group do not reach it, its settings
stay out of the driver, a call that hangs can be given up, and someone is left to clean up if the driver is killed.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import InputError, RunError

_PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from rollick.cluster.supervisor_process import main; main()"
_ENDING_SECONDS = 15.0
_LONGEST_PARENT_BYTES = 40  # Ray's sockets lie below it, and the path of a socket is limited to about 100 bytes


class NodeSupervisor:
    """`task` names a function of `supervisor_tasks`, which gets `arguments`. They are on a command line: no secrets."""

    def __init__(self, task: str, variables: Mapping[str, str], **arguments: Any) -> None:
        self._unread = b""
        self._folder = _new_folder()
        order = json.dumps({"task": task, "folder": str(self._folder), "owner": os.getpid(), "arguments": arguments})
        with (self._folder / "keeper.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, order, *map(os.fspath, sys.path)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        # It also runs if the keeper is forgotten, or is still there when Python exits.
        self.close = weakref.finalize(self, _end, os.getpid(), self._process, self._folder)

    def tell(self, word: str) -> None:
        _tell(self._process, word)

    def report(self, seconds: float) -> dict[str, Any] | None:
        """The next report, or None if there is none within `seconds`. A failure is raised."""
        assert self._process.stdout is not None
        deadline, poller = time.monotonic() + seconds, select.poll()
        poller.register(self._process.stdout, select.POLLIN)
        while b"\n" not in self._unread:
            if not poller.poll(min(max(deadline - time.monotonic(), 0.0), 60.0) * 1000):
                if time.monotonic() >= deadline:
                    return None
            elif more := self._process.stdout.read(65536):
                self._unread += more
            else:
                raise RunError(f"The process that keeps Ray running has died.{self._last_words()}")
        line, self._unread = self._unread.split(b"\n", 1)
        report: dict[str, Any] = json.loads(line)
        if "error" in report:
            raise (InputError if report["is_input"] else RunError)(report["error"])
        return report

    def _last_words(self) -> str:
        with suppress(OSError):
            lines = (self._folder / "keeper.log").read_text(errors="replace").splitlines()
            return "".join(f"\n  {line}" for line in lines[-10:])
        return ""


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


def _tell(process: subprocess.Popen[bytes], word: str) -> None:
    assert process.stdin is not None
    with suppress(OSError):  # `report` tells of a keeper that has died
        process.stdin.write(f"{word}\n".encode())


def _end(owner: int, process: subprocess.Popen[bytes], folder: Path) -> None:
    if os.getpid() != owner:  # a fork of the driver
        return
    with process:
        try:
            _tell(process, "end")  # closing the pipe would not do, since a fork may hold it open
            with suppress(subprocess.TimeoutExpired):
                process.wait(_ENDING_SECONDS)
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            shutil.rmtree(folder, ignore_errors=True)
