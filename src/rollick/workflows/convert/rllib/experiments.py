"""The experiments of a file, and the points of their `grid_search`."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from rollick.base.config import Key
from rollick.base.errors import InputError, brief
from rollick.workflows.convert.draft import Draft
from rollick.workflows.convert.points import check_count
from rollick.workflows.convert.recognition import is_experiment
from rollick.workflows.convert.rllib.stored import with_model_parsed

ALGORITHMS = {name: name for name in ("ppo", "appo", "impala", "dqn", "apex", "sac", "td3", "ddpg")}
ALGORITHMS["apex_dqn"] = "apex"
_GRID = "grid_search"


def expand(file: Draft) -> Iterator[Draft]:
    values = file.values
    is_one = "env" in values or "run" in values or not any(map(is_experiment, values.values()))
    entries: dict[Key, Any] = {(): values} if is_one else {(str(name),): entry for name, entry in values.items()}
    wanted = ALGORITHMS.get(str(file.given("algo.name")).lower(), "")
    matching = [key for key, entry in entries.items() if is_experiment(entry) and _algorithm(entry) == wanted]
    experiments = {}
    for key, entry in entries.items():
        if key and not is_experiment(entry):
            file.note(key, "refused", "it is not an experiment, which has `run` and `config`")
        elif matching and key not in matching:
            file.note(key, "adapted", f"it is left out, since algo={wanted} chooses others")
        else:
            experiments[key] = entry
    check_count(sum(_count(entry, key, file) for key, entry in experiments.items()), file.file_name)
    for key, experiment in experiments.items():
        for variant in _variants(experiment):
            yield file.part(with_model_parsed(variant), key)


def _algorithm(experiment: dict[Any, Any]) -> str | None:
    return ALGORITHMS.get(str(experiment.get("run")).lower())


def _is_grid(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == [_GRID]


def _count(value: Any, key: Key, file: Draft) -> int:
    """How many variants a value has, without making them."""
    if not isinstance(value, dict | list):
        return 1
    if _is_grid(value):
        if not (isinstance(choices := value[_GRID], list) and choices):  # type: ignore[call-overload]
            where = f"{file.file_name}, line {file.lines.get((*key, _GRID), 1)}: {'.'.join(key)}"
            raise InputError(f"{where}: grid_search is {brief(choices)}, but should be a list of values.")
        return sum(_count(choice, key, file) for choice in choices)
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return math.prod(_count(item, (*key, str(name)), file) for name, item in items)


def _variants(value: Any) -> list[Any]:
    """Every combination of the grids inside a value. As in Ray Tune, the first grid varies fastest."""
    if not isinstance(value, dict | list):
        return [value]
    if _is_grid(value):
        return [variant for choice in value[_GRID] for variant in _variants(choice)]  # type: ignore[call-overload]
    choices = [_variants(item) for item in (value.values() if isinstance(value, dict) else value)]
    combinations = (reversed(items) for items in itertools.product(*reversed(choices)))
    return [dict(zip(value, items, strict=True)) if isinstance(value, dict) else list(items) for items in combinations]
