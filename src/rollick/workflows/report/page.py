"""Puts the data, the style and the scripts into one HTML file, whose security policy forbids any request."""

import base64
import datetime
import hashlib
import html
from collections.abc import Sequence
from importlib import resources
from string import Template
from typing import Any

from rollick.base.version import __version__
from rollick.collect.statistics import critical_value
from rollick.runs.files import to_json
from rollick.workflows import settings
from rollick.workflows.report.groups import MAX_COMPARED, Group, Section
from rollick.workflows.report.history import pack
from rollick.workflows.report.stored_run import StoredRun

MARK = '<meta name="generator" content="rollick report">'
_SCRIPTS = ("elements", "charts", "reading", "saving", "curves", "selfplay", "tables", "sweeps", "rollouts", "page")


def render(runs: Sequence[StoredRun], sections: Sequence[Section], **other_data: Any) -> str:
    """`other_data` goes to the page's scripts as it is."""
    largest = max((len(group.runs) for section in sections for group in section.groups), default=0)
    data = {
        "version": __version__,
        "made": datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%d %H:%M UTC"),
        "most_compared": MAX_COMPARED,
        "student": [critical_value(count - 1) if count > 1 else None for count in range(largest + 1)],
        "runs": [_run(run) for run in runs],
        "sections": [_section(section, runs) for section in sections],
        **other_data,
    }
    style = _asset("page.css")
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; media-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    title = " · ".join(["Rollick report", *(section.env for section in sections[:3])])
    return Template(_asset("page.html")).substitute(
        mark=MARK,
        policy=policy,
        title=html.escape(title),
        style=style,
        script=script,
        data=to_json(data).replace("<", "\\u003c"),  # No name can then close the script element.
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _run(run: StoredRun) -> dict[str, Any]:
    # Metric names are values and never keys, since a key such as __proto__ is special in JavaScript.
    axes: dict[tuple[str, str], int] = {}
    curves = []
    for name, (steps, seconds, values, lowest, highest) in run.history.curves.items():
        extremes = [pack(lowest), pack(highest)] if (lowest < highest).any() else None
        curves.append([name, axes.setdefault((pack(steps, "<f8"), pack(seconds)), len(axes)), pack(values), extremes])
    return {
        "name": run.name,
        "title": run.settings.get("name"),
        "seed": run.settings.get("seed"),
        "status": run.status,
        "ending": run.ending,
        "offline": run.is_offline,
        "self_play": run.is_self_play,
        "steps": run.history.last.get("steps"),
        "seconds": run.history.last.get("seconds"),
        "phases": run.seconds_by_phase(),
        "ratings": run.ratings,
        "gates": list(run.history.gates),
        "last_gate": run.last_gate,
        "axes": list(axes),
        "curves": curves,
    }


def _section(section: Section, runs: Sequence[StoredRun]) -> dict[str, Any]:
    configs = [group.settings for group in section.groups]
    keys = settings.differing(configs)
    places = {group.label: place for place, group in enumerate(section.groups)}
    return {
        "env": section.env,
        "metric": section.metric,
        "less_is_better": section.less_is_better,
        "cautions": section.cautions,
        "groups": [_group(group, section.metric, runs) for group in section.groups],
        "differences": [[key, [config.get(key) for config in configs]] for key in keys],
        "shared": [[key, value] for key, value in configs[0].items() if key not in keys],
        "comparisons": [[places[pair.group], places[pair.other], *pair[2:]] for pair in section.comparisons],
    }


def _group(group: Group, metric: str | None, runs: Sequence[StoredRun]) -> dict[str, Any]:
    numbers = [runs.index(run) for run in group.runs]
    return group.summary() | {"runs": numbers, "last": [run.score(metric) for run in group.runs]}
