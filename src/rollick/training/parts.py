"""Builds the five roles that a config describes, and takes their state to and from a checkpoint."""

import math
from contextlib import ExitStack

from rollick.algos.learner import Learner, Setup
from rollick.algos.registry import find_algorithm
from rollick.base.errors import InputError, RollickWarning, count_of, warn
from rollick.base.machine import check_memory, usable_cores
from rollick.base.seeds import derive_seed
from rollick.collect.collector import Collector
from rollick.data.datasets.reader import open_dataset
from rollick.data.datasets.source import Source
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Env, Resumed
from rollick.envs.make import Factory, make_env
from rollick.kernels.simd import chosen_width
from rollick.placement.choice import Choice, Work, choose
from rollick.placement.inline import Inline
from rollick.placement.nowhere import Nowhere
from rollick.placement.placement import Placement
from rollick.placement.processes import Processes
from rollick.placement.shares import divide
from rollick.placement.worker import EnvFacts, Job
from rollick.runs import locate, trees
from rollick.runs.checkpoint import POLICY_NAME, Checkpoint
from rollick.training.config import Config
from rollick.training.learning import Learning, as_learner_sees_it

_COLLECTORS = "collectors.safetensors"
_MOST_THREADS = 256
_WORKERS = "the processes of workers.count"
_LEAST_WORKER_BYTES, _TORCH_BYTES = 30 * 10**6, 130 * 10**6
_USUAL_ROLLOUT = 128


class Parts:
    """With `workers.count=auto` they are built by `start` or `unpack`, since a resumed run keeps its count."""

    env: Env | EnvFacts
    learner: Learner
    placement: Placement

    def __init__(self, config: Config, factory: Factory | None, *, keep_infos: bool) -> None:
        self._config, self._seed, self._algorithm = config, config.seed, find_algorithm(config.algo.name)
        self._threads = min(usable_cores() if config.threads == "auto" else config.threads, _MOST_THREADS)
        self._closing, self._factory, self.is_offline = ExitStack(), factory, self._algorithm.is_offline
        self._workers: Choice | None = None
        self._source: Source | None = None
        if self.is_offline:
            self._build(Choice(0, ""))
            return
        assert config.env is not None
        learning = type(self._algorithm), config.algo, config.net, config.seed
        self._job = Job(config.env, factory, *learning, (POLICY_NAME,), keep_infos)
        if config.workers.count != "auto":
            self._build(Choice(config.workers.count, ""))

    def _build(self, workers: Choice) -> None:
        with ExitStack() as on_failure:
            if self.is_offline:
                self._build_offline(on_failure)
            elif workers.workers:
                self._build_with_workers(workers.workers, on_failure)
            else:
                self._build_inline(on_failure)
            self._closing, self._workers = on_failure.pop_all(), workers
        self.chosen = {
            "env.backend": self.env.backend,
            "env.count": self.env.count,
            "workers.count": workers.workers,
            "threads": self._threads,
            "device": "cpu",
            "simd": chosen_width(),
            **self.learner.chosen(),
        }

    def _open_data(self, spaces: Spaces | None) -> Source:
        assert self._config.data is not None
        source = open_dataset(self._config.data, spaces, outcomes=self._algorithm.reads == "outcomes")
        source.memory_bytes = self._config.data.memory_mb * 10**6
        return source

    def _setup(self, spaces: Spaces, columns: int) -> Setup:
        config = self._config
        hardware = self._threads, config.threads == "auto", config.device
        open_data = (lambda: self._source or self._open_data(spaces)) if config.data else None
        frames = config.env.frame_stack if config.env else 1
        return Setup(config.algo, config.net, spaces, columns, config.seed, *hardware, frames, open_data)

    def _needs(self, spaces: Spaces, columns: int, env_bytes: int) -> dict[str, int]:
        setup, _ = as_learner_sees_it(self._setup(spaces, columns))
        return {"the envs of env.count": env_bytes, **self._algorithm.memory_bytes(setup)}

    def _make_learner(self, spaces: Spaces, columns: int, closing: ExitStack) -> dict[str, SegmentShape]:
        self.learning = Learning(self._algorithm, self._setup(spaces, columns), closing)
        self.learner, self.policies = self.learning.learner, {POLICY_NAME: self.learning.policy}
        return {POLICY_NAME: self.learner.segment_shape}

    def _build_offline(self, closing: ExitStack) -> None:
        """An env that the config names is asked only for its spaces."""
        spaces = None
        if config := self._config.env:
            env = make_env(config.model_copy(update={"count": 1}), self._factory, lambda *_: None)
            spaces = env.spaces
            env.close()
        self._source = self._open_data(spaces)
        spaces = spaces or self._source.spaces
        check_memory(self._needs(spaces, 0, 0))
        self._make_learner(spaces, 0, closing)
        self.env, self.placement = EnvFacts(spaces, 0, 0, ("agent",), "none"), Nowhere()

    def _build_inline(self, closing: ExitStack) -> None:
        env = self.env = make_env(self._job.env, self._job.factory, lambda *sizes: check_memory(self._needs(*sizes)))
        closing.callback(env.close)
        record = self._make_learner(env.spaces, env.slots, closing)
        self.placement = Inline(Collector(env, self.policies, record, keep_infos=self._job.keep_infos))

    def _build_with_workers(self, count: int, closing: ExitStack) -> None:
        if count > (envs := self._job.env.count):
            raise InputError(
                f"workers.count is {count:,}, but env.count is {envs:,}, and each worker needs an env. "
                "Lower workers.count or raise env.count, which counts the envs of all workers."
            )
        check_memory({_WORKERS: count * _LEAST_WORKER_BYTES})
        self.placement = processes = Processes(self._job, count)
        closing.callback(processes.close)
        spaces, columns, env_bytes, process_bytes = processes.outline()
        needs = self._needs(spaces, columns, env_bytes) | {_WORKERS: process_bytes}
        check_memory(needs)
        processes.proceed()
        record = self._make_learner(spaces, columns, closing)
        # Each worker has a copy of the weights, and one is shared; the rows pass through shared memory too.
        needs[_WORKERS] += (count + 1) * sum(array.nbytes for array in self.learner.policy.weights().values())
        needs[_WORKERS] += count * _TORCH_BYTES * (self.learner.backend == "torch")
        needs["the workers' rows of env.count x algo.rollout"] = record[POLICY_NAME].size_bytes(columns, spaces)
        check_memory(needs)
        self.env = processes.envs()
        processes.make_collectors(record)

    def _choose_workers(self, saved: int | None = None) -> None:
        if self._workers is not None:
            return
        config, stop, envs = self._config, self._config.stop, self._job.env.count
        if saved is not None:
            self._build(Choice(min(saved, envs), "as before the resume"))
            return
        rollout = getattr(config.algo, "rollout", _USUAL_ROLLOUT)
        limits = [stop.iterations, stop.steps and stop.steps / (envs * rollout)]
        iterations = min((limit for limit in limits if limit is not None), default=math.inf)
        work = Work(envs, rollout, iterations, math.inf if stop.seconds is None else stop.seconds)
        self._build(choose(self._job, work, usable_cores()))

    def start(self, init_from: str | None) -> None:
        self._choose_workers()
        if init_from:
            try:
                self.learning.take_weights(source := locate.open_checkpoint(locate.parse_reference(init_from)))
            except InputError as error:
                raise InputError(f"init_from: {error}") from None
            self.chosen["init_from"] = str(source.path)
        self.learning.begin()
        self.placement.start(self._seed)

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        assert self._workers is not None
        lines, (count, reason) = self.learning.buffer.describe() | self.learner.describe(), self._workers
        if self.is_offline:
            return lines
        line = "none, so the envs step in this process"
        if count:
            *_, fewest = counts = divide(self.env.count, count)
            share = count_of(fewest, "env") if fewest == counts[0] else f"{fewest:,} or {counts[0]:,} envs"
            line = f"{count} process{'es' * (count > 1)} with {share}{' each' * (count > 1)}"
            if count > (cores := usable_cores()):
                line += f", on {count_of(cores, 'core')}"
        return {**lines, "workers": f"{line} (auto: {reason})" if reason else line}

    def pack(self) -> dict[str, bytes]:
        contents, workers = self.learning.pack(), self.chosen["workers.count"]
        try:
            contents[_COLLECTORS] = trees.pack({**self.placement.state_dict(), "workers": workers})
        except Exception as error:  # a fault in an env's state_dict must not cost the weights
            warn(f"The envs' state cannot be saved, so a resume will start new episodes: {error}")
        return contents

    def unpack(self, saved: Checkpoint, *, same_env: bool) -> Resumed:
        with saved.interpreting():
            collectors = trees.unpack(saved.contents[_COLLECTORS]) if _COLLECTORS in saved.contents else None
            saved_workers = max(int(collectors.get("workers", 0)), 0) if collectors and same_env else None
        self._choose_workers(saved_workers)
        self.taken_pieces = self.learning.unpack(saved, same_task=same_env)
        fresh_seed = derive_seed(self._seed, "resumed", saved.manifest["steps"])
        if collectors is not None and same_env and not saved.damaged_pieces:
            try:
                return self.placement.load_state_dict(collectors, fresh_seed)
            except RollickWarning:  # the user has made warnings errors
                raise
            except Exception as error:  # the env's code may have changed since, which must not strand the run
                warn(f"The envs' state cannot be loaded ({error!r}). New episodes start; all learning state is kept.")
        self.placement.start(fresh_seed)
        return "fresh"

    def close(self) -> None:
        self._closing.close()
