"""Builds the envs, the policies and the workers of a config, and takes their state to and from a checkpoint."""

import dataclasses
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rollick.algos.learner import Learner, Setup
from rollick.algos.policy_mapping import PolicySpec
from rollick.algos.registry import find_algorithm
from rollick.base.arrays import State
from rollick.base.device import explaining_gpu_memory
from rollick.base.errors import InputError, RollickWarning, warn
from rollick.base.group import ALONE, Group
from rollick.base.machine import MOST_THREADS, check_memory, usable_cores
from rollick.base.seeds import derive_seed
from rollick.collect.evaluator import Evaluator
from rollick.config.implied_workers import warn_of_an_idle_cluster
from rollick.config.run import Config
from rollick.data.datasets.reader import open_dataset
from rollick.data.datasets.source import Source
from rollick.data.spaces import Spaces
from rollick.envs.calls import EnvCall
from rollick.envs.env import Env, Resumed
from rollick.envs.env_wrapper import innermost
from rollick.envs.make import Factory, make_env
from rollick.kernels.simd import chosen_width
from rollick.networks.custom_modules import building_networks
from rollick.placement.driver import central_acting, starting
from rollick.placement.driver.auto_count import Choice, Work, choose_count
from rollick.placement.driver.inline import Inline
from rollick.placement.driver.offline import Offline
from rollick.placement.driver.placement import Placement
from rollick.placement.ipc.call_log import CallLog
from rollick.placement.ipc.job import EnvFacts, Job
from rollick.runs import locate, trees
from rollick.runs.checkpoint import Checkpoint
from rollick.training import tensor_envs
from rollick.training.evaluating import eval_plan_of
from rollick.training.policy_checkpoint import take_weights
from rollick.training.policy_set import PolicySet, policy_mapping_of
from rollick.training.policy_trainer import PolicyTrainer, as_learner_sees_it
from rollick.training.selfplay.league import League, arena_size

_COLLECTORS = "collectors.safetensors"
_WORKERS = "the processes of workers.count"
_LEAST_WORKER_BYTES = 30 * 10**6
_TORCH_BYTES = 130 * 10**6
_USUAL_ROLLOUT = 128
_MEASURED = (
    "With workers.count=auto, other copies of the env were built and stepped first, to time them. "
    "If that is the cause, set workers.count=0."
)


class Parts:
    """The envs, the policies with their learners, and the placement: where the collectors run.

    With `workers.count=auto` they are built by `start` or `unpack`, since a resumed run keeps its count.
    """

    env: Env | EnvFacts
    learners: PolicySet
    placement: Placement
    leaves_env_open = False
    """For one that is to be used again."""
    lends_env = False
    """Whether evaluations play in the env that is trained on."""
    _env_device: str | None = None
    _workers: Choice | None = None
    _workers_line = "none, so the envs step in this process"
    _source: Source | None = None
    _was_env_measured = False

    def __init__(
        self,
        config: Config,
        factory: Factory | None,
        *,
        keep_infos: bool,
        saved: Checkpoint | None = None,
        trust_code: bool = False,
        env: Env | None = None,
        group: Group = ALONE,
    ) -> None:
        """With `env`, it steps that one in place of a new one."""
        self._given_env = env
        self.group = group
        self.call_log = CallLog()
        self.config, self._factory = config, factory
        self._algorithm = find_algorithm(config.algo.name)
        self.is_offline = self._algorithm.is_offline
        cores = max(usable_cores() // group.local_size, 1)
        self._threads = min(cores if config.threads == "auto" else config.threads, MOST_THREADS)
        self._closing = ExitStack()
        self._mapping = policy_mapping_of(config, saved, trust_code)
        self._names_policies = bool(config.policies or config.policy_mapping)
        self._is_new = saved is None
        self._keeps_infos = keep_infos
        self.eval_plan = eval_plan_of(config, factory)
        if self.is_offline:
            self._build(Choice(0, ""))
            return
        assert config.env is not None
        if group.size == 1:
            warn_of_an_idle_cluster(config.workers)
        self._job = Job(config.env, factory, self._mapping, keep_infos, config.seed, self.eval_plan, config.device)
        if config.workers.count != "auto":
            self._build(Choice(config.workers.count, ""))
        elif config.workers.backend == "ray":
            self._build(Choice(1, ""))  # the cluster decides how many

    def _build(self, workers: Choice) -> None:
        with ExitStack() as on_failure, explaining_gpu_memory():
            if self.is_offline:
                self._build_offline(on_failure)
            elif workers.workers:
                self._build_with_workers(workers.workers, on_failure)
            else:
                self._build_inline(on_failure)
            self._closing = on_failure.pop_all()
            self._workers = workers
        self.chosen = {
            "env.backend": self.env.backend,
            "env.count": self.env.count,
            "workers.count": self.placement.count,
            "threads": self._threads,
            "device": "cpu",
            "simd": chosen_width(),
            **self.learner.chosen(),
        }

    def _open_data(self, spaces: Spaces | None) -> Source:
        assert self.config.data is not None
        source = open_dataset(self.config.data, spaces, outcomes=self._algorithm.reads == "outcomes")
        source.memory_bytes = self.config.data.memory_mb * 10**6
        return source

    @property
    def policy_trainer(self) -> PolicyTrainer:
        """Of the first policy that is trained."""
        return next(iter(self.learners.trainers.values()))

    @property
    def learner(self) -> Learner:
        return self.policy_trainer.learner

    def _one_env(self) -> Env:
        assert self.config.env is not None
        return make_env(self.config.env.model_copy(update={"count": 1}), self._factory, lambda *_: None)

    def _setup(self, spec: PolicySpec, env_count: int) -> Setup:
        config, recipe = self.config, spec.recipe
        columns = env_count * len(spec.agents)
        hardware = self._threads, config.threads == "auto", config.device
        open_data = (lambda: self._source or self._open_data(spec.spaces)) if config.data else None
        frames = config.env.frame_stack if config.env else 1
        setup = Setup(recipe.algo, recipe.net, spec.spaces, columns, spec.seed, *hardware, frames, open_data)
        setup = dataclasses.replace(setup, group=self.group, make_env=self._one_env if config.env else None)
        if self._env_device is None:
            return setup
        return tensor_envs.fitted_to(setup, self._env_device, config, spec, reports_episodes=self._keeps_infos)

    def _memory_needs(self, specs: Iterable[PolicySpec], env_count: int, env_bytes: int) -> dict[str, int]:
        needs = Counter({"the envs of env.count": env_bytes})
        for spec in specs:
            if spec.frozen is None:
                setup, _ = as_learner_sees_it(self._setup(spec, env_count))
                needs.update(spec.recipe.algorithm().memory_bytes(setup))
        if (learners := self.group.local_size) > 1:
            return {f"{what}, for each of learners.count": learners * size for what, size in needs.items()}
        return dict(needs)

    def _early_memory_needs(self, spaces: Spaces, slots: int, env_bytes: int) -> dict[str, int]:
        """Before the envs are built, when only one agent's spaces are known."""
        specs = [] if self._names_policies else [PolicySpec([0], spaces, self._mapping.default, None, 0)]
        return self._memory_needs(specs, slots, env_bytes)

    def _make_learners(self, env: Env | EnvFacts, closing: ExitStack) -> None:
        config = self.config
        specs = self._mapping.specs(env.agents, env.agent_spaces)
        if len(specs) > 1 or config.policies or self.is_offline:
            check_memory(self._memory_needs(specs.values(), env.count, 0))
        with building_networks(of_new_run=self._is_new):
            learners = PolicySet(config, specs, env.agents, lambda spec: self._setup(spec, env.count), closing)
        self.learners = learners
        if config.selfplay:
            assert learners.policy_map.match is not None
            count = min(arena_size(config.selfplay, len(learners.policy_map.match.rotating)), env.count)
            arena_config = self._job.env.model_copy(update={"count": count})
            arena = make_env(arena_config, self._factory, lambda *_: None, seed=derive_seed(config.seed, "arena"))
            closing.callback(arena.close)
            learners.league = League(config.selfplay, config.seed, learners.trainers, learners.policy_map, arena)

    def _build_offline(self, closing: ExitStack) -> None:
        """An env that the config names is asked only for its spaces."""
        spaces = None
        if self.config.env:
            env = self._one_env()
            spaces = env.spaces
            env.close()
        self._source = self._open_data(spaces)
        self.env = EnvFacts((spaces or self._source.spaces,), 0, 0, ("agent",), "none")
        self._make_learners(self.env, closing)
        self.placement = Offline(self._evaluator(closing))

    def _evaluator(self, closing: ExitStack) -> Evaluator | None:
        if not self.eval_plan:
            return None
        evaluator = self.learners.policy_map.evaluator(self.eval_plan, self.eval_plan.envs_in_each(1), self.env.agents)
        closing.callback(evaluator.close)
        return evaluator

    def _build_inline(self, closing: ExitStack) -> None:
        def approve(spaces: Spaces, slots: int, env_bytes: int) -> None:
            check_memory(self._early_memory_needs(spaces, slots, env_bytes))

        job = self._job
        env = self._given_env
        if env is None:
            env = make_env(job.env, self._factory, approve, with_state=self._mapping.needs_state, seed=job.seed)
        closing.callback(lambda: None if self.leaves_env_open else env.close())
        self.env = env
        core: Any = innermost(env)
        self._env_device = core.device if env.backend == "tensor" else None
        self._make_learners(env, closing)
        evaluator = self._evaluator(closing)
        # An evaluation that is to have another env builds that, and the simulator must allow it.
        if evaluator and not core.can_be_built_again and not self.config.eval.env.keys() - {"count"}:
            evaluator.borrowed = env
            self.lends_env = True
        trainer = self.policy_trainer
        if not trainer.setup.on_device:
            collector = self.learners.policy_map.collector(env, self.learners.shapes, keep_infos=job.keep_infos)
            self.placement = Inline(collector, evaluator)
            return
        from rollick.placement.driver.on_device import OnDevice

        self.placement = OnDevice(trainer.name, core, trainer.policy, self.learner.segment_shape.rollout, evaluator)

    def _build_with_workers(self, count: int, closing: ExitStack) -> None:
        config, envs = self.config.workers, self._job.env.count
        if count > envs:
            raise InputError(
                f"workers.count is {count:,}, but env.count is {envs:,}, and each worker needs an env. "
                "Lower workers.count or raise env.count, which counts the envs of all workers."
            )
        if config.backend == "process":
            check_memory({_WORKERS: count * _LEAST_WORKER_BYTES})
            workers, line = starting.on_processes(self._job, config, count, closing)
        else:
            workers, line = starting.on_ray(self._job, config, closing)
        self.placement = workers
        workers.call_log = self.call_log
        spaces, columns, env_bytes, process_bytes = workers.start_building()
        needs = self._early_memory_needs(spaces, columns, env_bytes) | {_WORKERS: process_bytes}
        check_memory(needs)
        workers.finish_building()
        # With one agent all is known already, and the learner is built while the workers make their envs.
        is_known = columns == envs and not self._names_policies and not self.config.selfplay
        env = EnvFacts((spaces,), envs, envs, ("agent",), "") if is_known else workers.envs()
        self._make_learners(env, closing)
        is_central = config.backend == "process" and not self.is_asynchronous and central_acting.suits(env)
        is_central = is_central and central_acting.is_gpu(self.learner.chosen().get("device", "cpu"))
        if config.backend == "process" and not is_central:
            # Each worker has a copy of the weights, and another is shared with it.
            weights = [
                array for policy in self.learners.policy_map.policies.values() for array in policy.weights().values()
            ]
            torch_bytes = _TORCH_BYTES if self.learner.backend == "torch" else 0
            needs[_WORKERS] += count * (2 * sum(array.nbytes for array in weights) + torch_bytes)
        segment_bytes = self.learner.segment_shape.size_bytes(columns, spaces)
        needs["the workers' rollouts of env.count x algo.rollout"] = segment_bytes
        check_memory(needs)
        self.env = workers.envs() if is_known else env
        self.learners.agents = self.env.agents
        self._workers_line = line.replace("{share}", starting.share_of(self.env.count, workers.count))
        if not is_central:
            workers.make_collectors(self.learners.shapes, asynchronous=self.is_asynchronous)
            return
        acting = self.learners.policy_map, self.learners.shapes, self._evaluator(closing)
        self.placement = central_acting.CentralActing(workers, self.env, *acting)
        self._workers_line += "; the GPU acts for all envs in one batch"

    @property
    def is_asynchronous(self) -> bool:
        """Only if every policy's algorithm is, since a worker plays them all."""
        return all(trainer.algorithm.is_asynchronous for trainer in self.learners.trainers.values())

    def _choose_workers(self, saved: int | None = None) -> None:
        if self._workers is not None:
            return
        stop, envs = self.config.stop, self._job.env.count
        if saved is not None:
            self._build(Choice(min(saved, envs), "as before the resume"))
            return
        rollout = getattr(self.config.algo, "rollout", _USUAL_ROLLOUT)
        limits = [stop.iterations, stop.steps and stop.steps / (envs * rollout)]
        iterations = min((limit for limit in limits if limit is not None), default=math.inf)
        work = Work(envs, rollout, iterations, math.inf if stop.seconds is None else stop.seconds)
        choice = choose_count(self._job, work, usable_cores())
        self._was_env_measured = choice.was_measured
        self._build(choice)

    def build(self) -> None:
        """For a new run, which may have yet to choose its workers."""
        with self._noting_the_measurement():
            self._choose_workers()

    def reconfigure(self, config: Config, *, trust_code: bool) -> None:
        """Builds all but the env again, for a new run whose `algo` or `net` has changed before its start."""
        assert isinstance(self.env, Env) and self._workers is not None
        self.leaves_env_open = True
        self.close()
        self.leaves_env_open = False
        del self.learners, self.placement  # a GPU may have room for only one replay buffer
        self.config, self._given_env = config, self.env
        self._mapping = policy_mapping_of(config, None, trust_code)
        self._build(self._workers)

    def start(self, init_from: str | None) -> None:
        with self._noting_the_measurement():
            self._start(init_from)

    @contextmanager
    def _noting_the_measurement(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._was_env_measured and not isinstance(error, InputError):
                error.add_note(_MEASURED)
            raise

    def _start(self, init_from: str | None) -> None:
        self._choose_workers()
        if init_from:
            try:
                source = locate.open_checkpoint(locate.parse_reference(init_from))
                for name, trainer in self.learners.trainers.items():
                    take_weights(trainer, self.learners.agents_of(name)[0], source)
            except InputError as error:
                raise InputError(f"init_from: {error}") from None
            self.chosen["init_from"] = str(source.path)
        self.learners.begin()
        self.placement.start(self.config.seed)

    def describe(self) -> dict[str, str]:
        """Lines for the start of a run."""
        assert self._workers is not None
        lines = self.learners.describe()
        if not self.is_offline:
            reason = f" (auto: {self._workers.reason})" if self._workers.reason else ""
            lines["workers"] = self._workers_line + reason
        if self._env_device:
            setup = self.policy_trainer.setup
            spec = self.learners.specs[self.policy_trainer.name]
            feature = tensor_envs.needs_the_host(self.config, spec, reports_episodes=self._keeps_infos)
            lines["tensors"] = tensor_envs.describe(setup, self._env_device, feature)
        return lines

    def call_envs(self, call: EnvCall) -> list[bytes]:
        """Each collector's results."""
        self.placement.wait_for_replacements()
        if call.is_remembered:  # first, for the replacement of a worker that dies in this call
            self.call_log.add(call)
        try:
            replies = self.placement.call_envs(call)
        except BaseException:
            if call.is_remembered:
                self.call_log.drop_latest()
            raise
        if call.is_remembered:
            self.call_log.note_changes(replies)
        return replies

    def pack(self) -> dict[str, bytes]:
        contents = self.learners.pack()
        if envs := self.pack_envs():
            contents[_COLLECTORS] = envs
        return contents

    def pack_envs(self) -> bytes | None:
        try:
            return trees.pack({**self.placement.state_dict(), "workers": self.placement.count})
        except Exception as error:  # a fault in an env's state_dict must not cost the weights
            warn(f"The envs' state cannot be saved, so a resume will start new episodes: {error}")
            return None

    def unpack(self, saved: Checkpoint, *, same_env: bool) -> Resumed:
        with saved.interpreting():
            collectors = trees.unpack(saved.contents[_COLLECTORS]) if _COLLECTORS in saved.contents else None
            saved_workers = max(int(collectors["workers"]), 0) if collectors and same_env else None
        self._choose_workers(saved_workers)
        self.loaded_pieces = self.learners.unpack(saved, same_task=same_env)
        return self.resume_envs(collectors if same_env and not saved.damaged_pieces else None, saved.manifest["steps"])

    def resume_envs(self, collectors: State | None, steps: int) -> Resumed:
        fresh_seed = derive_seed(self.config.seed, "resumed", steps)
        self.placement.repeat_calls(self.call_log.calls)
        if collectors is not None:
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
