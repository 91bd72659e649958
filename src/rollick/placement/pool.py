"""Starts worker processes, exchanges messages with them, and ends them."""

import mmap
import os
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from rollick.base.errors import RunError
from rollick.placement import guard, relay
from rollick.placement.shared_arrays import SharedArrays

# Not multiprocessing's spawn, which would run the user's script again. Rollick itself may be found only by sys.path.
_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[5:]; "
    "from rollick.placement.worker_process import main; main([int(word) for word in sys.argv[1:5]])"
)
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
)
_LOOK_UP_MILLISECONDS = 50
_CLOSING_SECONDS = 60.0


class _Child(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection
    results: SharedArrays


class Pool:
    """Each request goes to every worker, and `gather` then waits for a reply from each."""

    def __init__(self, count: int) -> None:
        self._children: list[_Child] = []
        self._awaited: set[int] = set()
        self.names = [f"Worker {index}" for index in range(count)]
        self.notices, self._ending = relay.Notices(), "The workers have been closed."
        resources = ExitStack()
        resources.callback(self.notices.close)
        # It also runs if the pool is forgotten, or is still open when Python exits.
        self._finish = weakref.finalize(self, _end, os.getpid(), self._children, self._awaited, self.notices, resources)
        try:
            self._start(count, resources)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise RunError(f"Cannot start {count} workers: {error}. Lower workers.count.") from None
            raise

    def _start(self, count: int, resources: ExitStack) -> None:
        def shared() -> SharedArrays:
            memory = SharedArrays.create()
            resources.callback(memory.close)
            return memory

        self.weights, stop = shared(), shared().descriptor
        os.ftruncate(stop, 1)
        self._stop = resources.enter_context(mmap.mmap(stop, 1))
        paths = [os.fspath(path) for path in sys.path]
        for index in range(count):
            results = shared()
            ours, theirs = socket.socketpair()
            with ours, theirs:
                for end in (ours, theirs):
                    end.setblocking(True)  # whatever socket.setdefaulttimeout says
                descriptors = [theirs.fileno(), stop, self.weights.descriptor, results.descriptor]
                # In a group of its own, the terminal's Ctrl-C reaches neither it nor the simulators that it starts.
                process = subprocess.Popen(
                    [sys.executable, "-u", "-c", _PROGRAM, *map(str, descriptors), *paths],
                    stdin=subprocess.DEVNULL,
                    env={**os.environ, **dict.fromkeys(_THREAD_VARIABLES, "1"), "ROLLICK_WORKER": str(index)},
                    pass_fds=descriptors,
                    process_group=0,
                )
                self._children.append(_Child(process, Connection(ours.detach()), results))
        ids = [os.getpid(), *(child.process.pid for child in self._children)]
        words = [sys.executable, "-I", "-S", guard.__file__, *map(str, ids)]
        watching = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
        resources.enter_context(watching)
        resources.callback(watching.kill)

    def results(self, index: int) -> SharedArrays:
        return self._children[index].results

    def request(self, name: str, arguments: Sequence[tuple[Any, ...]] | None = None, *, taken: bool = False) -> None:
        """`arguments` has a tuple for each worker. `taken` says that their last segments have been used."""
        if not self._finish.alive:
            raise RunError(self._ending)
        if self._awaited:
            raise RunError("The workers are still busy with a request that was given up.")
        self._stop[0] = 0
        for index, child in enumerate(self._children):
            self._awaited.add(index)
            with suppress(OSError):  # `gather` reports a worker that has died
                child.connection.send((taken, name, arguments[index] if arguments else ()))

    def gather(self, interrupted: Callable[[], bool] = bool) -> list[Any]:
        """The replies, by worker. An error is raised once the others have stopped, or have had some time to."""
        replies: list[Any] = [None] * len(self._children)
        errors: dict[int, Exception] = {}
        indices = {self._children[index].connection.fileno(): index for index in self._awaited}
        poller, deadline = select.poll(), float("inf")
        for descriptor in indices:
            poller.register(descriptor, select.POLLIN)
        while self._awaited and time.monotonic() < deadline:
            if errors or interrupted():
                self._stop[0] = 1
            if not (events := poller.poll(_LOOK_UP_MILLISECONDS)):
                for index in self._awaited:  # a process that it started may be keeping its connection open
                    child = self._children[index]
                    if child.process.poll() is not None and not child.connection.poll():
                        raise self._death(index)
            for descriptor, _ in events:
                index = indices[descriptor]
                try:
                    kind, value = self._children[index].connection.recv()
                except (EOFError, OSError):
                    raise self._death(index) from None
                if kind == "notice":
                    self.notices.add(value)
                    continue
                poller.unregister(descriptor)
                self._awaited.remove(index)
                if kind == "error":
                    errors[index] = relay.rebuild_error(value, self.names[index])
                    deadline = min(deadline, time.monotonic() + guard.GRACE_SECONDS)
                else:
                    replies[index] = value
        if errors:
            raise errors[min(errors)]
        self.notices.issue_warnings()
        return replies

    def call(self, name: str, arguments: Sequence[tuple[Any, ...]] | None = None, *, taken: bool = False) -> list[Any]:
        self.request(name, arguments, taken=taken)
        return self.gather()

    def _death(self, index: int) -> RunError:
        process = self._children[index].process
        with suppress(subprocess.TimeoutExpired):
            process.wait(guard.GRACE_SECONDS)
        status = process.returncode
        self.close()
        how = "closed its connection" if status is None else f"exited with status {status}"
        if status is not None and status < 0:
            name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
            how = f"was killed by {name}"
            if -status == signal.SIGKILL:
                how += ", which the system also sends when memory runs out"
        self._ending = f"{self.names[index]} {how}."
        return RunError(self._ending)

    def close(self) -> None:
        if self._finish.alive:
            with suppress(AttributeError):  # it may not have got that far
                self._stop[0] = 1
            self._finish()


def _end(owner: int, children: list[_Child], awaited: set[int], notices: relay.Notices, resources: ExitStack) -> None:
    """Lets the workers close their envs, and then kills what is left of their process groups."""
    if os.getpid() != owner:  # a fork of the driver
        return
    with resources:
        try:
            for child in children:
                with suppress(OSError), socket.socket(fileno=os.dup(child.connection.fileno())) as end:
                    end.setblocking(True)
                    end.shutdown(socket.SHUT_WR)
            started = time.monotonic()
            for index, child in enumerate(children):
                _wait_for_exit(child, index in awaited, started, notices)
        finally:
            for child in children:
                with suppress(OSError):
                    os.killpg(child.process.pid, signal.SIGKILL)
                child.process.kill()  # in case its env has left the group
                child.process.wait()
                child.connection.close()
    notices.issue_warnings()


def _wait_for_exit(child: _Child, is_busy: bool, started: float, notices: relay.Notices) -> None:
    """One that does not finish its request soon is stuck. One that does may need long to close its envs."""

    def seconds_left() -> float:
        return max(started + (guard.GRACE_SECONDS if is_busy else _CLOSING_SECONDS) - time.monotonic(), 0.0)

    with suppress(EOFError, OSError):
        while True:
            if child.connection.poll(min(seconds_left(), _LOOK_UP_MILLISECONDS / 1000)):
                kind, value = child.connection.recv()
                if kind == "notice":
                    notices.add(value)
                else:
                    is_busy = False
            elif not seconds_left() or child.process.poll() is not None:
                break
    with suppress(subprocess.TimeoutExpired):
        child.process.wait(seconds_left())
