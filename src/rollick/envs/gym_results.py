"""Checks what a Gymnasium env returns, so that a fault is named where it happens."""

from typing import Any

import numpy as np

from rollick.base.arrays import Floats
from rollick.base.errors import InputError, brief
from rollick.data.spaces import Spaces


def unpack_reset(result: Any, name: str) -> tuple[Any, dict[str, Any]]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        raise InputError(f"{name}: reset() returned {brief(result)}; it must return (observation, info).")
    return result


def unpack_step(result: Any, name: str) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
    if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], dict)):
        found = f"{len(result)} values" if isinstance(result, tuple) and len(result) != 5 else brief(result)
        raise InputError(
            f"{name}: step() returned {found}; it must return (observation, reward, terminated, truncated, "
            "info), with info a dict."
        )
    return result  # type: ignore[return-value]


def as_number(value: Any, what: str, name: str) -> float:
    """One number, which envs also give as an array of one value."""
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{name}: {what} is {brief(value)}; it must be one number.")
    return float(array.item())


def encode(spaces: Spaces, observation: Any, count: int, name: str) -> Floats:
    """The rows of `count` observations."""
    try:
        rows, _ = spaces.encode(observation)
    except ValueError as error:
        raise InputError(f"{name}: {error}.") from None
    if len(rows) != count:
        raise InputError(f"{name}: it returned {len(rows)} observations at once, not {count}.")
    return rows
