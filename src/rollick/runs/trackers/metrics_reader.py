"""Follows metrics.jsonl. The file is the queue: a tracker that is down costs no memory, and catches up from it."""

import json
import os
from pathlib import Path
from typing import IO

from rollick.runs.metrics_log import METRICS
from rollick.runs.trackers.tracker import Line, RunInfo

_BATCH_VALUES = 900
_FIRST_ITERATIONS = 20


class Downsampler:
    """Passes on a line now and then: often while a run is young, and ever less often once it is long."""

    def __init__(self, every_seconds: float) -> None:
        self._every_seconds = every_seconds
        self._flushed_at = 0.0
        self._latest: dict[str, Line] = {}
        """For each metric, the latest line that has it. One that a callback logs rarely is thus not missed."""

    def add(self, line: Line) -> list[Line]:
        self._latest.update(dict.fromkeys(line.values, line))
        seconds = line.values.get("seconds", 0.0)
        gap = min(max(self._every_seconds, seconds / 1000), seconds / 4)
        is_needed = line.values.get("iteration", 0) <= _FIRST_ITERATIONS or "time/eval" in line.values
        if not is_needed and seconds - self._flushed_at < gap:
            return []
        self._flushed_at = seconds
        return self.flush()

    def flush(self) -> list[Line]:
        lines: dict[int, Line] = {}
        for name, line in self._latest.items():
            lines.setdefault(line.steps, line._replace(values={})).values[name] = line.values[name]
        self._latest = {}
        return [lines[steps] for steps in sorted(lines)]


class MetricsReader:
    def __init__(self, info: RunInfo, known_steps: int, every_seconds: float) -> None:
        self._info = info
        self._known_steps = known_steps
        self._downsampler = Downsampler(every_seconds) if every_seconds else None
        self._file: IO[bytes] | None = None
        self.is_at_end = True
        """Whether the latest batch reached the end of the file."""

    def take(self, *, is_last: bool) -> list[Line]:
        """The next batch, which is empty if there is nothing new."""
        path = Path(self._info.path, METRICS)
        if not self._file and not path.exists():
            return []
        self._file = self._file or path.open("rb")
        batch: list[Line] = []
        size = 0
        while size < _BATCH_VALUES:
            text = self._file.readline()
            self.is_at_end = not text.endswith(b"\n")
            if self.is_at_end:
                self._file.seek(-len(text), os.SEEK_CUR)  # A line that is half written is read again next time.
                return batch + (self._downsampler.flush() if is_last and self._downsampler else [])
            if (line := self._parse(text)) and line.steps > self._known_steps:
                passed = self._downsampler.add(line) if self._downsampler else [line]
                batch += passed
                size += sum(len(line.values) for line in passed)
        return batch

    def _parse(self, text: bytes) -> Line | None:
        """The log has null for NaN and infinity, and those are left out."""
        try:
            metrics = json.loads(text)
            steps = int(metrics.pop("steps"))
            time = self._info.clock_zero + metrics["seconds"]
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        values = {name: value for name, value in metrics.items() if type(value) in (int, float)}
        if b"\\ud" in text:  # half a surrogate pair, which no tracker can encode
            values = {name.encode(errors="replace").decode(): value for name, value in values.items()}
        return Line(steps, time, values)
