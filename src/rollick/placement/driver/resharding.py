"""Redistributes saved collectors' states, for a run that resumes with another number of workers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import Array, State
from rollick.base.errors import count_of, warn
from rollick.collect.episodes import Finished
from rollick.placement.ipc import sharding

_DIVISIBLE_BACKENDS = ("compiled", "gymnasium")
_OF_RUNNING_EPISODES = ("active", "scores", "lengths", "acting")


class _Indivisible(Exception):
    """Its text completes "because ..."."""


def reshard(states: Sequence[State] | None, counts: Sequence[int]) -> Sequence[State] | None:
    """A state for each collector, which has `counts[index]` envs. None, after a warning, if that is impossible."""
    if states is None:  # a worker was missing when they were saved
        return None
    saved = [len(state["timestep"]["ended"]) for state in states]
    if saved == list(counts) or len(saved) == len(counts) == 1:
        return states
    try:
        if sum(saved) != sum(counts):
            raise _Indivisible(f"there were {count_of(sum(saved), 'env')}, and now there are {sum(counts):,}")
        if any(state["backend"] not in _DIVISIBLE_BACKENDS or not state["env"] for state in states):
            raise _Indivisible("these envs do not save a state for each copy")
        if len(states[0]["streams"]) != saved[0]:
            raise _Indivisible("each env has several agents")
        if len({state["scores"]["ticks"] for state in states}) > 1:
            raise _Indivisible("the workers were interrupted at different steps of a segment")
        return [_shard(states, saved, span) for span in sharding.spans(counts)]
    except _Indivisible as reason:
        warn(
            f"The running episodes cannot be redistributed over this number of workers, because {reason}. "
            "New episodes start; all learning state is kept."
        )
        return None


def _shard(states: Sequence[State], counts: Sequence[int], span: slice) -> State:
    """The state of the envs in `span`. Each of its leaves has an axis of envs, which is joined and then sliced."""

    def take(values: list[Any], path: tuple[str, ...]) -> Any:
        if any(value is None for value in values):
            return None
        if isinstance(values[0], dict):
            if any(value.keys() != values[0].keys() for value in values):
                raise _Indivisible("the workers' states differ in kind")
            return {key: take([value[key] for value in values], (*path, key)) for key in values[0]}
        if is_action_log := path[-2:] == ("log", "actions"):
            values = _aligned_at_the_end(values)
        is_time_major = path[0] == "recorders" and path[2] in ("rows", "extras", "stored_states")
        axis = int(is_time_major or is_action_log or path == ("scores", "active"))
        sizes = [(len(value),) if isinstance(value, list) else np.shape(value)[axis : axis + 1] for value in values]
        if sizes != [(count,) for count in counts]:
            raise _Indivisible("these envs do not save a state for each copy")
        if isinstance(values[0], list):
            return [item for value in values for item in value][span]
        if len({value.shape[:axis] for value in values}) > 1:
            raise _Indivisible("the workers hold different numbers of steps")
        return np.concatenate(values, axis)[(slice(None),) * axis + (span,)]

    scores = [state["scores"] for state in states]
    running = {key: take([part[key] for part in scores], ("scores", key)) for key in _OF_RUNNING_EPISODES}
    by_env = {key: take([state[key] for state in states], (key,)) for key in states[0].keys() - {"backend", "scores"}}
    return {**by_env, "backend": states[0]["backend"], "scores": running | _finished_in(scores, counts, span)}


def _aligned_at_the_end(logs: list[Array]) -> list[Array]:
    """Each log of actions reaches back as far as its own oldest episode."""
    steps = max(map(len, logs))
    return [np.pad(log, [(steps - len(log), 0), (0, 0), (0, 0)]) for log in logs]


def _finished_in(scores: Sequence[State], counts: Sequence[int], span: slice) -> State:
    parts = []
    for part in scores:
        env_index, length, returns = part["finished"]
        parts.append(Finished(env_index, length, returns, part["finished_at"], (), part["finished_seats"]))
    finished = sharding.join_finished(parts, counts)
    kept = (span.start <= finished.env_index) & (finished.env_index < span.stop)
    columns = [finished.env_index[kept] - span.start, finished.length[kept], finished.returns[kept]]
    ended = {"finished": columns, "finished_at": finished.tick[kept], "finished_seats": finished.seats[kept]}
    return {**ended, "ticks": scores[0]["ticks"]}
