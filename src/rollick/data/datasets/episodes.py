"""Works out where a table's episodes end and what followed each row, across the borders of its batches."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick.base.arrays import Array, Flags, Floats
from rollick.base.errors import InputError, brief
from rollick.data.datasets.source import Chunk
from rollick.data.datasets.values import Place, overwrite, refuse_rows
from rollick.data.spaces import Inputs, Spaces

_EPISODES_REMEMBERED = 100_000


@dataclass
class Logged:
    """Checked rows. What the table has no column for is None."""

    place: Place
    inputs: Inputs
    action: Floats
    reward: Floats
    duration: Floats
    following: Inputs | None
    terminated: Flags | None
    truncated: Flags | None
    done: Flags | None
    episode: Array | None
    step: Array | None


def with_next(items: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    """Each item and the next; after the last, None."""
    return itertools.pairwise(itertools.chain(items, [None]))


def stretches(files: Iterable[Iterable[Logged]]) -> Iterator[Iterator[Logged]]:
    """A stretch is one file's batches, together with the next file's where an episode goes on in that one."""
    for _, numbered in itertools.groupby(_with_stretch_numbers(files), key=lambda pair: pair[0]):
        yield (rows for _, rows in numbered)


def _with_stretch_numbers(files: Iterable[Iterable[Logged]]) -> Iterator[tuple[int, Logged]]:
    number = 0
    first: Logged | None = None  # the stretch's first batch
    latest: Logged | None = None
    for batches in files:
        for index, rows in enumerate(batches):
            if index == 0 and not (first and latest and _goes_on(first, latest, rows)):
                number += 1
                first = rows
            latest = rows
            yield number, rows


def _goes_on(first: Logged, latest: Logged, upcoming: Logged) -> bool:
    """An equal id alone does not show it: files of one episode each may all call it 0."""
    assert first.episode is not None and latest.episode is not None and upcoming.episode is not None
    episode = _plain_id(upcoming.episode[0])
    if _plain_id(latest.episode[-1]) != episode:
        return False
    if latest.step is not None and upcoming.step is not None:
        return bool(upcoming.step[0] > latest.step[-1])
    return _plain_id(first.episode[0]) != episode


def _plain_id(episode: object) -> str:
    """One file may hold 7 as a number, and the next as the text 7 or 7.0."""
    return str(episode).removesuffix(".0")


def _shifted(array: Array, upcoming: Array | None) -> Array:
    """Each row's successor. A file's last row gets itself."""
    return np.concatenate([array[1:], array[-1:] if upcoming is None else upcoming[:1]])


def _next_inputs(rows: Logged, upcoming: Logged | None) -> Inputs:
    return Inputs._make(map(_shifted, rows.inputs.arrays(), upcoming.inputs if upcoming else [None] * 3))


def check_following(spaces: Spaces, following: Inputs, ended: Flags, place: Place) -> None:
    if spaces.choices and not following.mask.all():
        allowed = np.logical_or.reduceat(following.mask, spaces.actions.edges[:-1], axis=1).all(axis=1)
        refuse_rows(~allowed & ~ended, place, "the next action mask allows nothing, but the episode goes on.")


class Episodes:
    """Makes the chunks of one stretch. A row whose successor is not the next row of these has an end flag set."""

    def __init__(self, spaces: Spaces, ends: str | int | None, *, has_next_mask: bool) -> None:
        self._spaces = spaces
        self._ends = ends
        self._has_next_mask = has_next_mask
        self._length = 0  # of the episode that the previous batch ended in
        self._first_step = self._last_step = 0.0  # likewise
        self._left: dict[Any, None] = {}  # episodes whose rows stopped without an end flag, oldest first
        self.dropped = 0

    def chunks(self, batches: Iterable[Logged]) -> Iterator[Chunk]:
        linked = (self._link(rows, upcoming) for rows, upcoming in with_next(batches))
        for (chunk, kept), upcoming in with_next(linked):
            chunk.truncated[~_shifted(kept, upcoming and upcoming[1]) & ~chunk.terminated] = True
            self.dropped += len(kept) - int(kept.sum())
            if kept.all():
                yield chunk
            elif kept.any():
                yield Chunk._make(field.take(kept) if isinstance(field, Inputs) else field[kept] for field in chunk)

    def _link(self, rows: Logged, upcoming: Logged | None) -> tuple[Chunk, Flags]:
        """The rows as transitions, and which of them are whole."""
        last, skips = np.zeros((2, len(rows.action)), bool)
        if rows.episode is not None:
            last[:-1] = rows.episode[:-1] != rows.episode[1:]
            next_id = None if upcoming is None or upcoming.episode is None else _plain_id(upcoming.episode[0])
            last[-1] = _plain_id(rows.episode[-1]) != next_id
        if rows.step is not None:
            skips |= rows.step + 1 != _shifted(rows.step, upcoming.step if upcoming else None)
        skips[-1] |= upcoming is None
        terminated, truncated = self._flags(rows, last)
        truncated = (truncated | last | skips) & ~terminated
        ended = terminated | truncated
        kept = np.ones(len(last), bool)
        following = rows.following
        is_unmarked = all(marks is None for marks in (rows.truncated, rows.done, rows.episode))
        if following is None:
            following = _next_inputs(rows, upcoming)
            kept = ~truncated
            overwrite(following, ended, rows.inputs.take(ended))
        elif is_unmarked or not self._has_next_mask:
            # Rows that bring their next observation may be in any order, so the next row must show that it follows.
            shifted = _next_inputs(rows, upcoming)
            follows = (shifted.observation == following.observation).all(axis=1)
            follows &= (shifted.pixels == following.pixels).all(axis=1) & ~ended
            truncated |= ~follows & ~terminated
            if not self._has_next_mask:
                following.mask[follows] = shifted.mask[follows]
                kept = follows | terminated
        check_following(self._spaces, following, ended, rows.place)
        return Chunk(rows.inputs, rows.action, rows.reward, rows.duration, following, terminated, truncated), kept

    def _flags(self, rows: Logged, last: Flags) -> tuple[Flags, Flags]:
        """Terminated and truncated. `last` marks the rows after which the episode's id changes."""
        terminated, truncated, done = (
            np.zeros(len(last), bool) if flags is None else flags
            for flags in (rows.terminated, rows.truncated, rows.done)
        )
        flagged = terminated | truncated | done
        limited = isinstance(self._ends, int) and rows.truncated is None
        by_id = rows.terminated is None and rows.done is None and self._ends != "truncated"
        if rows.episode is not None and (rows.following is None or by_id or limited):
            self._check_contiguous(rows.episode, last & ~flagged, rows.place)
        if limited:
            truncated = self._at_limit(rows, flagged | last)
        if rows.terminated is None and self._ends != "truncated":
            terminated = (last if by_id else done) & ~truncated
        return terminated, truncated | done

    def _at_limit(self, rows: Logged, ended: Flags) -> Flags:
        """Which rows end an episode that has reached the time limit."""
        limit = int(self._ends or 0)
        index = np.arange(len(ended))
        step = rows.step
        if step is not None:  # a count that falls shows an end that no flag marks
            ended = ended | (np.append(step[1:], np.inf) <= step)
            if step[0] <= self._last_step:
                self._length = 0
        starts = np.maximum.accumulate(np.append(-self._length, np.where(ended, index + 1, -self._length)))
        lengths = index + 1 - starts[:-1]
        self._length = len(ended) - int(starts[-1])
        began_late = np.zeros(len(ended), bool)
        if step is not None and (rows.done is not None or rows.episode is not None):  # rows may be missing
            first = np.where(starts[:-1] < 0, self._first_step, step[np.maximum(starts[:-1], 0)])
            lengths = (step - first + 1).astype(np.int64)
            self._first_step = first[-1]
            began_late = ended & (first > 1) & (step >= limit - 1) & (step <= limit)
        self._last_step = -np.inf if step is None else step[-1]
        if rows.done is not None or rows.episode is not None:
            problem = f"the episode goes on after {limit:,} steps, which data.ends gives as the time limit."
            refuse_rows(lengths > limit, rows.place, problem)
        at_limit: Flags = (lengths % limit == 0) | began_late
        return at_limit

    def _check_contiguous(self, episode: Array, left: Flags, place: Place) -> None:
        starts = np.flatnonzero(np.append(True, episode[1:] != episode[:-1]))
        stops = np.append(starts[1:], len(episode)) - 1
        for start, name, is_left in zip(starts.tolist(), episode[starts].tolist(), left[stops].tolist(), strict=True):
            if name in self._left:
                shown = brief(name).strip("'")
                raise InputError(
                    f"{place(start)}: episode {shown} goes on here, after the rows of another. "
                    "Sort the table by episode, and by time within each."
                )
            if is_left:
                self._left[name] = None
        if len(self._left) > 2 * _EPISODES_REMEMBERED:
            self._left = dict.fromkeys(list(self._left)[-_EPISODES_REMEMBERED:])
