"""What a sweep's settings say: its space, its search and scheduler, and the config and resources of each trial."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Mapping
from typing import Any

from rollick.algos.registry import find_algorithm
from rollick.base import imports, machine, yaml_text
from rollick.base.config import Key, locate, validate
from rollick.base.errors import InputError, brief, warn
from rollick.base.secret_values import require_secrets
from rollick.base.trust import NamedCode
from rollick.config import resolve, search_spaces
from rollick.config.idle_keys import idle_in_tune
from rollick.config.implied_workers import is_launched
from rollick.config.run import Config
from rollick.config.run_trust import needing_trust
from rollick.config.search_spaces import RANGES
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory, is_unnamed
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import shipping
from rollick.placement.trials.tasks import Resources
from rollick.runs.metrics_log import EVAL_PREFIX
from rollick.runs.storage import uris
from rollick.training.resuming import fixed_keys
from rollick.training.stopping import refuse_idle_training
from rollick.workflows.scoring import SELF_PLAYS_REWARD, task_of
from rollick.workflows.settings import Settings, differing, flat
from rollick.workflows.tune.config import TuneConfig
from rollick.workflows.tune.migration import restore_format_1_defaults, settings_as_in_format_1
from rollick.workflows.tune.schedulers import ASHA, PBT, Scheduler
from rollick.workflows.tune.search import Search
from rollick.workflows.tune.space import Axis, Choice, Space, overlap
from rollick.workflows.tune.trial_stage import BUDGETS, Runner

Function = Callable[..., Any]
_PLACEMENT_KEYS = ("backend", "address", "wait_seconds", "files")


def _checked_storage(settings: ConfigSource) -> str | None:
    storage = settings.get("storage")
    if storage is None or search_spaces.is_space(storage, ("storage",)):  # `Space` refuses a search space
        return None
    if not isinstance(storage, str):
        raise InputError(f"storage is {brief(storage)}, but it should be a URI or a folder.")
    return uris.setting_for(storage)


class Plan:
    """Nothing that the settings name is imported until `check`."""

    def __init__(
        self, settings: ConfigSource, factory: Factory | None, function: Function | None, *, is_format_1: bool = False
    ) -> None:
        self._is_format_1 = is_format_1
        self._factory = factory
        self._function = function
        self.storage = _checked_storage(settings)
        if self.storage:  # trust is recorded for the URI as it is stored, which may differ from how it was typed
            settings = settings.under(ConfigSource({"storage": self.storage}))
        self.settings = settings
        for space in search_spaces.dimensions({"tune": settings.get("tune")}):
            if space.key[1:2] != ("points",):
                raise InputError(f"{locate(space.key, settings.origins)}{space.name} cannot be a search space.")
        self.config = config = validate(TuneConfig, settings.get("tune") or {}, settings.origins, ("tune",))
        shared = ConfigSource({key: value for key, value in settings.values.items() if key != "tune"}, settings.origins)
        self.space = Space(shared, config.points, enumerates_choices=config.search == "grid")
        self.search = Search(self.space, config)
        given = {key: value for key in _PLACEMENT_KEYS if (value := settings.get("workers", key)) is not None}
        if is_launched() or (given.get("address") and "backend" not in given):
            given["backend"] = "ray"
        self.workers = validate(WorkersConfig, given, settings.origins, ("workers",))
        if config.parallel == "auto" and self.workers.backend != "ray" and not machine.IS_POSIX:
            self.config = config = config.model_copy(update={"parallel": 0})
        self.is_on_ray = self.workers.backend == "ray" and config.parallel != 0
        self.max_running = None if config.parallel == "auto" else config.parallel
        self._resolved: dict[str, dict[str, Any]] = {}
        self._idle: dict[str, Mapping[Key, str]] = {}
        self._task_numbers: dict[frozenset[tuple[str, str]], int] = {}

    def needing_trust(self) -> list[NamedCode]:
        """Whatever any point could import or contact."""
        named = [code for probe in self.space.probes() for code in needing_trust(self.space.settings_at(probe))]
        if (function := self.config.function) and imports.names_code(function):
            named.append(NamedCode("tune.function", function, {}))
        return list({json.dumps(code): code for code in named}.values())

    def check(self, *, keeps_its_metric: bool = False) -> None:
        """Refuses, before anything runs, what would make trials fail for their config alone, or rank them wrongly."""
        require_secrets(self.settings.values)
        name = self.config.function
        if name and not self._function:
            if is_unnamed(name):
                raise InputError("This sweep's function was given in Python. Pass it again: function=your_function.")
            self._function = imports.import_object(name, "tune.function")
        if name and not callable(self._function):
            raise InputError(f"tune.function: {name} is not a function.")
        if not self._factory and is_unnamed(str(self.settings.get("env", "id"))):
            raise InputError("This sweep's env was given in Python. Pass it again: env=your_factory.")
        sources = (branch.settings for branch in self.space.branches)
        misses = (search_spaces.near_misses(source.values, source.origins) for source in sources)
        hints = dict.fromkeys(itertools.chain.from_iterable(misses))
        try:
            configs = [self.config_at(probe) for probe in self.space.probes()]
        except InputError as error:
            raise InputError("\n".join([str(error), *hints])) from None
        self._check_seeds()
        for hint in [*hints, *self._idle_keys()]:
            warn(hint)
        for config in configs:
            self._check_limits(config.get("stop") if isinstance(config.get("stop"), dict) else {})
            if not name:
                self._check_metric(config)
        if not name and any(config["learners"]["count"] > 1 for config in configs):
            raise InputError("learners.count above 1 does not work in a sweep, whose trials run side by side instead.")
        is_self_play = not name and any(config["selfplay"] for config in configs)
        if is_self_play and SELF_PLAYS_REWARD.fullmatch(self.config.metric):
            fault = (
                f"In self-play, {self.config.metric} is won against itself and ranks nothing. Set "
                "tune.metric=selfplay/elo, or score against a fixed opponent in a callback or a tune.function."
            )
            if not keeps_its_metric:  # a sweep of format 1 may have begun with it, and must be able to go on
                raise InputError(fault)
            warn(fault)
        if self.task_keys and (self.config.scheduler != "none" or self.search.is_adaptive):
            chooser = "tune.search=optuna" if self.search.is_adaptive else f"tune.scheduler={self.config.scheduler}"
            raise InputError(f"{chooser} would favour the easiest env. {self.why_no_winner}")
        self.scheduler  # noqa: B018 (it may refuse the space)

    def _task_at(self, choice: Choice) -> Settings:
        return task_of(flat(self.space.settings_at(choice).values), self.config.metric)

    def refuse_idle_points(self) -> None:
        """For a new sweep only, since a stored one cannot change the keys in question."""
        if not self.config.function:
            for probe in self.space.probes():
                refuse_idle_training(Config.model_validate(self.config_at(probe)))

    @functools.cached_property
    def task_keys(self) -> list[str]:
        """The keys in which the envs that score the points differ. A function's score is its author's choice."""
        if self.config.function or self.config.compare_envs:
            return []
        return differing([self._task_at(probe) for probe in self.space.probes()])

    def task_number(self, choice: Choice) -> int:
        """From 0, in the order in which tasks are first asked about."""
        if not self.task_keys:
            return 0
        return self._task_numbers.setdefault(frozenset(self._task_at(choice).items()), len(self._task_numbers))

    @property
    def why_no_winner(self) -> str:
        return (
            f"The points differ in {', '.join(self.task_keys)}, so their scores do not compare. If they do, set "
            "tune.compare_envs=true. Or score all on one env, with eval.env and tune.metric=eval/reward_mean."
        )

    def _idle_keys(self) -> list[str]:
        """Warnings for keys that have no effect at any point that sets them. A function may read any key."""
        idle = idle_in_tune(self.settings, self.config)
        probes = [] if self.config.function else list(self.space.probes())
        points = [(self.space.settings_at(probe), self._idle[json.dumps(probe)]) for probe in probes]
        for settings, idle_here in points:
            written = {key: message for key, message in idle_here.items() if settings.get(*key) is not None}
            idle |= {key: message for key, message in written.items() if not (self.is_on_ray and key[0] == "workers")}

        def is_used(key: Key) -> bool:
            return any(key not in idle_here and settings.get(*key) is not None for settings, idle_here in points)

        return [message for key, message in idle.items() if key[0] == "tune" or not is_used(key)]

    def _check_seeds(self) -> None:
        """Points that differ only in `seed` must share no trial, which would count one run as two results."""
        if (count := self.config.seeds) == 1:
            return
        firsts: dict[str, set[int]] = {}
        for probe in self.space.probes():
            rest = json.dumps(self.space.settings_at(probe).values | {"seed": None})
            firsts.setdefault(rest, set()).add(self.first_seed_at(probe))
        gaps = [later - first for seeds in firsts.values() for first, later in itertools.pairwise(sorted(seeds))]
        is_a_range = any(axis.kind in RANGES and axis.dimensions[0].key == ("seed",) for axis in self.space.axes)
        if is_a_range or min(gaps, default=count) < count:
            raise InputError(
                f"tune.seeds={count} runs each point on its seed and the next {count - 1}, so the values of seed would "
                f"repeat trials. Use only one of the two, or list seeds that are at least {count} apart."
            )

    def _check_limits(self, stop: Any) -> None:
        budgets = [stop[name] for name in BUDGETS if stop.get(name) is not None]
        if self.config.scheduler != "none" and not (budgets and all(type(size) in (int, float) for size in budgets)):
            raise InputError(f"tune.scheduler={self.config.scheduler} divides each trial's budget. Set stop.steps.")
        if not self.config.function and not budgets:
            warn("A trial has no limit on steps, iterations or seconds, so the sweep may never end. Set stop.steps.")

    def _check_metric(self, config: dict[str, Any]) -> None:
        metric = self.config.metric
        budget = {"iteration": "iterations"}.get(metric, metric)
        if self.config.scheduler != "none" and budget in BUDGETS and config["stop"][budget] is not None:
            raise InputError(
                f"tune.scheduler={self.config.scheduler} pauses all trials at the same {metric}, so that "
                "metric cannot rank them there. Leave out the scheduler."
            )
        if metric.startswith(EVAL_PREFIX) and not config["eval"]["every_steps"]:
            raise InputError(f"tune.metric is {metric}, but the trials run no evaluations. Set eval.every_steps.")
        if metric.startswith("reward_") and find_algorithm(config["algo"]["name"]).is_offline:
            raise InputError(
                f"{config['algo']['name']} plays no episodes, so it has no {metric}. Set tune.metric=eval/{metric} "
                "with an env and eval.every_steps, or name a loss with tune.mode=min."
            )

    @functools.cached_property
    def scheduler(self) -> Scheduler:
        if self.config.scheduler == "pbt":
            return PBT(self.config, self.space, self._can_change)
        return ASHA(self.config) if self.config.scheduler == "asha" else Scheduler()

    def _can_change(self, branch: int, axis: Axis) -> bool:
        """Whether PBT may change this axis while a trial runs. With another env or budget, scores do not compare."""
        keys = [space.key[2:] if space.key[0] == "policies" else space.key for space in axis.dimensions]
        if self.config.function:
            return not any(key[:1] in (("seed",), ("stop",)) for key in keys)
        configs = [self.config_at(probe) for probe in self.space.probes() if probe.branch == branch]
        algos = [section["algo"] for config in configs for section in (config, *config["policies"].values())]
        fixed = [key for name in {algo["name"] for algo in algos if "name" in algo} for key in fixed_keys(name)]
        return all(key[:1] == ("algo",) and not any(overlap(key, other) for other in fixed) for key in keys)

    def config_at(self, choice: Choice) -> dict[str, Any]:
        """Complete, unless it is for the user's function. Do not change it."""
        if (identity := json.dumps(choice)) not in self._resolved:
            settings = self.space.settings_at(choice)
            if self.config.function:
                self._resolved[identity] = settings.values
            else:
                plan = self._plan_trial(settings)
                self._resolved[identity] = plan.config.model_dump()
                self._idle[identity] = plan.idle_keys
                if self._is_format_1:
                    restore_format_1_defaults(self._resolved[identity])
        return self._resolved[identity]

    def _plan_trial(self, settings: ConfigSource) -> resolve.Plan:
        """The sweep holds the cluster, so a trial has only the workers that it asks for by number."""
        has_ray_workers = self.is_on_ray and settings.get("workers", "count") not in (None, 0, "auto")
        workers = {"backend": "ray" if has_ray_workers else "process", "address": None}
        placed = settings.under(ConfigSource({"workers": workers, "storage": None}))
        return resolve.plan_new_run({}, settings_as_in_format_1(placed) if self._is_format_1 else placed, False)

    def first_seed_at(self, choice: Choice) -> int:
        seed = self.space.settings_at(choice).get("seed") or 0
        return validate(TuneConfig, {"seed": seed}, self.settings.origins).seed

    def resources_of(self, config: dict[str, Any], *, cores: int | None) -> tuple[Resources, tuple[Resources, ...]]:
        """Those of the trial itself, and of each of its workers on Ray. `cores` is given if all share one machine."""
        cpus = 1.0
        gpus = 0.0
        for_workers: tuple[Resources, ...] = ()
        if not self.config.function:
            workers = config["workers"]
            count = 0 if workers["count"] == "auto" else workers["count"]
            cpus = 1 if config["threads"] == "auto" else config["threads"]
            gpus = float(config["device"].startswith("cuda"))
            if cores is None or (workers["backend"] == "ray" and (workers["cpus"] or workers["gpus"])):
                for_workers = (Resources(1.0 if workers["cpus"] is None else workers["cpus"], workers["gpus"]),) * count
            elif find_algorithm(config["algo"]["name"]).is_asynchronous:
                cpus += count
            else:  # its workers and its learner never run at the same time
                cpus = max(cpus, count)
        if cores is not None and not for_workers:
            at_once = math.inf if self.max_running is None else self.max_running
            share = cores // max(min(self.search.count * self.config.seeds, at_once), 1)
            cpus = min(max(cpus, share), cores)
        return Resources(cpus, gpus)._replace(**self.config.resources.model_dump(exclude_none=True)), for_workers

    def payload(self) -> shipping.Payload:
        runner = Runner(self._factory, self._function, self.config.metric)
        code = {"The env factory": self._factory, f"The function {self.config.function}": self._function}
        return shipping.Payload(runner, [self.settings.values], code, None)

    def text(self) -> str:
        """For sweep.yaml."""
        yaml_text.check_storable(self.settings.values, "The sweep's settings")
        return yaml_text.dump(self.settings.values)
