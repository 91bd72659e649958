"""Writes observations and action masks, as Gymnasium envs return them, into the rows of a timestep's arrays.

The usual values are copied by a writer that was prepared for their part of the space. Anything else goes through
`Observations.encode` or `Actions.encode_mask`, which are slower, accept more and name the fault.
"""

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorWrapper

from rollick.base.arrays import Array, Flags
from rollick.base.errors import InputError
from rollick.data import nesting
from rollick.data.observations import Part
from rollick.data.spaces import Inputs, Spaces
from rollick.envs.adapters.adapter import Shim
from rollick.envs.adapters.precision import PrecisionWatch

PartWriter = Callable[[int, Any], bool]
"""Writes one part's value into a row. False if the value is unusual, and must be encoded."""

_INTEGERS = frozenset({int, bool, *(np.dtype(code).type for code in np.typecodes["AllInteger"])})


class ObservationWriter:
    """Writes into `inputs`. Each `name` says whose value it is, for messages."""

    def __init__(self, spaces: Spaces, inputs: Inputs, watch: PrecisionWatch | None = None) -> None:
        self._spaces, self.inputs = spaces, inputs
        self.watch = None if watch is None or watch.is_done else watch
        """None once it has seen enough."""
        parts = spaces.observations.parts
        self._writers = [(part.path, _writer(part, inputs)) for part in parts]
        self._masks = list(inputs.mask)
        self._batch = []  # the targets of a vector env's arrays, unless one needs one-hot encoding
        if all(nesting.choices_of(part.space) is None for part in parts):
            count = len(inputs.mask)
            self._batch = [(part, part.columns(*inputs[:2]).reshape(count, *part.space.shape)) for part in parts]

    def observe(self, row: int, observation: Any, name: str) -> None:
        try:
            for path, write in self._writers:
                value = observation
                for key in path:
                    value = value[key]
                if not write(row, value):
                    break
            else:
                if self.watch:
                    self._feed_watch(self.watch, observation, slice(row, row + 1))
                return
        except (LookupError, TypeError, ValueError):
            pass
        self._encode(slice(row, row + 1), observation, 1, name)

    def observe_all(self, observations: Any, name: str) -> None:
        """Writes a vector env's batch."""
        if not self._batch or not all(_copy_batch(part, observations, rows) for part, rows in self._batch):
            self._encode(slice(None), observations, len(self._masks), name)
        elif self.watch:
            self._feed_watch(self.watch, observations, slice(None))

    def _feed_watch(self, watch: PrecisionWatch, observations: Any, rows: slice) -> None:
        watch.add(observations, rows)
        if watch.is_done:
            self.watch = None

    def _encode(self, rows: slice, observation: Any, count: int, name: str) -> None:
        try:
            values, pixels, _ = self._spaces.observations.encode(observation)
        except ValueError as error:
            raise InputError(f"{name}: {error}.") from None
        if len(values) != count:
            raise InputError(f"{name}: it returned {len(values)} observations at once, not {count}.")
        self.inputs.observation[rows], self.inputs.pixels[rows] = values, pixels
        if self.watch:
            self._feed_watch(self.watch, observation, rows)

    def write_mask(self, row: int, mask: Any, name: str) -> None:
        """None allows every action."""
        flags = self._masks[row]
        if mask is None:
            flags.fill(True)
        elif not _copy_flags(mask, flags):
            try:
                flags[:] = self._spaces.actions.encode_mask(mask)[0]
            except ValueError as error:
                raise InputError(f"{name}: its {error}. To ignore masks, set env.action_mask=false.") from None

    def write_truncation_mask(self, row: int, fetch: Callable[[], Any]) -> None:
        """The value beyond a time limit depends on the mask. But many envs give none that makes sense at an end."""
        self._masks[row][:] = True
        with suppress(Exception):
            flags = self._spaces.actions.encode_mask(fetch())
            if self._spaces.actions.allow_a_choice(flags):
                self._masks[row][:] = flags[0]

    def write_masks(self, masks: Any) -> bool:
        """Writes a vector env's masks, if they are one array of flags."""
        return _copy_flags(masks, self.inputs.mask)


def _fits(part: Part, dtype: np.dtype[Any]) -> bool:
    """Envs often return float64, whatever their space says. An image's values would need checking."""
    return bool(dtype == np.uint8) if part.is_image else dtype.kind in "biuf"


def _copy_batch(part: Part, values: Any, rows: Array) -> bool:
    try:
        for key in part.path:
            values = values[key]
    except (LookupError, TypeError):
        return False
    if type(values) is not np.ndarray or values.shape != rows.shape or not _fits(part, values.dtype):
        return False
    rows[...] = values
    return True


def _copy_flags(mask: Any, flags: Flags) -> bool:
    if type(mask) is not np.ndarray or mask.shape != flags.shape or mask.dtype.kind not in "biuf":
        return False
    flags[...] = mask
    # Comparing bytes is the quickest proof that it held only 0 and 1.
    return (flags if mask.dtype.char in "?bB" else flags.astype(mask.dtype)).tobytes() == mask.tobytes()


def _writer(part: Part, inputs: Inputs) -> PartWriter:
    columns = part.columns(inputs.observation, inputs.pixels)
    if nesting.choices_of(part.space) is None:
        return _array_writer(part, columns)
    return _multi_discrete_writer(part, columns) if part.space.shape else _discrete_writer(part, columns)


def _array_writer(part: Part, columns: Array) -> PartWriter:
    shape, dtype = part.space.shape, part.space.dtype
    rows = [row.reshape(shape) for row in columns]

    def write(row: int, value: Any) -> bool:
        value = np.asarray(value)
        if value.shape != shape or not (value.dtype is dtype or _fits(part, value.dtype)):
            return False
        rows[row][...] = value
        return True

    return write


def _discrete_writer(part: Part, columns: Array) -> PartWriter:
    least, count = int(part.space.start), int(part.space.n)
    rows: list[Any] = [row.data for row in columns]  # a memoryview takes a number faster than an array does
    blank: Any = np.zeros(count, np.float32).data

    def write(row: int, value: Any) -> bool:
        if type(value) not in _INTEGERS or not 0 <= (pick := int(value) - least) < count:
            return False
        view = rows[row]
        view[:] = blank
        view[pick] = 1.0
        return True

    return write


def _multi_discrete_writer(part: Part, columns: Array) -> PartWriter:
    shape = part.space.shape
    starts, counts = np.ravel(part.space.start).tolist(), np.ravel(part.space.nvec).tolist()
    elements = list(zip(starts, counts, np.cumsum([0, *counts[:-1]]).tolist(), strict=False))
    rows: list[Any] = [row.data for row in columns]
    blank: Any = np.zeros(columns.shape[1], np.float32).data

    def write(row: int, value: Any) -> bool:
        value = np.asarray(value)
        if value.shape != shape or value.dtype.kind not in "iu":
            return False
        view = rows[row]
        view[:] = blank
        for number, (least, count, offset) in zip(value.ravel().tolist(), elements, strict=True):
            if not 0 <= number - least < count:
                return False
            view[offset + number - least] = 1.0
        return True

    return write


def mask_method(env: Any, *, before_reset: bool = False) -> Callable[[], Any] | None:
    """A function that returns the `action_masks`, a method or a value, of an env or a vector env inside any wrappers.

    Many envs have that value only from their first reset on, so look after it.
    """
    while True:
        # A property's AttributeError is a bug to report, unless the env has not been reset yet.
        is_declared = not before_reset and hasattr(type(env), "action_masks")
        if is_declared or hasattr(env, "action_masks"):
            return functools.partial(_masks_of, env)
        if not isinstance(env, gymnasium.Wrapper | VectorWrapper | Shim):
            return None
        env = env.env


def _masks_of(env: Any) -> Any:
    masks = env.action_masks
    return masks() if callable(masks) else masks
