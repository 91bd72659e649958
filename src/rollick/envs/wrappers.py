"""Applies the wrappers that `env.wrappers` lists."""

import copy
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper

from rollick.base import imports
from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, brief, did_you_mean, warn
from rollick.envs.gym_results import raised_in

_KEY = "env.wrappers"
_NORMALISERS = {
    "NormalizeObservation": "whose statistics are not stored with the policy, so eval, resume and predict will show "
    "it other inputs than it learned from. Use algo.normalize_observations",
    "NormalizeReward": "so the scores will not be the env's own. Use algo.normalize_values",
}


def wrap(env: Any, entries: list[CodeConfig]) -> Any:
    """The env or vector env inside its wrappers, the first one innermost. It is closed if that fails."""
    try:
        for entry in entries:
            env = _wrap_once(env, entry)
    except BaseException:
        env.close()
        raise
    return env


def warn_of_lost_statistics(env: Any) -> None:
    """Looks at every wrapper, since a factory may have added its own."""
    while isinstance(env, gymnasium.Wrapper | VectorWrapper):
        if type(env).__module__.startswith("gymnasium.") and (advice := _NORMALISERS.get(type(env).__name__)):
            warn(f"The env is wrapped in {type(env).__name__}, {advice} instead.")
        env = env.env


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
