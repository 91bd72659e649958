"""Reads metrics.jsonl a block at a time, and thins and packs its curves, so that any history fits the page."""

import base64
import json
import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base.arrays import Array
from rollick.runs.metrics_log import METRICS
from rollick.runs.storage.remote_path import Place
from rollick.workflows.scoring import is_evaluation

BLOCK_BYTES = 4 * 2**20
MAX_METRICS = 300
MAX_GATES = 1000
LARGEST = 1e38  # The page stores float32.
_AXES = ("steps", "seconds")


@dataclass
class History:
    curves: dict[str, Array] = field(default_factory=dict)
    """For each metric, an array of five rows: steps, seconds, values, and the lowest and highest behind each value."""
    last: dict[str, float] = field(default_factory=dict)
    """Each metric's last value, exactly as logged, if that is a number."""
    ends_without_number: set[str] = field(default_factory=set)
    """The other metrics: those that were last logged as NaN, infinity or null."""
    last_evaluation: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The sum of each time/* metric."""
    gates: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=MAX_GATES))
    """The latest of self-play."""
    lines: int = 0
    damaged_lines: int = 0
    has_more_metrics: bool = False


def thin(points: Array, most: int) -> Array:
    """Averages neighbours and keeps their extremes. The rows are those of a curve, and then each point's weight."""
    if points.shape[1] <= most:
        return points
    inner = points[:, 1:-1]
    weights = inner[-1]
    bucket = ((np.cumsum(weights) - weights) * (most - 2) / weights.sum()).astype(np.int64)
    starts = np.flatnonzero(np.diff(bucket, prepend=-1))
    totals = np.add.reduceat(weights, starts)
    means = np.add.reduceat(inner[:3] * weights, starts, axis=1) / totals
    lowest, highest = np.minimum.reduceat(inner[3], starts), np.maximum.reduceat(inner[4], starts)
    return np.hstack([points[:, :1], np.vstack([means, lowest, highest, totals]), points[:, -1:]])


def _with_gaps(curve: Array, nulls: Array, stride: int) -> Array:
    """Adds points without a value where at least `stride` lines in a row had none, which break the line there."""
    places = np.searchsorted(curve[0], nulls[0])
    is_inside = (places > 0) & (places < curve.shape[1])
    ranks = np.arange(len(places)) - np.searchsorted(places, places)
    kept = is_inside & (ranks % stride == stride - 1)
    return np.insert(curve, places[kept], np.vstack([nulls, np.full((3, len(places)), np.nan)])[:, kept], axis=1)


def pack(values: Array, kind: str = "<f4") -> str:
    """In Base64, which the page decodes only when it draws them."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype(kind).tobytes()).decode()


def read_history(run: Place, most_points: int) -> History:
    history = History()
    pieces: dict[str, list[Array]] = {}
    nulls: dict[str, list[Array]] = defaultdict(lambda: [np.empty((2, 0))])
    latest: dict[str, Any] = {}
    for lines in _lines(run):
        rows = [row for row in map(_parse, lines) if row is not None]
        history.lines += len(rows)
        history.damaged_lines += len(lines) - len(rows)
        history.gates.extend(_gate_in(row) for row in rows if isinstance(row.get("gate/decision"), str))
        history.last_evaluation = next(filter(is_evaluation, reversed(rows)), history.last_evaluation)
        steps, seconds = (_column(rows, axis) for axis in _AXES)
        for name in dict.fromkeys(name for row in rows for name in row):
            if name not in pieces and name not in _AXES and len(pieces) >= MAX_METRICS:
                history.has_more_metrics = True
                continue
            latest[name] = next(row[name] for row in reversed(rows) if name in row)
            values = _column(rows, name)
            known = ~np.isnan(values)
            if name in pieces or known.any():
                is_null = [index for index in np.flatnonzero(~known).tolist() if name in rows[index]]
                nulls[name].append(np.vstack([steps[is_null], seconds[is_null]]))
            if not known.any():
                continue
            if name.startswith("time/"):
                history.seconds[name] += float(values[known].sum())
            if name not in _AXES:
                points = np.vstack([steps, seconds, values, values, values, np.ones(len(rows))])[:, known]
                pieces.setdefault(name, []).append(thin(points, 2 * most_points))
    history.last = {name: float(value) for name, value in latest.items() if is_number(value)}
    history.ends_without_number = latest.keys() - history.last.keys()
    for name, parts in pieces.items():
        points = np.hstack(parts)
        curve = thin(points[:, np.argsort(points[0], kind="stable")], most_points)[:-1]
        gaps = np.hstack(nulls[name])
        stride = math.ceil((points[-1].sum() + gaps.shape[1]) / most_points)
        history.curves[name] = _with_gaps(curve, gaps[:, np.argsort(gaps[0])], stride)
    return history


def _gate_in(row: dict[str, Any]) -> dict[str, Any]:
    counts = {name: row.get(f"gate/{name}") for name in ("champion", "wins", "draws", "losses")}
    known = {name: count if is_number(count) else None for name, count in counts.items()}
    return {"steps": row["steps"], "decision": row["gate/decision"][:40], **known}


def _blocks(run: Place) -> Iterator[bytes]:
    path = run / METRICS
    if not isinstance(path, Path):
        for start in range(0, path.size() or 0, BLOCK_BYTES):
            yield path.read(BLOCK_BYTES, start) or b""
    elif path.is_file():
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                yield block


def _lines(run: Place) -> Iterator[list[bytes]]:
    rest = b""
    for block in _blocks(run):
        *lines, rest = (rest + block).split(b"\n")
        rest = rest if len(rest) <= BLOCK_BYTES else b"?"  # A line that long counts as damaged.
        yield [line for line in lines if line.strip()]
    if rest.strip():
        yield [rest]


def _parse(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) and is_number(row.get("steps")) else None


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and -LARGEST < value < LARGEST


def _column(rows: list[dict[str, Any]], name: str) -> Array:
    values = [row.get(name) for row in rows]
    if not {*map(type, values)} <= {float}:
        values = [value if is_number(value) else math.nan for value in values]
    column = np.array(values, np.float64)
    return np.where(np.abs(column) < LARGEST, column, np.nan)
