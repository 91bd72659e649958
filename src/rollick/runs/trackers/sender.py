"""Keeps one tracker up to date with metrics.jsonl, and tries again when it fails."""

import json
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from typing import IO

from rollick.runs.metrics_log import METRICS
from rollick.runs.trackers.tracker import Line, Outcome, Refused, RunInfo, Tracker

MOST_FAILURES = 20
_BATCH_VALUES = 900
_FIRST_ITERATIONS = 20
_FIRST_PAUSE_SECONDS = 1.0
_REST_PER_CPU_SECOND = 100
"""Sacred rewrites all its metrics for each batch. Longer pauses hold that to 1% of a core in a long run."""


class MetricsReader:
    """The file is the queue: a tracker that is down costs no memory, and catches up from it."""

    def __init__(self, info: RunInfo, known_steps: int, every_seconds: float) -> None:
        self._info = info
        self._known_steps = known_steps
        self._every_seconds = every_seconds
        self._flushed_at = 0.0
        self._latest: dict[str, Line] = {}
        """For each metric, the latest line that has it. One that a callback logs rarely is thus not missed."""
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
                return batch + self._flush() if is_last else batch
            if (line := self._parse(text)) and line.steps > self._known_steps:
                passed = self._downsample(line) if self._every_seconds else [line]
                batch += passed
                size += sum(len(line.values) for line in passed)
        return batch

    def _downsample(self, line: Line) -> list[Line]:
        """Passes on a line now and then: often while a run is young, and ever less often once it is long."""
        self._latest.update(dict.fromkeys(line.values, line))
        seconds = line.values.get("seconds", 0.0)
        gap = min(max(self._every_seconds, seconds / 1000), seconds / 4)
        is_needed = line.values.get("iteration", 0) <= _FIRST_ITERATIONS or "time/eval" in line.values
        if not is_needed and seconds - self._flushed_at < gap:
            return []
        self._flushed_at = seconds
        return self._flush()

    def _flush(self) -> list[Line]:
        lines: dict[int, Line] = {}
        for name, line in self._latest.items():
            lines.setdefault(line.steps, line._replace(values={})).values[name] = line.values[name]
        self._latest = {}
        return [lines[steps] for steps in sorted(lines)]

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


class TrackerSender:
    def __init__(self, tracker: Tracker, outcome: "Future[Outcome]", report: Callable[[str, str], None]) -> None:
        """`report` is given "place", "refusal", "failure" or "done", and a text."""
        self._tracker = tracker
        self._outcome = outcome
        self._report = report
        self._reader: MetricsReader | None = None
        self._batches: list[list[Line]] = []
        """Those that are yet to be sent, in order."""
        self._accepted_names: set[str] = set()
        self._refused_names: set[str] = set()
        self.has_tried = threading.Event()

    def run(self) -> None:
        failures = 0
        while not self._outcome.done():
            started = time.thread_time()
            was_open = self._reader is not None
            # The first failure is not reported, since it may be no more than a connection that the server had closed.
            failures = 0 if self._try(None, reports_failure=failures > 0) else failures + 1
            self.has_tried.set()
            rest = (time.thread_time() - started) * _REST_PER_CPU_SECOND if was_open else 0.0
            pause = max(self._tracker.period_seconds, min(rest, 300.0))
            if failures:
                pause = min(_FIRST_PAUSE_SECONDS * 2 ** (failures - 1), 60.0)
            wait([self._outcome], None if failures >= MOST_FAILURES else pause)
        outcome = self._outcome.result()
        if not failures and self._try(outcome, reports_failure=False):
            return
        if not self._try(outcome, reports_failure=True):
            with suppress(Exception):  # the status may arrive where the metrics did not
                self._tracker.end(outcome)

    def _try(self, outcome: Outcome | None, *, reports_failure: bool) -> bool:
        try:
            self._catch_up(outcome)
        except Exception as error:  # whatever a tracker's library raises, the run and the other trackers go on
            if reports_failure:
                self._report("failure", f"{type(error).__name__}: {error}")
            return False
        return True

    def _catch_up(self, outcome: Outcome | None) -> None:
        tracker = self._tracker
        if not self._reader:
            self._report("place", tracker.open())
            try:
                tracker.write_config()
            except Refused as refusal:
                self._report("refusal", f"the config: {refusal}")
            every_seconds = tracker.info.config["track"]["every_seconds"] if tracker.is_downsampled else 0.0
            self._reader = MetricsReader(tracker.info, tracker.known_steps, every_seconds)
        self._send()  # what failed before
        while True:  # not until there is nothing new, which a fast run would never let happen
            self._batches.append(self._reader.take(is_last=outcome is not None))
            self._send()
            if self._reader.is_at_end:
                break
        tracker.heartbeat()
        if outcome:
            tracker.end(outcome)
            self._report("done", "")

    def _send(self) -> None:
        """A batch that is refused is halved until the refused points are found. Only those are left out."""
        while self._batches:
            batch = _with_only(self._batches[0], set(_names_in(self._batches[0])) - self._refused_names)
            try:
                if batch:
                    self._tracker.write(batch)
            except Refused as refusal:
                self._batches[:1] = self._after_refusal(batch, refusal)
            else:
                self._accepted_names.update(_names_in(batch))
                del self._batches[0]

    def _after_refusal(self, batch: list[Line], refusal: Refused) -> list[list[Line]]:
        """The batches to send in its place."""
        names = _names_in(batch)
        if len(names) > 1:
            middle = len(names) // 2
            return [_with_only(batch, set(names[:middle])), _with_only(batch, set(names[middle:]))]
        if len(batch) > 1:
            middle = len(batch) // 2
            return [batch[:middle], batch[middle:]]
        if names[0] not in self._accepted_names:  # as with a limit on the number of names
            self._refused_names.add(names[0])
        self._report("refusal", f"the metric {names[0]}: {refusal}")
        return []


def _names_in(lines: list[Line]) -> list[str]:
    """In the order of their first use, which has scores before details."""
    return list(dict.fromkeys(name for line in lines for name in line.values))


def _with_only(lines: list[Line], names: set[str]) -> list[Line]:
    kept = (line._replace(values={name: line.values[name] for name in line.values if name in names}) for line in lines)
    return [line for line in kept if line.values]
