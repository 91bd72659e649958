"""Keeps one tracker up to date, and tries again when it fails."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from rollick.runs.trackers.feed import Feed
from rollick.runs.trackers.tracker import Line, Outcome, Tracker

MOST_FAILURES = 20
_PAUSE_SECONDS = (1.0, 60.0)  # after the first failure, and at most
_REST_PER_CPU_SECOND = 100
"""Sacred rewrites all its metrics for each batch. Longer pauses hold that to 1% of a core in a long run."""


class Delivery:
    def __init__(self, tracker: Tracker, outcome: "Future[Outcome]", tell: Callable[[str, str], None]) -> None:
        """`tell` is given "place", "failure" or "done", and a text."""
        self._tracker, self._outcome, self._tell = tracker, outcome, tell
        self._feed: Feed | None = None
        self._batch: list[Line] = []
        self.has_tried = threading.Event()

    def run(self) -> None:
        failures = 0
        while not self._outcome.done():
            started, is_first = time.thread_time(), self._feed is None
            # One failure may be no more than a connection that the server had closed.
            failures = 0 if self._try(None, is_told=failures > 0) else failures + 1
            self.has_tried.set()
            rest = 0.0 if is_first else (time.thread_time() - started) * _REST_PER_CPU_SECOND
            pause = max(self._tracker.period_seconds, min(rest, 300.0))
            pause = min(_PAUSE_SECONDS[0] * 2 ** (failures - 1), _PAUSE_SECONDS[1]) if failures else pause
            wait([self._outcome], None if failures >= MOST_FAILURES else pause)
        outcome = self._outcome.result()
        if not failures and self._try(outcome, is_told=False):
            return
        self._try(outcome, is_told=True)

    def _try(self, outcome: Outcome | None, *, is_told: bool) -> bool:
        try:
            self._catch_up(outcome)
        except Exception as error:  # whatever a tracker's library raises, the run and the other trackers go on
            if is_told:
                self._tell("failure", f"{type(error).__name__}: {error}")
            return False
        return True

    def _catch_up(self, outcome: Outcome | None) -> None:
        tracker = self._tracker
        if not self._feed:
            self._tell("place", tracker.open())
            every_seconds = tracker.job.config["track"]["every_seconds"] if tracker.is_thinned else 0.0
            self._feed = Feed(tracker.job, tracker.known_steps, every_seconds)
        if self._batch:  # it failed before
            self._send()
        while True:  # not until there is nothing new, which a fast run would never let happen
            self._batch = self._feed.take(is_last=outcome is not None)
            self._send()
            if self._feed.is_drained:
                break
        tracker.beat()
        if outcome:
            tracker.end(outcome)
            self._tell("done", "")

    def _send(self) -> None:
        if self._batch:
            self._tracker.write(self._batch)
        self._batch = []
