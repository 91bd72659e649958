"""Checks what a Gymnasium env returns, so that an error names the env and the value that is wrong."""

import traceback
from contextlib import suppress
from typing import Any

import numpy as np

from rollick.base.arrays import Array
from rollick.base.errors import InputError, RollickError, brief

CHECKER_MODULE = "gymnasium.utils.passive_env_checker"
_STEP_RULE = "it must return (observation, reward, terminated, truncated, info), with info a dict"
_NUMBERS = frozenset({int, bool, np.float64, np.float32, np.int64, np.int32})


def raised_in(error: Exception) -> str:
    """The name of the module whose own line raised `error`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__"))


def explain(error: Exception, name: str) -> None:
    """Names the env that raised `error`. If it broke Gymnasium's interface, raises an InputError instead."""
    if isinstance(error, RollickError):
        return
    # The same words from the env's own code are a bug in it, which needs its traceback.
    if raised_in(error).startswith(("gymnasium.", "rollick.")):
        text = str(error)
        if "values to unpack (expected 5" in text:
            raise InputError(f"{name}: step() did not return 5 values; {_STEP_RULE}.") from None
        if "reset() got an unexpected keyword argument" in text:
            raise InputError(f"{name}: {text}. Declare it as reset(self, *, seed=None, options=None).") from None
    if raised_in(error) == CHECKER_MODULE:
        raise InputError(f"{name}: {error}") from None
    error.add_note(f"This came from {name}.")


def reset(env: Any, name: str, **kwargs: Any) -> Any:
    try:
        return env.reset(**kwargs)
    except Exception as error:
        explain(error, name)
        raise


def unpack_step(result: Any, name: str) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], dict)):
        given = f"{len(result)} values" if isinstance(result, tuple) and len(result) != 5 else brief(result)
        raise InputError(f"{name}: step() returned {given}; {_STEP_RULE}.")
    return result  # type: ignore[return-value]


def as_number(value: Any, what: str, name: str) -> float:
    """One number, which envs also give as an array of one value."""
    return float(value if type(value) in _NUMBERS else _numbers(value, 1, what, name, "one number")[0])


def as_flag(value: Any, what: str, name: str) -> bool:
    if type(value) is bool or type(value) is np.bool_ or value is None:
        return bool(value)
    return bool(_numbers(value, 1, what, name, "True or False")[0])


def per_env(values: Any, count: int, what: str, name: str) -> Array:
    """A vector env's rewards or flags."""
    return _numbers(values, count, what, name, f"an array with a value for each of the {count} envs")


def _numbers(value: Any, count: int, what: str, name: str, rule: str) -> Array:
    with suppress(ValueError):  # lists of uneven lengths
        array = np.asarray(value)
        if array.size == count and array.dtype.kind in "biuf":
            return array.reshape(count)
    raise InputError(f"{name}: {what} is {brief(value)}; it must be {rule}.")
