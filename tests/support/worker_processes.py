"""Runs a driver as a job of its own, and watches the processes that it leaves."""

import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from support.command import environment

_PATIENCE_SECONDS = 120


@contextmanager
def job(*words):
    """In its own process group, as a shell starts it. `run_process.wait_until` can watch it."""
    with Path("stderr.txt").open("w") as errors:
        options = {"stdout": subprocess.PIPE, "stderr": errors, "env": environment(), "process_group": 0}
        process = subprocess.Popen(list(map(str, words)), text=True, **options)
    with process:
        try:
            yield process
        finally:
            process.kill()


def _is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_all_end(pids):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while running := list(filter(_is_running, pids)):
        assert time.monotonic() < deadline, running
        time.sleep(0.02)
