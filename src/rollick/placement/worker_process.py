"""The program of a worker process: it answers the driver's requests until the driver closes the connection."""

import faulthandler
import gc
import mmap
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from rollick.base.arrays import State
from rollick.base.errors import warn
from rollick.data.spaces import Spaces
from rollick.placement import compile_turns, relay, shipping
from rollick.placement.shared_arrays import Layout, SharedArrays
from rollick.placement.worker import Worker

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class _Dismissed(BaseException):
    """The driver has closed the connection, or is gone."""


class _Server:
    """Requests that are not its own methods are the worker's. Each gets one reply, and notices go at any time."""

    def __init__(self, connection: Connection, stop: int, weights: int, results: int) -> None:
        self._connection, self._sending = connection, threading.RLock()
        self._weights, self._results = SharedArrays(weights), SharedArrays(results)
        self._stop = mmap.mmap(stop, 1)
        self._worker: Worker | None = None
        self._first_env, self._is_approved = 0, False
        relay.send_notices(lambda notice: self._send("notice", notice), lambda: self._first_env)

    def _send(self, kind: str, value: Any) -> None:
        with self._sending, suppress(OSError):
            self._connection.send((kind, value))

    def _receive(self) -> Any:
        try:
            return self._connection.recv()
        except (EOFError, OSError):
            raise _Dismissed from None

    def serve(self) -> None:
        with suppress(_Dismissed):
            while True:
                taken, name, arguments = self._receive()
                try:
                    if taken and self._worker:
                        self._worker.move_on()
                    self._send("reply", getattr(self if hasattr(self, name) else self._worker, name)(*arguments))
                except _Dismissed:
                    raise
                except BaseException as error:  # an env's sys.exit() too
                    self._send("error", relay.describe_error(error, self._first_env))
        # The hooks for notices keep this object until the process ends, which must not keep the envs too.
        worker, self._worker = self._worker, None
        try:
            if worker:
                worker.close()
        except Exception as error:
            warn(f"An env in a worker failed to close: {error!r}")

    def begin(self, parcel: shipping.Parcel, index: int, counts: list[int]) -> State:
        """It replies twice: from `_approve`, and when all is built."""
        self._first_env = sum(counts[:index])
        self._worker = Worker(shipping.unpack(parcel), self._approve, lambda: self._stop[0] != 0)
        return self._worker.build(index, counts)

    def _approve(self, spaces: Spaces, columns: int, env_bytes: int) -> None:
        if not self._is_approved:
            self._is_approved = True
            memory = psutil.Process().memory_info()
            own_bytes = memory.rss - getattr(memory, "shared", 0)
            sizes = {"columns": columns, "env_bytes": env_bytes, "process_bytes": own_bytes}
            self._send("reply", {"spaces": spaces.describe(), **sizes})
            self._receive()

    def number_envs_from(self, first_env: int) -> None:
        self._first_env = first_env

    def collect(
        self, weights: Layout, stamps: dict[str, tuple[int, float]], chances: list[float]
    ) -> tuple[Layout, list[State]] | None:
        assert self._worker is not None
        gathered = self._worker.collect(self._weights.read(weights), stamps, chances)
        return gathered and (self._results.write(gathered[0]), gathered[1])


def _refuse_breakpoint(*_: Any, **__: Any) -> None:
    warn("breakpoint() was skipped, since a worker has no terminal. Set workers.count=0 to stop there.")


def main(descriptors: list[int]) -> None:
    connection = Connection(descriptors[0])
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)

    def in_forked_child() -> None:
        connection.close()
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    # Schedulers signal every process of a job, and the driver then needs this one for the checkpoint. A handler,
    # unlike SIG_IGN, is not passed on to a simulator that the env starts and may want to terminate.
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
        signal.siginterrupt(number, False)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # it prints from outside the terminal's own process group
    os.register_at_fork(after_in_child=in_forked_child)
    faulthandler.enable()
    sys.breakpointhook = _refuse_breakpoint
    compile_turns.take_turns(descriptors[1])
    gc.freeze()  # what was imported stays, so no collection need search it
    gc.enable()
    _Server(connection, *descriptors[1:]).serve()
    gc.unfreeze()  # an env's library may report what is still alive at exit as a leak
