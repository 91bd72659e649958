"""Compiles the user's own dynamics with Numba, and steps them as an Env."""

import random as python_random
import re
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba import types

from rollick.base.arrays import Doubles, Flags, Floats
from rollick.base.errors import InputError, brief
from rollick.data.spaces import Spaces
from rollick.envs.compiled.env import CompiledEnv, Copies
from rollick.envs.env import Timestep
from rollick.kernels import random
from rollick.kernels.compiler import inner
from rollick.kernels.random import Streams
from rollick.kernels.routines import uncached_routine

Rule = Callable[..., Any]

_STATE, _ROW, _STREAM = types.float64[::1], types.float32[::1], types.uint64[::1]
_DRAWS_GLOBALLY = "numba_get_(np|py)_random_state"  # Numba has generators of its own for `np.random` and `random`
_CALLS_OUT = r"numba_gil_ensure|call [^@\n]*%[\w.]+\("  # to Python, as `print` does, or to C through a pointer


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
        truncated(state) -> bool                                   whether the episode's time is up

    `advance` may return the step's duration as a third value. `final_info(state)` is plain Python, and gives a dict
    for the info of an episode's last step.

    The others are compiled again for each env that is built. Numba freezes every global and enclosed value that they
    use, and no cache could tell when one of those has changed.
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
        truncated: Rule | None = None,
        final_info: Callable[[Doubles], dict[str, Any]] | None = None,
        max_episode_steps: int | None = None,
    ) -> None:
        name = type(self).__name__
        if not isinstance(spaces, Spaces):
            raise InputError(f"{name}: spaces is {brief(spaces)}; give Spaces(observation_space, action_space).")
        _check_given(name, "observe", observe, spaces.observation_size, "values outside images")
        _check_given(name, "draw", draw, spaces.pixel_size, "images")
        if mask is not None and not spaces.choices:
            raise InputError(f"{name}: a mask does not apply to Box actions.")
        advance = _compile(name, "advance(state, action, random)", advance, _STATE, _ROW, _STREAM)
        has_durations = len(_result_of(advance)) == 3
        rules = (
            _compile(name, "start(state, random)", start, _STATE, _STREAM),
            advance,
            _compile(name, "truncated(state)", truncated, _STATE) if truncated else _never,
            _compile(name, "observe(state, observation)", observe, _STATE, _ROW),
            _compile(name, "draw(state, pixels)", draw, _STATE, types.uint8[::1]),
            _compile(name, "mask(state, allowed)", mask, _STATE, types.boolean[::1]),
        )
        super().__init__(_step_routine(rules, has_durations), state_size, spaces, count, max_episode_steps)
        self.is_thread_safe = not _mentions(rules, _CALLS_OUT)
        if has_durations or final_info:
            self.infos = _Infos(self.timestep, self.states, has_durations, final_info)  # type: ignore[assignment]


def _check_given(name: str, parameter: str, rule: Rule | None, size: int, what: str) -> None:
    if size and rule is None:
        raise InputError(f"{name}: its observations have {what}, so it must give {parameter}=.")
    if not size and rule is not None:
        raise InputError(f"{name}: its observations have no {what}, so it must leave out {parameter}=.")


class _Infos:
    """Makes an env's info when it is read, so that training pays only for those that a callback gets."""

    def __init__(self, now: Timestep, states: Doubles, has_durations: bool, final_info: Rule | None) -> None:
        self._now, self._states = now, states
        self._has_durations, self._final_info = has_durations, final_info

    def __len__(self) -> int:
        return len(self._states)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, env: int) -> dict[str, Any]:
        now = self._now
        info = {"duration": float(now.duration[env])} if self._has_durations and not now.first[env] else {}
        if self._final_info and now.last[env]:
            final = self._final_info(self._states[env].copy())
            if not isinstance(final, dict):
                raise InputError(f"final_info(state) returned {brief(final)}; it must return a dict.")
            info |= final
        return info


@inner
def _never(state: Doubles) -> bool:
    return False


@inner
def _do_nothing(state: Doubles, row: Any) -> None:
    pass


def _compile(name: str, form: str, rule: Rule | None, *arguments: Any) -> Any:
    """With bounds checks, since a wrong index would otherwise change another copy's state unnoticed."""
    if rule is None:
        return _do_nothing
    try:
        compiled = numba.njit(getattr(rule, "py_func", rule), boundscheck=True, error_model="numpy")
        compiled.compile(arguments)
    except (numba.errors.NumbaError, numba.errors.UnsupportedBytecodeError, TypeError) as error:
        raise InputError(f"{name}: Numba cannot compile {form}. {str(error).strip()}") from None
    result = _result_of(compiled)
    if form.startswith("advance"):
        kinds = types.Number | types.Boolean, types.Boolean, types.Number
        if not (isinstance(result, types.BaseTuple) and len(result) in (2, 3) and all(map(isinstance, result, kinds))):
            raise InputError(
                f"{name}: {form} returns {result}; it must return (reward, terminated), a number and a bool, or "
                "(reward, terminated, duration), with another number."
            )
    elif form.startswith("truncated"):
        if not isinstance(result, types.Boolean):
            raise InputError(f"{name}: {form} returns {result}; it must return a bool.")
    elif not isinstance(result, types.NoneType):
        raise InputError(f"{name}: {form} returns {result}; it must write into its array and return nothing.")
    return compiled


def _result_of(compiled: Any) -> Any:
    return compiled.nopython_signatures[0].return_type


def _mentions(rules: tuple[Rule, ...], pattern: str) -> bool:
    """Whether the pattern is in the LLVM IR of a rule, or of a helper of one."""
    given: list[Any] = [rule for rule in rules if rule not in (_do_nothing, _never)]
    return any(re.search(pattern, code) for rule in given for code in _code_of(rule))


def _code_of(rule: Any) -> list[str]:
    """Without the wrappers through which Python calls it."""
    functions = (function for result in rule.overloads.values() for function in result.library.get_defined_functions())
    return [str(function) for function in functions if not re.match("_ZN7cpython|cfunc|NRT_", function.name)]


def _step_routine(rules: tuple[Rule, ...], has_durations: bool) -> Any:
    start, advance, truncated, observe, draw, mask = rules
    seeds_globals = _mentions(rules, _DRAWS_GLOBALLY)

    def step(first: int, stop: int, copies: Copies, now: Timestep, paused: Flags, action: Floats) -> None:
        states, elapsed, streams, limit = copies
        for env in range(first, stop):
            if paused[env]:
                continue
            state, stream = states[env], streams[env : env + 1]
            restart = now.last[env]
            if seeds_globals:  # at each step, so that the copy's own stream is all that a checkpoint needs
                np.random.seed(int(uniform(stream) * 2**32))
                python_random.seed(int(uniform(stream) * 2**32))
            if restart:
                _fill(state, 0.0)
                start(state, stream)
                now.reward[env], now.terminal[env] = 0.0, False
                now.duration[env] = 1.0
                elapsed[env] = 0
            else:
                outcome = advance(state, action[env], stream)
                now.reward[env], now.terminal[env] = outcome[0], outcome[1]
                now.duration[env] = outcome[-1] if has_durations else 1.0
                elapsed[env] += 1
            now.first[env] = restart
            is_truncated = not restart and (elapsed[env] >= limit[0] or truncated(state))
            now.last[env] = now.ended[env] = now.terminal[env] or is_truncated
            _fill(now.observation[env], 0.0)
            observe(state, now.observation[env])
            _fill(now.pixels[env], np.uint8(0))
            draw(state, now.pixels[env])
            _fill(now.mask[env], True)
            if not now.terminal[env]:
                mask(state, now.mask[env])

    return uncached_routine(step)


@inner
def _fill(row: Any, value: Any) -> None:
    for index in range(len(row)):
        row[index] = value
