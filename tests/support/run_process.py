"""A `rollick` process that a test watches, and ends, by what it sees in the run's folder."""

import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support.command import COMMAND, environment

_PATIENCE_SECONDS = 600


@contextmanager
def running(*arguments):
    with Path("stderr.txt").open("w") as errors:
        words = [*COMMAND, *map(str, arguments)]
        process = subprocess.Popen(words, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment())
    with process:
        try:
            yield process
        finally:
            process.kill()


def wait_until(process, condition, pause_seconds=0.005):
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, Path("stderr.txt").read_text()
        time.sleep(pause_seconds)


def lines_logged(run):
    path = run / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


def newest_step(run):
    return max((int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit()), default=-1)
