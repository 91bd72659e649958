"""Applies the wrappers that `env.wrappers` lists."""

import copy
import re
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorObservationWrapper, VectorRewardWrapper, VectorWrapper
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from rollick.base import imports
from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.envs.adapters.adapter import envs_within
from rollick.envs.adapters.gym_results import raised_in
from rollick.envs.config import refuse_unless_legacy

_KEY = "env.wrappers"
_OBSERVATION_ADVICE = (
    "its observations by running statistics, which no checkpoint holds, so the stored policy would get other "
    "inputs than it learned from. Take that out, with any clipping that follows it: algo.normalize_observations does "
    "the same, and is stored"
)
_REWARD_ADVICE = (
    "its rewards by running statistics, which no checkpoint holds, so scores would not be the env's own, nor compare "
    "with each other. Take that out, with any clipping that follows it: Rollick scales what it learns from by itself"
)
# The attributes in which Gymnasium, Gym, Baselines, Stable-Baselines3 and the copies of their wrappers keep them.
_STATISTICS = {
    "obs_rms": _OBSERVATION_ADVICE,
    "ob_rms": _OBSERVATION_ADVICE,
    "return_rms": _REWARD_ADVICE,
    "ret_rms": _REWARD_ADVICE,
}
_RUNNING_MEAN_CLASS = re.compile("Running(Mean|Stat|Norm)|Welford|ZFilter|MeanStdFilter")
_PASSED_FLAGS: dict[type, list[str]] = {
    OrderEnforcing: ["has_reset"],
    PassiveEnvChecker: ["checked_step", "checked_data_reuse"],  # Gymnasium has the second from 1.4
}


def refuse_running_statistics(env: Any, *, legacy: bool) -> None:
    """Looks at every wrapper, since a factory may have added its own."""
    for inner in envs_within(env):
        if isinstance(inner, AsyncVectorEnv):
            owner = "The env inside AsyncVectorEnv"
            advice = [text for name, text in _STATISTICS.items() if any(inner.call("has_wrapper_attr", name))]
            has_flag = advice and all(inner.call("has_wrapper_attr", "update_running_mean"))
            is_frozen = has_flag and not any(inner.get_attr("update_running_mean"))
        else:
            owner = type(inner).__name__
            advice = _running_statistics_of(inner)
            is_frozen = advice and not getattr(inner, "update_running_mean", getattr(inner, "training", True))
        if advice and not is_frozen:
            refuse_unless_legacy(
                f"{owner} normalises {advice[0]}. If the statistics are fixed ones that you load, "
                "set its update_running_mean to False.",
                legacy=legacy,
            )


def _running_statistics_of(env: Any) -> list[str]:
    """The advice for each. A wrapper that changes observations or rewards may keep them under any name."""
    attributes = {name: value for name, value in getattr(env, "__dict__", {}).items() if value is not None}
    advice = [text for name, text in _STATISTICS.items() if name in attributes]
    if any(_RUNNING_MEAN_CLASS.search(type(value).__name__) for value in attributes.values()):
        if isinstance(env, gymnasium.ObservationWrapper | VectorObservationWrapper):
            advice.append(_OBSERVATION_ADVICE)
        if isinstance(env, gymnasium.RewardWrapper | VectorRewardWrapper):
            advice.append(_REWARD_ADVICE)
    return advice


def wrap(env: Any, entry: CodeConfig) -> Any:
    is_vector = isinstance(env, VectorEnv)
    wrapper = imports.import_object(entry.id, _KEY) if imports.names_code(entry.id) else _built_in(entry.id, is_vector)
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
            raise  # a bug in the user's wrapper, which needs its traceback
        raise InputError(f"{_KEY}: {entry.id} refuses this env or its kwargs: {error or repr(error)}") from None
    if not isinstance(wrapped, VectorEnv if is_vector else gymnasium.Env):
        raise InputError(f"{_KEY}: {entry.id} returned {brief(wrapped)}; it must return the wrapped env.")
    return wrapped


def _built_in(name: str, is_vector: bool) -> Any:
    module = gymnasium.wrappers.vector if is_vector else gymnasium.wrappers
    try:
        wrapper = getattr(module, name) if name in module.__all__ else None
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise InputError(f"{_KEY}: {name} needs a package that is not installed: {error}") from None
    if isinstance(wrapper, type) and issubclass(wrapper, VectorWrapper if is_vector else gymnasium.Wrapper):
        return wrapper
    others = set(module.__all__) - {name}
    hint = did_you_mean(name, others) or " For another, write package.module:Name or file.py:Name."
    if is_vector and name in gymnasium.wrappers.__all__:
        hint = " This is a vector env, so wrap its copies where they are made, or use env.backend=gymnasium."
    raise InputError(f"{_KEY}: {module.__name__} has no wrapper {brief(name)}.{hint}")


def without_needless_wrappers(env: Any) -> Any:
    """Removes the checks of `gymnasium.make` once they pass. Each slows a light env by a tenth."""
    if not isinstance(env, gymnasium.Wrapper):
        return env
    inner = without_needless_wrappers(env.env)
    flags = _PASSED_FLAGS.get(type(env))
    if flags and all(getattr(env, flag, True) for flag in flags):
        return inner
    if inner is not env.env:
        env.env = inner
    return env
