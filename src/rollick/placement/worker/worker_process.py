"""The program of a worker process: it answers the driver's requests until the driver closes the connection."""

import faulthandler
import gc
import mmap
import os
import signal
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from rollick.base import signals
from rollick.base.arrays import State
from rollick.data.spaces import Spaces
from rollick.placement.ipc import relay, shipping
from rollick.placement.ipc.flat_arrays import Layout
from rollick.placement.ipc.shared_arrays import SharedArrays
from rollick.placement.ipc.transport import Request
from rollick.placement.worker import compile_turns
from rollick.placement.worker.worker import Dismissed, Worker


class _InProcess(Worker):
    """Each request gets one reply, and notices go at any time."""

    def __init__(self, connection: Connection, stop: int, weights: int, results: int) -> None:
        super().__init__()
        self._connection, self._sending = connection, threading.RLock()
        self._weights, self._results = SharedArrays(weights), SharedArrays(results)
        self._stop, self._is_approved = mmap.mmap(stop, 1), False
        self._has_heard_of_a_pause = False
        relay.prepare_worker(lambda notice: self._send("notice", notice, {}), lambda: self.first_env)

    def _send(self, kind: str, value: Any, layout: Layout) -> None:
        with self._sending, suppress(OSError):
            self._connection.send((kind, value, layout))

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise Dismissed from None

    def _is_paused(self) -> bool:
        if self._stop[0] and not self._has_heard_of_a_pause:
            self._has_heard_of_a_pause = True
            self._send("heard", None, {})
        return self._stop[0] != 0 or time.monotonic() > self._turn_ends

    def serve(self) -> None:
        with suppress(Dismissed):
            while True:
                name, arguments, taken, weights = self._receive()
                kind, value, arrays = self.answer(Request(name, arguments, taken, self._weights.read(weights)))
                try:
                    self._send(kind, value, self._results.write(arrays))
                except TypeError as error:
                    self._send("error", relay.describe_error(error, self.first_env), {})
        self.close()

    def begin(self, parcel: shipping.SerializedPayload, index: int, counts: list[int]) -> State:
        """It replies twice: from `_approve`, and when all is built."""
        return self._build(parcel, index, counts, self._approve)

    def _approve(self, spaces: Spaces, columns: int, env_bytes: int) -> None:
        if not self._is_approved:
            self._is_approved = True
            memory = psutil.Process().memory_info()
            own_bytes = memory.rss - getattr(memory, "shared", 0)
            sizes = {"columns": columns, "env_bytes": env_bytes, "process_bytes": own_bytes}
            self._send("reply", {"spaces": spaces.describe(), **sizes}, {})
            self._receive()


def _yield_to_the_driver() -> None:
    """Woken by its request, a worker would take the driver's core before the other workers had been sent theirs."""
    with suppress(AttributeError, OSError):  # only Linux has this
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main(descriptors: list[int]) -> None:
    connection = Connection(descriptors[0])
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)

    # Schedulers signal every process of a job, and the driver then needs this one for the checkpoint. A handler,
    # unlike SIG_IGN, is not passed on to a simulator that the env starts and may want to terminate.
    signals.Handler(signals.STOP_SIGNALS, lambda _: None)
    for number in signals.STOP_SIGNALS:
        signal.siginterrupt(number, False)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it prints from outside the terminal's own process group
    os.register_at_fork(after_in_child=connection.close)
    faulthandler.enable()
    _yield_to_the_driver()
    compile_turns.take_turns(descriptors[1])
    gc.freeze()  # what was imported stays, so no collection need search it
    gc.enable()
    _InProcess(connection, *descriptors[1:]).serve()
    gc.unfreeze()  # an env's library may report what is still alive at exit as a leak
