"""Work other than training, spread over the same worker processes or Ray actors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any, Literal

from rollick.base import machine
from rollick.base.errors import InputError, brief
from rollick.base.machine import usable_cores
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.ray_transport import RayTransport
from rollick.placement.driver.worker_manager import WorkerHandle, WorkerManager
from rollick.placement.ipc.shipping import Payload


class WorkerPool:
    """Each worker gets a copy of one object, whose methods are then called. They return arrays and plain values.

    The object's `close()`, if it has one, is called at the end. The loss of a worker ends the work.
    """

    def __init__(self, config: WorkersConfig, max_workers: int, closing: ExitStack) -> None:
        self._transport = RayTransport(config) if config.backend == "ray" else ProcessTransport()
        closing.callback(self._transport.close)
        available = self._transport.capacity() if config.backend == "ray" else usable_cores()
        self.count = max(int(min(available if config.count == "auto" else config.count, max_workers)), 1)
        if isinstance(self._transport, RayTransport):
            self._transport.check_capacity(self.count)
        self._manager = WorkerManager(self._transport, config)

    def start(self, payload: Payload) -> None:
        """Starts the workers, and gives each the payload's content as its object."""
        packed = self._transport.pack(payload)
        self._manager.start_workers(self.count)
        self._manager.call_all("load_object", lambda index: (packed, index, self.count))

    def call_all_with_payload(self, method: str, payload: Payload) -> None:
        """Like `call_all`, for an argument that may need more of the user's code."""
        packed = self._transport.pack(payload)
        self._manager.call_all("call_with_payload", lambda index: (packed, index, self.count, method))

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._manager.call_all("call", lambda _: (method, *arguments))

    def map(self, method: str, arguments: Iterable[Any]) -> Iterator[Any]:
        """The results in order. Each argument goes to whichever worker is free."""
        waiting = enumerate(arguments)
        running: dict[WorkerHandle, int] = {}
        results: dict[int, Any] = {}
        next_result = 0
        while True:
            for worker in self._manager.workers:
                if worker not in running and (task := next(waiting, None)):
                    running[worker], argument = task
                    self._manager.send(worker, "call", method, argument)
            if not running:
                return
            for worker, reply in self._manager.poll().items():
                results[running.pop(worker)] = reply.value
            while next_result in results:
                yield results.pop(next_result)
                next_result += 1


def spread(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int | Literal["auto"] = "auto"
) -> Iterator[Any]:
    """`map` in worker processes: with `auto` one for each core, and with 0 none.

    The function returns arrays and plain values. The workers end when the iterator does, or is closed.
    """
    if workers != "auto" and (type(workers) is not int or workers < 0):
        raise InputError(f"workers must be auto or a whole number from 0, not {brief(workers)}.")
    if not workers or not items or (workers == "auto" and not machine.IS_POSIX):
        yield from map(function, items)
        return
    machine.require_posix("Spreading work over processes", "Give it 0 workers.")
    with ExitStack() as closing:
        pool = WorkerPool(WorkersConfig(count=workers, timeout_seconds=None), len(items), closing)
        pool.start(Payload(SimpleNamespace(function=function), [], {"The function": function}, None))
        yield from pool.map("function", items)
