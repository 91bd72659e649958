"""The loop that runs a sweep's tasks on reused workers, and its pool of local processes."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rollick.base.machine import usable_cores
from rollick.placement.ipc import shipping
from rollick.placement.ipc.transport import Link, Message, Request, Transport

TICK_SECONDS = 0.1
_NOTICE_PAUSE_SECONDS = 15.0
"""A worker has this long to notice an interrupt, and is then killed."""


class Resources(NamedTuple):
    cpus: float
    gpus: float = 0.0


class Task(NamedTuple):
    """A worker calls the payload's content with the task, and with a function that says whether to pause."""

    work: Any
    folder: Path
    """The only folder of the sweep that the task reads and writes."""
    resources: Resources
    worker_resources: tuple[Resources, ...] = ()
    """On Ray, those of each rollout worker that the task will start."""
    can_pause: bool = True
    """If not, an interrupt kills its worker."""


class TrialQueue(Protocol):
    """The source of tasks. The sweep is over when none is running and `next_task` returns None."""

    is_interrupted: Callable[[], bool]

    def next_task(self) -> Task | None: ...

    def on_result(self, task: Task, result: Message) -> None: ...

    def tick(self) -> None:
        """Called several times a second."""


class TrialPool(ABC):
    """Runs at most `max_running` tasks at once, or as many as fit. A subclass finds the workers.

    It takes a task from the queue as late as it can, since a search chooses better with more results.
    """

    def __init__(self, transport: Transport, max_running: int | None) -> None:
        self._transport = transport
        self._max_running = max_running
        self._waiting: Task | None = None
        self._running: dict[Any, Task] = {}
        self._idle_since: dict[Link, float] = {}
        self._has_payload: set[Link] = set()

    def run(self, queue: TrialQueue, payload: shipping.Payload) -> None:
        packed = self._transport.pack(payload)
        interrupted_at = math.inf
        while True:
            self._start_tasks(queue, packed)
            if queue.is_interrupted():
                interrupted_at = min(interrupted_at, time.monotonic())
                self._interrupt(is_overdue=time.monotonic() > interrupted_at + _NOTICE_PAUSE_SECONDS)
            if not self._running and not self._waiting:
                return
            for link, result in self._receive().items():
                is_reusable = False
                if result.kind == "reply":
                    value, is_reusable = result.value
                    result = result._replace(value=value)
                if is_reusable:
                    self._has_payload.add(link)
                    self._idle_since[link] = time.monotonic()
                else:
                    self._discard(link)
                queue.on_result(self._running.pop(link), result)
            self._transport.notices.issue_warnings()
            queue.tick()

    def _start_tasks(self, queue: TrialQueue, packed: Any) -> None:
        while not queue.is_interrupted() and len(self._running) != self._max_running and not self._is_full():
            self._waiting = self._waiting or queue.next_task()
            if self._waiting is None or (link := self._worker_for(self._waiting)) is None:
                return
            link.send(Request("run_task", (None if link in self._has_payload else packed, self._waiting)))
            self._running[link] = self._waiting
            self._waiting = None

    def _interrupt(self, *, is_overdue: bool) -> None:
        self._waiting = None
        self._pause()
        for link, task in list(self._running.items()):
            if not task.can_pause or (is_overdue and self._is_unresponsive(link)):
                self._discard(link)
                del self._running[link]

    def _receive(self) -> dict[Link, Message]:
        return self._transport.receive(list(self._running), TICK_SECONDS)

    def _is_full(self) -> bool:
        """Whether it is already clear that no task could start."""
        return False

    @abstractmethod
    def _worker_for(self, task: Task) -> Link | None:
        """An idle worker or a new one. None if the task must wait for resources."""

    def _pause(self) -> None:
        """Asks the running tasks to save and return."""
        self._transport.pause(True)

    @abstractmethod
    def _is_unresponsive(self, link: Any) -> bool:
        """Whether the worker cannot have noticed `_pause`."""

    def _discard(self, link: Link) -> None:
        """Kills the worker, and frees what it held."""
        link.end()


class ProcessPool(TrialPool):
    """Processes on this machine. Without `max_running`, the tasks' CPUs add up to at most the usable cores."""

    def _fits(self, cpus: float) -> bool:
        if self._max_running or not self._running:
            return True
        return cpus <= usable_cores() - sum(task.resources.cpus for task in self._running.values())

    def _is_full(self) -> bool:
        return not self._fits(0.01)

    def _worker_for(self, task: Task) -> Link | None:
        if not self._fits(task.resources.cpus):
            return None
        if self._idle_since:
            return self._idle_since.popitem()[0]
        free_indices = set(range(len(self._running) + 1)) - {link.index for link in self._running}
        return self._transport.launch(min(free_indices))

    def _is_unresponsive(self, link: Any) -> bool:
        """Such a process is stuck in C code that holds the interpreter lock."""
        return not link.has_seen_pause
