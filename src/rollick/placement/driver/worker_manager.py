"""Keeps a run's workers going: who has been asked what, and replacing those that die or hang."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn

from rollick.base import guard
from rollick.base.arrays import NamedArrays
from rollick.base.errors import InputError, RunError, count_of, warn
from rollick.base.version import __version__
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import relay
from rollick.placement.ipc.transport import Link, Message, Request, Transport

_LOOK_UP_SECONDS = 0.05
_COUNTING_ROOM_SECONDS = 1.0
_FALSE_STARTS = 3  # for each restart
_STARTING_SECONDS = 600.0  # for a process to start, import and compile, on a machine where many do so at once


@dataclass(eq=False)
class WorkerHandle:
    """One worker, from its launch to its end."""

    index: int
    link: Link
    stage: Literal["launching", "idle", "building", "ready", "lost"] = "launching"
    asked_at: float | None = None
    """While it owes an answer."""
    limit: float = math.inf
    taken: bool = False
    weights: dict[str, NamedArrays] = field(default_factory=dict)
    """Those that it was last sent."""


class WorkerManager:
    """Until `take_over` is set, the loss of a worker ends the run."""

    take_over: Callable[[WorkerHandle], None] | None = None
    """Asks a new worker to do the work of its index."""

    def __init__(self, pool: Transport, config: WorkersConfig) -> None:
        self._pool, self._config = pool, config
        self.hands: list[WorkerHandle] = []
        self.spares: list[WorkerHandle] = []
        """Launched for room that has appeared, and not yet given envs."""
        self.names: dict[int, str] = {}
        self.restarts: dict[int, int] = {}
        self._false_starts: dict[int, int] = {}
        self._ending: str | None = None
        self._counted_at, self._room, self._none_ready_since = -math.inf, math.inf, math.inf

    def _launch(self, index: int) -> WorkerHandle:
        hand = WorkerHandle(index, self._pool.launch(index))
        self.ask(hand, "hello")
        return hand

    def start_workers(self, count: int) -> None:
        """Waits until so many have started. A cluster that lacks the room has `workers.wait_seconds` to grow."""
        self.hands = [self._launch(index) for index in range(count)]
        started = time.monotonic()
        if self.room() < count:
            message = f"{self._pool.shortage(count)} Waiting {self._config.wait_seconds:g} s for more nodes."
            logging.getLogger("rollick").info("%s", message)
        while launching := [hand for hand in self.hands if hand.stage == "launching"]:
            self.replies()
            waited = time.monotonic() - started
            if waited > self._config.wait_seconds and self.room() < count:
                raise InputError(
                    f"{self._pool.shortage(count)} Lower workers.count, workers.cpus or workers.gpus, or add nodes; "
                    "workers.wait_seconds gives them longer to come."
                )
            if waited > self._config.wait_seconds + _STARTING_SECONDS:
                raise RunError(f"{count_of(len(launching), 'worker')} of {count} did not start in {waited:.0f} s.")
        for hand in self.hands:
            hand.stage = "ready"

    def room(self) -> float:
        if (now := time.monotonic()) > self._counted_at + _COUNTING_ROOM_SECONDS:
            self._counted_at, self._room = now, self._pool.room()
        return self._room

    def start_spares(self, most: int) -> None:
        """For any room that the cluster has gained, up to `most` workers in all."""
        present = len(self.hands) + len(self.spares)
        self.spares += [self._launch(index) for index in range(present, int(min(most, self.room())))]

    @property
    def has_spares(self) -> bool:
        """Whether some have started, and no other is about to."""
        waits = [time.monotonic() - hand.asked_at for hand in self.spares if hand.asked_at is not None]
        started = len(self.spares) - len(waits)
        is_full = len(self.hands) + started >= self.room()  # a dead node counts as room until Ray misses it
        return started > 0 and (is_full or min(waits, default=math.inf) >= self._config.wait_seconds)

    def promote_spares(self) -> None:
        for hand in [hand for hand in self.spares if hand.stage == "idle"]:
            self.spares.remove(hand)
            hand.index, hand.stage = len(self.hands), "ready"
            self.hands.append(hand)

    @property
    def ready(self) -> list[WorkerHandle]:
        return [hand for hand in self.hands if hand.stage == "ready"]

    def ask(
        self,
        hand: WorkerHandle,
        name: str,
        *arguments: Any,
        steps: float = math.inf,
        extra_seconds: float = 0.0,
        weights: Mapping[str, NamedArrays] | None = None,
    ) -> None:
        """It counts as hung after `workers.timeout_seconds` for each of `steps`, and `extra_seconds` more."""
        if self._ending:
            raise RunError(self._ending)
        if hand.asked_at is not None:
            raise RunError("The workers are still busy with a request that was given up.")
        changed = {policy: own for policy, own in (weights or {}).items() if hand.weights.get(policy) is not own}
        hand.link.send(Request(name, arguments, hand.taken, changed))
        hand.asked_at, hand.limit = time.monotonic(), (self._config.timeout_seconds or math.inf) * steps + extra_seconds
        hand.taken, hand.weights = False, hand.weights | changed

    def ask_to_take_over(self, hand: WorkerHandle, *arguments: Any, envs: int) -> None:
        hand.taken, hand.weights = False, {}
        self.ask(hand, "take_over", *arguments, steps=envs, extra_seconds=_STARTING_SECONDS)

    def replies(self) -> dict[WorkerHandle, Message]:
        """Waits a moment for those of the ready workers. All else that happens meanwhile is dealt with here."""
        if self._ending:
            raise RunError(self._ending)
        asked = {hand.link: hand for hand in (*self.hands, *self.spares) if hand.asked_at is not None}
        messages = self._pool.receive(list(asked), _LOOK_UP_SECONDS)
        replies, errors, now = {}, {}, time.monotonic()
        for link, hand in asked.items():
            if hand.stage == "lost":
                continue
            if (message := messages.get(link)) is None:
                if hand.asked_at is not None and now > hand.asked_at + hand.limit:
                    self._replace(
                        hand, f"gave no sign of life for {now - hand.asked_at:.0f} s (see workers.timeout_seconds)"
                    )
                continue
            hand.asked_at = None
            if message.kind == "death":
                self._replace(hand, message.value)
            elif message.kind == "error" and hand.stage == "building":
                self._replace(hand, f"could not start:\n{message.value['text']}")
            elif message.kind == "error":
                errors[hand.index] = message.value
            elif hand.stage == "ready":
                replies[hand] = message
            else:
                self._advance(hand, message.value)
        if errors:
            raise self._first_of(errors)
        self._pool.notices.issue_warnings()
        self._check_that_one_can_come()
        return replies

    def _advance(self, hand: WorkerHandle, reply: Any) -> None:
        if hand.stage == "building":
            hand.stage = "ready"
            logging.getLogger("rollick").info("%s has been replaced.", self._name_of(hand.index))
        elif reply != __version__:
            raise InputError(f"A node has Rollick {reply}, and this is {__version__}. Install the same on every node.")
        elif self.take_over and hand in self.hands:
            hand.stage = "building"
            self.take_over(hand)
        else:
            hand.stage = "idle"

    def _name_of(self, index: int) -> str:
        return self.names.get(index, f"Worker {index}")

    def _first_of(self, errors: dict[int, Any]) -> Exception:
        """The others get some time to stop, so that the same fault gives the same error."""
        self._pool.pause(True)
        deadline = time.monotonic() + guard.GRACE_SECONDS
        while time.monotonic() < deadline and (
            asked := {hand.link: hand for hand in self.ready if hand.asked_at is not None}
        ):
            for link, message in self._pool.receive(list(asked), _LOOK_UP_SECONDS).items():
                asked[link].asked_at = None
                errors |= {asked[link].index: message.value} if message.kind == "error" else {}
        self._pool.pause(False)
        return relay.rebuild_error(errors[min(errors)], self._name_of(min(errors)))

    def _replace(self, hand: WorkerHandle, how: str) -> None:
        hand.link.end()
        never_ran, hand.stage, hand.asked_at = hand.stage == "launching", "lost", None
        if hand in self.spares:
            self.spares.remove(hand)
            return
        index, most = hand.index, self._config.restarts
        # Until Ray misses a dead node it may place a replacement there, which is no new loss.
        if never_ran and self.take_over and self._false_starts.get(index, 0) < _FALSE_STARTS * self.restarts[index]:
            self._false_starts[index] = self._false_starts.get(index, 0) + 1
            self.hands[index] = self._launch(index)
            return
        loss = f"{self._name_of(index)} {how}" + ("\n" if "\n" in how else ". ")
        if not self.take_over or self.restarts.get(index, 0) >= most:
            spent = f"It was replaced {count_of(most, 'time')} before, which is all that workers.restarts allows."
            self._give_up((loss + spent * bool(most and self.take_over)).rstrip())
        self.restarts[index] = self.restarts.get(index, 0) + 1
        for spare in list(self.spares):
            self._replace(spare, "could take the only room for a replacement")
        self.hands[index] = self._launch(index)
        warn(f"{loss}Its unfinished episodes are lost, and another is started ({self.restarts[index]} of {most}).")

    def _check_that_one_can_come(self) -> None:
        if not self.take_over or any(hand.stage != "launching" for hand in self.hands):
            self._none_ready_since = math.inf
            return
        self._none_ready_since = min(self._none_ready_since, now := time.monotonic())
        waited = now - self._none_ready_since
        if waited > self._config.wait_seconds + _STARTING_SECONDS * (self.room() >= 1):
            self._give_up(
                f"Every worker is lost, and no node has taken one in {waited:.0f} s (see workers.wait_seconds)."
            )

    def gather(self) -> dict[WorkerHandle, Any]:
        """Waits for every ready worker that owes an answer. One that is lost meanwhile is left out."""
        replies: dict[WorkerHandle, Message] = {}
        while any(hand.asked_at is not None for hand in self.ready):
            replies |= self.replies()
        return {hand: replies[hand].value for hand in self.hands if hand in replies}

    def settle(self) -> None:
        """Stops those that are playing. They keep their rows, a full segment too."""
        if any(hand.asked_at is not None for hand in self.ready) and not self._ending:
            self._pool.pause(True)
            self.gather()
            self._pool.pause(False)

    def _give_up(self, ending: str) -> NoReturn:
        self._ending = ending
        self._pool.close()
        raise RunError(ending)
