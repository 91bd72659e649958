"""Collectors in workers, each with a share of the envs."""

import logging
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import NamedArrays, State
from rollick.base.errors import InputError, warn
from rollick.base.seeds import derive_seed, env_seeds
from rollick.collect.collector import Collected
from rollick.collect.episodes import Finished, concatenated
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.calls import EnvCall
from rollick.envs.config import refuse_unless_legacy
from rollick.envs.env import Resumed
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.placement import Placement
from rollick.placement.driver.worker_manager import STARTING_SECONDS, WorkerHandle, WorkerManager
from rollick.placement.ipc import sharding
from rollick.placement.ipc.call_log import CallLog
from rollick.placement.ipc.job import EnvFacts, Job
from rollick.placement.ipc.transport import Message, Transport
from rollick.policies.policy import Policy
from rollick.runs import trees

_TIMEOUT_WITHOUT_LIMIT = 3600.0
_PROGRESS_SECONDS = 1.0


class EnvSummary(NamedTuple):
    """What the workers know after making one env each. The sizes are sums over the workers on this machine."""

    spaces: Spaces
    columns: int
    env_bytes: int
    process_bytes: int


class Workers(Placement):
    """It starts in steps, so that the driver can check the memory and build its learner meanwhile.

    The steps are `start_building`, `finish_building`, `envs` and `make_collectors`.
    `payload` is the job, packed by the transport.
    """

    def __init__(self, job: Job, payload: object, transport: Transport, config: WorkersConfig, count: int) -> None:
        self._job = job
        self._payload = payload
        self._manager = WorkerManager(transport, config)
        self._requested_counts = self._counts = sharding.split_evenly(job.env.count, count)
        """The envs of each worker. The two differ if a factory returns a vector env."""
        self._may_grow = config.backend == "ray" and config.count == "auto"
        self._slice_seconds = min(transport.max_slice_seconds, (config.timeout_seconds or _TIMEOUT_WITHOUT_LIMIT) / 4)
        self._policies: Mapping[str, Policy] = {}
        self._weights: dict[str, NamedArrays] = {}
        self._chances: Sequence[float] = ()
        self.call_log = CallLog()
        """The run's, for the envs of replacements."""
        self._seed = 0
        self._first_count = count
        self._has_warned_of_weights = False

    @property
    def count(self) -> int:
        return len(self._counts)

    @property
    def keeps_infos(self) -> bool:
        return self._job.keep_infos

    def start_building(self) -> EnvSummary:
        """Starts the workers, and has each make its first env."""
        self._manager.start_workers(self.count)
        replies = self._manager.call_all("start_building", lambda index: (self._payload, index, self._requested_counts))
        sizes = (sum(reply[name] for reply in replies) for name in EnvSummary._fields[1:])
        return EnvSummary(self._common_spaces([reply["spaces"] for reply in replies]), *sizes)

    def finish_building(self) -> None:
        """Lets the workers make the rest of their envs, and their policies."""
        for worker in self._manager.workers:
            self._manager.send(worker, "finish_building")

    def envs(self) -> EnvFacts:
        """Waits until the workers have made their envs."""
        replies = self._manager.gather()
        agents = replies[0]["agents"]
        if any(reply["agents"] != agents for reply in replies):
            raise InputError(f"{self._job.env.id} has different agents in different workers.")
        self._set_counts([reply["count"] for reply in replies])
        total = sum(self._counts)
        spaces = tuple(map(self._common_spaces, zip(*(reply["spaces"] for reply in replies), strict=True)))
        return EnvFacts(spaces, total, total * len(agents), agents, replies[0]["backend"])

    def _set_counts(self, counts: list[int]) -> None:
        self._counts = counts
        self.spans = sharding.spans(counts)
        for index, span in enumerate(self.spans):
            envs = f"env {span.start}" if counts[index] == 1 else f"envs {span.start} to {span.stop - 1}"
            self._manager.names[index] = f"Worker {index} ({envs})"

    def _common_spaces(self, descriptions: Sequence[State]) -> Spaces:
        first, *others = map(Spaces.from_description, descriptions)
        if not all(map(first.fits, others)):
            raise InputError(f"{self._job.env.id} returned envs with different spaces; every copy must have the same.")
        return first

    def call_first(self, method: str, *arguments: Any) -> Any:
        """Calls a method of the first `Worker`."""
        self._manager.send(self._manager.workers[0], method, *arguments)
        return self._manager.gather()[0]

    def make_collectors(self, shapes: Mapping[str, SegmentShape], *, asynchronous: bool) -> None:
        self._shapes = dict(shapes)
        self._is_asynchronous = asynchronous
        if not asynchronous:  # the driver is waiting anyway, so a report costs nothing
            self._slice_seconds = min(self._slice_seconds, _PROGRESS_SECONDS)
        self._manager.call_all("make_collector", lambda index: (self._shapes, self.spans[index].start))
        self._manager.take_over = self._take_over

    def _env_seeds(self, seed: int, index: int) -> list[int]:
        return env_seeds(seed, sum(self._counts), "training")[self.spans[index]]

    def _take_over(self, worker: WorkerHandle, *, repeats_calls: bool = True) -> None:
        index = worker.index
        seed = derive_seed(self._seed, "replaced", self.count, self._manager.restarts[index])
        seeds = self._env_seeds(seed, index)
        arguments = self._payload, index, self._requested_counts, self._shapes, self.spans[index].start, seeds
        worker.consumed = False
        worker.weights = {}
        self._manager.send(
            worker,
            "take_over",
            *arguments,
            self.call_log.calls[:] if repeats_calls else [],
            steps=self._counts[index],
            extra_seconds=STARTING_SECONDS,
        )

    def call_envs(self, call: EnvCall) -> list[bytes]:
        """A replacement that is still launching gets the call with the whole log."""
        asked = list(self._manager.ready)
        for worker in asked:
            self._manager.send(worker, "call_envs", call, steps=self._counts[worker.index])
        replies = self._manager.gather()
        if call.kind == "get_attr" and len(replies) < len(asked):  # a worker has died since it last answered
            self.wait_for_replacements()
            return self.call_envs(call)
        return replies

    def repeat_calls(self, calls: Sequence[EnvCall]) -> None:
        self._manager.call_all("repeat_calls", lambda _: (calls,))

    def start(self, seed: int, seeds: Sequence[int] = ()) -> None:
        """With `seeds` for the envs, `seed` is only for those of replacements."""
        self._seed = seed
        seeds = seeds or env_seeds(seed, sum(self._counts), "training")
        self._manager.pause()
        for worker in self._manager.ready:
            self._manager.send(worker, "start", seeds[self.spans[worker.index]], steps=self._counts[worker.index])
        self._manager.gather()

    def step(self, actions: Mapping[WorkerHandle, bytes]) -> dict[WorkerHandle, Message]:
        """Every ready worker's timestep, after its actions if it has any. One that is lost meanwhile is left out."""
        for worker in self._manager.ready:
            self._manager.send(worker, "step", actions.get(worker), steps=1)
        replies = self._manager.poll()  # which goes on with replacements, even if no worker is ready
        while any(worker.is_busy for worker in self._manager.ready):
            replies |= self._manager.poll()
        return replies

    def end_segment(self) -> None:
        """For workers that only step, which cannot tell."""
        for worker in self._manager.ready:
            worker.consumed = True

    def _publish(self, policies: Mapping[str, Policy]) -> None:
        """Copies the weights that have changed. A normaliser's warm-up changes them without a new version."""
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

    def _run_slice(self, worker: WorkerHandle, method: str, argument: object, steps: int = 1) -> None:
        """Has the worker `collect` or `evaluate` for one time slice, with the latest weights."""
        states = {}
        for name, policy in self._policies.items():
            exploration = policy.exploration_in(worker.index, self.count) if method == "collect" else policy.exploration
            states[name] = policy.version, exploration
        seconds = self._slice_seconds
        self._manager.send(
            worker, method, states, seconds, argument, steps=steps, extra_seconds=seconds, weights=self._weights
        )

    def submit(self, policies: Mapping[str, Policy], chances: Sequence[float] = ()) -> None:
        if self._may_grow:
            self._grow()
        self._publish(policies)
        self._chances = chances
        self._keep_collecting()

    def _keep_collecting(self, done: Container[WorkerHandle] = ()) -> None:
        for worker in self._manager.ready:
            if not worker.is_busy and worker not in done:
                self._run_slice(worker, "collect", self._chances)

    def wait(self, interrupted: Callable[[], bool]) -> list[Collected]:
        if self._is_asynchronous:
            return self._wait_for_quickest(interrupted)
        done: dict[WorkerHandle, Collected] = {}
        while not done or any(worker not in done for worker in self._manager.ready):
            if interrupted():  # the workers that did finish keep their segments too
                self._manager.pause()
                return []
            self._keep_collecting(done)
            done |= self._poll_segments()
        for worker in done:
            worker.consumed = True
            worker.steps_under_way = 0
        return [sharding.join([done.get(worker) for worker in self._manager.workers], self._counts)]

    def _wait_for_quickest(self, interrupted: Callable[[], bool]) -> list[Collected]:
        """As many segments as there are workers, from whichever are quickest. Each goes straight on to its next."""
        results: list[Collected] = []
        while len(results) < max(len(self._manager.ready), 1) and not interrupted():
            for worker, collected in self._poll_segments().items():
                results.append(sharding.renumbered(collected, self.spans[worker.index]))
                worker.consumed = True
                worker.steps_under_way = 0
            self._keep_collecting()
        return results

    def _poll_segments(self) -> dict[WorkerHandle, Collected]:
        done = {}
        for worker, reply in self._manager.poll().items():
            worker.steps_under_way = reply.value["steps"]
            if reply.arrays:
                done[worker] = sharding.from_arrays(reply.arrays, reply.value, self._shapes)
        return done

    def steps_under_way(self) -> int:
        return sum(worker.steps_under_way for worker in self._manager.ready)

    def evaluate(self, policies: Mapping[str, Policy], interrupted: Callable[[], bool]) -> Finished | None:
        """Each worker takes the next batch of episodes when it is free. A lost worker's batch is played again."""
        plan = self._job.evaluation
        assert plan is not None
        self._manager.pause()
        self._publish(policies)
        size = plan.envs_in_each(self.count)
        episodes = list(range(plan.episodes))
        batches = deque(episodes[first : first + size] for first in episodes[::size])
        playing: dict[WorkerHandle, list[int]] = {}
        results = []
        while batches or playing:
            if interrupted():
                self._manager.pause()
                return None
            for worker in self._manager.ready:
                if worker not in playing and batches:
                    playing[worker] = batches.popleft()
                    self._run_slice(worker, "evaluate", playing[worker], steps=2 * size)  # it may have envs to make
                elif worker in playing and not worker.is_busy:
                    self._run_slice(worker, "evaluate", None, steps=size)
            for worker, reply in self._manager.poll().items():
                if reply.value is not None:
                    results.append(Finished(**reply.value))
                    del playing[worker]
            batches.extend(playing.pop(worker) for worker in list(playing) if worker.stage == "lost")
        return concatenated(results, "env_index")

    def _grow(self) -> None:
        """Redistributes the envs, once spare workers have started on nodes that joined."""
        manager = self._manager
        if len(manager.ready) < self.count or self._counts != self._requested_counts:
            return
        manager.start_spares(sum(self._counts))
        if not manager.has_spares:
            return
        manager.pause()
        try:
            state = self.state_dict()
        except Exception as error:  # a fault in an env's state_dict costs only the running episodes
            warn(f"The envs' state cannot be saved, so new episodes start: {error}")
            state = {"collectors": None}
        if len(manager.ready) < self.count:
            return
        manager.promote_spares()
        self._requested_counts = sharding.split_evenly(sum(self._counts), len(manager.workers))
        self._set_counts(self._requested_counts)
        logging.getLogger("rollick").info("The cluster has grown, so the envs now run in %d workers.", self.count)
        for worker in manager.workers:
            self._take_over(worker, repeats_calls=False)
        manager.gather()
        self.repeat_calls(self.call_log.calls)  # now, so that those of a running episode come at their own steps
        self.load_state_dict(state, derive_seed(self._seed, "grown", self.count))

    def pause(self) -> None:
        self._manager.pause()

    def wait_for_replacements(self) -> None:
        self._manager.wait_for_replacements()

    def metrics(self) -> dict[str, float]:
        restarts = self._manager.restarts.total()
        if not restarts and self.count == self._first_count:
            return {}
        return {"workers/running": len(self._manager.ready), "workers/restarts": restarts}

    def state_dict(self) -> State:
        """While a worker is missing there are no collectors' states, so a resume starts new episodes."""
        self._manager.pause()
        if len(self._manager.ready) == self.count:
            for worker in self._manager.ready:
                self._manager.send(worker, "save_state", steps=self._counts[worker.index])
        states = list(map(trees.unpack, self._manager.gather()))
        return {"collectors": states if len(states) == self.count else None}

    def load_state_dict(self, state: State, fresh_seed: int) -> Resumed:
        self._seed = fresh_seed
        outcomes: list[Resumed] = []
        if states := sharding.reshard(state["collectors"], self._counts):
            outcomes = self._manager.call_all(
                "load_state", lambda index: (trees.pack(states[index]), self._env_seeds(fresh_seed, index))
            )
        if len(outcomes) == self.count and "fresh" not in outcomes:
            return "replayed" if "replayed" in outcomes else "exact"
        if set(outcomes) != {"fresh"}:  # either all envs continue or none does, as without workers
            self.start(fresh_seed)
        return "fresh"


def _are_equal(one: NamedArrays, other: NamedArrays) -> bool:
    return one.keys() == other.keys() and all(np.array_equal(array, other[name]) for name, array in one.items())
