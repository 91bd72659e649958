"""What a report says of a sweep: its points, its winner, and which of its runs to show."""

from typing import Any

from rollick.base.passwords import without_secrets
from rollick.runs.storage.remote_path import Place
from rollick.runs.sweep_record import PointEntry, SweepRecord, TrialEntry
from rollick.workflows.settings import as_text, shortened
from rollick.workflows.tune.result import fresh_estimate, table_of

MAX_RUNS = 200


def _has_begun(point: PointEntry, trial: TrialEntry) -> bool:
    """Until a PBT copy has trained, it has its parent's config and curve, and would count as another seed of that."""
    return trial.status != "pending" and not (trial.status == "paused" and len(trial.scores) == point.forked_at)


def runs_of(sweep: Place, record: SweepRecord) -> tuple[list[Place], int]:
    """The started trials of the best points, and how many more there are.

    The winner's fresh trials stay out, or its group would be scored on other seeds than the rest.
    """
    begun = [(point, trial) for point in record.ranked() for trial in point.trials if _has_begun(point, trial)]
    folders = sorted(point.folder_of(trial) for point, trial in begun[:MAX_RUNS])
    return [sweep / kind / name for kind, name in folders], max(len(begun) - MAX_RUNS, 0)


def describe(sweep: Place, record: SweepRecord) -> dict[str, Any]:
    best = None
    if winner := record.winner:
        kind, name = winner.folder_of(record.best_trial(winner))
        score, interval = fresh_estimate(winner.fresh)
        best = {"point": winner.number, "values": winner.values, "score": winner.score, "run": str(sweep / kind / name)}
        best |= {"fresh_seeds": len(winner.fresh), "fresh_score": score, "fresh_ci95": interval}
        best |= {"evaluation": winner.evaluation}
    facts = {"sweep": str(sweep), "status": record.status, "metric": record.metric, "mode": record.mode}
    return {**facts, **without_secrets({"best": best, "points": table_of(record)})}  # Format 1 stored secrets.


def for_page(described: dict[str, Any], runs: list[int]) -> dict[str, Any]:
    """A sweep's description for the page, with each point's values as table cells of text and number."""
    rows = described["points"]
    names = list(dict.fromkeys(name for row in rows for name in row["values"]))

    def cell(values: dict[str, Any], name: str) -> list[Any] | None:
        value = values.get(name)
        return [shortened(as_text(value)), value if type(value) in (int, float) else None] if name in values else None

    best = described["best"] and described["best"] | {"values": None}
    points = [row | {"values": [cell(row["values"], name) for name in names]} for row in rows]
    title = described["sweep"].rpartition("/")[2]
    return described | {"name": title, "keys": names, "best": best, "points": points, "runs": runs}
