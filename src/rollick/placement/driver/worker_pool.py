"""Work other than training, spread over the same processes or Ray actors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Literal, NamedTuple

from rollick.base.errors import InputError, brief
from rollick.base.machine import usable_cores
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.worker_manager import WorkerHandle, WorkerManager
from rollick.placement.ipc import shipping
from rollick.placement.ipc.transport import Transport


class WorkerPool:
    """Each worker gets a copy of one object, whose methods are then called. They return arrays and plain values.

    The object has a `close()`. A worker that is lost ends the work.
    """

    def __init__(self, config: WorkersConfig, most: int, closing: ExitStack) -> None:
        """With `auto`, as many as there is room for, up to `most`."""
        self._pool: Transport
        if config.backend == "ray":
            from rollick.placement.driver.ray_transport import RayTransport

            self._pool = ray_pool = RayTransport(config)
            closing.callback(ray_pool.close)
            room = ray_pool.room()
            ray_pool.check_room(1 if config.count == "auto" else min(config.count, most))
        else:
            self._pool, room = ProcessTransport(), usable_cores()
            closing.callback(self._pool.close)
        self.count = max(int(min(room if config.count == "auto" else config.count, most)), 1)
        self._crew = WorkerManager(self._pool, config)

    def start(self, payload: shipping.Payload) -> None:
        parcel = self._pool.pack(payload)
        self._crew.start_workers(self.count)
        for hand in self._crew.hands:
            self._crew.ask(hand, "take_errand", parcel, hand.index, self.count)
        self._crew.gather()

    def deliver(self, method: str, payload: shipping.Payload) -> None:
        """Calls each one's method with more that is part of the start, and that may need more of the user's code."""
        parcel = self._pool.pack(payload)
        for hand in self._crew.hands:
            self._crew.ask(hand, "deliver", parcel, hand.index, self.count, method)
        self._crew.gather()

    def call_all(self, method: str, *arguments: Any) -> list[Any]:
        for hand in self._crew.hands:
            self._crew.ask(hand, "do", method, *arguments)
        return list(self._crew.gather().values())

    def map(self, method: str, arguments: Iterable[Any]) -> Iterator[Any]:
        """The results in order. Each argument goes to whichever worker is free."""
        waiting, wanted = enumerate(arguments), 0
        running: dict[WorkerHandle, int] = {}
        results: dict[int, Any] = {}
        while True:
            for hand in self._crew.hands:
                if hand not in running and (task := next(waiting, None)):
                    running[hand] = task[0]
                    self._crew.ask(hand, "do", method, task[1])
            if not running:
                return
            for hand, reply in self._crew.replies().items():
                results[running.pop(hand)] = reply.value
            while wanted in results:
                yield results.pop(wanted)
                wanted += 1


class _Calls(NamedTuple):
    call: Callable[[Any], Any]

    def close(self) -> None:
        pass


def spread(
    function: Callable[[Any], Any], items: Sequence[Any], workers: int | Literal["auto"] = "auto"
) -> Iterator[Any]:
    """`map` in worker processes: one for each core, or so many, or with 0 none.

    The function returns arrays and plain values. The workers end when the iterator does, or is closed.
    """
    if workers != "auto" and (type(workers) is not int or workers < 0):
        raise InputError(f"workers must be auto or a whole number from 0, not {brief(workers)}.")
    if not workers or not items:
        yield from map(function, items)
        return
    with ExitStack() as closing:
        errands = WorkerPool(WorkersConfig(count=workers, timeout_seconds=None), len(items), closing)
        errands.start(shipping.Payload(_Calls(function), [], {"The function": function}, None))
        yield from errands.map("call", items)
