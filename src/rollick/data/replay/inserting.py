"""Writes a segment's rows into the ring.

What a row shares with its column's latest is found by comparing them. Nothing is assumed about how an env stacks
frames or where a resume cut an episode, so a stack always comes back as it went in.
"""

from rollick.base.arrays import Array, Bytes, Floats, Integers
from rollick.data.replay.ring import NONE, OLDEST, TOTAL, Ring, can_be_sampled, copy, in_stack, set_error, set_priority
from rollick.data.segment import Rows
from rollick.kernels.compiler import inner, kernel


@inner
def _equal(one: Array, other: Array) -> bool:
    differs = False
    for index in range(len(one)):
        differs |= one[index] != other[index]
    return not differs


@inner
def _holds_frames(ring: Ring, number: int, pixels: Bytes, from_age: int) -> bool:
    """Whether the frames of `pixels` from this age on are those of the row and the ones before it."""
    images = ring.frame_edges
    for age in range(from_age, ring.frames):
        if number < ring.counts[OLDEST]:
            return False
        slot = number % len(ring.following)
        for image in range(len(images) - 1):
            stored = ring.rows.frame[slot][in_stack(images, 1, image, 0)]
            if not _equal(stored, pixels[in_stack(images, ring.frames, image, age)]):
                return False
        number = ring.rows.older_frame[slot]
    return True


@inner
def _is_one_frame(ring: Ring, pixels: Bytes) -> bool:
    images = ring.frame_edges
    for age in range(1, ring.frames):
        for image in range(len(images) - 1):
            newest = pixels[in_stack(images, ring.frames, image, 0)]
            if not _equal(newest, pixels[in_stack(images, ring.frames, image, age)]):
                return False
    return True


@inner
def _append_frame(ring: Ring, pixels: Bytes, age: int, older: int) -> int:
    """Takes the next row, linked to nothing but the frame before. Returns its number."""
    number = ring.counts[TOTAL]
    ring.counts[TOTAL] = number + 1
    ring.counts[OLDEST] = max(ring.counts[OLDEST], number + 1 - len(ring.following))
    slot = number % len(ring.following)
    images = ring.frame_edges
    for image in range(len(images) - 1):
        copy(pixels[in_stack(images, ring.frames, image, age)], ring.rows.frame[slot][in_stack(images, 1, image, 0)])
    ring.rows.older_frame[slot] = number if older == NONE else older
    ring.rows.previous[slot] = ring.following[slot] = NONE
    set_priority(ring, slot, 0.0)
    return int(number)


@inner
def _append(ring: Ring, rows: Rows, row: int, column: int, latest: int, edges: Integers, errors: Floats) -> int:
    pixels = rows.pixels[row, column]
    older = NONE
    if not _is_one_frame(ring, pixels):
        if _holds_frames(ring, latest, pixels, 1):
            older = latest
        else:  # the earlier frames get rows of their own, which are never sampled
            for age in range(ring.frames - 1, 0, -1):
                older = _append_frame(ring, pixels, age, older)
    number = _append_frame(ring, pixels, 0, older)
    stored = ring.rows
    slot = number % len(ring.following)
    copy(rows.observation[row, column], stored.observation[slot])
    for element in range(len(edges) - 1):  # a final mask may allow nothing, and a time limit still needs a value
        allows_any = False
        for choice in range(edges[element], edges[element + 1]):
            allows_any |= rows.mask[row, column, choice]
        for choice in range(edges[element], edges[element + 1]):
            stored.mask[slot, choice] = rows.mask[row, column, choice] or not allows_any
    stored.reward[slot], stored.duration[slot] = rows.reward[row, column], rows.duration[row, column]
    stored.first[slot], stored.last[slot] = rows.first[row, column], rows.last[row, column]
    stored.terminal[slot] = rows.terminal[row, column]
    if row > 0 and not rows.last[row - 1, column] and latest >= ring.counts[OLDEST]:
        copy(rows.action[row - 1, column], stored.action[slot])
        stored.previous[slot] = latest
        ring.following[latest % len(ring.following)] = number
        if len(errors):
            set_error(ring, latest % len(ring.following), errors[row - 1, column])
        else:
            set_priority(ring, latest % len(ring.following), ring.highest[0])
    return number


@inner
def _is_stored(ring: Ring, rows: Rows, column: int, latest: int) -> bool:
    """Whether a segment's first row is the one that the last segment ended with."""
    stored = ring.rows
    slot = latest % len(ring.following)
    return bool(
        latest >= ring.counts[OLDEST]
        and stored.first[slot] == rows.first[0, column]
        and stored.last[slot] == rows.last[0, column]
        and _equal(stored.observation[slot], rows.observation[0, column])
        and (stored.last[slot] or _equal(stored.mask[slot], rows.mask[0, column]))
        and _holds_frames(ring, latest, rows.pixels[0, column], 0)
    )


@kernel
def insert(ring: Ring, edges: Integers, rows: Rows, length: Integers, latest: Integers, errors: Floats) -> None:
    """`latest` holds each column's newest row. `edges` are the action space's.

    `errors` give each row's priority. If it has no rows, they get the highest so far.
    """
    for row in range(len(rows.last)):
        for column in range(len(length)):
            if row < length[column] and not (row == 0 and _is_stored(ring, rows, column, latest[column])):
                latest[column] = _append(ring, rows, row, column, latest[column], edges, errors)


@kernel
def holds_a_transition(ring: Ring) -> bool:
    for number in range(ring.counts[TOTAL] - 1, ring.counts[OLDEST] - 1, -1):  # noqa: SIM110 (it is compiled)
        if can_be_sampled(ring, number):
            return True
    return False
