"""What a worker does, whatever carries its messages. After its `Job`, only arrays and plain values cross."""

import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from rollick.algos.policy_mapping import acting_policy, lay_table
from rollick.base.arrays import State
from rollick.base.errors import RunError, warn
from rollick.base.version import __version__
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs import patches
from rollick.envs.adapters.env_context import identify_worker
from rollick.envs.adapters.gym_envs import GymnasiumEnvs
from rollick.envs.adapters.multi_agent import MultiAgentEnvs
from rollick.envs.env import Resumed
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import Approve, make_env
from rollick.placement.ipc import relay, shares, shipping
from rollick.placement.ipc.job import Job
from rollick.placement.ipc.transport import Groups, Message, Request
from rollick.placement.worker.measure import measure_speed
from rollick.policies.policy import Policy
from rollick.runs import trees

_DEEPEST_INFO = 16
_DROPPED = object()

Stamps = dict[str, tuple[int, float]]
"""By policy: its version and its exploration."""


class Dismissed(BaseException):
    """The driver has closed the connection, or is gone."""


class Worker(ABC):
    """The first workers get `begin`, `proceed`, `make_collector`, and `start` or `load_state`; later ones `take_over`.

    Playing takes turns of some seconds, after which it reports back. So one that is silent for long has hung.
    """

    def __init__(self) -> None:
        self.first_env, self._turn_ends = 0, math.inf
        self._job: Job | None = None
        self._closing = ExitStack()
        self._arrays: Groups = {}

    @abstractmethod
    def begin(self, parcel: shipping.SerializedPayload, index: int, counts: list[int]) -> State:
        """Starts on `_build`. Its reply is the envs' spaces and sizes; that to `proceed` is the result of `_build`."""

    def _is_paused(self) -> bool:
        return time.monotonic() > self._turn_ends

    def answer(self, request: Request) -> Message:
        self._arrays = {}
        try:
            if request.taken:  # until then the segment belongs in a checkpoint, since others may be unfinished
                self._collector.move_on()
            for name, weights in request.weights.items():
                self._table.policies[name].load_weights(weights)
            value = getattr(self, request.name)(*request.arguments)
        except Dismissed:
            raise
        except BaseException as error:  # an env's sys.exit() too
            return Message("error", relay.describe_error(error, self.first_env))
        return Message("reply", value, self._arrays)

    def hello(self) -> str:
        return __version__

    def _move_in(self, parcel: shipping.SerializedPayload, index: int, workers: int) -> None:
        os.environ["ROLLICK_WORKER"] = str(index)
        identify_worker(index + 1, workers)

    def take_errand(self, parcel: shipping.SerializedPayload, index: int, workers: int) -> None:
        """In place of `begin`, for `Errands`."""
        self._move_in(parcel, index, workers)
        self._errand = shipping.unpack(parcel)
        self._closing.callback(self._errand.close)

    def deliver(self, parcel: shipping.SerializedPayload, index: int, workers: int, method: str) -> None:
        self._move_in(parcel, index, workers)
        self.do(method, shipping.unpack(parcel))

    def do(self, method: str, *arguments: Any) -> Any:
        return _plain(getattr(self._errand, method)(*arguments), _DEEPEST_INFO)

    def run_task(self, payload: shipping.SerializedPayload | None, task: Any) -> Any:
        """One of a sweep's. The first comes with the function that does them all."""
        if payload:
            self._move_in(payload, int(os.environ.get("ROLLICK_WORKER", 0)), 0)
            identify_worker(0, 0)  # to its envs, a trial is a run like any other
            self._errand = shipping.unpack(payload)
        return self._errand(task, self._is_paused)

    def pause(self) -> None:
        self._turn_ends = -math.inf

    def _build(self, parcel: shipping.SerializedPayload, index: int, counts: Sequence[int], approve: Approve) -> State:
        """Makes `counts[index]` envs, and the policies to act in them. Returns what the envs are."""
        self._move_in(parcel, index, len(counts))
        job = self._job = self._job or shipping.unpack(parcel)
        self.first_env = sum(counts[:index])
        share = job.env.model_copy(update={"count": counts[index], "threads": job.env.threads or 1})
        env = self._env = make_env(
            share, job.factory, approve, with_state=job.policy_mapping.needs_state, seed=job.seed
        )
        self._closing.callback(env.close)
        if not job.is_probe:
            roles = job.policy_mapping.roles(env.agents, env.agent_spaces)

            def make(name: str) -> Policy:
                return acting_policy(roles[name], env.count * len(roles[name].agents), threads=1)

            table = self._table = lay_table(roles, env.agents, job.policy_mapping.pool, make, threads=1)
            if exam := job.exam:
                exam = exam._replace(env=exam.env.model_copy(update={"threads": exam.env.threads or 1}))
                self._evaluator = table.evaluator(exam, exam.envs_in_each(len(counts)), env.agents)
                self._closing.callback(self._evaluator.close)
        spaces = [own.describe() for own in env.agent_spaces]
        return {"spaces": spaces, "count": env.count, "agents": env.agents, "backend": env.backend}

    def take_over(
        self,
        parcel: shipping.SerializedPayload,
        index: int,
        counts: list[int],
        shapes: State,
        first_env: int,
        seeds: list[int],
    ) -> None:
        """All that the first workers do in steps. Any envs that it had are closed."""

        def approve(_spaces: Spaces, _columns: int, _env_bytes: int) -> None:
            """The driver has approved these envs once."""

        self.close()
        self._build(parcel, index, counts, approve)
        self.make_collector(shapes, first_env)
        self.start(seeds)

    def first_missing_patch(self, fingerprints: dict[str, patches.Fingerprint]) -> str | None:
        return next((patch.name for patch in patches.missing_here(fingerprints)), None)

    def measure(self) -> State | None:
        """None for envs that step as a batch, whose time does not fall in proportion to a share."""
        core = innermost(self._env)
        return measure_speed(self._env)._asdict() if isinstance(core, GymnasiumEnvs | MultiAgentEnvs) else None

    def make_collector(self, shapes: State, first_env: int) -> None:
        assert self._job is not None
        record = {name: SegmentShape(*shape) for name, shape in shapes.items()}
        self._collector = self._table.collector(self._env, record, keep_infos=self._job.keep_infos)
        self.first_env = first_env

    def start(self, seeds: Sequence[int]) -> None:
        self._collector.reset(seeds)

    def _begin_turn(self, stamps: Stamps, seconds: float) -> None:
        for name, policy in self._table.policies.items():
            policy.version, policy.exploration = stamps[name]
        self._turn_ends = time.monotonic() + seconds

    def collect(self, stamps: Stamps, seconds: float, chances: Sequence[float]) -> list[State] | None:
        """The final infos, with the segments as the reply's arrays. None if the turn ended first."""
        self._begin_turn(stamps, seconds)
        if chances:
            self._collector.assignment.chances[:] = chances
        if not self._collector.fill(self._is_paused):
            return None
        collected = self._collector.view()
        self._arrays = shares.as_arrays(collected)
        return [_plain(info, _DEEPEST_INFO) for info in collected.finished.infos]

    def examine(self, stamps: Stamps, seconds: float, episodes: list[int] | None) -> State | None:
        """With no `episodes` it goes on with the last. None if the turn ended first."""
        self._begin_turn(stamps, seconds)
        if episodes is not None:
            self._evaluator.begin(episodes, self._is_paused)
        finished = self._evaluator.advance()
        return finished and finished._asdict()

    def save_state(self) -> bytes:
        state = self._collector.state_dict()
        try:
            return trees.pack(state)
        except TypeError as error:  # its message says all
            raise RunError(str(error)) from None

    def load_state(self, packed: bytes, fresh_seeds: Sequence[int]) -> Resumed:
        return self._collector.load_state_dict(trees.unpack(packed), fresh_seeds)

    def close(self) -> None:
        try:
            self._closing.close()
        except Exception as error:
            warn(f"An env in a worker failed to close: {error!r}")
        # Some libraries report an env that is still alive at exit as a leak.
        for name in ("_env", "_collector", "_evaluator", "_errand"):
            vars(self).pop(name, None)


def _plain(value: Any, depth: int) -> Any:
    """A copy with only arrays and plain values. An entry of a dict that is something else is left out."""
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return _DROPPED if value.dtype.hasobject else value if isinstance(value, np.generic) else np.array(value)
    if depth and isinstance(value, dict):
        pairs = ((_plain(key, depth - 1), _plain(item, depth - 1)) for key, item in value.items())
        return {key: item for key, item in pairs if key is not _DROPPED and item is not _DROPPED}
    for kind in (list, tuple, set, frozenset) if depth else ():
        if isinstance(value, kind):
            items = [_plain(item, depth - 1) for item in value]
            return _DROPPED if any(item is _DROPPED for item in items) else kind(items)
    for base in (int, float, str):  # such as the members of an IntEnum
        if isinstance(value, base):
            return str.__str__(value) if base is str else base(value)
    return _DROPPED
