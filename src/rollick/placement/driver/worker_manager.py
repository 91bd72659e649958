"""Sends requests to a run's workers, waits for their replies, and replaces workers that die or hang."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from rollick.base import guard
from rollick.base.arrays import NamedArrays
from rollick.base.errors import InputError, RunError, count_of, warn
from rollick.base.version import __version__
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import forwarding
from rollick.placement.ipc.transport import POLL_SECONDS, Link, Message, Request, Transport

_log = logging.getLogger("rollick")
_CAPACITY_CACHE_SECONDS = 1.0
_FAILED_LAUNCHES_PER_RESTART = 3
STARTING_SECONDS = 600.0  # for a process to start, import and compile, on a machine where many do so at once


@dataclass(eq=False)
class WorkerHandle:
    """What the driver knows of one worker, from its launch to its end."""

    index: int
    link: Link
    stage: Literal["launching", "idle", "building", "ready", "lost"] = "launching"
    is_busy: bool = False
    """Whether it has a request that it has not answered."""
    sent_at: float = 0.0
    timeout: float = math.inf
    consumed: bool = False
    """Whether the driver has used its last segments. The next request tells it so."""
    steps_under_way: int = 0
    weights: dict[str, NamedArrays] = field(default_factory=dict)
    """Those that it was last sent, by policy."""


class WorkerManager:
    take_over: Callable[[WorkerHandle], None] | None = None
    """Asks a replacement to build the envs of its index. Until this is set, the loss of a worker ends the run."""

    def __init__(self, transport: Transport, config: WorkersConfig) -> None:
        self._transport = transport
        self._config = config
        self.workers: list[WorkerHandle] = []
        self.spares: list[WorkerHandle] = []
        """Workers that were launched because the cluster has grown, and have no envs yet."""
        self.names: dict[int, str] = {}
        self.restarts = Counter[int]()
        self._failed_launches = Counter[int]()
        self._failure: str | None = None
        self._capacity = math.inf
        self._capacity_expires = -math.inf
        self._all_lost_at = math.inf

    def _launch(self, index: int) -> WorkerHandle:
        worker = WorkerHandle(index, self._transport.launch(index))
        self.send(worker, "version")
        return worker

    def start_workers(self, count: int) -> None:
        """Waits until `count` workers have started. A cluster that is too small has `workers.wait_seconds` to grow."""
        self.workers = [self._launch(index) for index in range(count)]
        started = time.monotonic()
        if self.capacity() < count:
            _log.info("%s Waiting %g s for more nodes.", self._transport.shortage(count), self._config.wait_seconds)
        while launching := [worker for worker in self.workers if worker.stage == "launching"]:
            self.poll()
            waited = time.monotonic() - started
            if waited > self._config.wait_seconds and self.capacity() < count:
                raise InputError(
                    f"{self._transport.shortage(count)} Lower workers.count, workers.cpus or workers.gpus, or add "
                    "nodes; workers.wait_seconds gives them longer to come."
                )
            if waited > self._config.wait_seconds + STARTING_SECONDS:
                raise RunError(f"{count_of(len(launching), 'worker')} of {count} did not start in {waited:.0f} s.")
        for worker in self.workers:
            worker.stage = "ready"

    def capacity(self) -> float:
        """The transport's, cached for a moment, since asking Ray is slow."""
        if time.monotonic() > self._capacity_expires:
            self._capacity = self._transport.capacity()
            self._capacity_expires = time.monotonic() + _CAPACITY_CACHE_SECONDS
        return self._capacity

    def start_spares(self, max_workers: int) -> None:
        present = len(self.workers) + len(self.spares)
        self.spares += [self._launch(index) for index in range(present, int(min(max_workers, self.capacity())))]

    @property
    def has_spares(self) -> bool:
        """Whether some spares have started, and no other is about to."""
        waits = [time.monotonic() - spare.sent_at for spare in self.spares if spare.is_busy]
        started = len(self.spares) - len(waits)
        is_full = len(self.workers) + started >= self.capacity()  # a dead node counts until Ray notices its death
        return started > 0 and (is_full or min(waits, default=math.inf) >= self._config.wait_seconds)

    def promote_spares(self) -> None:
        for spare in [spare for spare in self.spares if spare.stage == "idle"]:
            self.spares.remove(spare)
            spare.index = len(self.workers)
            spare.stage = "ready"
            self.workers.append(spare)

    @property
    def ready(self) -> list[WorkerHandle]:
        return [worker for worker in self.workers if worker.stage == "ready"]

    def send(
        self,
        worker: WorkerHandle,
        method: str,
        *arguments: Any,
        steps: float = math.inf,
        extra_seconds: float = 0.0,
        weights: Mapping[str, NamedArrays] = {},
    ) -> None:
        """The worker counts as hung after `workers.timeout_seconds` for each of `steps`, and `extra_seconds` more."""
        if self._failure or worker.is_busy:
            raise RunError(self._failure or "The workers are still busy with a request that was given up.")
        changed = {name: arrays for name, arrays in weights.items() if worker.weights.get(name) is not arrays}
        worker.link.send(Request(method, arguments, worker.consumed, changed))
        worker.is_busy = True
        worker.sent_at = time.monotonic()
        worker.timeout = (self._config.timeout_seconds or math.inf) * steps + extra_seconds
        worker.consumed = False
        worker.weights |= changed

    def call_all(self, method: str, arguments_at: Callable[[int], tuple[Any, ...]]) -> list[Any]:
        """Calls each ready worker with the arguments for its index, with no time limit."""
        for worker in self.ready:
            self.send(worker, method, *arguments_at(worker.index))
        return self.gather()

    def poll(self) -> dict[WorkerHandle, Message]:
        """Waits a moment for replies of the ready workers. It also handles launches, deaths, timeouts and errors."""
        if self._failure:
            raise RunError(self._failure)
        busy = {worker.link: worker for worker in (*self.workers, *self.spares) if worker.is_busy}
        messages = self._transport.receive(list(busy), POLL_SECONDS)
        now = time.monotonic()
        replies = {}
        errors = {}
        for link, worker in busy.items():
            if worker.stage == "lost":
                continue
            if (message := messages.get(link)) is None:
                if (silence := now - worker.sent_at) > worker.timeout:
                    self._replace(worker, f"gave no sign of life for {silence:.0f} s (see workers.timeout_seconds)")
                continue
            worker.is_busy = False
            if message.kind == "death":
                self._replace(worker, message.value)
            elif message.kind == "error" and worker.stage == "building":
                self._replace(worker, f"could not start:\n{message.value['text']}")
            elif message.kind == "error":
                errors[worker.index] = message.value
            elif worker.stage == "ready":
                replies[worker] = message
            else:
                self._advance_launch(worker, message.value)
        if errors:
            raise self._first_error(errors)
        self._transport.notices.issue_warnings()
        self._give_up_if_no_worker_comes()
        return replies

    def _advance_launch(self, worker: WorkerHandle, reply: Any) -> None:
        if worker.stage == "building":
            worker.stage = "ready"
            _log.info("%s has been replaced.", self._name_of(worker.index))
        elif reply != __version__:
            raise InputError(f"A node has Rollick {reply}, and this is {__version__}. Install the same on every node.")
        elif self.take_over and worker in self.workers:
            worker.stage = "building"
            self.take_over(worker)
        else:
            worker.stage = "idle"

    def _name_of(self, index: int) -> str:
        return self.names.get(index, f"Worker {index}")

    def _first_error(self, errors: dict[int, Any]) -> Exception:
        """That of the lowest index. The other workers get time to fail too, so the same fault gives the same error."""
        self._transport.pause(True)
        deadline = time.monotonic() + guard.GRACE_SECONDS
        busy = {worker.link: worker for worker in self.ready if worker.is_busy}
        while busy and time.monotonic() < deadline:
            for link, message in self._transport.receive(list(busy), POLL_SECONDS).items():
                worker = busy.pop(link)
                worker.is_busy = False
                if message.kind == "error":
                    errors[worker.index] = message.value
        self._transport.pause(False)
        return forwarding.rebuild_error(errors[min(errors)], self._name_of(min(errors)))

    def _replace(self, worker: WorkerHandle, cause: str) -> None:
        never_ran = worker.stage == "launching"
        worker.link.end()
        worker.stage = "lost"
        worker.is_busy = False
        if worker in self.spares:
            self.spares.remove(worker)
            return
        index = worker.index
        # Until Ray notices that a node is dead, it may place a replacement there. That does not count as a restart.
        if never_ran and self._failed_launches[index] < _FAILED_LAUNCHES_PER_RESTART * self.restarts[index]:
            self._failed_launches[index] += 1
            self.workers[index] = self._launch(index)
            return
        loss = f"{self._name_of(index)} {cause}" + ("\n" if "\n" in cause else ". ")
        limit = self._config.restarts if self.take_over else 0
        if self.restarts[index] >= limit:
            spent = f"It was replaced {count_of(limit, 'time')} before, which is all that workers.restarts allows."
            self._give_up(loss + spent if limit else loss.rstrip())
        self.restarts[index] += 1
        for spare in list(self.spares):
            self._replace(spare, "could take the only room for a replacement")
        self.workers[index] = self._launch(index)
        warn(f"{loss}Its unfinished episodes are lost, and another is started ({self.restarts[index]} of {limit}).")

    def _give_up_if_no_worker_comes(self) -> None:
        if not self.take_over or any(worker.stage != "launching" for worker in self.workers):
            self._all_lost_at = math.inf
            return
        self._all_lost_at = min(self._all_lost_at, time.monotonic())
        waited = time.monotonic() - self._all_lost_at
        if waited > self._config.wait_seconds + (STARTING_SECONDS if self.capacity() >= 1 else 0):
            self._give_up(
                f"Every worker is lost, and no node has taken one in {waited:.0f} s (see workers.wait_seconds)."
            )

    def gather(self) -> list[Any]:
        """The replies of all ready workers that are busy, by index. A worker that is lost meanwhile is left out."""
        replies: dict[WorkerHandle, Message] = {}
        while any(worker.is_busy for worker in self.ready):
            replies |= self.poll()
        return [replies[worker].value for worker in self.workers if worker in replies]

    def wait_for_replacements(self) -> None:
        """For all that are building their envs, and for those that are launching if there is room for them."""
        while True:
            stages = {worker.stage for worker in self.workers}
            if "building" not in stages and not ("launching" in stages and self.capacity() >= len(self.workers)):
                return
            self.poll()

    def pause(self) -> None:
        """Stops the workers that are stepping envs. They keep what they have collected, even a full segment."""
        if any(worker.is_busy for worker in self.ready) and not self._failure:
            self._transport.pause(True)
            self.gather()
            self._transport.pause(False)

    def _give_up(self, failure: str) -> NoReturn:
        self._failure = failure
        self._transport.close()
        raise RunError(failure)
