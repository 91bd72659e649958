"""Follows metrics.jsonl. The file is the queue: a tracker that is down costs no memory, and catches up from it."""

import json
from pathlib import Path
from typing import IO

from rollick.runs.metrics_log import METRICS
from rollick.runs.trackers.tracker import Line, RunInfo

_BATCH_VALUES = 900
_FIRST_ITERATIONS = 20
_GAP_SHARES = (1 / 1000, 1 / 4)
"""Of the time trained so far: the gap is at least the first, and at most the second."""


class Downsampler:
    """Passes on a line now and then: often while a run is young, and ever less often once it is long."""

    def __init__(self, every_seconds: float) -> None:
        self._every_seconds, self._flushed_at = every_seconds, 0.0
        self._latest: dict[str, Line] = {}
        """For each metric, the latest line that has it. One that a callback logs rarely is thus not missed."""

    def add(self, line: Line) -> list[Line]:
        self._latest.update(dict.fromkeys(line.values, line))
        seconds = line.values.get("seconds", 0.0)
        gap = min(max(self._every_seconds, seconds * _GAP_SHARES[0]), seconds * _GAP_SHARES[1])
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
        self._info, self._known_steps = info, known_steps
        self._downsampler = Downsampler(every_seconds) if every_seconds else None
        self._file: IO[bytes] | None = None
        self._unfinished = b""
        self.is_at_end = True
        """Whether the latest batch reached the end of the file."""

    def take(self, *, is_last: bool) -> list[Line]:
        """The next batch, which is empty if there is nothing new."""
        path = Path(self._info.path, METRICS)
        if not self._file and not path.exists():
            return []
        self._file = self._file or path.open("rb")
        batch: list[Line] = []
        size, self.is_at_end = 0, False
        while size < _BATCH_VALUES:
            text, self._unfinished = self._unfinished + self._file.readline(), b""
            if not text.endswith(b"\n"):
                self._unfinished, self.is_at_end = text, True
                return batch + (self._downsampler.flush() if is_last and self._downsampler else [])
            if (line := self._parse(text)) and line.steps > self._known_steps:
                batch += (passed := self._downsampler.add(line) if self._downsampler else [line])
                size += sum(len(line.values) for line in passed)
        return batch

    def _parse(self, text: bytes) -> Line | None:
        """The log has null for NaN and infinity, and those are left out."""
        try:
            metrics = json.loads(text)
            steps, time = int(metrics.pop("steps")), self._info.clock_zero + metrics["seconds"]
        except (ValueError, LookupError, TypeError, AttributeError):
            return None
        values = {name: value for name, value in metrics.items() if type(value) in (int, float)}
        if b"\\ud" in text:  # half a surrogate pair, which no tracker can encode
            values = {name.encode(errors="replace").decode(): value for name, value in values.items()}
        return Line(steps, time, values)
