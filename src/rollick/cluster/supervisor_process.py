"""The process that supervises one Ray node. It kills everything below it when its owner says "end", or dies."""

import ctypes
import json
import os
import queue
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from rollick.base.errors import RollickError, RunError
from rollick.cluster import supervisor_tasks

_PR_SET_CHILD_SUBREAPER = 36
_KILLING_SECONDS = 10.0


def main() -> None:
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
