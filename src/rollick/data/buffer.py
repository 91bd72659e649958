"""The Buffer role, and the queue that on-policy algorithms use."""

from abc import ABC, abstractmethod
from collections import deque

from rollick.base.arrays import State
from rollick.data.segment import Segment


class Buffer(ABC):
    """Holds segments between the collectors and a learner. It knows nothing of networks."""

    @abstractmethod
    def add(self, segment: Segment) -> None: ...

    @abstractmethod
    def ready(self) -> bool:
        """Whether the learner should update now. The trainer samples and updates for as long as it is."""

    @abstractmethod
    def sample(self) -> Segment: ...

    @abstractmethod
    def state_dict(self) -> State:
        """What a checkpoint must hold. It is taken only when the buffer is not ready."""

    @abstractmethod
    def load_state_dict(self, state: State) -> None: ...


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
