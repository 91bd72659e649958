"""Applies the wrappers that `env.wrappers` lists."""

import copy
import re
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorRewardWrapper, VectorWrapper

from rollick.base import imports
from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.envs.adapters.adapter import envs_within
from rollick.envs.adapters.gym_results import raised_in
from rollick.envs.config import refuse_unless_legacy

_KEY = "env.wrappers"
_OF_OBSERVATIONS = (
    "its observations by running statistics, which no checkpoint holds, so the stored policy would be shown other "
    "inputs than it learned from. Take that out, with any clipping that follows it: algo.normalize_observations does "
    "the same, and is stored"
)
_OF_REWARDS = (
    "its rewards by running statistics, which no checkpoint holds, so scores would not be the env's own, nor compare "
    "with each other. Take that out, with any clipping that follows it: Rollick scales what it learns from by itself"
)
# The attributes in which Gymnasium, Gym, Baselines, Stable-Baselines3 and the copies of their wrappers keep them.
_STATISTICS = {
    "obs_rms": _OF_OBSERVATIONS,
    "ob_rms": _OF_OBSERVATIONS,
    "return_rms": _OF_REWARDS,
    "ret_rms": _OF_REWARDS,
}
_RUNNING_MEAN_CLASS = re.compile("Running(Mean|Stat|Norm)|Welford|ZFilter|MeanStdFilter")


def wrap(env: Any, entries: list[CodeConfig]) -> Any:
    """The env or vector env inside its wrappers, the first one innermost. It is closed if that fails."""
    try:
        for entry in entries:
            env = _wrap_once(env, entry)
    except BaseException:
        env.close()
        raise
    return env


def refuse_running_statistics(env: Any, *, legacy: bool) -> None:
    """Looks at every wrapper, since a factory may have added its own."""
    for inner in envs_within(env):
        if isinstance(inner, AsyncVectorEnv):
            owner = "The env inside AsyncVectorEnv"
            found = [advice for name, advice in _STATISTICS.items() if any(inner.call("has_wrapper_attr", name))]
            is_frozen = found and _is_frozen_in_processes(inner)
        else:
            owner = type(inner).__name__
            found = _running_statistics_of(inner)
            is_frozen = found and not getattr(inner, "update_running_mean", getattr(inner, "training", True))
        if found and not is_frozen:
            refuse_unless_legacy(
                f"{owner} normalises {found[0]}. If the statistics are fixed ones that you load, "
                "set its update_running_mean to False.",
                legacy=legacy,
            )


def _running_statistics_of(env: Any) -> list[str]:
    """The advice for each. A wrapper that changes observations or rewards may keep them under any name."""
    held = {name: value for name, value in getattr(env, "__dict__", {}).items() if value is not None}
    found = [advice for name, advice in _STATISTICS.items() if name in held]
    if any(_RUNNING_MEAN_CLASS.search(type(value).__name__) for value in held.values()):
        if isinstance(env, gymnasium.ObservationWrapper | VectorObservationWrapper):
            found.append(_OF_OBSERVATIONS)
        if isinstance(env, gymnasium.RewardWrapper | VectorRewardWrapper):
            found.append(_OF_REWARDS)
    return found


def _is_frozen_in_processes(vector: AsyncVectorEnv) -> bool:
    has_flag = all(vector.call("has_wrapper_attr", "update_running_mean"))
    return has_flag and not any(vector.get_attr("update_running_mean"))


def _wrap_once(env: Any, entry: CodeConfig) -> Any:
    is_vector = isinstance(env, VectorEnv)
    wrapper = imports.import_object(entry.id, _KEY) if imports.names_code(entry.id) else _stock(entry.id, is_vector)
    if is_vector and isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Wrapper):
        raise InputError(
            f"{_KEY}: {entry.id} wraps a single env, but this is a vector env. Give a VectorWrapper, or clear the "
            "list, which a preset may have set, with env.wrappers=[]."
        )
    imports.check_arguments(wrapper, entry.id, f"{_KEY}.kwargs", env, kwargs=entry.kwargs)
    try:
        wrapped = wrapper(env, **copy.deepcopy(entry.kwargs))
    except (AssertionError, TypeError, ValueError, KeyError, gymnasium.error.Error) as error:
        if not raised_in(error).startswith("gymnasium."):
            raise  # a fault in the user's wrapper, which needs its traceback
        raise InputError(f"{_KEY}: {entry.id} refuses this env or its kwargs: {error or repr(error)}") from None
    if not isinstance(wrapped, VectorEnv if is_vector else gymnasium.Env):
        raise InputError(f"{_KEY}: {entry.id} returned {brief(wrapped)}; it must return the wrapped env.")
    return wrapped


def _stock(name: str, is_vector: bool) -> Any:
    module, base = (gymnasium.wrappers.vector, VectorWrapper) if is_vector else (gymnasium.wrappers, gymnasium.Wrapper)
    try:
        wrapper = getattr(module, name) if name in module.__all__ else None
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise InputError(f"{_KEY}: {name} needs a package that is not installed: {error}") from None
    if isinstance(wrapper, type) and issubclass(wrapper, base):
        return wrapper
    hint = (
        did_you_mean(name, set(module.__all__) - {name}) or " For another, write package.module:Name or file.py:Name."
    )
    if is_vector and name in gymnasium.wrappers.__all__:
        hint = " This is a vector env, so wrap its copies where they are made, or use env.backend=gymnasium."
    raise InputError(f"{_KEY}: {module.__name__} has no wrapper {brief(name)}.{hint}")


def without_spent_checks(env: Any) -> Any:
    """Takes out the checks of `gymnasium.make` once they have passed. They cost a light env a tenth of its step."""
    if not isinstance(env, gymnasium.Wrapper):
        return env
    kind, inner = type(env), without_spent_checks(env.env)
    if kind is gymnasium.wrappers.OrderEnforcing and env.get_wrapper_attr("has_reset"):
        return inner
    if kind is gymnasium.wrappers.PassiveEnvChecker and env.get_wrapper_attr("checked_data_reuse"):
        return inner
    if inner is not env.env:
        env.env = inner
    return env
