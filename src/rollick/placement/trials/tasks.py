"""Whole tasks, such as a sweep's trials, and doing them in reused processes of this machine."""

import math
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from rollick.base.machine import usable_cores
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.ipc import shipping
from rollick.placement.ipc.transport import Link, Message, Request

_TICK_SECONDS = 0.1
_HEARING_SECONDS = 15.0
"""A task that has not heard of an interrupt by then is stuck in C code that holds the interpreter lock."""


class Resources(NamedTuple):
    cpus: float
    gpus: float = 0.0


class Task(NamedTuple):
    """A worker calls the cargo's content with the task, and with a function that says whether to pause."""

    work: Any
    folder: Path
    """All that it reads and writes of the sweep."""
    needs: Resources
    helpers: tuple[Resources, ...] = ()
    """On Ray, the actors that it will start."""
    can_pause: bool = True
    """If not, an interrupt ends its worker."""


class TrialQueue(Protocol):
    """Says what there is to do. It is all done when nothing is running and `take` has nothing."""

    def take(self) -> Task | None: ...

    def settle(self, task: Task, answer: Message) -> None: ...

    def tick(self) -> None:
        """Called several times a second."""

    def is_interrupted(self) -> bool: ...


def run_in_processes(docket: TrialQueue, payload: shipping.Payload, most: int | None) -> None:
    """`most` at once, or else as many as the cores have room for."""
    parcel, cores = shipping.pack(payload), usable_cores()
    running: dict[Any, Task] = {}
    idle: list[Link] = []
    places: dict[Link, int] = {}
    equipped: set[Link] = set()  # one that has only failed may have failed to unpack the parcel
    waiting = None
    interrupted_at = math.inf
    with closing(ProcessTransport()) as pool:
        while True:
            while not docket.is_interrupted() and len(running) < (most or math.inf):
                free = cores - sum(task.needs.cpus for task in running.values())
                if running and not most and free < (waiting.needs.cpus if waiting else 0.01):
                    break
                if waiting is None:
                    if (waiting := docket.take()) is None:
                        break
                    continue
                if not idle:
                    place = min(set(range(len(places) + 1)) - set(places.values()))
                    idle.append(pool.launch(place))
                    places[idle[0]] = place
                idle[-1].send(Request("run_task", (None if idle[-1] in equipped else parcel, waiting)))
                running[idle.pop()], waiting = waiting, None
            if docket.is_interrupted():
                pool.pause(True)
                interrupted_at = min(interrupted_at, time.monotonic())
                is_late = time.monotonic() > interrupted_at + _HEARING_SECONDS
                for link, task in list(running.items()):
                    if not task.can_pause or (is_late and not link.has_heard_of_a_pause):
                        link.end()
                        del running[link]
            if not running:
                return
            for link, answer in pool.receive(list(running), _TICK_SECONDS).items():
                if answer.kind == "death":
                    link.end()
                    del places[link]
                else:
                    idle.append(link)
                    equipped |= {link} if answer.kind == "reply" else set()
                docket.settle(running.pop(link), answer)
            pool.notices.issue_warnings()
            docket.tick()
