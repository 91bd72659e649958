"""Collectors in workers, each with a share of the envs."""

import dataclasses
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import NamedArrays, State
from rollick.base.errors import InputError, warn
from rollick.base.seeds import derive_seed, env_seeds
from rollick.collect.collector import Collected
from rollick.collect.episodes import Finished, concatenated
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.config import refuse_unless_legacy
from rollick.envs.env import Resumed
from rollick.envs.patches import Fingerprint
from rollick.placement.config import WorkersConfig
from rollick.placement.driver import regroup
from rollick.placement.driver.placement import Placement
from rollick.placement.driver.worker_manager import WorkerHandle, WorkerManager
from rollick.placement.ipc import shares
from rollick.placement.ipc.job import EnvFacts, Job
from rollick.placement.ipc.transport import Transport
from rollick.placement.worker.measure import EnvSpeed
from rollick.policies.policy import Policy
from rollick.runs import trees

_TURN_SECONDS_WITHOUT_LIMIT = 3600.0


class Outline(NamedTuple):
    """What the workers know after making one env each. The sizes are sums over those on this machine."""

    spaces: Spaces
    columns: int
    env_bytes: int
    process_bytes: int


class Workers(Placement):
    """It starts in steps, so that the driver can check the memory and build its learner meanwhile.

    They are `outline`, `proceed`, `envs` and `make_collectors`.
    """

    def __init__(self, job: Job, parcel: object, pool: Transport, config: WorkersConfig, count: int) -> None:
        self._job, self._parcel, self._crew = job, parcel, WorkerManager(pool, config)
        self._asked_for = self._counts = shares.divide(job.env.count, count)
        """The two differ where a factory returns a vector env."""
        self._may_grow = config.backend == "ray" and config.count == "auto"
        self._turn_seconds = min(pool.longest_turn_seconds, (config.timeout_seconds or _TURN_SECONDS_WITHOUT_LIMIT) / 4)
        self._shapes: dict[str, SegmentShape] = {}
        self._policies: Mapping[str, Policy] = {}
        self._weights: dict[str, NamedArrays] = {}
        self._chances: Sequence[float] = ()
        self._seed, self._first_count = 0, count
        self._is_asynchronous = self._has_warned_of_weights = False

    @property
    def count(self) -> int:
        return len(self._counts)

    def outline(self) -> Outline:
        self._crew.start_workers(self.count)
        for hand in self._crew.hands:
            self._crew.ask(hand, "begin", self._parcel, hand.index, self._asked_for)
        found = list(self._crew.gather().values())
        sizes = (sum(own[name] for own in found) for name in Outline._fields[1:])
        return Outline(self._common_spaces(found), *sizes)

    def proceed(self) -> None:
        """Lets the workers make the rest of their envs, and their policies."""
        for hand in self._crew.hands:
            self._crew.ask(hand, "proceed")

    def envs(self) -> EnvFacts:
        found = list(self._crew.gather().values())
        agents = found[0]["agents"]
        if any(own["agents"] != agents for own in found):
            raise InputError(f"{self._job.env.id} has different agents in different workers.")
        self._set_counts([own["count"] for own in found])
        total = sum(self._counts)
        spaces = tuple(
            self._common_spaces([{"spaces": own["spaces"][at]} for own in found]) for at in range(len(agents))
        )
        return EnvFacts(spaces, total, total * len(agents), agents, found[0]["backend"])

    def _set_counts(self, counts: list[int]) -> None:
        self._counts, self._spans = counts, shares.spans(counts)
        for index, span in enumerate(self._spans):
            envs = f"env {span.start}" if span.stop - span.start == 1 else f"envs {span.start} to {span.stop - 1}"
            self._crew.names[index] = f"Worker {index} ({envs})"

    def _common_spaces(self, found: Sequence[State]) -> Spaces:
        first, *others = (Spaces.from_description(own["spaces"]) for own in found)
        if not all(map(first.fits, others)):
            raise InputError(f"{self._job.env.id} returned envs with different spaces; every copy must have the same.")
        return first

    def first_missing_patch(self, fingerprints: dict[str, Fingerprint]) -> str | None:
        """A name in an env's module that the first worker does not have as these fingerprints do."""
        self._crew.ask(hand := self._crew.hands[0], "first_missing_patch", fingerprints)
        name: str | None = self._crew.gather()[hand]
        return name

    def measure(self) -> EnvSpeed | None:
        """The first worker's `measure`. Its envs are then of no use for a seeded run."""
        self._crew.ask(hand := self._crew.hands[0], "measure")
        speed = self._crew.gather()[hand]
        return EnvSpeed(**speed) if speed else None

    def make_collectors(self, shapes: Mapping[str, SegmentShape], *, asynchronous: bool) -> None:
        self._shapes, self._is_asynchronous = dict(shapes), asynchronous
        self._plain_shapes = {name: dataclasses.astuple(shape) for name, shape in shapes.items()}
        for hand in self._crew.hands:
            self._crew.ask(hand, "make_collector", self._plain_shapes, self._spans[hand.index].start)
        self._crew.gather()
        self._crew.take_over = self._take_over

    def _seeds(self, seed: int, hand: WorkerHandle) -> list[int]:
        return env_seeds(seed, sum(self._counts), "training")[self._spans[hand.index]]

    def _take_over(self, hand: WorkerHandle) -> None:
        seed = derive_seed(self._seed, "replaced", self.count, self._crew.restarts.get(hand.index, 0))
        work = self._asked_for, self._plain_shapes, self._spans[hand.index].start, self._seeds(seed, hand)
        self._crew.ask_to_take_over(hand, self._parcel, hand.index, *work, envs=self._counts[hand.index])

    def start(self, seed: int) -> None:
        self._seed = seed
        self._crew.settle()
        for hand in self._crew.ready:
            self._crew.ask(hand, "start", self._seeds(seed, hand), steps=self._counts[hand.index])
        self._crew.gather()

    def _publish(self, policies: Mapping[str, Policy]) -> None:
        """Compared, since a normaliser's warm-up changes the weights and not their version."""
        self._policies = policies
        for name, policy in policies.items():
            weights = policy.weights()
            if name not in self._weights or not _are_equal(weights, self._weights[name]):
                self._weights[name] = {key: np.array(array) for key, array in weights.items()}  # a user's may be views
            if policy.version and not weights and not self._has_warned_of_weights:
                self._has_warned_of_weights = True
                refuse_unless_legacy(
                    f"{type(policy).__name__}.weights() is empty, so what it learns does not reach the workers. Define "
                    "weights() and load_weights(), or set workers.count=0.",
                    legacy=self._job.env.legacy,
                )

    def _ask_to_play(self, hand: WorkerHandle, name: str, what: object, steps: int = 1) -> None:
        def exploration(policy: Policy) -> float:
            return policy.exploration_in(hand.index, self.count) if name == "collect" else policy.exploration

        stamps = {own: (policy.version, exploration(policy)) for own, policy in self._policies.items()}
        turn = self._turn_seconds
        self._crew.ask(hand, name, stamps, turn, what, steps=steps, extra_seconds=turn, weights=self._weights)

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        if self._may_grow:
            self._grow()
        self._publish(policies)
        self._chances = chances
        self._set_collecting(done={})

    def _set_collecting(self, done: Mapping[WorkerHandle, object]) -> None:
        for hand in self._crew.ready:
            if hand.asked_at is None and hand not in done:
                self._ask_to_play(hand, "collect", self._chances)

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        if self._is_asynchronous:
            return self._take_the_first(interrupted)
        done: dict[WorkerHandle, Collected] = {}
        while not done or any(hand not in done for hand in self._crew.ready):
            if interrupted():  # those that did finish keep their segments too
                self._crew.settle()
                return []
            self._set_collecting(done)
            done |= self._arrivals()
        for hand in done:
            hand.taken = True
        return [shares.join([done.get(hand) for hand in self._crew.hands], self._counts)]

    def _take_the_first(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """As many segments as there are workers, from whichever are quickest. Each goes straight on to its next."""
        taken: list[Collected] = []
        while len(taken) < max(len(self._crew.ready), 1) and not interrupted():
            for hand, collected in self._arrivals().items():
                taken.append(shares.placed(collected, self._spans[hand.index]))
                hand.taken = True
            self._set_collecting(done={})
        return taken

    def _arrivals(self) -> dict[WorkerHandle, Collected]:
        replies = ((hand, reply) for hand, reply in self._crew.replies().items() if reply.value is not None)
        return {hand: shares.from_arrays(reply.arrays, reply.value, self._shapes) for hand, reply in replies}

    def examine(self, policies: Mapping[str, Policy], interrupted: Callable[[], bool]) -> Finished | None:
        """Each worker takes the next round of episodes when it is free. A lost worker's are played again."""
        exam = self._job.exam
        assert exam is not None
        self._crew.settle()
        self._publish(policies)
        size, numbers = exam.envs_in_each(self.count), list(range(exam.episodes))
        rounds, results = deque(numbers[first : first + size] for first in numbers[::size]), []
        playing: dict[WorkerHandle, list[int]] = {}
        while rounds or playing:
            if interrupted():
                self._crew.settle()
                return None
            for hand in self._crew.ready:
                if hand not in playing and rounds:
                    playing[hand] = rounds.popleft()
                    self._ask_to_play(hand, "examine", playing[hand], steps=2 * size)  # it may have envs to make
                elif hand in playing and hand.asked_at is None:
                    self._ask_to_play(hand, "examine", None, steps=size)
            for hand, reply in self._crew.replies().items():
                if reply.value is not None:
                    results.append(Finished(**reply.value))
                    del playing[hand]
            rounds.extend(playing.pop(hand) for hand in list(playing) if hand.stage == "lost")
        return concatenated(results, "env_index")

    def _grow(self) -> None:
        """Deals the envs out again, once workers have started on nodes that joined."""
        crew = self._crew
        if len(crew.ready) < self.count or self._counts != self._asked_for:
            return
        crew.start_spares(sum(self._counts))
        if not crew.has_spares:
            return
        crew.settle()
        state = self._try_to_save()
        if len(crew.ready) < self.count:
            return
        crew.promote_spares()
        self._asked_for = shares.divide(sum(self._counts), len(crew.hands))
        self._set_counts(self._asked_for)
        logging.getLogger("rollick").info("The cluster has grown, so the envs are dealt out to %d workers.", self.count)
        for hand in crew.hands:
            self._take_over(hand)
        crew.gather()
        self.load_state_dict(state, derive_seed(self._seed, "grown", self.count))

    def _try_to_save(self) -> State:
        try:
            return self.state_dict()
        except Exception as error:  # a fault in an env's state_dict costs only the episodes
            warn(f"The envs' state cannot be saved, so new episodes start: {error}")
            return {"collectors": None}

    def settle(self) -> None:
        self._crew.settle()

    def metrics(self) -> dict[str, float]:
        restarts = sum(self._crew.restarts.values())
        if not restarts and self.count == self._first_count:
            return {}
        return {"workers/running": len(self._crew.ready), "workers/restarts": restarts}

    def state_dict(self) -> State:
        """While a worker is missing there is none, so a resume starts new episodes."""
        self._crew.settle()
        for hand in self._crew.ready if len(self._crew.ready) == self.count else ():
            self._crew.ask(hand, "save_state", steps=self._counts[hand.index])
        states = [trees.unpack(packed) for packed in self._crew.gather().values()]
        return {"collectors": states if len(states) == self.count else None}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        self._seed, outcomes = fresh_seed, list[Resumed]()
        if states := regroup.for_counts(state["collectors"], self._counts):
            for hand in self._crew.ready:
                self._crew.ask(hand, "load_state", trees.pack(states[hand.index]), self._seeds(fresh_seed, hand))
            outcomes = list(self._crew.gather().values())
        if len(outcomes) == self.count and "fresh" not in outcomes:
            return "replayed" if "replayed" in outcomes else "exact"
        if set(outcomes) != {"fresh"}:  # all or none, as inline
            self.start(fresh_seed)
        return "fresh"


def _are_equal(one: NamedArrays, other: NamedArrays) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(array, other[name]) for name, array in one.items())
