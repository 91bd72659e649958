"""`experiment_config`: the paths of one `exp` are zipped, and the groups follow each other."""

from collections import ChainMap
from collections.abc import Iterator
from typing import Any

from rollick.base.config import Key
from rollick.base.errors import InputError, brief
from rollick.workflows.convert import parse
from rollick.workflows.convert.draft import Draft, Reader
from rollick.workflows.convert.points import check_count
from rollick.workflows.convert.rl_games.references import References

_SWEEP = "experiment_config"
_Axis = tuple[Key, list[Any], int | None]
"""A path under `params`, its values, and their line."""


def expand(file: Draft) -> Iterator[Draft]:
    references = References(file.values)
    values = references.resolved(file.values)
    for key, value in references.found.items():
        file.note(key, "adapted", f"the reference is read as {brief(value)}")
    draft = file.part({_SWEEP: values.pop(_SWEEP, None)})
    if not (sweep := Reader(draft).section(_SWEEP)):
        yield draft.part(values)
        return
    groups = [_axes(group) for group in sweep.sections("experiments")]
    start = tuple(sweep.read(name, "tune.points", parse.whole, 0) for name in ("start_exp", "start_sub_exp"))
    places = [(group, index) for group, axes in enumerate(groups) for index in range(len(axes[0][1]) if axes else 0)]
    wanted = [place for place in places if place >= start]
    if 0 < len(wanted) < len(places):
        text = f"the sweep starts where the file says, so the first {len(places) - len(wanted)} configs are skipped"
        sweep.note("start_exp" if start[0] else "start_sub_exp", "adapted", text)
    elif places and not wanted:
        sweep.refuse("start_sub_exp start_exp", "it lies beyond the last experiment")
    sweep.no_effect("use_best_prev_result", "rl_games never acts on it")
    draft.finish("rl_games", ignores_renamed_blocks=True)
    check_count(len(wanted), file.file_name)
    for group, index in wanted:
        point = draft.part(values)
        point.lines = ChainMap({("params", *path): line or 0 for path, _, line in groups[group]}, file.lines)
        for path, choices, line in groups[group]:
            try:
                point.values = _with(point.values, ("params", *path), choices[index])
            except KeyError as error:
                raise InputError(f"{file.file_name}, line {line}: the path {'.'.join(path)} needs {error}.") from None
        yield point
    if not wanted:
        yield draft.part(values)


def _listed(value: Any) -> list[Any]:
    if not (isinstance(value, list) and value):
        raise ValueError("should be a list of values")
    return value


def _axes(group: Reader) -> list[_Axis]:
    axes: list[_Axis] = []
    for entry in group.sections("exp"):
        path = entry.read("path", "tune.points", parse.text, "", required=True)
        choices: list[Any] = entry.read("value", "tune.points", _listed, [], required=True)
        if axes and choices and len(choices) != len(axes[0][1]):
            lengths = f"it has {len(choices)} values and the first path has {len(axes[0][1])}"
            entry.refuse("value", f"{lengths}, but the paths of one exp are zipped")
        elif path and choices:
            axes.append((tuple(path.split(".")), choices, entry.draft.line_of((*entry.key, "value"))))
    return axes


def _with(values: dict[Any, Any], key: Key, value: Any) -> dict[Any, Any]:
    if len(key) == 1:
        return values | {key[0]: value}
    if not isinstance(values.get(key[0]), dict):
        raise KeyError(f"a section {key[0]}")
    return values | {key[0]: _with(values[key[0]], key[1:], value)}
