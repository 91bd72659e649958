"""What `workers` becomes when a run is given an address, told to use Ray, or started by a command."""

import inspect
import os
import re
from contextvars import ContextVar

from rollick.algos.registry import find_algorithm
from rollick.base import imports
from rollick.base.errors import InputError, warn
from rollick.cluster.settings import LAUNCHED_VARIABLE
from rollick.config.policy_configs import trained_recipes
from rollick.config.run import Config
from rollick.config.sources import ConfigSource
from rollick.envs.make import Factory, has_compiled_version
from rollick.envs.tensor.styles import PACKAGES
from rollick.placement.config import WorkersConfig

BY_COMMAND = ContextVar("by_command", default=False)
"""Whether the run is `rollick train`, so that no script can be sharing state with the envs."""
_TRY_OUT_STEPS = 4096
_TRY_OUT_ITERATIONS = 5


def with_auto_workers(config: Config, given: ConfigSource, factory: Factory | None) -> Config:
    """From the command line, a slow env gets workers unasked.

    It leaves alone a run with callbacks, which may share state with the envs, and one that workers would make
    asynchronous. A short try-out would not repay measuring the env.
    """
    if not BY_COMMAND.get() or given.get("workers", "count") is not None or config.learners.count > 1:
        return config
    if config.env is None or has_compiled_version(config.env, factory):
        return config
    names = [config.algo.name, *(recipe.algo.name for recipe in trained_recipes(config.model_dump()).values())]
    algorithms = [find_algorithm(name) for name in names]
    is_short = config.stop.steps is not None and config.stop.steps <= _TRY_OUT_STEPS
    is_short |= config.stop.iterations is not None and config.stop.iterations <= _TRY_OUT_ITERATIONS
    is_unfit = config.callbacks or any(algorithm.is_offline or algorithm.is_asynchronous for algorithm in algorithms)
    if is_short or is_unfit or _may_be_a_tensor_env(config.env.id):
        return config
    return config.model_copy(update={"workers": config.workers.model_copy(update={"count": "auto"})})


def _may_be_a_tensor_env(env_id: str) -> bool:
    """Measuring would build a simulator twice, which can take minutes. So this goes by what its file imports."""
    place = env_id.rpartition(":")[0]
    if not place or place.startswith(PACKAGES):
        return bool(place)
    try:
        source = inspect.getsource(imports.import_module(place, "env.id"))
    except (InputError, OSError, TypeError):  # making the env reports a fault, and not every module has a source
        return False
    return bool(re.search(rf"^\s*(from|import) .*\b({'|'.join(PACKAGES)})", source, re.MULTILINE))


def is_launched() -> bool:
    return os.environ.get(LAUNCHED_VARIABLE) == "1"


def with_implied_workers(earlier: ConfigSource, given: ConfigSource, *, resumes: bool = False) -> ConfigSource:
    """`given` over a file's or a run's settings. A stored count of 0 is only the default, and so gives way."""
    merged = earlier.under(given)
    backend, count = earlier.get("workers", "backend"), earlier.get("workers", "count")
    if not isinstance(merged.get("workers") or {}, dict) or given.get("workers", "backend") not in (None, "ray"):
        return merged
    has_nodes_for_workers = is_launched() and merged.get("learners", "count") in (None, 1)
    is_for_the_job = has_nodes_for_workers and (resumes or not (backend == "process" and count))
    has_address = given.get("workers", "address") or (backend is None and merged.get("workers", "address"))
    if is_for_the_job or has_address or given.get("workers", "backend"):
        count = "auto" if not count or (is_for_the_job and resumes) else count
    elif backend != "ray":
        return merged
    return earlier.updated({"workers": {"backend": "ray", "count": "auto" if count is None else count}}).under(given)


def warn_of_an_idle_cluster(workers: WorkersConfig) -> None:
    if is_launched() and (workers.backend != "ray" or workers.count == 0):
        warn(
            "This run has no workers on Ray, so the job's other nodes idle. Add workers.backend=ray workers.count=auto."
        )
