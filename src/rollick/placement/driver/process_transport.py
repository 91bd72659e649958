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
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection

from rollick.base import guard
from rollick.base.errors import RunError
from rollick.placement.ipc import relay
from rollick.placement.ipc.shared_arrays import SharedArrays
from rollick.placement.ipc.shipping import Unshippable
from rollick.placement.ipc.transport import CLOSING_SECONDS, THREAD_VARIABLES, Link, Message, Request, Transport

# Not multiprocessing's spawn, which would run the user's script again. Rollick itself may be found only by sys.path.
_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[5:]; "
    "from rollick.placement.worker.worker_process import main; main([int(word) for word in sys.argv[1:5]])"
)
_LOOK_UP_SECONDS = 0.05


class _Child(Link):
    """Each has its own memory for weights, since another may be sent newer ones while it reads."""

    def __init__(self, index: int, stop: int, watching: subprocess.Popen[bytes]) -> None:
        self.is_busy, self._watching = False, watching
        self.has_heard_of_a_pause = False
        with ExitStack() as resources:
            self._weights, self._results = (resources.enter_context(SharedArrays.create()) for _ in range(2))
            ours, theirs = map(resources.enter_context, socket.socketpair())
            for end in (ours, theirs):
                end.setblocking(True)  # whatever socket.setdefaulttimeout says
            descriptors = [theirs.fileno(), stop, self._weights.descriptor, self._results.descriptor]
            # In a group of its own, the terminal's Ctrl-C reaches neither it nor the simulators that it starts.
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _PROGRAM, *map(str, descriptors), *map(os.fspath, sys.path)],
                stdin=subprocess.DEVNULL,
                env={**os.environ, **dict.fromkeys(THREAD_VARIABLES, "1"), "ROLLICK_WORKER": str(index)},
                pass_fds=descriptors,
                process_group=0,
            )
            theirs.close()
            self.connection = resources.enter_context(Connection(ours.detach()))
            self._resources = resources.pop_all()
        self._tell_guard(self.process.pid)

    def _tell_guard(self, number: int) -> None:
        assert self._watching.stdin is not None
        with suppress(OSError):
            self._watching.stdin.write(b"%d\n" % number)

    def send(self, request: Request) -> None:
        self.is_busy = True
        with suppress(OSError):  # `receive` reports a worker that has died
            self.connection.send((*request[:-1], self._weights.write(request.weights)))

    def read(self, notices: relay.Notices) -> Message | None:
        try:
            kind, value, layout = self.connection.recv()
        except (EOFError, OSError):
            return self.death()
        if kind == "notice":
            notices.add(value)
            return None
        if kind == "heard":
            self.has_heard_of_a_pause = True
            return None
        self.is_busy = False
        return Message(kind, value, self._results.read(layout))

    def death(self) -> Message:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(guard.GRACE_SECONDS)
        status = self.process.returncode
        how = "closed its connection" if status is None else f"exited with status {status}"
        if status is not None and status < 0:
            name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
            how = f"was killed by {name}"
            if -status == signal.SIGKILL:
                how += ", which the system also sends when memory runs out"
        return Message("death", how)

    def dismiss(self) -> None:
        with suppress(OSError), socket.socket(fileno=os.dup(self.connection.fileno())) as end:
            end.setblocking(True)
            end.shutdown(socket.SHUT_WR)

    def wait_for_exit(self, started: float, notices: relay.Notices) -> None:
        """One that does not finish its request soon is stuck. One that does may need long to close its envs."""

        def seconds_left() -> float:
            return max(started + (guard.GRACE_SECONDS if self.is_busy else CLOSING_SECONDS) - time.monotonic(), 0.0)

        while not self.connection.closed:
            if self.connection.poll(min(seconds_left(), _LOOK_UP_SECONDS)):
                if (message := self.read(notices)) and message.kind == "death":
                    break
            elif not seconds_left() or self.process.poll() is not None:
                break
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds_left())

    def end(self) -> None:
        if self.connection.closed:
            return
        with self._resources:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()  # in case its env has left the group
            self.process.wait()
            self._tell_guard(-self.process.pid)


class ProcessTransport(Transport):
    def __init__(self) -> None:
        if os.name != "posix":
            raise Unshippable("Worker processes need Linux or macOS (on Windows, WSL). Set workers.count=0.")
        self._children: list[_Child] = []
        self.notices, resources = relay.Notices(), ExitStack()
        resources.callback(self.notices.close)
        # It also runs if the pool is forgotten, or is still open when Python exits.
        self._finish = weakref.finalize(self, _end, os.getpid(), self._children, self.notices, resources)
        self._stop_descriptor = resources.enter_context(SharedArrays.create()).descriptor
        os.ftruncate(self._stop_descriptor, 1)
        self._stop = resources.enter_context(mmap.mmap(self._stop_descriptor, 1))
        words = [sys.executable, "-I", "-S", guard.__file__, str(os.getpid())]
        watching = subprocess.Popen(words, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0)
        self._watching = resources.enter_context(watching)
        resources.callback(watching.kill)

    def launch(self, index: int) -> Link:
        try:
            self._children.append(_Child(index, self._stop_descriptor, self._watching))
        except OSError as error:
            raise RunError(f"Cannot start worker {index}: {error}. Lower workers.count.") from None
        return self._children[-1]

    def receive(self, links: Sequence[_Child], seconds: float) -> dict[Link, Message]:
        children, poller = {child.connection.fileno(): child for child in links}, select.poll()
        for descriptor in children:
            poller.register(descriptor, select.POLLIN)
        messages: dict[Link, Message] = {}
        while events := poller.poll(0 if messages else 1000 * seconds):
            for descriptor, _ in events:
                if message := children[descriptor].read(self.notices):
                    messages[children[descriptor]] = message
                    poller.unregister(descriptor)
            seconds = 0
        # A process that one has started may be keeping its connection open.
        silent = (child for child in links if not messages and child.process.poll() is not None)
        return messages or {child: child.death() for child in silent if not child.connection.poll()}

    def pause(self, wanted: bool) -> None:
        self._stop[0] = wanted

    def close(self) -> None:
        if self._finish.alive:
            self.pause(True)
            self._finish()


def _end(owner: int, children: list[_Child], notices: relay.Notices, resources: ExitStack) -> None:
    """Lets the workers close their envs, and then kills what is left of their process groups."""
    if os.getpid() != owner:  # a fork of the driver
        return
    with resources:
        for child in children:
            resources.callback(child.end)
            child.dismiss()
        started = time.monotonic()
        for child in children:
            child.wait_for_exit(started, notices)
    notices.issue_warnings()
