"""What a sweep shows: its first lines, a live table or a line for each result, and its last lines."""

import collections
import json
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rollick.base.errors import count_of
from rollick.runs.metrics_log import METRICS
from rollick.runs.sweep_record import FRESH, PointEntry, TrialEntry
from rollick.workflows.console import duration, interval, is_terminal, number, printable, say, short_path, significant
from rollick.workflows.tune.controller import SweepController
from rollick.workflows.tune.result import Sweep

_LIVE_EVERY_SECONDS = 0.2
_MOST_ROWS, _MOST_LAST_ROWS, _MOST_ERRORS, _WIDEST_VALUE, _TAIL_BYTES = 16, 10, 5, 28, 2**15
_COLOURS = {"running": "cyan", "finished": "green", "failed": "red", "interrupted": "yellow"}


def _shown(value: Any) -> str:
    text = significant(value, 4) if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
    text = " ".join(printable(text).split())
    return text if len(text) <= _WIDEST_VALUE else f"...{text[3 - _WIDEST_VALUE :]}"


def _settings(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={_shown(value)}" for name, value in values.items())


def _last_line(error: str | None) -> str:
    """Of a traceback, the exception. Of a message, its start."""
    lines = (error or "").splitlines() or [""]
    return next((line for line in lines[1:] if line[:1].strip()), "") if lines[0].startswith("Traceback") else lines[0]


def _latest_lines(run: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError), (run / METRICS).open("rb") as file:
        start = file.seek(max(file.seek(0, 2) - _TAIL_BYTES, 0))
        return [json.loads(line) for line in file.read().split(b"\n")[bool(start) : -1]]
    return []


class Display:
    def __init__(self, course: SweepController, place: str) -> None:
        self._course, self._record, self._started = course, course.record, time.monotonic()
        self._live: Any = None
        self._drawn_at = 0.0
        for label, text in self._first_lines(place).items():
            say(f"{label:<8} {text}")
        if is_terminal():
            from rollick.workflows.live import LiveDisplay

            self._live = LiveDisplay(transient=True)
        course.on_ended = self._tell

    def _first_lines(self, place: str) -> dict[str, str]:
        plan = self._course.plan
        config, names = plan.config, dict.fromkeys(name for point in self._record.points for name in point.values)
        count = plan.search.count if plan.search.learns else sum(own.parent is None for own in self._record.points)
        is_random = plan.space.drawn or count < plan.space.cell_count
        how = "by Optuna" if plan.search.learns else "at random" if is_random else "on a grid"
        all_there = ", all that there are" if count < (config.trials or 0) else ""
        shares = ", ".join(f"{share:.1%}".replace(".0", "") for share in plan.scheduler.stages[:-1])
        schedules = {
            "asha": f"ASHA: the best 1 in {config.asha.reduction} go on at {shares} of the budget",
            "pbt": f"PBT: in {config.pbt.rounds} rounds, copies of the best replace the worst",
        }
        seeds = f", as the mean of {config.seeds} seeds" if config.seeds > 1 else ""
        lines = {
            "search": f"{count_of(count, 'point')} {how}{all_there}{': ' * bool(names)}{', '.join(names)}",
            "score": f"the {'highest' if config.mode == 'max' else 'lowest'} last {config.metric}{seeds}",
            "winner": plan.task_keys and f"none. {plan.why_no_winner}",
            "schedule": schedules.get(config.scheduler),
            "trials": place,
            "sweep": short_path(self._course.folder.path),
            "storage": self._record.uri,
        }
        return {label: text for label, text in lines.items() if text}

    def _tell(self, point: PointEntry, trial: TrialEntry) -> None:
        kind, name = point.folder_of(trial)
        start = f"{'fresh' if kind == FRESH else 'trial'} {name}"
        if trial.status == "failed":
            say(f"{start} failed: {_last_line(trial.error)}")
        elif not self._live:
            result = f"{self._record.metric} {number(trial.score)} at step {trial.steps:,}"
            say(f"{start} {trial.status}: {result}  {_settings(point.values)}".rstrip())

    def _progress(self, point: PointEntry) -> tuple[int, float | None]:
        """Steps and score. Those of running trials are read from their logs."""
        if not any(trial.status == "running" for trial in (*point.trials, *point.fresh)):
            return sum(trial.steps for trial in point.trials) // len(point.trials), point.score
        found, metric = [], self._record.metric
        for trial in point.fresh if any(own.status == "running" for own in point.fresh) else point.trials:
            lines = _latest_lines(self._course.path_of(point, trial)) if trial.status == "running" else []
            score = next((line[metric] for line in reversed(lines) if metric in line), trial.score)
            found.append((lines[-1].get("steps", 0) if lines else trial.steps, score))
        scores = [score for _, score in found if isinstance(score, int | float)]
        return sum(steps for steps, _ in found) // len(found), sum(scores) / len(scores) if scores else None

    def _rows(self, points: Sequence[PointEntry]) -> list[tuple[str, str]]:
        """Each with its status. The head comes first."""
        names = list(dict.fromkeys(name for point in points for name in point.values))
        cells = [["point", "status", "steps", _shown(self._record.metric), *map(printable, names)]]
        for point in points:
            status = "fresh" if any(trial.status == "running" for trial in point.fresh) else point.status
            steps, score = self._progress(point)
            values = [_shown(point.values[name]) if name in point.values else "" for name in names]
            cells.append([str(point.number), status, f"{steps:,}" if steps else "", number(score), *values])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        fitted = (
            [(str.rjust if at in (0, 2, 3) else str.ljust)(cell, widths[at]) for at, cell in enumerate(row)]
            for row in cells
        )
        return [("  ".join(row).rstrip(), row[1].strip()) for row in fitted]

    def _counts(self) -> str:
        counts = collections.Counter(trial.status for point in self._record.points for trial in point.trials)
        return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())

    def tick(self) -> None:
        if not self._live or time.monotonic() < self._drawn_at + _LIVE_EVERY_SECONDS:
            return
        from rich.text import Text

        self._drawn_at, room = time.monotonic(), min(max(shutil.get_terminal_size().lines - 5, 3), _MOST_ROWS)
        ranked = self._record.ranked()
        running = [point for point in ranked if point.status == "running"][: max(room - 3, 1)]
        others = [point for point in ranked if point.status != "running"][: room - len(running)]
        (head, _), *rows = self._rows([*others, *sorted(running, key=lambda point: point.number)])
        lines = [
            Text(head, "bold"),
            *(Text(row, _COLOURS.get(status.replace("fresh", "running"), "dim")) for row, status in rows),
        ]
        lines.append(Text(f"{duration(self._drawn_at - self._started)} so far; trials: {self._counts()}"))
        self._live.show([[line] for line in lines])

    def close(self) -> None:
        if self._live:
            self._live.close()

    def conclude(self, sweep: Sweep) -> None:
        ranked, place = self._record.ranked(), short_path(sweep.path)
        ending = "Interrupted" if sweep.status == "interrupted" else "Done"
        say(f"\n{ending} after {duration(time.monotonic() - self._started)}. Trials: {self._counts()}.\n")
        for row, _ in self._rows(ranked[:_MOST_LAST_ROWS]):
            say(row)
        if len(ranked) > _MOST_LAST_ROWS:
            say(f"and {count_of(len(ranked) - _MOST_LAST_ROWS, 'more point')}")
        say()
        for trial in [trial for trial in sweep.trials if trial.status == "failed"][:_MOST_ERRORS]:
            say(f"Failed: {_last_line(trial.error)}\n  the whole error is in {short_path(trial.run / 'run.json')}")
        if self._record.has_several_tasks:
            say(f"There is no winner. {self._course.plan.why_no_winner}")
        if best := sweep.best:
            values = _settings(best.values)
            title = "Best" if sweep.status == "finished" else "Best so far"
            say(f"{title}: point {best.point}, with {sweep.metric} {number(best.score)}  {values}".rstrip())
            if ties := sum(own.status == "finished" and own.score == best.score for own in ranked) - 1:
                say(f"  it is the first of {ties + 1:,} points with that score")
            if best.fresh and sweep.status == "finished":
                found = (
                    _estimate(best.fresh_score, best.fresh_ci95) if best.fresh_score is not None else "not all scored"
                )
                say(f"  trained again on {count_of(len(best.fresh), 'fresh seed')}: {found}")
            if own := best.evaluation:
                reward = _estimate(own["reward_mean"], own["reward_ci95"])
                say(f"  its checkpoint on {count_of(own['episodes'], 'new episode')}: reward {reward}")
        say(f"The sweep is in {place}{f', and at {sweep.uri}' if sweep.uri else ''}")
        if sweep.status == "interrupted":
            say(f"  go on:        rollick resume {place}")
        say(f"  compare:      rollick report {place}")
        if best and best.checkpoint:
            say(f"  evaluate it:  rollick eval {short_path(best.run)}")
            say(f"  train it:     rollick train {short_path(best.run / 'config.yaml')} seed=...")


def _estimate(mean: float | None, ends: Sequence[float] | None) -> str:
    return number(mean) + (f" (95% interval {interval(ends)})" if ends and ends[0] < ends[1] else "")
