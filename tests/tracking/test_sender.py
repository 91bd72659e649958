"""Which lines a tracker gets, what happens when it fails, and what is kept of the console."""

import json
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import pytest

from rollick.runs.trackers import capture, sender
from rollick.runs.trackers.sender import MetricsReader
from rollick.runs.trackers.tracker import Outcome, Refused, RunInfo, Tracker
from support.tracker_tools import wait_until


def run_with(count, gap_seconds=0.01, more=lambda iteration: {}, every_seconds=1.0):
    lines = ({"steps": 10 * n, "iteration": n, "seconds": n * gap_seconds, **more(n)} for n in range(1, count + 1))
    Path("metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return RunInfo(".", {}, {"track": {"every_seconds": every_seconds}}, 0, 0.0, None)


def drained(reader):
    lines = []
    while batch := reader.take(is_last=True):
        assert sum(len(line.values) for line in batch) < 1000
        lines += batch
    return lines


def steps_with(name, lines):
    return [line.steps for line in lines if name in line.values]


def test_downsampling_keeps_the_start_evaluations_rare_metrics_and_the_last_line():
    def more(n):
        return {"eval/reward_mean": n, "time/eval": 0.0} if n in (3001, 3002) else {"rare": 1} if n == 4321 else {}

    lines = drained(MetricsReader(run_with(6003, more=more), -1, 1.0))
    steps = steps_with("iteration", lines)
    assert steps[:20] == list(range(10, 210, 10)) and steps[-1] == 60_030 and 80 < len(steps) < 100
    assert steps == sorted(set(steps))
    assert steps_with("eval/reward_mean", lines) == [30_010, 30_020] and steps_with("rare", lines) == [43_210]


@pytest.mark.learning
def test_a_week_is_a_few_thousand_lines_unless_all_are_asked_for():
    info = run_with(20_000, gap_seconds=30)
    assert len(drained(MetricsReader(info, -1, 1.0))) < 4000
    assert len(drained(MetricsReader(info, 100, 0.0))) == 19_990


def test_a_line_that_is_half_written_waits():
    reader = MetricsReader(run_with(0), -1, 0.0)
    with Path("metrics.jsonl").open("ab", buffering=0) as log:
        log.write(b'{"steps": 5, "seconds": 1.0, "none": null, "te')
        assert reader.take(is_last=False) == []
        log.write(b'xt": "a", "odd\\ud800": 2}\n')
    assert reader.take(is_last=False) == [(5, 1.0, {"seconds": 1.0, "odd?": 2})]


class Flaky(Tracker):
    period_seconds = 0.001

    def __init__(self, info, is_failing):
        super().__init__(info)
        self.is_failing, self.calls, self.lines, self.outcome = is_failing, 0, [], None

    def open(self):
        return "here"

    def write(self, lines):
        self.calls += 1
        if self.is_failing(self.calls):
            raise OSError("away")
        self.lines += lines

    def end(self, outcome):
        self.outcome = outcome


def deliver(tracker, until, monkeypatch):
    monkeypatch.setattr(sender, "_FIRST_PAUSE_SECONDS", 0.0)
    outcome, told = Future(), []
    thread = threading.Thread(target=sender.TrackerSender(tracker, outcome, lambda kind, _: told.append(kind)).run)
    thread.start()
    wait_until(until)
    thread.join(0.1)
    outcome.set_result(Outcome("finished"))
    thread.join()
    return told


def test_a_batch_that_fails_once_is_sent_again_without_a_warning(monkeypatch):
    tracker = Flaky(run_with(2000, every_seconds=0), lambda call: call == 2)
    assert deliver(tracker, lambda: len(tracker.lines) >= 2000, monkeypatch) == ["place", "done"]
    assert steps_with("iteration", tracker.lines) == list(range(10, 20_010, 10))


def test_retries_stop_but_for_one_at_the_end_and_the_status_is_still_sent(monkeypatch):
    tracker = Flaky(run_with(5), lambda call: True)
    assert "failure" in deliver(tracker, lambda: tracker.calls >= sender.MOST_FAILURES, monkeypatch)
    assert tracker.calls == sender.MOST_FAILURES + 1 and tracker.outcome.status == "finished"


class Limited(Flaky):
    """It takes 50 names, 250 values a batch, and no value of 13."""

    def write(self, lines):
        names = {name for line in self.lines + lines for name in line.values}
        values = [value for line in lines for value in line.values.values()]
        if len(names) > 50 or len(values) > 250 or 13 in values:
            raise Refused("over a limit")
        super().write(lines)

    def write_config(self):
        raise Refused("too many parameters")


def test_only_what_a_tracker_refuses_is_left_out(monkeypatch):
    more = {f"detail {number}": 0.5 for number in range(60)}
    tracker = Limited(run_with(40, more=lambda _: more, every_seconds=0), lambda call: call == 3)
    told = deliver(tracker, lambda: 400 in steps_with("detail 47", tracker.lines), monkeypatch)
    assert told == ["place", *["refusal"] * 14, "done"] and tracker.outcome.status == "finished"
    every = list(range(10, 410, 10))
    assert steps_with("iteration", tracker.lines) == [steps for steps in every if steps != 130]
    assert steps_with("seconds", tracker.lines) == steps_with("detail 47", tracker.lines) == every
    assert not steps_with("detail 48", tracker.lines)


def test_a_long_output_keeps_its_start_and_its_end_in_whole_lines(monkeypatch):
    monkeypatch.setattr(capture, "FIRST_CHARACTERS", 20)
    monkeypatch.setattr(capture, "LAST_CHARACTERS", 20)
    copy = capture.Capture()
    copy.start()
    print("\x1b[1mone\x1b[0m\ntw", end="")
    assert copy.take(is_last=False) == "one\n"
    with copy.set_aside():
        print("a redrawn row")
    print("o", *(f"line {number}" for number in range(100)), sep="\n", file=sys.stderr)
    copy.stop()
    first, gap, *last = copy.take(is_last=True).splitlines()
    assert first == "two" and "left out" in gap and last == ["line 98", "line 99"]
