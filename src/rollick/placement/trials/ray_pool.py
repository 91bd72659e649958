"""Runs a sweep's tasks in reused Ray actors. Import it only once Ray is connected.

Each actor has a placement group of its own: the first bundle is the trial's, and the others are its rollout workers'.
"""

import math
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

from rollick.base.errors import InputError, count_of
from rollick.placement.driver.ray_transport import RayTransport, bundle
from rollick.placement.ipc.transport import Link, Message, Request
from rollick.placement.trials.syncing import Syncer, SyncServer, repeating
from rollick.placement.trials.tasks import TICK_SECONDS, Task, TrialPool
from rollick.placement.worker.ray_actor import RayWorker

_POLL_SECONDS = 0.25
_SYNC_SECONDS = 5.0
_PLACING_SECONDS = 2.0  # Ray takes a moment to grant a placement group, even one that fits
_MAX_IDLE_SECONDS = 30.0  # an actor that is idle for longer gives its resources back to the cluster
_ACTORS_PER_EXTRA_REQUEST = 8  # so that an autoscaler grows a large cluster by an eighth at a time, not by one node


class _TrialWorker(RayWorker):
    """If its node cannot see the file `marker` in the sweep's folder, it works on copies of the tasks' folders."""

    def __init__(self, server: Any, marker: str) -> None:
        super().__init__()
        self._server = server
        self._marker = marker

    def _call_server(self, method: str, *arguments: Any) -> Any:
        return ray.get(getattr(self._server, method).remote(*arguments))

    def _pause_if_interrupted(self) -> None:
        if self._call_server("is_interrupted"):
            self._pause_at = -math.inf

    def answer(self, request: Request) -> Message:
        """An error in copying is not the trial's. It is raised, so the actor counts as lost and the task is retried."""
        if request.method != "run_task":
            return super().answer(request)
        payload, task = request.arguments
        with ExitStack() as closing:
            if not os.path.exists(self._marker):  # noqa: PTH110 (never raises)
                scratch = tempfile.TemporaryDirectory(dir=ray.get_runtime_context().get_temp_dir())
                copy = Path(closing.enter_context(scratch), task.folder.name)
                syncer = Syncer(self._call_server, task.folder, copy)
                closing.callback(syncer.sync_up)
                closing.enter_context(repeating(syncer.sync_up, _SYNC_SECONDS))
                request = request._replace(arguments=(payload, task._replace(folder=copy)))
            with repeating(self._pause_if_interrupted, _POLL_SECONDS):
                return super().answer(request)


class RayPool(TrialPool):
    """The tasks' folders lie under `root`. A task gets a new actor only once Ray has granted its placement group."""

    _transport: RayTransport

    def __init__(self, transport: RayTransport, max_running: int | None, root: Path, closing: ExitStack) -> None:
        super().__init__(transport, max_running)
        self._groups: dict[Link, Any] = {}
        self._starting: dict[Link, Any] = {}
        """For each actor that has not started yet, a reference that is ready when it has."""
        self._requests: dict[Any, Any] = {}
        """The placement groups that were requested for the waiting task, by a reference that is ready on a grant."""
        self._progress_at = time.monotonic()
        self._marker = closing.enter_context(tempfile.NamedTemporaryFile(dir=root, prefix=".mark-")).name  # noqa: SIM115
        this_node = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._server = ray.remote(num_cpus=0, scheduling_strategy=this_node)(SyncServer).remote()
        closing.callback(self._close)
        closing.callback(self._retire_idle)

    def _worker_for(self, task: Task) -> Link | None:
        bundles = [bundle(*needed) for needed in (task.resources, *task.worker_resources) if any(needed)]
        for link in self._idle_since:
            if self._groups[link].bundle_specs == bundles:
                del self._idle_since[link]
                return link
        if group := self._reserve(bundles):
            return self._launch(task, group)
        self._retire_idle()  # they may hold what the task is waiting for
        wait_seconds = self._transport.config.wait_seconds
        if not self._running and time.monotonic() > self._progress_at + wait_seconds + _PLACING_SECONDS:
            raise InputError(_shortage(task, wait_seconds))
        return None

    def _reserve(self, bundles: list[dict[str, float]]) -> Any:
        """A placement group, once Ray has granted one. An autoscaler may add nodes for those that are pending."""
        if any(group.bundle_specs != bundles for group in self._requests.values()):
            self._cancel_requests()
        if is_new := not self._requests:
            self._progress_at = time.monotonic()
        while len(self._requests) <= len(self._groups) // _ACTORS_PER_EXTRA_REQUEST:
            group = ray.util.placement_group(bundles)
            self._requests[group.ready()] = group
        granted, _ = ray.wait(list(self._requests), timeout=TICK_SECONDS if is_new else 0)
        return self._requests.pop(granted[0]) if granted else None

    def _cancel_requests(self) -> None:
        for group in self._requests.values():
            ray.util.remove_placement_group(group)
        self._requests.clear()

    def _launch(self, task: Task, group: Any) -> Link:
        strategy = PlacementGroupSchedulingStrategy(group, 0, placement_group_capture_child_tasks=True)
        options = {"num_cpus": task.resources.cpus, "num_gpus": task.resources.gpus, "scheduling_strategy": strategy}
        link = self._transport.launch_actor(options, _TrialWorker, self._server, self._marker)
        self._groups[link] = group
        self._starting[link] = link.handle.__ray_ready__.remote()
        return link

    def _receive(self) -> dict[Link, Message]:
        if not self._waiting:
            self._cancel_requests()
        self._retire_idle(_MAX_IDLE_SECONDS)
        results = super()._receive()
        if self._running:
            self._progress_at = time.monotonic()
        for link, started in list(self._starting.items()):
            if link in results or ray.wait([started], timeout=0)[0]:
                del self._starting[link]
            elif ray.util.placement_group_table(self._groups[link])["state"] != "CREATED":
                results[link] = Message("death", "was lost with its node")  # Ray would wait for another node for ever
        if any(result.kind == "death" for result in results.values()):
            self._retire_idle()  # they may have been on the same node, and each would cost a trial one of its retries
        return results

    def _retire_idle(self, min_seconds: float = 0.0) -> None:
        links = [link for link, since in self._idle_since.items() if time.monotonic() >= since + min_seconds]
        self._transport.close_workers(links)
        for link in links:
            del self._idle_since[link]
            self._discard(link)

    def _pause(self) -> None:
        self._server.interrupt.remote()

    def _is_unresponsive(self, link: Link) -> bool:
        return link in self._starting

    def _discard(self, link: Link) -> None:
        link.end()
        self._starting.pop(link, None)
        ray.util.remove_placement_group(self._groups.pop(link))

    def _close(self) -> None:
        self._cancel_requests()
        for link in list(self._groups):
            self._discard(link)
        ray.kill(self._server)


def _shortage(task: Task, seconds: float) -> str:
    needs = f"{task.resources.cpus:g} CPUs and {task.resources.gpus:g} GPUs on one node"
    if task.worker_resources:
        cpus, gpus = map(sum, zip(*task.worker_resources, strict=True))
        needs += f", and {cpus:g} CPUs and {gpus:g} GPUs for its workers"
    total = ray.cluster_resources()
    free = ray.available_resources()
    has = " and ".join(f"{total.get(name, 0):g} {name}s ({free.get(name, 0):g} free)" for name in ("CPU", "GPU"))
    nodes = count_of(sum(node["Alive"] for node in ray.nodes()), "node")
    return (
        f"No trial could start for {seconds:g} s. The next needs {needs}. Ray has {nodes} with {has}. "
        "Resume with lower tune.resources, or a longer workers.wait_seconds."
    )
