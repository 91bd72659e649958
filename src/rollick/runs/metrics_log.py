"""metrics.jsonl: a JSON object per line, one for each iteration."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rollick.runs import files

METRICS = "metrics.jsonl"
Metrics = dict[str, Any]
EVAL_PREFIX = "eval/"


def as_evaluated(metric: str) -> str:
    """The name that an evaluation's metric is logged under. It may be given with the prefix or without."""
    return EVAL_PREFIX + metric.removeprefix(EVAL_PREFIX)


def _lines(run: Path) -> Iterator[tuple[bytes, Metrics]]:
    """The whole lines. A crash may have cut the last one short."""
    if not (run / METRICS).exists():
        return
    with (run / METRICS).open("rb") as file:
        for line in file:
            try:
                metrics = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(metrics, dict) and isinstance(metrics.get("iteration"), int):
                yield line.rstrip() + b"\n", metrics


def read_history(run: Path) -> list[Metrics]:
    return [metrics for _, metrics in _lines(run)]


def trim(run: Path, iteration: int) -> None:
    """Drops the lines after `iteration`."""
    kept = b"".join(line for line, metrics in _lines(run) if metrics["iteration"] <= iteration)
    files.replace_file(run / METRICS, kept)
