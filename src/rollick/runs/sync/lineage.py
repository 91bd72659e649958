"""Compares two copies of a run. The `resumes` in their run.json say whether, and where, their histories diverge."""

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rollick.runs import checkpoint, locate
from rollick.runs.record import read_record, resumes_in
from rollick.runs.storage.remote_path import Place

Record = Mapping[str, Any]


def resumes_unknown_to(other: Record, record: Record) -> list[Any]:
    known = {json.dumps(entry, sort_keys=True) for entry in resumes_in(other)}
    return [entry for entry in resumes_in(record) if json.dumps(entry, sort_keys=True) not in known]


def branching_step(record: Record, other: Record) -> float:
    """The earliest step from which `record`'s copy went on without the other's knowledge. Infinite if it never did."""
    steps = [entry.get("steps") for entry in resumes_unknown_to(other, record) if isinstance(entry, dict)]
    return min((step for step in steps if isinstance(step, int)), default=math.inf)


class Progress(NamedTuple):
    """How far one copy of a run has come."""

    record: dict[str, Any]
    newest: dict[str, Any]
    """The manifest of its newest checkpoint; empty if it has none."""

    @property
    def run_id(self) -> str | None:
        run_id = self.newest.get("run_id") or self.record.get("id")
        return run_id if isinstance(run_id, str) else None

    @property
    def steps(self) -> int:
        return int(self.newest.get("steps", -1))

    def has_work_missing_from(self, other: "Progress") -> bool:
        """Work that the other copy dropped on purpose, by resuming from an earlier step, does not count."""
        if not self.newest or self.newest["sha256"] == other.newest.get("sha256"):
            return False
        if self.steps > branching_step(self.record, other.record):
            return True
        branching = branching_step(other.record, self.record)
        if branching > self.steps:
            return self.steps > other.steps
        # It may have been written after the other copy was taken, or the other may have dropped it on purpose.
        return self.steps > branching and bool(resumes_unknown_to(other.record, self.record))


def read_progress(run: Place) -> Progress:
    manifests = map(checkpoint.manifest_or_empty, reversed(locate.list_checkpoints(run).values()))
    return Progress(read_record(run), next(filter(None, manifests), {}))
