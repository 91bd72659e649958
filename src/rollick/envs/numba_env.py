"""A compiled env of the user's own."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from rollick.base.arrays import Doubles, Flags, Floats, Integers
from rollick.base.errors import InputError, brief
from rollick.data.spaces import Spaces
from rollick.envs.compiled import CompiledEnv
from rollick.envs.env import Timestep
from rollick.kernels import random
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams

Rule = Callable[..., Any]

_STATE, _ROW, _STREAM = types.float64[::1], types.float32[::1], types.uint64[::1]


@inner
def uniform(stream: Streams) -> float:
    """A draw from [0, 1), inside a NumbaEnv's `start` or `advance`."""
    return random.uniform(stream, 0)


@inner
def normal(stream: Streams) -> float:
    """A standard normal draw, inside a NumbaEnv's `start` or `advance`."""
    return random.normal(stream, 0)


class NumbaEnv(CompiledEnv):
    """Copies of a single-agent env whose rules are functions of a vector of `state_size` numbers.

        start(state, random)                                       sets a state of zeros to an episode's first
        advance(state, action, random) -> (reward, terminated)     changes the state
        observe(state, observation)                                fills a row of zeros
        draw(state, pixels)                                        the same for images, if the observation has any
        mask(state, allowed)                                       sets forbidden choices to False

    They are compiled anew for each env that is built. Numba freezes every global and enclosed value that they use,
    and no cache could tell when one of those has changed.
    """

    def __init__(
        self,
        spaces: Spaces,
        count: int,
        *,
        state_size: int,
        start: Rule,
        advance: Rule,
        observe: Rule | None = None,
        draw: Rule | None = None,
        mask: Rule | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        name = type(self).__name__
        if not isinstance(spaces, Spaces):
            raise InputError(f"{name}: spaces is {brief(spaces)}; give Spaces(observation_space, action_space).")
        for role, rule, size, what in (
            ("observe", observe, spaces.observation_size, "values outside images"),
            ("draw", draw, spaces.pixel_size, "images"),
        ):
            if (rule is None) == bool(size):
                raise InputError(f"{name}: its observations have {'' if size else 'no '}{what}, so it must "
                                 f"{'give' if size else 'leave out'} {role}=.")  # fmt: skip
        if mask is not None and not spaces.choices:
            raise InputError(f"{name}: a mask does not apply to Box actions.")
        step = _step_kernel(
            _compile(name, "start(state, random)", start, _STATE, _STREAM),
            _compile(name, "advance(state, action, random)", advance, _STATE, _ROW, _STREAM),
            _compile(name, "observe(state, observation)", observe, _STATE, _ROW),
            _compile(name, "draw(state, pixels)", draw, _STATE, types.uint8[::1]),
            _compile(name, "mask(state, allowed)", mask, _STATE, types.boolean[::1]),
        )
        super().__init__(step, state_size, spaces, count, max_episode_steps)


@inner
def _leave(state: Doubles, row: Any) -> None:
    pass


def _compile(name: str, form: str, rule: Rule | None, *arguments: Any) -> Any:
    """With bounds checks, since a wrong index would otherwise change another copy's state unnoticed."""
    if rule is None:
        return _leave
    try:
        compiled = numba.njit(getattr(rule, "py_func", rule), boundscheck=True, error_model="numpy")
        compiled.compile(arguments)
    except (numba.errors.NumbaError, numba.errors.UnsupportedBytecodeError, TypeError) as error:
        raise InputError(f"{name}: Numba cannot compile {form}. {str(error).strip()}") from None
    result = compiled.nopython_signatures[0].return_type
    if form.startswith("advance"):
        is_pair = isinstance(result, types.BaseTuple) and len(result) == 2
        if not (
            is_pair and isinstance(result[0], types.Number | types.Boolean) and isinstance(result[1], types.Boolean)
        ):
            raise InputError(
                f"{name}: {form} returns {result}; it must return (reward, terminated), a number and a bool."
            )
    elif not isinstance(result, types.NoneType):
        raise InputError(f"{name}: {form} returns {result}; it must write into its array and return nothing.")
    return compiled


def _step_kernel(start: Rule, advance: Rule, observe: Rule, draw: Rule, mask: Rule) -> Any:
    def step(
        now: Timestep, paused: Flags, states: Doubles, elapsed: Integers, streams: Streams, limit: int, action: Floats
    ) -> None:
        for env in range(len(states)):
            if paused[env]:
                continue
            state, stream, restart = states[env], streams[env : env + 1], now.last[env]
            if restart:
                _fill(state, 0.0)
                start(state, stream)
                elapsed[env], now.reward[env], now.terminal[env] = 0, 0.0, False
            else:
                now.reward[env], now.terminal[env] = advance(state, action[env], stream)
                elapsed[env] += 1
            now.first[env] = restart
            now.last[env] = now.ended[env] = now.terminal[env] or elapsed[env] >= limit
            _fill(now.observation[env], 0.0)
            observe(state, now.observation[env])
            _fill(now.pixels[env], np.uint8(0))
            draw(state, now.pixels[env])
            _fill(now.mask[env], True)
            if not now.terminal[env]:
                mask(state, now.mask[env])

    return numba.njit(step)


@inner
def _fill(row: Any, value: Any) -> None:
    for index in range(len(row)):
        row[index] = value
