"""The seam between a run's workers and what carries their messages: processes on this machine, or Ray."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rollick.base.arrays import NamedArrays
from rollick.placement.ipc import relay, shipping

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
"""Each is 1 in a worker."""
CLOSING_SECONDS = 60.0

Groups = dict[str, NamedArrays]


class Request(NamedTuple):
    """A call of one of `Worker`'s methods."""

    name: str
    arguments: tuple[Any, ...] = ()
    taken: bool = False
    """Whether the driver has used the segments that the worker last showed."""
    weights: Mapping[str, NamedArrays] = {}
    """To load first, by policy. The same weights are the same dict, in every request that has them."""


class Message(NamedTuple):
    kind: Literal["reply", "error", "death"]
    value: Any
    """The result; or the error as `relay` describes it; or how the worker ended, as in "was killed by SIGSEGV"."""
    arrays: Mapping[str, NamedArrays] = {}
    """Views, which hold until that worker's next request."""


class Link(ABC):
    """One worker. It is sent a request only when it has answered the last."""

    @abstractmethod
    def send(self, request: Request) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Kills it."""


class Transport(ABC):
    notices: relay.Notices
    longest_turn_seconds = math.inf
    """How long a worker may play before it reports back, where `pause` cannot reach it."""

    @abstractmethod
    def launch(self, index: int) -> Link:
        """Starts a worker, without waiting for it."""

    @abstractmethod
    def receive(self, links: Sequence[Any], seconds: float) -> dict[Link, Message]:
        """Waits at most so long for any of these to answer."""

    def pause(self, wanted: bool) -> None:  # noqa: B027 (without it they stop when their turn ends)
        """Asks those that are playing to stop after their present step."""

    def pack(self, payload: shipping.Payload) -> Any:
        """The argument of a request that a worker receives as a `SerializedPayload`."""
        return shipping.pack(payload)

    def room(self) -> float:
        """How many of this run's workers there is room for now, those that it has included."""
        return math.inf

    def shortage(self, count: int) -> str:
        """Why there is no room for so many."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Lets the workers close their envs, and ends them."""
