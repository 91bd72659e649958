"""Reads back what the trackers on disk hold."""

import json
import time
from pathlib import Path

import numpy as np

from rollick import Callback
from rollick.runs.metrics_log import read_history
from support.cluster import PATIENCE_SECONDS


class Calling(Callback):
    def __init__(self, function):
        self._function = function

    def on_iteration(self, metrics):
        self._function(self, metrics["iteration"])


def logged_series(run, kind=float):
    """What a tracker that has every line of metrics.jsonl would hold."""
    series = {}
    for line in read_history(Path(run)):
        for name, value in line.items():
            if name != "steps" and value is not None:
                series.setdefault(name, []).append((line["steps"], float(kind(value))))
    return series


def assert_tensorboard_has_all(run):
    """Both as TensorBoard shows it, and in the events themselves. Returns its texts, by name."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for purge in (True, False):
        events = EventAccumulator(str(Path(run, "tensorboard")), {"scalars": 0}, purge_orphaned_data=purge).Reload()
        found = {
            name: [(point.step, point.value) for point in events.Scalars(name)] for name in events.Tags()["scalars"]
        }
        assert found == logged_series(run, np.float32)
    latest = {name: events.Tensors(name)[-1].tensor_proto for name in events.Tags()["tensors"]}
    return {name.partition("/")[0]: text.string_val[0].decode().strip() for name, text in latest.items()}


def sacred_entry(number=1, folder="results"):
    entry = Path(folder, str(number))
    found = json.loads((entry / "run.json").read_text())
    found |= {"config": json.loads((entry / "config.json").read_text()), "output": (entry / "cout.txt").read_text()}
    metrics = json.loads((entry / "metrics.json").read_text()) if (entry / "metrics.json").exists() else {}
    return found | {
        "series": {name: list(zip(own["steps"], own["values"], strict=True)) for name, own in metrics.items()}
    }


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
