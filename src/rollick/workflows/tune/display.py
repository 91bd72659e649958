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
from rollick.runs.sweep_record import FRESH, PointEntry, TrialEntry, mean_of
from rollick.workflows.console import duration, interval, is_terminal, number, printable, say, short_path, significant
from rollick.workflows.tune.controller import SweepController
from rollick.workflows.tune.result import Sweep

_LIVE_EVERY_SECONDS = 0.2
_MAX_LIVE_ROWS = 16
_MAX_FINAL_ROWS = 10
_MAX_ERRORS = 5
_WIDEST_VALUE = 28
_TAIL_BYTES = 2**15
_COLOURS = {"running": "cyan", "fresh": "cyan", "finished": "green", "failed": "red", "interrupted": "yellow"}


def _shown(value: Any) -> str:
    if not isinstance(value, str):
        value = significant(value, 4) if isinstance(value, float) else json.dumps(value)
    text = " ".join(printable(value).split())
    return text if len(text) <= _WIDEST_VALUE else f"...{text[3 - _WIDEST_VALUE :]}"


def _settings(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={_shown(value)}" for name, value in values.items())


def _varied_keys(points: Sequence[PointEntry]) -> list[str]:
    return list(dict.fromkeys(name for point in points for name in point.values))


def _error_line(error: str | None) -> str:
    """Of a traceback, the exception. Of a message, its start."""
    lines = (error or "").splitlines() or [""]
    return next((line for line in lines[1:] if line[:1].strip()), "") if lines[0].startswith("Traceback") else lines[0]


def _latest_lines(run: Path) -> list[dict[str, Any]]:
    with suppress(OSError, ValueError), (run / METRICS).open("rb") as file:
        start = file.seek(max(file.seek(0, 2) - _TAIL_BYTES, 0))
        return [json.loads(line) for line in file.read().split(b"\n")[bool(start) : -1]]
    return []


class Display:
    def __init__(self, controller: SweepController, place: str) -> None:
        self._controller = controller
        self._record = controller.record
        self._started = time.monotonic()
        self._live: Any = None
        self._drawn_at = 0.0
        for label, text in self._first_lines(place).items():
            say(f"{label:<8} {text}")
        if is_terminal():
            from rollick.workflows.live import LiveDisplay

            self._live = LiveDisplay(transient=True)
            controller.on_tick = self._redraw
        controller.on_ended = self._report_trial

    def _first_lines(self, place: str) -> dict[str, str]:
        plan = self._controller.plan
        config = plan.config
        names = _varied_keys(self._record.points)
        chosen = sum(point.parent is None for point in self._record.points)
        count = plan.search.count if plan.search.is_adaptive else chosen
        how = "at random" if plan.space.drawn or count < plan.space.grid_size else "on a grid"
        if plan.search.is_adaptive:
            how = "by Optuna"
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
            "sweep": short_path(self._controller.folder.path),
            "storage": self._record.uri,
        }
        return {label: text for label, text in lines.items() if text}

    def _report_trial(self, point: PointEntry, trial: TrialEntry) -> None:
        kind, name = point.folder_of(trial)
        start = f"{'fresh' if kind == FRESH else 'trial'} {name}"
        if trial.status == "failed":
            say(f"{start} failed: {_error_line(trial.error)}")
        elif not self._live:
            result = f"{self._record.metric} {number(trial.score)} at step {trial.steps:,}"
            say(f"{start} {trial.status}: {result}  {_settings(point.values)}".rstrip())

    def _progress(self, point: PointEntry) -> tuple[int, float | None]:
        """Steps and score. Those of running trials are read from their logs."""
        running = [trials for trials in (point.fresh, point.trials) if "running" in (trial.status for trial in trials)]
        if not running:
            return sum(trial.steps for trial in point.trials) // len(point.trials), point.score
        metric = self._record.metric
        steps = []
        scores = []
        for trial in running[0]:
            lines = _latest_lines(self._controller.path_of(point, trial)) if trial.status == "running" else []
            steps.append(lines[-1].get("steps", 0) if lines else trial.steps)
            scores.append(next((line[metric] for line in reversed(lines) if metric in line), trial.score))
        return sum(steps) // len(steps), mean_of([score for score in scores if isinstance(score, int | float)])

    def _rows(self, points: Sequence[PointEntry]) -> list[tuple[str, str]]:
        """The lines of the table, each with its status. The header comes first."""
        names = _varied_keys(points)
        cells = [["point", "status", "steps", _shown(self._record.metric), *map(printable, names)]]
        for point in points:
            status = "fresh" if any(trial.status == "running" for trial in point.fresh) else point.status
            steps, score = self._progress(point)
            values = [_shown(point.values[name]) if name in point.values else "" for name in names]
            cells.append([str(point.number), status, f"{steps:,}" if steps else "", number(score), *values])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        columns = zip("><>>" + "<" * len(names), widths, strict=True)  # numbers are aligned to the right
        template = "  ".join(f"{{:{side}{width}}}" for side, width in columns)
        return [(template.format(*row).rstrip(), row[1]) for row in cells]

    def _counts(self) -> str:
        counts = collections.Counter(trial.status for point in self._record.points for trial in point.trials)
        return ", ".join(f"{count:,} {status}" for status, count in counts.most_common())

    def _redraw(self) -> None:
        if time.monotonic() < self._drawn_at + _LIVE_EVERY_SECONDS:
            return
        from rich.text import Text

        self._drawn_at = time.monotonic()
        room = min(max(shutil.get_terminal_size().lines - 5, 3), _MAX_LIVE_ROWS)
        ranked = self._record.ranked()
        running = [point for point in ranked if point.status == "running"][: max(room - 3, 1)]
        others = [point for point in ranked if point.status != "running"][: room - len(running)]
        (head, _), *rows = self._rows([*others, *sorted(running, key=lambda point: point.number)])
        lines = [Text(head, "bold"), *(Text(row, _COLOURS.get(status, "dim")) for row, status in rows)]
        lines.append(Text(f"{duration(self._drawn_at - self._started)} so far; trials: {self._counts()}"))
        self._live.show([[line] for line in lines])

    def close(self) -> None:
        if self._live:
            self._live.close()

    def conclude(self, sweep: Sweep) -> None:
        ranked = self._record.ranked()
        place = short_path(sweep.path)
        ending = "Interrupted" if sweep.status == "interrupted" else "Done"
        say(f"\n{ending} after {duration(time.monotonic() - self._started)}. Trials: {self._counts()}.\n")
        for row, _ in self._rows(ranked[:_MAX_FINAL_ROWS]):
            say(row)
        if len(ranked) > _MAX_FINAL_ROWS:
            say(f"and {count_of(len(ranked) - _MAX_FINAL_ROWS, 'more point')}")
        say()
        for trial in [trial for trial in sweep.trials if trial.status == "failed"][:_MAX_ERRORS]:
            say(f"Failed: {_error_line(trial.error)}\n  the whole error is in {short_path(trial.run / 'run.json')}")
        if self._record.has_several_tasks:
            say(f"There is no winner. {self._controller.plan.why_no_winner}")
        if best := sweep.best:
            values = _settings(best.values)
            title = "Best" if sweep.status == "finished" else "Best so far"
            say(f"{title}: point {best.point}, with {sweep.metric} {number(best.score)}  {values}".rstrip())
            if ties := sum(point.status == "finished" and point.score == best.score for point in ranked) - 1:
                say(f"  it is the first of {ties + 1:,} points with that score")
            if best.fresh and sweep.status == "finished":
                score = "not all scored" if best.fresh_score is None else _estimate(best.fresh_score, best.fresh_ci95)
                say(f"  trained again on {count_of(len(best.fresh), 'fresh seed')}: {score}")
            if evaluation := best.evaluation:
                reward = _estimate(evaluation["reward_mean"], evaluation["reward_ci95"])
                say(f"  its checkpoint on {count_of(evaluation['episodes'], 'new episode')}: reward {reward}")
        say(f"The sweep is in {place}{f', and at {sweep.uri}' if sweep.uri else ''}")
        if sweep.status == "interrupted":
            say(f"  go on:        rollick resume {place}")
        say(f"  compare:      rollick report {place}")
        if best and best.checkpoint:
            say(f"  evaluate it:  rollick eval {short_path(best.run)}")
            say(f"  train it:     rollick train {short_path(best.run / 'config.yaml')} seed=...")


def _estimate(mean: float | None, ends: Sequence[float] | None) -> str:
    return number(mean) + (f" (95% interval {interval(ends)})" if ends and ends[0] < ends[1] else "")
