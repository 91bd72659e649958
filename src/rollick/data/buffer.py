"""The Buffer role, and the queue that on-policy algorithms use."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from rollick.base.arrays import Floats, NamedArrays, State
from rollick.data.segment import Segment


class Buffer(ABC):
    """Holds segments between the collectors and a learner. It knows nothing of networks."""

    def begin_iteration(self) -> None:  # noqa: B027 (only a dataset needs it)
        """Called before each iteration's segments are added."""

    @abstractmethod
    def add(self, segment: Segment) -> None: ...

    @abstractmethod
    def ready(self) -> bool:
        """Whether the learner should update now. The trainer samples and updates for as long as it is."""

    @abstractmethod
    def sample(self) -> Any:
        """A batch for the learner: a Segment, or Transitions."""

    def reprioritise(self, batch: Any, priorities: Floats) -> None:  # noqa: B027 (most buffers have none)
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


class Queue(Buffer):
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
