"""Divides the envs among workers, joins their segments into one, and divides their saved states anew on a resume."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import Array, NamedArrays, State
from rollick.base.errors import count_of, warn
from rollick.collect.collector import Collected
from rollick.collect.episodes import FINISHED_ARRAYS, Finished, concatenated
from rollick.data.segment import Rows, Segment, SegmentShape, join_segments

_FINISHED = "finished"
_DIVISIBLE_BACKENDS = ("compiled", "gymnasium")
_OF_RUNNING_EPISODES = ("active", "scores", "lengths", "acting")


def split_evenly(count: int, workers: int) -> list[int]:
    """How many envs each worker gets. The first take the remainder."""
    return [count // workers + (index < count % workers) for index in range(workers)]


def spans(counts: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])]


def to_arrays(collected: Collected) -> dict[str, NamedArrays]:
    groups = {}
    for name, segment in collected.segments.items():
        groups[f"rows/{name}"] = {**segment.rows._asdict(), "state": segment.state, "length": segment.length[None]}
        groups[f"extras/{name}"] = segment.extras
    # The finished episodes come last, since only their size changes.
    return groups | {_FINISHED: {name: getattr(collected.finished, name) for name in FINISHED_ARRAYS}}


def from_arrays(groups: Mapping[str, NamedArrays], rest: State, shapes: Mapping[str, SegmentShape]) -> Collected:
    """`rest` has the finished episodes' infos and numbers."""
    segments = {}
    for name, shape in shapes.items():
        rows = dict(groups[f"rows/{name}"])
        length = rows.pop("length")[0]
        state = rows.pop("state")
        segments[name] = Segment(Rows(**rows), length, state, shape, groups[f"extras/{name}"])
    finished: dict[str, Any] = groups[_FINISHED]
    return Collected(segments, Finished(**finished, infos=rest["infos"], numbers=rest["numbers"]))


def renumbered(part: Collected, envs: slice) -> Collected:
    """A copy of what the worker with these envs collected, numbered among all the envs and columns."""
    segments = {name: join_segments([segment]) for name, segment in part.segments.items()}
    for segment in segments.values():
        segment.first_column = envs.start * len(segment.length) // (envs.stop - envs.start)
    finished = part.finished._replace(env_index=part.finished.env_index + envs.start)
    return Collected(segments, concatenated([finished], "tick"))


def join(parts: Sequence[Collected | None], counts: Sequence[int]) -> Collected:
    """Copies the workers' segments side by side. A missing worker gets empty columns, so the others keep theirs."""
    example, envs = next((part, count) for part, count in zip(parts, counts, strict=True) if part)
    filled = [part or _empty(example, envs, count) for part, count in zip(parts, counts, strict=True)]
    segments = {name: join_segments([part.segments[name] for part in filled]) for name in example.segments}
    return Collected(segments, _join_finished([part.finished for part in filled], counts))


def _empty(like: Collected, like_envs: int, envs: int) -> Collected:
    def widened(segment: Segment) -> Segment:
        picks = np.zeros(len(segment.length) // like_envs * envs, np.int64)
        rows = Rows._make(np.take(array, picks, axis=1) for array in segment.rows.arrays())
        return Segment(rows, picks, np.take(segment.state, picks, axis=1), segment.shape)

    nothing: dict[str, Any] = {name: getattr(like.finished, name)[:0] for name in FINISHED_ARRAYS}
    return Collected({name: widened(segment) for name, segment in like.segments.items()}, Finished(**nothing))


def _join_finished(parts: Sequence[Finished], counts: Sequence[int]) -> Finished:
    """With the envs numbered over all workers, and in the order of (tick, env)."""
    starts = (span.start for span in spans(counts))
    return concatenated([part._replace(env_index=part.env_index + next(starts)) for part in parts], "tick")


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
        has_envs = "env" in states[0]  # those of a collector that acts for all workers are saved apart
        if has_envs and any(state["backend"] not in _DIVISIBLE_BACKENDS or not state["env"] for state in states):
            raise _Indivisible("these envs do not save a state for each copy")
        if len(states[0]["streams"]) != saved[0]:
            raise _Indivisible("each env has several agents")
        if len({state["scores"]["ticks"] for state in states}) > 1:
            raise _Indivisible("the workers were interrupted at different steps of a segment")
        return [_shard(states, saved, span) for span in spans(counts)]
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
        numbers = part.get("finished_numbers", ())
        parts.append(Finished(env_index, length, returns, part["finished_at"], (), part["finished_seats"], numbers))
    finished = _join_finished(parts, counts)
    kept = (span.start <= finished.env_index) & (finished.env_index < span.stop)
    columns = [finished.env_index[kept] - span.start, finished.length[kept], finished.returns[kept]]
    ended = {"finished": columns, "finished_at": finished.tick[kept], "finished_seats": finished.policy_ids[kept]}
    numbers = list(itertools.compress(finished.numbers, kept))
    return {**ended, "finished_numbers": numbers, "ticks": scores[0]["ticks"]}
