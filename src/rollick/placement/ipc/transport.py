"""The interface to what carries messages between the driver and its workers: local processes, or Ray."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rollick.base.arrays import NamedArrays
from rollick.placement.ipc import forwarding, shipping

_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA")
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in _THREADED_LIBRARIES} | {"VECLIB_MAXIMUM_THREADS": "1"}
"""Environment variables of every worker."""
CLOSING_SECONDS = 60.0
POLL_SECONDS = 0.05


class Request(NamedTuple):
    """A call of one of `Worker`'s methods."""

    method: str
    arguments: tuple[Any, ...] = ()
    consumed: bool = False
    """Whether the driver has used the segments of the worker's last reply."""
    weights: Mapping[str, NamedArrays] = {}
    """To load first, by policy. The same weights are the same dict in every request that has them."""


class Message(NamedTuple):
    kind: Literal["reply", "error", "death"]
    value: Any
    """The result; or the error, from `describe_error`; or how the worker ended, as in "was killed by SIGSEGV"."""
    arrays: Mapping[str, NamedArrays] = {}
    """Views, which are valid until that worker's next request."""


class Link(ABC):
    """The driver's connection to one worker, which is sent a request only when it has answered the last."""

    @abstractmethod
    def send(self, request: Request) -> None: ...

    @abstractmethod
    def end(self) -> None:
        """Kills the worker."""


class Transport(ABC):
    notices: forwarding.Notices
    max_slice_seconds = math.inf
    """How long a worker may step envs before it reports back. It is short if `pause` cannot reach the workers."""

    @abstractmethod
    def launch(self, index: int) -> Link:
        """Starts a worker, without waiting for it."""

    @abstractmethod
    def receive(self, links: Sequence[Any], seconds: float) -> dict[Link, Message]:
        """Waits at most `seconds` for any of these workers to answer."""

    def pause(self, wanted: bool) -> None:  # noqa: B027 (without it they stop when their time slice ends)
        """Asks the workers that are stepping envs to stop after their present step."""

    def pack(self, payload: shipping.Payload) -> Any:
        """The argument of a request that a worker receives as a `SerializedPayload`."""
        return shipping.pack(payload)

    def capacity(self) -> float:
        """How many of this run's workers fit at present, counting those that are running."""
        return math.inf

    def shortage(self, count: int) -> str:
        """A sentence on why `count` workers do not fit."""
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None:
        """Lets the workers close their envs, and ends them."""
