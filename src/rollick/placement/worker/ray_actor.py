"""A worker as a Ray actor."""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray

from rollick.base.arrays import State
from rollick.base.machine import check_memory
from rollick.data.spaces import Spaces
from rollick.kernels.compiler import cache_folder
from rollick.placement.ipc import flat_arrays, relay, shipping, sources
from rollick.placement.ipc.transport import THREAD_VARIABLES, Request
from rollick.placement.worker import compile_turns
from rollick.placement.worker.worker import Worker


class RayWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._copies: list[Path] = []

    def _move_in(self, parcel: shipping.SerializedPayload, index: int, workers: int) -> None:
        """The files are checked each time, since they may have gone by when the envs are dealt out again."""
        # In Ray's folder, so that the copies of an actor that is killed go with its node's other files.
        parent = Path(ray.get_runtime_context().get_temp_dir())
        if parcel.own_files and (copies := sources.install(parcel.own_files, parent)):
            self._copies.append(copies)
        super()._move_in(parcel, index, workers)

    def remove_copies(self) -> None:
        while self._copies:
            shutil.rmtree(self._copies.pop(), ignore_errors=True)

    def begin(self, parcel: shipping.SerializedPayload, index: int, counts: list[int]) -> State:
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
    def __init__(self, worker_class: type[RayWorker] = RayWorker, *arguments: Any) -> None:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
        self.worker, self._notices = worker_class(*arguments), list[State]()
        relay.prepare_worker(self._notices.append, lambda: self.worker.first_env)
        if folder := cache_folder():
            with suppress(OSError):
                compile_turns.take_turns(os.open(folder / "turns", os.O_RDWR | os.O_CREAT, 0o666))

    def answer(self, name: str, taken: bool, policies: int, *values: Any) -> tuple[Any, ...]:
        """`values` are so many policies' weights, and then the arguments. Ray fetches only such plain arguments."""
        weights = {own: arrays for flat in values[:policies] for own, arrays in flat_arrays.unflatten(*flat).items()}
        kind, value, arrays = self.worker.answer(Request(name, values[policies:], taken, weights))
        if name == "close":
            self.worker.remove_copies()
        notices, self._notices[:] = self._notices[:], []
        return kind, value, flat_arrays.flatten(arrays), notices
