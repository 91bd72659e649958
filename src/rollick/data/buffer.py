"""The Buffer role, and the rollout buffers of on-policy algorithms."""

import itertools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from rollick.base.arrays import Floats, NamedArrays, State
from rollick.data.segment import Segment, join_segments


class Buffer(ABC):
    """Holds segments between the collectors and a learner. It knows nothing of networks."""

    def begin_iteration(self, steps: int) -> None:  # noqa: B027 (most buffers have no schedule)
        """Called before each iteration's segments are added, with the run's steps before them."""

    def for_statistics(self, segment: Segment) -> Segment:
        """What the learner observes of a segment that is about to be added. It should be like the batches."""
        return segment

    @abstractmethod
    def add(self, segment: Segment) -> None: ...

    @abstractmethod
    def ready(self) -> bool:
        """Whether the learner should update now. The trainer samples and updates for as long as it is."""

    @abstractmethod
    def sample(self) -> Any:
        """A batch for the learner: a Segment, or Transitions."""

    def drop_pending(self) -> None:
        """Gives up the updates that are due, after which it is not ready."""
        while self.ready():
            self.sample()

    def reprioritize(self, batch: Any, priorities: Floats) -> None:  # noqa: B027 (most buffers have none)
        """Takes the priorities that the learner gave a batch's rows."""

    @abstractmethod
    def state_dict(self) -> State:
        """What a checkpoint must hold. It is taken only when the buffer is not ready."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...

    def pieces(self) -> dict[str, Callable[[], NamedArrays]]:
        """Bulky state, by name. A piece is not asked for again while the last checkpoint has one of that name."""
        return {}

    def load_pieces(self, pieces: Iterable[NamedArrays]) -> None:  # noqa: B027 (most buffers have none)
        """Called after `load_state_dict`."""

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        return {}

    def close(self) -> None:  # noqa: B027 (most buffers hold only arrays)
        """Releases any files."""


class RolloutBuffer(Buffer):
    """Hands out each segment once, in order. It is empty whenever it is not ready, so it has no state."""

    def __init__(self) -> None:
        self._segments: deque[Segment] = deque()

    def add(self, segment: Segment) -> None:
        self._segments.append(segment)

    def ready(self) -> bool:
        return bool(self._segments)

    def sample(self) -> Segment:
        return self._segments.popleft()

    def state_dict(self) -> State:
        assert not self._segments, "a checkpoint would lose the queued segments"
        return {}

    def load_state_dict(self, state: State) -> None:
        self._segments.clear()


class ColumnRolloutBuffer(RolloutBuffer):
    """Splits an iteration's columns into the fewest batches of at most `rows` rows, or of one column.

    So a batch is as large, whatever the number of workers that the columns came from.
    """

    def __init__(self, rows: int) -> None:
        super().__init__()
        self._rows = rows
        self._arrived: list[Segment] = []

    def add(self, segment: Segment) -> None:
        self._arrived.append(segment)

    def ready(self) -> bool:
        return bool(self._segments or self._arrived)

    def sample(self) -> Segment:
        if self._arrived:
            whole = join_segments(self._arrived)
            self._arrived = []
            columns = len(whole.length)
            count = -(-columns // max(self._rows // whole.shape.rollout, 1))
            edges = itertools.pairwise(columns * index // count for index in range(count + 1))
            self._segments.extend(whole.columns(slice(*span)) for span in edges)
        return join_segments([self._segments.popleft()])  # for the kernels, each array in one piece
