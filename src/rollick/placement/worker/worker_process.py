"""The program of a worker process: it answers the driver's requests until the driver closes the connection."""

import faulthandler
import gc
import mmap
import os
import pickle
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
from rollick.placement.ipc import forwarding, shipping
from rollick.placement.ipc.flat_arrays import Layout, SharedArrays
from rollick.placement.ipc.transport import Request
from rollick.placement.worker.worker import Disconnected, Worker


class _ProcessWorker(Worker):
    """Each request gets one reply. Notices are sent at any time."""

    def __init__(self, connection: Connection, pause_flag: int, weights: int, results: int) -> None:
        super().__init__()
        self._connection = connection
        self._sending = threading.RLock()
        self._weights = SharedArrays(weights)
        self._results = SharedArrays(results)
        self._sent_layout: Layout = {}
        self._pause_flag = mmap.mmap(pause_flag, 1)
        self._is_approved = self._has_seen_pause = False
        forwarding.prepare_worker(lambda notice: self._send("notice", notice, {}), lambda: self.first_env)

    def _send(self, kind: str, value: Any, layout: Layout) -> None:
        with self._sending, suppress(OSError):
            self._connection.send_bytes(pickle.dumps((kind, value, None if layout is self._sent_layout else layout)))
            self._sent_layout = layout

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise Disconnected from None

    def _is_paused(self) -> bool:
        if self._pause_flag[0] and not self._has_seen_pause:
            self._has_seen_pause = True
            self._send("pausing", None, {})
        return self._pause_flag[0] != 0 or time.monotonic() > self._pause_at

    def serve(self) -> None:
        with suppress(Disconnected):
            while True:
                method, arguments, consumed, weights = self._receive()
                kind, value, arrays = self.answer(Request(method, arguments, consumed, self._weights.read(weights)))
                try:
                    self._send(kind, value, self._results.write(arrays))
                except TypeError as error:
                    self._send("error", forwarding.describe_error(error, self.first_env), {})
        self.close()

    def start_building(self, payload: shipping.SerializedPayload, index: int, counts: list[int]) -> State:
        """It replies twice: from `_approve`, and when all is built."""
        return self._build(payload, index, counts, self._approve)

    def _approve(self, spaces: Spaces, columns: int, env_bytes: int) -> None:
        if not self._is_approved:
            self._is_approved = True
            memory = psutil.Process().memory_info()
            private_bytes = memory.rss - getattr(memory, "shared", 0)
            sizes = {"columns": columns, "env_bytes": env_bytes, "process_bytes": private_bytes}
            self._send("reply", {"spaces": spaces.describe(), **sizes}, {})
            self._receive()  # the request `finish_building`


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
    gc.freeze()  # what was imported stays, so no collection need search it
    gc.enable()
    _ProcessWorker(connection, *descriptors[1:]).serve()
    gc.unfreeze()  # an env's library may report what is still alive at exit as a leak
