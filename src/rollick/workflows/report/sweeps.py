"""What a report says of a sweep: its points, its winner, and which of its runs to show."""

from typing import Any

from rollick.base.passwords import without_secrets
from rollick.runs.storage.remote_path import Place
from rollick.runs.sweep_record import PointEntry, SweepRecord, TrialEntry
from rollick.workflows.report.settings import as_text, shortened
from rollick.workflows.tune.result import fresh_estimate, table_of

MOST_RUNS = 200


def _has_begun(point: PointEntry, trial: TrialEntry) -> bool:
    """Until a copy trains, it has its parent's config and curve, and would count as another seed of that."""
    return trial.status != "pending" and not (trial.status == "paused" and len(trial.scores) == point.forked_at)


def runs_of(sweep: Place, record: SweepRecord) -> tuple[list[Place], int]:
    """The trials that have begun, of the best points; and how many more there are.

    The winner's fresh trials stay out, or its group would be scored on other seeds than the rest.
    """
    begun = [(point, trial) for point in record.ranked() for trial in point.trials if _has_begun(point, trial)]
    folders = sorted(point.folder_of(trial) for point, trial in begun[:MOST_RUNS])
    return [sweep / kind / name for kind, name in folders], max(len(begun) - MOST_RUNS, 0)


def describe(sweep: Place, record: SweepRecord) -> dict[str, Any]:
    best = None
    if winner := record.winner:
        kind, name = winner.folder_of(record.best_trial(winner))
        score, interval = fresh_estimate(winner.fresh)
        best = {"point": winner.number, "values": winner.values, "score": winner.score, "run": str(sweep / kind / name)}
        best |= {"fresh_seeds": len(winner.fresh), "fresh_score": score, "fresh_ci95": interval}
        best |= {"evaluation": winner.evaluation}
    facts = {"sweep": str(sweep), "status": record.status, "metric": record.metric, "mode": record.mode}
    return {**facts, **without_secrets({"best": best, "points": table_of(record)})}  # format 1 has secrets in values


def for_page(described: dict[str, Any]) -> dict[str, Any]:
    """Keys that users choose become values, and each value gets its text."""
    rows = described["points"]
    names = list(dict.fromkeys(name for row in rows for name in row["values"]))

    def cells(values: dict[str, Any]) -> list[Any]:
        found = [values.get(name, ...) for name in names]
        return [
            None if one is ... else [shortened(as_text(one)), one if type(one) in (int, float) else None]
            for one in found
        ]

    best = described["best"] and described["best"] | {"values": None}
    points = [row | {"values": cells(row["values"])} for row in rows]
    return described | {"name": described["sweep"].rpartition("/")[2], "keys": names, "best": best, "points": points}
