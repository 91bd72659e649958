"""A worker as a Ray actor."""

import os
from contextlib import suppress
from typing import Any

from rollick.base.arrays import State
from rollick.base.machine import check_memory
from rollick.data.spaces import Spaces
from rollick.kernels.compiler import cache_folder
from rollick.placement import compile_turns, flat_arrays, relay, shipping
from rollick.placement.pool import THREAD_VARIABLES, Request
from rollick.placement.worker import Worker


class _OnRay(Worker):
    def begin(self, parcel: shipping.Parcel, index: int, counts: list[int]) -> State:
        """An actor cannot reply twice, so it builds all at once. Its memory is its own node's affair."""
        outline: State = {"env_bytes": 0, "process_bytes": 0}

        def approve(spaces: Spaces, columns: int, env_bytes: int) -> None:
            check_memory({"a worker's share of env.count": env_bytes})
            outline.update(spaces=spaces.describe(), columns=columns)

        self._built = self._build(parcel, index, counts, approve)
        return outline

    def proceed(self) -> State:
        return self._built


class Actor:
    def __init__(self) -> None:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
        self._worker, self._notices = _OnRay(), list[State]()
        relay.prepare_worker(self._notices.append, lambda: self._worker.first_env)
        if folder := cache_folder():
            with suppress(OSError):
                compile_turns.take_turns(os.open(folder / "turns", os.O_RDWR | os.O_CREAT, 0o666))

    def answer(self, name: str, taken: bool, policies: int, *values: Any) -> tuple[Any, ...]:
        """`values` are so many policies' weights, and then the arguments. Ray fetches only such plain arguments."""
        weights = {own: arrays for flat in values[:policies] for own, arrays in flat_arrays.unflatten(*flat).items()}
        kind, value, arrays = self._worker.answer(Request(name, values[policies:], taken, weights))
        notices, self._notices[:] = self._notices[:], []
        return kind, value, flat_arrays.flatten(arrays), notices
