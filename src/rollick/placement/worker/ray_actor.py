"""A worker as a Ray actor."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray

from rollick.base.arrays import State
from rollick.base.machine import check_memory
from rollick.data.spaces import Spaces
from rollick.placement.ipc import flat_arrays, forwarding, shipping, sources
from rollick.placement.ipc.transport import ONE_THREAD, Request
from rollick.placement.worker.worker import Worker


class RayWorker(Worker):
    def __init__(self) -> None:
        super().__init__()
        self.copied_files = ExitStack()

    def _prepare(self, payload: shipping.SerializedPayload, index: int, workers: int) -> None:
        """The user's files are checked each time, since they may have gone when the envs are redistributed."""
        # In Ray's folder, so that the copies of an actor that is killed go with its node's other files.
        parent = Path(ray.get_runtime_context().get_temp_dir())
        if payload.user_files and (copies := sources.install(payload.user_files, parent)):
            self.copied_files.callback(shutil.rmtree, copies, ignore_errors=True)
        super()._prepare(payload, index, workers)

    def start_building(self, payload: shipping.SerializedPayload, index: int, counts: list[int]) -> State:
        """An actor cannot reply twice, so it builds everything at once, and checks its own node's memory."""
        summary: State = {"env_bytes": 0, "process_bytes": 0}

        def approve(spaces: Spaces, columns: int, env_bytes: int) -> None:
            check_memory({"a worker's share of env.count": env_bytes})
            summary.update(spaces=spaces.describe(), columns=columns)

        self._built = self._build(payload, index, counts, approve)
        return summary

    def finish_building(self) -> State:
        return self._built


class Actor:
    def __init__(self, worker_class: type[RayWorker] = RayWorker, *arguments: Any) -> None:
        os.environ.update(ONE_THREAD)
        self._worker = worker_class(*arguments)
        self._notices: list[State] = []
        forwarding.prepare_worker(self._notices.append, lambda: self._worker.first_env)

    def answer(self, method: str, consumed: bool, policies: int, *values: Any) -> tuple[Any, ...]:
        """`values` are the weights of `policies` policies, then the arguments. Ray resolves no nested references."""
        weights = {name: arrays for flat in values[:policies] for name, arrays in flat_arrays.unflatten(*flat).items()}
        kind, value, arrays = self._worker.answer(Request(method, values[policies:], consumed, weights))
        if method == "close":
            self._worker.copied_files.close()
        notices = self._notices.copy()
        self._notices.clear()
        return kind, value, flat_arrays.flatten(arrays), notices
