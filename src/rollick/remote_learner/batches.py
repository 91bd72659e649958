"""Segments, transitions and recorded data as named tensors, and back.

Kernels check no bounds, so a reader returns only what has the types, shapes and actions of the learner's spaces.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rollick.base.arrays import Floats, NamedArrays
from rollick.data.datasets.source import Chunk, Source
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Inputs, Spaces
from rollick.data.transitions import Transitions
from rollick.remote_learner.errors import Malformed
from rollick.remote_learner.messages import SegmentFields, take


def under(prefix: str, arrays: NamedArrays) -> NamedArrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def write_segment(prefix: str, segment: Segment) -> tuple[SegmentFields, NamedArrays]:
    arrays: dict[str, Any] = segment.rows._asdict() | {"length": segment.length, "recurrent_state": segment.state}
    fields = SegmentFields(first_column=int(segment.first_column))
    return fields, under(prefix, arrays | under("extras", segment.extras))


def read_segment(
    prefix: str, fields: SegmentFields, tensors: NamedArrays, spaces: Spaces, shape: SegmentShape, state_size: int
) -> Segment:
    length = take(tensors, f"{prefix}/length", np.int64, (None,))
    height, columns = shape.rollout + shape.overlap, len(length)
    if ((length < 0) | (length > height)).any():
        raise Malformed(f"the tensor {prefix}/length must lie between 0 and {height}.")
    blank = Rows.zeros(0, 0, spaces)._asdict()
    rows = Rows._make(
        take(tensors, f"{prefix}/{name}", own.dtype, (height, columns, *own.shape[2:])) for name, own in blank.items()
    )
    _check_actions(f"{prefix}/action", rows.action, spaces)
    sequences = -(-height // shape.sequence_length) if state_size else None
    state = take(tensors, f"{prefix}/recurrent_state", np.float32, (sequences, columns, state_size))
    extras = {
        name.removeprefix(f"{prefix}/extras/"): take(tensors, name, own.dtype, (height, columns, *own.shape[2:]))
        for name, own in tensors.items()
        if name.startswith(f"{prefix}/extras/")
    }
    return Segment(rows, length, state, shape, extras, fields.first_column)


def _check_actions(name: str, action: Floats, spaces: Spaces) -> None:
    chosen = action[..., : spaces.actions.elements]
    if not ((chosen >= 0) & (chosen < np.diff(spaces.actions.edges)) & (chosen == np.floor(chosen))).all():
        raise Malformed(f"the tensor {name} holds an action outside the action space.")


def flatten(batch: Transitions | Chunk) -> NamedArrays:
    """Where nothing is known of what followed, `following` is `inputs` itself, and is left out."""
    arrays: dict[str, Any] = batch._asdict()
    del arrays["inputs"], arrays["following"]
    following = {} if batch.following is batch.inputs else under("following", batch.following._asdict())
    return batch.inputs._asdict() | following | arrays


def _nested(arrays: NamedArrays) -> dict[str, Any]:
    inputs = following = Inputs._make(arrays.pop(name) for name in Inputs._fields)
    if "following/observation" in arrays:
        following = Inputs._make(arrays.pop(f"following/{name}") for name in Inputs._fields)
    return {"inputs": inputs, "following": following, **arrays}


def _read_like(
    prefix: str, tensors: NamedArrays, blank: Transitions | Chunk, rows: tuple[int, ...], spaces: Spaces
) -> NamedArrays:
    if f"{prefix}/following/observation" not in tensors:
        blank = blank._replace(following=blank.inputs)
    arrays = {
        name: take(tensors, f"{prefix}/{name}", own.dtype, (*rows, *own.shape[1:]))
        for name, own in flatten(blank).items()
    }
    _check_actions(f"{prefix}/action", arrays["action"], spaces)
    return arrays


def _count_rows(tensors: NamedArrays, name: str, before: tuple[int, ...]) -> int:
    if not (rows := take(tensors, name, np.float32, (*before, None)).shape[-1]):
        raise Malformed(f"the tensor {name} has no rows.")
    return int(rows)


def write_transitions(flattened: Sequence[NamedArrays]) -> NamedArrays:
    return under("transitions", {name: np.stack([batch[name] for batch in flattened]) for name in flattened[0]})


def read_transitions(tensors: NamedArrays, count: int, minibatch: int | None, spaces: Spaces) -> list[Transitions]:
    rows = minibatch or _count_rows(tensors, "transitions/reward", (count,))
    stacked = _read_like("transitions", tensors, Transitions.zeros(0, spaces), (count, rows), spaces)
    # Copies, since torch's results can depend on how an array is aligned.
    return [Transitions(**_nested({name: own[at].copy() for name, own in stacked.items()})) for at in range(count)]


class SentData(Source):
    """Recorded data that came with a request, in the chunks in which it was read, which its checksum depends on."""

    def __init__(self, tensors: NamedArrays, count: int, spaces: Spaces, memory_bytes: int) -> None:
        self.spaces, self.memory_bytes, self._chunks = spaces, memory_bytes, []
        action, numbers, flags = Transitions.zeros(0, spaces).action, np.zeros(0, np.float32), np.zeros(0, bool)
        blank = Chunk(spaces.blank_inputs(0), action, numbers, numbers, spaces.blank_inputs(0), flags, flags)
        for prefix in (f"data/{number}" for number in range(count)):
            rows = _count_rows(tensors, f"{prefix}/reward", ())
            self._chunks.append(Chunk(**_nested(_read_like(prefix, tensors, blank, (rows,), spaces))))

    def chunks(self) -> Iterator[Chunk]:
        return iter(self._chunks)
