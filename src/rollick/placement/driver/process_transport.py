"""Starts worker processes, exchanges messages with them, and ends them."""

import mmap
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import time
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection

from rollick.base import guard
from rollick.base.errors import RunError
from rollick.base.machine import require_posix
from rollick.placement.ipc import forwarding
from rollick.placement.ipc.flat_arrays import Layout, SharedArrays
from rollick.placement.ipc.transport import CLOSING_SECONDS, ONE_THREAD, POLL_SECONDS, Link, Message, Request, Transport

# Not multiprocessing's spawn, which would run the user's script again. Rollick itself may be found only by sys.path.
_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[5:]; "
    "from rollick.placement.worker.worker_process import main; main([int(word) for word in sys.argv[1:5]])"
)


class _ProcessLink(Link):
    """Each has its own shared memory for weights, since another worker may be sent newer ones while it reads."""

    def __init__(self, index: int, pause_flag: int, process_guard: guard.Guard) -> None:
        self.index = index
        self.is_busy = self.has_seen_pause = False
        self._layout: Layout = {}
        with ExitStack() as resources:
            self._weights = resources.enter_context(closing(SharedArrays.create()))
            self._results = resources.enter_context(closing(SharedArrays.create()))
            driver_end, worker_end = map(resources.enter_context, socket.socketpair())
            for end in (driver_end, worker_end):
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            descriptors = [worker_end.fileno(), pause_flag, self._weights.descriptor, self._results.descriptor]
            # In a group of its own, the terminal's Ctrl-C reaches neither it nor the simulators that it starts.
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *map(str, descriptors), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **ONE_THREAD, "ROLLICK_WORKER": str(index)},
                pass_fds=descriptors,
                process_group=0,
            )
            worker_end.close()
            self.connection = resources.enter_context(Connection(driver_end.detach()))
            process_guard.watch(self.process)
            resources.callback(process_guard.end, self.process)
            self._resources = resources.pop_all()

    def send(self, request: Request) -> None:
        self.is_busy = True
        with suppress(OSError):  # `receive` reports a worker that has died
            weights = self._weights.write(request.weights) if request.weights else {}
            self.connection.send_bytes(pickle.dumps((*request[:-1], weights)))

    def read(self, notices: forwarding.Notices) -> Message | None:
        """None if what arrived is not the answer to the request."""
        try:
            kind, value, layout = self.connection.recv()
        except (EOFError, OSError):
            return self.death()
        if layout is not None:  # else it is as in the last message
            self._layout = layout
        if kind == "notice":
            notices.add(value)
        elif kind == "pausing":
            self.has_seen_pause = True
        else:
            self.is_busy = False
            return Message(kind, value, self._results.read(self._layout))
        return None

    def death(self) -> Message:
        try:
            status = self.process.wait(guard.GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            return Message("death", "closed its connection")
        if status >= 0:
            return Message("death", f"exited with status {status}")
        name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
        hint = ", which the system also sends when memory runs out" if name == "SIGKILL" else ""
        return Message("death", f"was killed by {name}{hint}")

    def disconnect(self) -> None:
        """The worker then closes its envs and exits. It can still send notices."""
        with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as end:
            end.setblocking(True)
            end.shutdown(socket.SHUT_WR)

    def wait_for_exit(self, started: float, notices: forwarding.Notices) -> None:
        """A worker that does not finish its request soon is stuck. Any other may need long to close its envs."""

        def seconds_left() -> float:
            return max(started + (guard.GRACE_SECONDS if self.is_busy else CLOSING_SECONDS) - time.monotonic(), 0.0)

        while not self.connection.closed:
            if self.connection.poll(min(seconds_left(), POLL_SECONDS)):
                if (message := self.read(notices)) and message.kind == "death":
                    break
            elif not seconds_left() or self.process.poll() is not None:
                break
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds_left())

    def end(self) -> None:
        self._resources.close()


class ProcessTransport(Transport):
    def __init__(self) -> None:
        require_posix("workers.count", "Set it to 0.")
        self._links: list[_ProcessLink] = []
        resources = ExitStack()
        self.notices = resources.enter_context(closing(forwarding.Notices()))
        # It also runs if the transport is garbage collected, or is still open when Python exits.
        self._finish = weakref.finalize(self, _end, os.getpid(), self._links, self.notices, resources)
        self._pause_descriptor = resources.enter_context(closing(SharedArrays.create())).descriptor
        os.ftruncate(self._pause_descriptor, 1)
        self._pause_flag = resources.enter_context(mmap.mmap(self._pause_descriptor, 1))
        self._guard = resources.enter_context(closing(guard.Guard()))

    def launch(self, index: int) -> Link:
        try:
            self._links.append(_ProcessLink(index, self._pause_descriptor, self._guard))
        except OSError as error:
            raise RunError(f"Cannot start worker {index}: {error}. Lower workers.count.") from None
        return self._links[-1]

    def receive(self, links: Sequence[_ProcessLink], seconds: float) -> dict[Link, Message]:
        by_descriptor = {link.connection.fileno(): link for link in links}
        poller = select.poll()
        for descriptor in by_descriptor:
            poller.register(descriptor, select.POLLIN)
        messages: dict[Link, Message] = {}
        while events := poller.poll(1000 * seconds):
            for descriptor, _ in events:
                if message := by_descriptor[descriptor].read(self.notices):
                    messages[by_descriptor[descriptor]] = message
                    poller.unregister(descriptor)
            seconds = 0
        # The connection of a dead worker stays open if a process that it started has inherited it.
        exited = (link for link in links if link.process.poll() is not None and not link.connection.poll())
        return messages or {link: link.death() for link in exited}

    def pause(self, wanted: bool) -> None:
        self._pause_flag[0] = wanted

    def close(self) -> None:
        if self._finish.alive:
            self.pause(True)
            self._finish()


def _end(driver_pid: int, links: list[_ProcessLink], notices: forwarding.Notices, resources: ExitStack) -> None:
    """Lets the workers close their envs, and then kills what is left of their process groups."""
    if os.getpid() != driver_pid:  # a fork of the driver
        return
    with resources:
        for link in links:
            resources.callback(link.end)
            link.disconnect()
        started = time.monotonic()
        for link in links:
            link.wait_for_exit(started, notices)
    notices.issue_warnings()
