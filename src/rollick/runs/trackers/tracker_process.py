"""The process that talks to a run's trackers, with a thread for each.

It reads JSON lines: the run's info, then console output, then the outcome. It answers with [tracker, kind, text].
A process, unlike a thread, leaves the interpreter to training, can be ended when a server hangs, keeps the libraries'
global settings out of the user's program, and outlives a trainer that is killed for long enough to say so.
"""

import functools
import json
import os
import pkgutil
import signal
import sys
import threading
import time
from concurrent.futures import Future
from contextlib import suppress

from rollick.runs.trackers.sender import TrackerSender
from rollick.runs.trackers.tracker import Outcome, RunInfo, Tracker

_CLASSES = {
    "TensorBoard": "to_tensorboard:TensorBoard",
    "MLflow": "to_mlflow:MLflow",
    "Sacred": "to_sacred:SacredFiles",
    "MongoDB": "to_sacred:SacredMongo",
    "W&B": "to_wandb:WandB",
}
_OPENING_SECONDS = 3.0
_LAST_SECONDS = 60.0
"""This limit matters only if the trainer has died, since the trainer otherwise ends this process."""
_KILLED = Outcome("failed", error="The training process was killed, or crashed.")


def main(names: list[str]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a scheduler signals the whole job, and the status is yet to come
        signal.signal(number, signal.SIG_IGN)
    answers = os.dup(1)
    os.dup2(2, 1)  # the libraries print

    def report(name: str, kind: str, text: str) -> None:
        with suppress(OSError):  # one short write, so that those of two threads do not mix
            os.write(answers, json.dumps([name, kind, text[:3000]]).encode() + b"\n")

    sys.modules["torch"] = None  # type: ignore[assignment]  # tensorboardX would spend over a second importing it
    kinds: dict[str, type[Tracker]] = {}
    for name in names:
        try:
            kinds[name] = pkgutil.resolve_name(f"{__package__}.{_CLASSES[name]}")
        except Exception as error:
            report(name, "failure", f"its library does not load: {type(error).__name__}: {error}")

    if not (first := sys.stdin.readline()):
        return
    info = RunInfo(**json.loads(first))
    outcome: Future[Outcome] = Future()
    senders = [TrackerSender(kind(info), outcome, functools.partial(report, name)) for name, kind in kinds.items()]
    threads = [threading.Thread(target=sender.run, daemon=True) for sender in senders]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _OPENING_SECONDS
    for sender in senders:
        sender.has_tried.wait(deadline - time.monotonic())
    report("", "ready", "")

    outcome.set_result(_read_until_outcome(info))
    deadline = time.monotonic() + _LAST_SECONDS
    for thread in threads:
        thread.join(deadline - time.monotonic())


def _read_until_outcome(info: RunInfo) -> Outcome:
    for line in sys.stdin:
        if not line.endswith("\n"):
            break
        output, outcome = json.loads(line)
        info.output += output
        if outcome:
            return Outcome(*outcome)
    return _KILLED


if __name__ == "__main__":
    main(sys.argv[1:])
    os._exit(0)  # the libraries' exit handlers may wait for a server
