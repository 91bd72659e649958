"""The replay buffer's memory: a ring with a row for each step, in the order of arrival, linked by their numbers.

Row number n lies in slot n % capacity, and is gone once n < counts[OLDEST]. Envs are not kept apart, so a change in
the number of envs, or demonstrations from a file, need no special case.
"""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Bytes, Doubles, Flags, Floats, Integers, NamedArrays
from rollick.data.spaces import Spaces
from rollick.kernels import sum_tree
from rollick.kernels.compiler import inner

OLDEST, TOTAL = range(2)
NONE = -1
LEAST_PRIORITY = 1e-6
"""Added to each error, so that every transition can be sampled again."""


class Stored(NamedTuple):
    """A row is written once and never changes, since it holds the action that led to it rather than its own."""

    observation: Floats
    frame: Bytes  # the newest frame of each image
    mask: Flags
    action: Floats
    reward: Floats
    duration: Floats
    first: Flags
    last: Flags
    terminal: Flags
    previous: Integers  # the row in which that action was taken
    older_frame: Integers  # the row with the frame before; the row itself if all earlier ones are the same

    @classmethod
    def zeros(cls, rows: int, spaces: Spaces, frames: int) -> "Stored":
        return cls(
            np.zeros((rows, spaces.observation_size), np.float32),
            np.zeros((rows, spaces.pixel_size // frames), np.uint8),
            np.zeros((rows, spaces.choices), bool),
            np.zeros((rows, spaces.action_size), np.float32),
            *(np.zeros(rows, kind) for kind in (np.float32, np.float32, bool, bool, bool, np.int64, np.int64)),
        )


class Ring(NamedTuple):
    rows: Stored
    following: Integers  # the row that this one's action led to
    counts: Integers
    frames: int
    frame_edges: Integers  # where each image lies in a row of `frame`
    priority: Floats  # empty unless prioritised; zero for a row that cannot be sampled
    tree: Doubles
    highest: Doubles  # [1]: the highest priority so far
    alpha: float


def empty_ring(capacity: int, spaces: Spaces, frames: int, alpha: float | None) -> Ring:
    """The system provides the memory only as rows are written."""
    edges = [0, *(part.stop // frames for part in spaces.observations.parts if part.is_image)]
    prioritised = 0 if alpha is None else capacity
    return Ring(
        Stored.zeros(capacity, spaces, frames),
        np.zeros(capacity, np.int64),
        np.zeros(2, np.int64),
        frames if spaces.pixel_size else 1,
        np.array(edges, np.int64),
        np.zeros(prioritised, np.float32),
        sum_tree.empty_tree(max(prioritised, 1)),
        np.ones(1),
        alpha or 0.0,
    )


def row_bytes(spaces: Spaces, frames: int) -> int:
    return sum(array.nbytes for array in Stored.zeros(1, spaces, frames))


def read_piece(ring: Ring, start: int, stop: int) -> NamedArrays:
    """The rows with these numbers, for a checkpoint."""
    slots = np.arange(start, stop) % len(ring.following)
    rows = {name: array[slots] for name, array in ring.rows._asdict().items()}
    return {"start": np.array([start]), **rows}


def load_pieces(ring: Ring, pieces: Iterable[NamedArrays]) -> None:
    """Fills a ring whose counts are set. Pieces come oldest first; if the first are left out, so are their rows."""
    capacity = len(ring.following)
    oldest, total = ring.counts.tolist()
    pieces = iter(pieces)
    first = list(itertools.islice(pieces, 1))
    oldest = ring.counts[OLDEST] = min(max(oldest, int(first[0]["start"][0])), total) if first else total
    ring.following[: min(total, capacity)] = NONE
    loaded = 0
    for piece in itertools.chain(first, pieces):
        numbers = int(piece["start"][0]) + np.arange(len(piece["last"]))
        kept = (oldest <= numbers) & (numbers < total)
        numbers, previous = numbers[kept], piece["previous"][kept]
        for name, array in ring.rows._asdict().items():
            array[numbers % capacity] = piece[name][kept]
        ring.following[previous[previous >= oldest] % capacity] = numbers[previous >= oldest]
        loaded += len(numbers)
    if loaded != total - oldest:
        raise ValueError(f"the replay's files hold {loaded} of its {total - oldest} rows")


@inner
def has_its_frames(ring: Ring, number: int) -> bool:
    for _ in range(ring.frames - 1):
        if number < ring.counts[OLDEST]:
            return False
        number = ring.rows.older_frame[number % len(ring.following)]
    return bool(number >= ring.counts[OLDEST])


@inner
def can_be_sampled(ring: Ring, number: int) -> bool:
    return bool(ring.following[number % len(ring.following)] != NONE and has_its_frames(ring, number))


@inner
def set_priority(ring: Ring, slot: int, priority: float) -> None:
    if len(ring.priority):
        ring.priority[slot] = priority
        sum_tree.put(ring.tree, slot, np.float64(ring.priority[slot]) ** ring.alpha if priority > 0 else 0.0)


@inner
def set_error(ring: Ring, slot: int, error: float) -> None:
    priority = abs(error) + LEAST_PRIORITY
    ring.highest[0] = max(ring.highest[0], priority)
    set_priority(ring, slot, priority)


@inner
def copy(source: Array, target: Array) -> None:
    for index in range(len(target)):
        target[index] = source[index]


@inner
def in_stack(edges: Integers, frames: int, image: int, age: int) -> slice:
    """Where one frame lies in a row of stacked pixels; or, with one frame, in a stored row. The newest has age 0."""
    size = edges[image + 1] - edges[image]
    start = edges[image] * frames + (frames - 1 - age) * size
    return slice(start, start + size)
