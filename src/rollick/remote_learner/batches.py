"""Segments, transitions and recorded data as named tensors, and back.

Kernels check no bounds, so a reader returns only what has the types, shapes and actions of the learner's spaces.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rollick.algos.off_policy import OffPolicyConfig
from rollick.base.arrays import Array, Floats, NamedArrays
from rollick.base.errors import InputError
from rollick.data.datasets.source import Chunk, Source
from rollick.data.segment import Rows, Segment, SegmentShape
from rollick.data.spaces import Inputs, Spaces
from rollick.data.transitions import Transitions
from rollick.networks.config import NetConfig
from rollick.remote_learner.errors import Malformed
from rollick.remote_learner.messages import SegmentFields, take


def refuse_sequences(algo: object, net: NetConfig) -> None:
    if isinstance(algo, OffPolicyConfig) and net.recurrent != "none":
        raise InputError(
            f"With net.recurrent, {algo.name} learns from replayed sequences, which cannot be sent to a learner "
            "server. Set learner.url=null."
        )


def prefixed(prefix: str, arrays: NamedArrays) -> NamedArrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def write_segment(prefix: str, segment: Segment, tensors: NamedArrays) -> SegmentFields:
    """Adds the segment's arrays to `tensors`."""
    arrays: dict[str, Any] = segment.rows._asdict() | {"length": segment.length, "recurrent_state": segment.state}
    tensors |= prefixed(prefix, arrays | prefixed("extras", segment.extras))
    return SegmentFields(first_column=int(segment.first_column))


def read_segment(
    prefix: str, fields: SegmentFields, tensors: NamedArrays, spaces: Spaces, shape: SegmentShape, state_size: int
) -> Segment:
    length = take(tensors, f"{prefix}/length", np.int64, (None,))
    height = shape.rollout + shape.overlap
    if ((length < 0) | (length > height)).any():
        raise Malformed(f"the tensor {prefix}/length must lie between 0 and {height}.")

    def take_like(name: str, like: Array) -> Array:
        return take(tensors, name, like.dtype, (height, len(length), *like.shape[2:]))

    blank = Rows.zeros(0, 0, spaces)._asdict()
    rows = Rows._make(take_like(f"{prefix}/{name}", array) for name, array in blank.items())
    _check_actions(f"{prefix}/action", rows.action, spaces)
    sequences = math.ceil(height / shape.sequence_length) if state_size else None
    state = take(tensors, f"{prefix}/recurrent_state", np.float32, (sequences, len(length), state_size))
    extra_names = [name for name in tensors if name.startswith(f"{prefix}/extras/")]
    extras = {name.removeprefix(f"{prefix}/extras/"): take_like(name, tensors[name]) for name in extra_names}
    return Segment(rows, length, state, shape, extras, fields.first_column)


def _check_actions(name: str, action: Floats, spaces: Spaces) -> None:
    chosen = action[..., : spaces.actions.elements]
    if not ((chosen >= 0) & (chosen < np.diff(spaces.actions.edges)) & (chosen == np.floor(chosen))).all():
        raise Malformed(f"the tensor {name} holds an action outside the action space.")


def flatten(batch: Transitions | Chunk) -> NamedArrays:
    """In a batch without next observations, `following` is `inputs` itself, and is left out."""
    arrays: dict[str, Any] = batch._asdict()
    del arrays["inputs"], arrays["following"]
    following = {} if batch.following is batch.inputs else prefixed("following", batch.following._asdict())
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
        name: take(tensors, f"{prefix}/{name}", array.dtype, (*rows, *array.shape[1:]))
        for name, array in flatten(blank).items()
    }
    _check_actions(f"{prefix}/action", arrays["action"], spaces)
    return arrays


def _count_rows(tensors: NamedArrays, name: str, before: tuple[int, ...]) -> int:
    if not (rows := take(tensors, name, np.float32, (*before, None)).shape[-1]):
        raise Malformed(f"the tensor {name} has no rows.")
    return int(rows)


def write_transitions(flattened: Sequence[NamedArrays]) -> NamedArrays:
    return prefixed("transitions", {name: np.stack([batch[name] for batch in flattened]) for name in flattened[0]})


def read_transitions(tensors: NamedArrays, count: int, minibatch: int | None, spaces: Spaces) -> list[Transitions]:
    rows = minibatch or _count_rows(tensors, "transitions/reward", (count,))
    stacked = _read_like("transitions", tensors, Transitions.zeros(0, spaces), (count, rows), spaces)
    # Each batch is copied, since torch's results can depend on how an array is aligned.
    return [Transitions(**_nested({name: array[i].copy() for name, array in stacked.items()})) for i in range(count)]


class ReceivedData(Source):
    """Recorded data that came with a request. It keeps the run's chunks, since its checksum depends on them."""

    def __init__(self, tensors: NamedArrays, count: int, spaces: Spaces, memory_bytes: int) -> None:
        self.spaces = spaces
        self.memory_bytes = memory_bytes
        self._chunks: list[Chunk] = []
        empty = Transitions.zeros(0, spaces)
        flags = np.zeros(0, bool)
        blank = Chunk(empty.inputs, empty.action, empty.reward, empty.reward, spaces.blank_inputs(0), flags, flags)
        for number in range(count):
            prefix = f"data/{number}"
            rows = _count_rows(tensors, f"{prefix}/reward", ())
            self._chunks.append(Chunk(**_nested(_read_like(prefix, tensors, blank, (rows,), spaces))))

    def chunks(self) -> Iterator[Chunk]:
        return iter(self._chunks)
