"""Divides the envs among workers, and joins their segments into what one collector would have collected."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import NamedArrays, State
from rollick.collect.collector import Collected
from rollick.collect.episodes import FINISHED_ARRAYS, Finished, concatenated
from rollick.data.segment import Rows, Segment, SegmentShape, join_segments

_FINISHED = "finished"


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


def from_arrays(
    groups: Mapping[str, NamedArrays], infos: Sequence[State], shapes: Mapping[str, SegmentShape]
) -> Collected:
    segments = {}
    for name, shape in shapes.items():
        rows = dict(groups[f"rows/{name}"])
        length = rows.pop("length")[0]
        state = rows.pop("state")
        segments[name] = Segment(Rows(**rows), length, state, shape, groups[f"extras/{name}"])
    finished: dict[str, Any] = groups[_FINISHED]
    return Collected(segments, Finished(**finished, infos=infos))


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
    return Collected(segments, join_finished([part.finished for part in filled], counts))


def _empty(like: Collected, like_envs: int, envs: int) -> Collected:
    def widened(segment: Segment) -> Segment:
        picks = np.zeros(len(segment.length) // like_envs * envs, np.int64)
        rows = Rows._make(np.take(array, picks, axis=1) for array in segment.rows.arrays())
        return Segment(rows, picks, np.take(segment.state, picks, axis=1), segment.shape)

    nothing: dict[str, Any] = {name: getattr(like.finished, name)[:0] for name in FINISHED_ARRAYS}
    return Collected({name: widened(segment) for name, segment in like.segments.items()}, Finished(**nothing))


def join_finished(parts: Sequence[Finished], counts: Sequence[int]) -> Finished:
    """With the envs numbered over all workers, and in the order of (tick, env)."""
    starts = (span.start for span in spans(counts))
    return concatenated([part._replace(env_index=part.env_index + next(starts)) for part in parts], "tick")
