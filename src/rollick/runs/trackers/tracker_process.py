"""The process that talks to a run's trackers, with a thread for each.

It reads JSON lines: the job, then console output, then the outcome. It answers with [tracker, kind, text].
A process, unlike a thread, leaves the interpreter to training, can be ended when a server hangs, keeps the libraries'
global settings out of the user's program, and outlives a trainer that is killed for long enough to say so.
"""

import functools
import importlib
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress

from rollick.runs.trackers.delivery import Delivery
from rollick.runs.trackers.tracker import Job, Outcome, Tracker

_CLASSES = {
    "TensorBoard": ("to_tensorboard", "TensorBoard"),
    "MLflow": ("to_mlflow", "MLflow"),
    "Sacred": ("to_sacred", "SacredFiles"),
    "MongoDB": ("to_sacred", "SacredMongo"),
}
_OPENING_SECONDS = 3.0
_LAST_SECONDS = 60.0
"""Only a courier whose trainer has died needs a limit of its own."""
_KILLED = Outcome("failed", error="The training process was killed, or crashed.")


def main(names: list[str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals the whole job, and the status is yet to come
        signal.signal(number, signal.SIG_IGN)
    answers = os.dup(1)
    os.dup2(2, 1)  # the libraries print

    def tell(name: str, kind: str, text: str) -> None:
        with suppress(OSError):  # one short write, so that those of two threads do not mix
            os.write(answers, json.dumps([name, kind, text[:3000]]).encode() + b"\n")

    sys.modules["torch"] = None  # type: ignore[assignment]  # tensorboardX would spend over a second importing it
    kinds: dict[str, type[Tracker]] = {}
    for name in names:
        module, kind = _CLASSES[name]
        try:
            kinds[name] = getattr(importlib.import_module(f"{__package__}.{module}"), kind)
        except Exception as error:
            tell(name, "failure", f"its library does not load: {type(error).__name__}: {error}")

    if not (first := sys.stdin.readline()):
        return
    job = Job(**json.loads(first))
    outcome: Future[Outcome] = Future()
    deliveries = [Delivery(kind(job), outcome, functools.partial(tell, name)) for name, kind in kinds.items()]
    threads = [threading.Thread(target=delivery.run, daemon=True) for delivery in deliveries]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _OPENING_SECONDS
    for delivery in deliveries:
        delivery.has_tried.wait(deadline - time.monotonic())
    tell("", "ready", "")

    outcome.set_result(_listen(job))
    deadline = time.monotonic() + _LAST_SECONDS
    for thread in threads:
        thread.join(deadline - time.monotonic())


def _listen(job: Job) -> Outcome:
    for line in sys.stdin:
        if not line.endswith("\n"):
            break
        output, outcome = json.loads(line)
        job.output += output
        if outcome:
            return Outcome(*outcome)
    return _KILLED


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)  # the libraries' exit handlers may wait for a server
