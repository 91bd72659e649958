"""Chooses the number of workers for `workers.count=auto`."""

import math
import time
import warnings
from contextlib import ExitStack, closing
from typing import NamedTuple

from rollick.base import machine
from rollick.base.errors import count_of
from rollick.base.machine import memory_bytes
from rollick.envs.adapters.atari import is_patched
from rollick.envs.make import has_compiled_version
from rollick.networks.build import has_gpu
from rollick.placement.config import WorkersConfig
from rollick.placement.driver import central_acting
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.workers import Workers
from rollick.placement.ipc import shipping
from rollick.placement.ipc.job import Job

_MEASURED_ENVS = 8
_HAND_OFF_SECONDS = 2e-4
_HAND_OFF_SECONDS_PER_WORKER = 1e-4
_COPIED_BYTES_PER_SECOND = 4e9
_MIN_SPEEDUP = 1.2  # workers must promise this speed-up, since cores that share a processor slow each other down
_MIN_ATARI_ITERATIONS = 20  # by then the workers have repaid their start
_THREADED_CORES = 1.3  # an env that keeps more cores busy has threads of its own
_SHARE_OF_MEMORY = 0.5
_BATCHED = "the env steps its copies as one batch, often on its own threads"
_COMPILED = "a compiled env steps too fast to repay sending its steps between processes"


class Choice(NamedTuple):
    workers: int
    reason: str
    was_measured: bool = False


class Work(NamedTuple):
    """The collecting that a run will do."""

    envs: int
    rollout: int
    iterations: float
    """Infinite if the run has no limit on iterations or steps."""
    seconds: float = math.inf
    is_central: bool = False
    """Whether a GPU would act for the workers, so that they hand over each step and not each segment."""


def choose_count(job: Job, work: Work, cores: int) -> Choice:
    """Measures the env in a temporary worker, so that this process builds no env and draws no random number."""
    env = job.env
    if env.backend == "compiled" or has_compiled_version(env, job.factory):
        return Choice(0, _COMPILED)
    if env.backend in ("ale", "envpool", "tensor") and not env.atari:
        return Choice(0, _BATCHED)
    if not machine.IS_POSIX:
        return Choice(0, "worker processes need Linux or macOS")
    if cores < 2 or env.count < 2:
        return Choice(0, f"there is one {'core' if cores < 2 else 'env'}")
    if env.atari and work.iterations >= _MIN_ATARI_ITERATIONS and not is_patched() and not _has_gpu_to_act(job):
        return Choice(min(cores, env.count), "Atari games and their CNN gain more from processes than from threads")
    return _by_measuring(job, work, cores)._replace(was_measured=True)


def _has_gpu_to_act(job: Job) -> bool:
    """For an env with pixels, before its learner is built."""
    recipe = job.policy_mapping.default
    return not recipe.algorithm.is_asynchronous and recipe.net.backend != "compiled" and has_gpu(job.device)


def _by_measuring(job: Job, work: Work, cores: int) -> Choice:
    env = job.env
    few_envs = env.model_copy(update={"count": min(env.count, _MEASURED_ENVS)})
    probe_job = job._replace(env=few_envs, evaluation=None, is_probe=True)
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"), ExitStack() as stack:  # the run warns again
            payload = shipping.pack(shipping.payload_of(probe_job))
            transport = stack.enter_context(closing(ProcessTransport()))
            probe = Workers(probe_job, payload._replace(fingerprints={}), transport, WorkersConfig(), 1)
            summary = probe.start_building()
            start_seconds = time.perf_counter() - started
            probe.finish_building()
            facts = probe.envs()
            if patch := probe.call_first("first_missing_patch", payload.fingerprints):
                return Choice(0, f"{patch} would not be the same in a worker")
            measured = probe.call_first("measure")
    except shipping.Unshippable:
        return Choice(0, "the run's code cannot be sent to another process")
    if measured is None:
        return Choice(0, _COMPILED if facts.backend == "compiled" else _BATCHED)
    steps_per_second, busy_cores = measured
    if busy_cores > _THREADED_CORES:
        return Choice(0, f"the env keeps {busy_cores:.1f} cores busy by itself")
    max_workers = min(cores, env.count, int(_SHARE_OF_MEMORY * memory_bytes() / summary.process_bytes))
    row_bytes = len(facts.agents) * (4 * facts.spaces.observation_size + facts.spaces.pixel_size)
    work = work._replace(is_central=central_acting.suits(facts) and _has_gpu_to_act(job))
    return fastest_count(work, 1 / steps_per_second, row_bytes, start_seconds, max_workers)


def fastest_count(work: Work, step_seconds: float, row_bytes: int, start_seconds: float, max_workers: int) -> Choice:
    """The count, up to `max_workers`, with which the run's collecting takes the least time."""
    inline = work.envs * work.rollout * step_seconds
    copying = work.envs * work.rollout * row_bytes / _COPIED_BYTES_PER_SECOND
    iterations = max(min(work.iterations, work.seconds / inline), 1.0)

    hand_offs, handed = (work.rollout, "step") if work.is_central else (1, "segment")

    def iteration_seconds(workers: int) -> float:
        stepping = math.ceil(work.envs / workers) * work.rollout * step_seconds
        return stepping + copying + hand_offs * (_HAND_OFF_SECONDS + workers * _HAND_OFF_SECONDS_PER_WORKER)

    if max_workers < 2:
        return Choice(0, "there is not the memory for two workers")
    best = min(range(2, max_workers + 1), key=iteration_seconds)
    step = f"a step takes {_duration(step_seconds)}"
    if (iteration_seconds(best) + start_seconds / iterations) * _MIN_SPEEDUP <= inline:
        return Choice(best, f"{step}, and up to {count_of(max_workers, 'core')} can share the envs")
    if iteration_seconds(best) * _MIN_SPEEDUP <= inline:
        return Choice(0, f"{step}, and the run is too short to repay starting workers")
    return Choice(0, f"{step}, which is too little to repay handing each {handed} over")


def _duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} microseconds"
