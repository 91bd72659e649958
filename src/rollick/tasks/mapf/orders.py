"""The rules that pick the next agent: a trained policy, or a heuristic."""

import difflib
import functools
from collections.abc import Callable, Mapping
from importlib import resources

import numpy as np
import safetensors.numpy

import rollick
from rollick import InputError
from rollick.tasks.mapf.features import COLUMNS, DISTANCE, FEATURES, SHARPNESS, UNPLANNED
from rollick.tasks.mapf.instance import Floats
from rollick.tasks.mapf.one_pass import Pass

Order = Callable[[Pass, np.random.Generator], int]

LEARNED = "learned"
_HEURISTICS: dict[str, Order] = {
    "scenario": lambda planning, _: int(planning.unplanned.argmax()),
    "random": lambda planning, random: int(random.choice(planning.unplanned.nonzero()[0])),
    "longest-first": lambda planning, _: int(np.where(planning.unplanned, planning.problem.shortest, -1).argmax()),
}
_SORTS = {
    f"{end}-{name}": (COLUMNS.index(name), sign) for name in FEATURES for end, sign in (("most", 1), ("least", -1))
}
NAMES = (LEARNED, *_HEURISTICS, *_SORTS)


def _best(score: Callable[[Floats], Floats], planning: Pass, _: np.random.Generator) -> int:
    """Of equal agents, the scenario's first."""
    waiting = planning.unplanned.nonzero()[0]
    return int(waiting[score(planning.observe()[waiting]).argmax()])


def logits(weights: Mapping[str, Floats], rows: Floats) -> Floats:
    """The actor of `network.py` in NumPy, so that a trained order needs no torch, and fits any number of agents."""
    features = rows[:, -len(FEATURES) :]
    embedded = np.maximum(features @ weights["module.embed.weight"].T + weights["module.embed.bias"], 0)
    context = weights["module.context.weight"] @ embedded.mean(0) + weights["module.context.bias"]
    hidden = np.maximum(embedded @ weights["module.mix.weight"].T + context, 0)
    return hidden @ weights["module.score.weight"][0] * SHARPNESS  # type: ignore[no-any-return]


def named(name: str) -> Order:
    if name in _HEURISTICS:
        return _HEURISTICS[name]
    if name in _SORTS:
        column, sign = _SORTS[name]
        return functools.partial(_best, lambda rows: sign * rows[:, column])
    if name == LEARNED:
        stored = resources.files(__package__).joinpath("default_policy.safetensors").read_bytes()
        return functools.partial(_best, functools.partial(logits, safetensors.numpy.load(stored)))
    near = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name.lower()[:100], NAMES, 1))
    raise InputError(
        f"--order: there is no order {name[:60]!r}.{near} There are {', '.join([LEARNED, *_HEURISTICS])}, and "
        f"most-FEATURE and least-FEATURE for {', '.join(FEATURES)}."
    )


def of_run(run: str) -> Order:
    policy = rollick.load(run)
    weights = policy.weights()
    net = policy.describe().get("net") or {}
    if (net.get("module") or {}).get("id") != "mapf-order" or "module.embed.weight" not in weights:
        raise InputError(f"--policy: {run} is no actor-critic with net.module=mapf-order, as rollick/MapfOrder-v0 has.")
    if net.get("preprocessor") or weights["observation_normaliser.count"].any():
        raise InputError(
            f"--policy: {run} fits one number of agents only, since it transforms its observations. Train with "
            "algo.normalize_observations=false and no net.preprocessor."
        )
    return functools.partial(_best, functools.partial(logits, weights))


def longest_first(observation: Floats) -> int:
    """The heuristic as a policy for the env, for `rollick eval --policy`: a baseline, and a teacher."""
    return int((observation[:, UNPLANNED] + observation[:, DISTANCE]).argmax())
