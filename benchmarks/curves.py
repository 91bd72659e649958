"""Learning curves: how they are measured, and the files in benchmarks/curves that keep them."""

import csv
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from score_cases import Case

FOLDER = Path(__file__).parent / "curves"
EPISODES_A_POINT = 5


class Point(NamedTuple):
    """An evaluation. A curve's last is the run's score, over more episodes."""

    steps: int
    seconds: float
    """The trainer's CPU time so far, without start-up and evaluations."""
    episodes: int
    score: float


Curve = list[Point]


class Recorder:
    """Times a run, and evaluates it at even intervals."""

    def __init__(self, evaluate: Callable[[int], float], case: Case, budget: int, curve: Curve) -> None:
        self.curve = curve
        self._evaluate = evaluate
        self._case = case
        self._budget = budget
        self._steps, self._seconds = curve[-1][:2] if curve else (0, 0.0)
        self._clock = time.process_time()

    def _intervals(self) -> int:
        share = self._seconds / (60 * self._case.minutes) if self._case.minutes else self._steps / self._budget
        return int(share * self._case.points)

    @property
    def is_out_of_time(self) -> bool:
        return bool(self._case.minutes) and self._intervals() >= self._case.points

    def reached(self, steps: int) -> bool:
        """Call it after each iteration. Returns whether it added a point."""
        before = self._intervals()
        self._seconds += time.process_time() - self._clock
        self._steps = steps
        is_due = self._intervals() > before
        if is_due:
            self.curve.append(self._point(EPISODES_A_POINT))
        self._clock = time.process_time()
        return is_due

    def finish(self) -> Curve:
        return [*(point for point in self.curve if point.steps < self._steps), self._point(self._case.episodes)]

    def _point(self, episodes: int) -> Point:
        return Point(self._steps, self._seconds, episodes, self._evaluate(episodes))


def file_name(command: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", command)


def read(command: str) -> dict[int, Curve]:
    """By seed."""
    file = FOLDER / f"{file_name(command)}.csv"
    curves: dict[int, Curve] = {}
    for row in csv.DictReader(file.read_text().splitlines() if file.exists() else []):
        point = Point(int(row["steps"]), float(row["seconds"]), int(row["episodes"]), float(row["score"]))
        curves.setdefault(int(row["seed"]), []).append(point)
    return curves


def write(command: str, curves: dict[int, Curve]) -> None:
    with (FOLDER / f"{file_name(command)}.csv").open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["seed", *Point._fields])
        for seed, curve in sorted(curves.items()):
            for steps, seconds, episodes, score in curve:
                writer.writerow([seed, steps, f"{seconds:.5g}", episodes, f"{score:.5g}"])
