"""The process that keeps one Ray node. It ends everything below it when its owner says so, or dies.

It reads words from its owner on stdin, and writes reports on stdout, a line of JSON each.
"""

import ctypes
import json
import os
import queue
import select
import shutil
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from rollick.base.errors import InputError, RollickError
from rollick.cluster import supervisor_tasks

_PR_SET_CHILD_SUBREAPER = 36
_KILLING_SECONDS = 10.0


def main() -> None:
    order = json.loads(sys.argv[1])
    folder = Path(order["folder"])
    # Ray and its processes must inherit neither pipe.
    orders, reports = os.dup(0), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # A scheduler may signal every process of a job. Unlike SIG_IGN, a handler is not handed down to Ray's workers.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":  # orphans become children of this process, so that it can find them
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    def report(**facts: Any) -> None:
        with suppress(OSError):
            print(json.dumps(facts), file=reports, flush=True)

    words: queue.SimpleQueue[str] = queue.SimpleQueue()
    listener = threading.Thread(target=_listen, args=(orders, order["owner"], words, folder))
    listener.start()
    try:
        getattr(supervisor_tasks, order["task"])(supervisor_tasks.Owner(report, words, folder), **order["arguments"])
    except RollickError as error:
        report(error=str(error), is_input=isinstance(error, InputError))
    except Exception:
        report(error=f"Ray failed.\n{traceback.format_exc().rstrip()}", is_input=False)
    listener.join()


def _listen(orders: int, owner: int, words: queue.SimpleQueue[str], folder: Path) -> None:
    try:
        # The pipe stays open if the owner has forked, but this process gets a new parent in any case.
        while os.getppid() == owner:
            _collect_orphans()
            if select.select([orders], [], [], 0.5)[0]:
                heard = os.read(orders, 4096).decode().split()
                if not heard or "end" in heard:
                    break
                for word in heard:
                    words.put(word)
    finally:
        try:
            _kill_descendants()
            shutil.rmtree(folder, ignore_errors=True)
        finally:
            os.killpg(0, signal.SIGKILL)  # this process, and any that its main thread has started meanwhile


def _collect_orphans() -> None:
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
        _collect_orphans()
