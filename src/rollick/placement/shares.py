"""Divides the envs among workers, and joins what they gather into what one collector would have gathered."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import Array, NamedArrays, State
from rollick.collect.collector import Collected
from rollick.collect.episodes import Finished
from rollick.data.segment import Rows, Segment, SegmentShape

_FINISHED = "finished"
_FINISHED_FIELDS = ("env_index", "length", "returns", "tick", "seats")


def divide(count: int, workers: int) -> list[int]:
    """How many envs each worker gets. The first take the remainder."""
    return [count // workers + (index < count % workers) for index in range(workers)]


def spans(counts: Sequence[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(counts)])]


def as_arrays(collected: Collected) -> dict[str, NamedArrays]:
    groups = {}
    for name, segment in collected.segments.items():
        groups[f"rows/{name}"] = {**segment.rows._asdict(), "state": segment.state, "length": segment.length[None]}
        groups[f"extras/{name}"] = segment.extras
    # Last, since only these change their size.
    return groups | {_FINISHED: {name: getattr(collected.finished, name) for name in _FINISHED_FIELDS}}


def join(
    parts: Sequence[Mapping[str, NamedArrays]],
    infos: Sequence[Sequence[State]],
    counts: Sequence[int],
    shapes: Mapping[str, SegmentShape],
) -> Collected:
    """Copies each worker's `as_arrays` side by side."""
    segments = {}
    for name, shape in shapes.items():
        rows = [part[f"rows/{name}"] for part in parts]
        joined = {key: _side_by_side([own[key] for own in rows]) for key in rows[0]}
        length, state = joined.pop("length")[0], joined.pop("state")
        extras = _join_extras([part[f"extras/{name}"] for part in parts], [own["last"].shape for own in rows])
        segments[name] = Segment(Rows(**joined), length, state, shape, extras)
    finished = [Finished(**part[_FINISHED], infos=own) for part, own in zip(parts, infos, strict=True)]
    return Collected(segments, join_finished(finished, counts))


def _side_by_side(arrays: Sequence[Array]) -> Array:
    return np.concatenate(arrays, axis=1)


def _join_extras(parts: Sequence[NamedArrays], shapes: Sequence[tuple[int, ...]]) -> NamedArrays:
    """An extra is made when it is first written, so a worker may lack one. Its rows are then zero."""
    examples = {name: array for part in parts for name, array in part.items()}
    return {
        name: _side_by_side(
            [
                part[name] if name in part else np.zeros(shape + example.shape[2:], example.dtype)
                for part, shape in zip(parts, shapes, strict=True)
            ]
        )
        for name, example in examples.items()
    }


def join_finished(parts: Sequence[Finished], counts: Sequence[int]) -> Finished:
    """With the envs numbered over all workers, and in the order of (tick, env)."""
    renumbered = [
        part._replace(env_index=part.env_index + span.start) for part, span in zip(parts, spans(counts), strict=True)
    ]
    columns = {name: np.concatenate([getattr(part, name) for part in renumbered]) for name in _FINISHED_FIELDS}
    order = np.argsort(columns["tick"], kind="stable")
    infos = [info for part in parts for info in part.infos]
    ordered: dict[str, Any] = {name: column[order] for name, column in columns.items()}
    return Finished(**ordered, infos=[infos[index] for index in order.tolist()] if infos else [])
