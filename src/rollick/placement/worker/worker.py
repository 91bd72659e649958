"""What a worker does, whatever carries its messages. Its replies hold only arrays and plain values."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rollick.algos.policy_mapping import acting_policy, build_policy_map
from rollick.base.arrays import NamedArrays, State
from rollick.base.errors import InputError, RunError, warn
from rollick.base.version import __version__
from rollick.collect.collector import Collector
from rollick.collect.info_numbers import last_numbers
from rollick.data.segment import SegmentShape
from rollick.envs import patches
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.adapters.multi_agent import MultiAgentEnvs
from rollick.envs.adapters.rllib_factories import identify_worker
from rollick.envs.calls import EnvCall, repeat_calls
from rollick.envs.env import Env, Resumed
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import Approve, make_env
from rollick.envs.tensor.make import built_once
from rollick.networks.build import may_have_gpu
from rollick.placement.ipc import forwarding, sharding
from rollick.placement.ipc.call_log import packed_results
from rollick.placement.ipc.job import Job
from rollick.placement.ipc.shipping import SerializedPayload, unpack
from rollick.placement.ipc.transport import Message, Request
from rollick.placement.worker.measure import measure_speed
from rollick.placement.worker.stepper import Stepper
from rollick.policies.policy import Policy
from rollick.runs import trees

_MAX_DEPTH = 16
_DROPPED = object()

PolicyStates = dict[str, tuple[int, float]]
"""By policy: its version and its exploration."""


class Disconnected(BaseException):
    """The driver has closed the connection, or is gone."""


class Worker(ABC):
    """Each public method but `answer` is a request that the driver can send.

    A run's first workers get `start_building`, `finish_building`, `make_collector`, and `start` or `load_state`. Later
    ones get `take_over`. They step envs in time slices and then report back, so one that is silent for long has hung.
    """

    _episodes: Collector | Stepper
    """What starts, saves and continues them."""

    def __init__(self) -> None:
        self.first_env = 0
        self._pause_at = math.inf
        self._job: Job | None = None
        self._closing = ExitStack()

    @abstractmethod
    def start_building(self, payload: SerializedPayload, index: int, counts: list[int]) -> State:
        """Begins `_build`, and replies with the envs' spaces and sizes. `finish_building` replies with its result."""

    def _is_paused(self) -> bool:
        return time.monotonic() > self._pause_at

    def answer(self, request: Request) -> Message:
        self._reply_arrays: dict[str, NamedArrays] = {}
        try:
            if request.consumed:  # until then the segment belongs in a checkpoint, since others may be unfinished
                self._episodes.move_on()
            for name, weights in request.weights.items():
                self._policy_map.policies[name].load_weights(weights)
            value = getattr(self, request.method)(*request.arguments)
        except Disconnected:
            raise
        except BaseException as error:  # an env's sys.exit() too
            return Message("error", forwarding.describe_error(error, self.first_env))
        return Message("reply", value, self._reply_arrays)

    def version(self) -> str:
        return __version__

    def _prepare(self, payload: SerializedPayload, index: int, workers: int) -> None:
        """Sets up the process before the payload is unpacked."""
        os.environ["ROLLICK_WORKER"] = str(index)
        identify_worker(index + 1, workers)

    def load_object(self, payload: SerializedPayload, index: int, workers: int) -> None:
        """For a `WorkerPool`, whose workers serve the methods of one object and collect nothing."""
        self._prepare(payload, index, workers)
        self._object = unpack(payload)
        if hasattr(self._object, "close"):
            self._closing.callback(self._object.close)

    def call_with_payload(self, payload: SerializedPayload, index: int, workers: int, method: str) -> None:
        self._prepare(payload, index, workers)
        self.call(method, unpack(payload))

    def call(self, method: str, *arguments: Any) -> Any:
        return _plain(getattr(self._object, method)(*arguments))

    def run_task(self, payload: SerializedPayload | None, task: Any) -> tuple[Any, bool]:
        """For a `TrialPool`: the result, and whether it can take another. The first comes with the function to call."""
        if payload:
            self._prepare(payload, int(os.environ.get("ROLLICK_WORKER", 0)), 0)
            identify_worker(0, 0)  # to its envs, a trial is a run like any other
            self._object = unpack(payload)
        return self._object(task, self._is_paused), not built_once

    def _build(self, payload: SerializedPayload, index: int, counts: Sequence[int], approve: Approve) -> State:
        """Makes `counts[index]` envs, and the policies to act in them. Returns what the envs are."""
        self._prepare(payload, index, len(counts))
        job = self._job = self._job or unpack(payload)
        self.first_env = sum(counts[:index])
        shard = job.env.model_copy(update={"count": counts[index], "threads": job.env.threads or 1})
        mapping = job.policy_mapping
        env = self._env = make_env(shard, job.factory, approve, with_state=mapping.needs_state, seed=job.seed)
        self._closing.callback(env.close)
        if env.backend == "tensor" and not job.is_probe:
            raise InputError(f"{job.env.id} is a tensor env, which steps beside its learner. Set workers.count=0.")
        self._workers = len(counts)
        self._has_policies = False
        # They are built now, while the driver builds its learner, unless a GPU may yet act in their place.
        if not job.is_probe and not (env.spaces.pixel_size and may_have_gpu(job.device)):
            self._make_policies(job, env)
        spaces = [spaces.describe() for spaces in env.agent_spaces]
        return {"spaces": spaces, "count": env.count, "agents": env.agents, "backend": env.backend}

    def _make_policies(self, job: Job, env: Env) -> None:
        specs = job.policy_mapping.specs(env.agents, env.agent_spaces)

        def make(name: str) -> Policy:
            return acting_policy(specs[name], env.count * len(specs[name].agents), threads=1)

        self._policy_map = build_policy_map(specs, env.agents, job.policy_mapping.pool, make, threads=1)
        if plan := job.evaluation:
            plan = plan._replace(env=plan.env.model_copy(update={"threads": plan.env.threads or 1}))
            self._evaluator = self._policy_map.evaluator(plan, plan.envs_in_each(self._workers), env.agents)
            self._closing.callback(self._evaluator.close)
        self._has_policies = True

    def take_over(
        self,
        payload: SerializedPayload,
        index: int,
        counts: list[int],
        shapes: State,
        first_env: int,
        seeds: list[int],
        calls: list[EnvCall],
    ) -> None:
        """Does at once all that the first workers do in steps. Any envs that it had are closed."""
        self.close()
        self._build(payload, index, counts, lambda *_: None)  # the driver has checked the memory of these envs
        self.make_collector(shapes, first_env)
        self.repeat_calls(calls)
        self.start(seeds)

    def call_envs(self, call: EnvCall) -> bytes:
        with self._episodes.seeded():
            return packed_results(self._env, call, self.first_env)

    def repeat_calls(self, calls: Sequence[EnvCall]) -> None:
        with self._episodes.seeded():
            repeat_calls(self._env, calls, self.first_env)

    def first_missing_patch(self, fingerprints: dict[str, patches.Fingerprint]) -> str | None:
        """A name in an env's module that differs here from the driver's fingerprint of it."""
        return next((patch.name for patch in patches.missing_here(fingerprints)), None)

    def measure(self) -> tuple[float, ...] | None:
        """It steps the envs, so they are of no use to a seeded run. None if they step as one batch."""
        core = innermost(self._env)
        return tuple(measure_speed(self._env)) if isinstance(core, GymnasiumEnvs | MultiAgentEnvs) else None

    def make_collector(self, shapes: dict[str, SegmentShape], first_env: int) -> None:
        """Without `shapes` it records nothing: the driver acts, and sends `step` in place of `collect`."""
        assert self._job is not None
        self.first_env = first_env
        if not shapes:
            self._episodes = Stepper(self._env)
            return
        if not self._has_policies:
            self._make_policies(self._job, self._env)
        self._episodes = self._collector = self._policy_map.collector(
            self._env, shapes, keep_infos=self._job.keep_infos
        )

    def start(self, seeds: Sequence[int]) -> None:
        self._episodes.reset(seeds)

    def step(self, action: bytes | None) -> dict[int, State]:
        """The final infos by env, with the timestep as the reply's arrays. With no action it only shows that."""
        assert self._job is not None and isinstance(self._episodes, Stepper)
        if action is not None:
            self._episodes.step(action)
        env = self._env
        self._reply_arrays = {"timestep": env.timestep._asdict(), "extras": env.extras}
        ended = {index: env.infos[index] for index in np.flatnonzero(env.timestep.ended).tolist()}
        return {
            index: _plain(dict(info)) if self._job.keep_infos else last_numbers(info) for index, info in ended.items()
        }

    def _begin_slice(self, states: PolicyStates, seconds: float) -> None:
        for name, policy in self._policy_map.policies.items():
            policy.version, policy.exploration = states[name]
        self._pause_at = time.monotonic() + seconds

    def collect(self, states: PolicyStates, seconds: float, chances: Sequence[float]) -> State:
        """The segments are the reply's arrays. It has none if the time slice ended first."""
        self._begin_slice(states, seconds)
        if chances:
            self._collector.assignment.chances[:] = chances
        is_full = self._collector.fill(self._is_paused)
        reply: State = {"steps": self._collector.steps_under_way()}
        if not is_full:
            return reply
        collected = self._collector.view()
        self._reply_arrays = sharding.to_arrays(collected)
        return reply | {"infos": list(map(_plain, collected.finished.infos)), "numbers": collected.finished.numbers}

    def evaluate(self, states: PolicyStates, seconds: float, episodes: list[int] | None) -> State | None:
        """With no `episodes` it continues the last batch. None if the time slice ended first."""
        self._begin_slice(states, seconds)
        if episodes is not None:
            self._evaluator.begin(episodes, self._is_paused)
        finished = self._evaluator.advance()
        return finished and finished._asdict()

    def save_state(self) -> bytes:
        state = self._episodes.state_dict()
        try:
            return trees.pack(state)
        except TypeError as error:  # its message says all
            raise RunError(str(error)) from None

    def load_state(self, packed: bytes, fresh_seeds: Sequence[int]) -> Resumed:
        return self._episodes.load_state_dict(trees.unpack(packed), fresh_seeds)

    def close(self) -> None:
        try:
            self._closing.close()
        except Exception as error:
            warn(f"An env in a worker failed to close: {error!r}")
        # Some libraries report an env that is still alive at exit as a leak.
        for name in ("_env", "_collector", "_episodes", "_evaluator", "_object"):
            vars(self).pop(name, None)


def _plain(value: Any, depth: int = _MAX_DEPTH) -> Any:
    """A copy with only arrays and plain values. An entry of a dict that is something else is left out."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject:
            return _DROPPED
        return value if isinstance(value, np.generic) else np.array(value)
    if depth and isinstance(value, dict):
        pairs = ((_plain(key, depth - 1), _plain(item, depth - 1)) for key, item in value.items())
        return {key: item for key, item in pairs if key is not _DROPPED and item is not _DROPPED}
    for kind in (list, tuple, set, frozenset):
        if depth and isinstance(value, kind):
            items = [_plain(item, depth - 1) for item in value]
            return _DROPPED if any(item is _DROPPED for item in items) else kind(items)
    for base in (int, float, str):  # such as the members of an IntEnum
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    return _DROPPED
