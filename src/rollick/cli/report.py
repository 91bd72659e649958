"""rollick report"""

from typing import Any

from rollick.base.errors import count_of
from rollick.cli.output import Json, show, with_json
from rollick.workflows.console import interval, number, say, short_path

_MAX_LINES = 10


@with_json
def report(*runs: str, out: str = "report.html", json: Json = False) -> Any:
    """Compare runs on one HTML page that works offline, as in: rollick report runs --out report.html

    Args:
        runs: Runs, sweeps, folders that hold them, or URIs. Also .parquet rollouts and .mp4 or .gif videos to show.
        out: The .html file to write. It may replace an earlier report, but no other file.
    """
    from rollick import report

    result = report(*runs, out=out)
    for note in result.notes[:_MAX_LINES]:
        say(f"note: {note}")
    if len(result.notes) > _MAX_LINES:
        say(f"The page has {count_of(len(result.notes) - _MAX_LINES, 'more note')}.")
    if not json:
        for env in dict.fromkeys(group["env"] for group in result.groups):
            show(_describe(env, [group for group in result.groups if group["env"] == env]))
        for sweep in result.sweeps:
            if sweep["best"]:
                show(_describe_winner(sweep["metric"], sweep["best"]))
        show(f"The report of {count_of(len(result.runs), 'run')} is in {short_path(result.path)}")
    return result.summary()


def _describe_winner(metric: str, best: dict[str, Any]) -> str:
    fresh = "" if best["fresh_score"] is None else f", and {number(best['fresh_score'])} on fresh seeds"
    return f"The sweep's best point is {best['point']}, with {metric} {number(best['score'])}{fresh}: {best['run']}"


def _describe(env: str, groups: list[dict[str, Any]]) -> str:
    metric = groups[0]["metric"]
    lines = [f"{env}: interquartile mean of the last {metric}, with its 95% interval" if metric else env]
    for task in dict.fromkeys(group["task"] for group in groups):
        if task:
            lines.append(f" with {task}")
        ranking = [group for group in groups if group["task"] == task]
        for group in ranking[:_MAX_LINES]:
            count = count_of(len(group["scores"] or group["runs"]), "run")
            ends = interval(group["iqm_ci95"])
            lines.append(f"  {number(group['iqm']):>9}  {ends:<20}  {count:<8}  {group['label']}")
        if len(ranking) > _MAX_LINES:
            lines.append(f"  and {count_of(len(ranking) - _MAX_LINES, 'more group')}")
    return "\n".join(lines)
