"""Starts a run's workers on the backend that `workers.backend` names, and describes them."""

from contextlib import ExitStack

from rollick.base.errors import count_of
from rollick.base.machine import usable_cores
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.ray_transport import RayTransport
from rollick.placement.driver.workers import Workers
from rollick.placement.ipc import sharding, shipping
from rollick.placement.ipc.job import Job


def on_processes(job: Job, config: WorkersConfig, count: int, closing: ExitStack) -> tuple[Workers, str]:
    """The workers, and a line for the start of the run in which {share} stands for their envs."""
    transport = ProcessTransport()
    closing.callback(transport.close)
    line = f"{count} {'processes' if count > 1 else 'process'} with {{share}}"
    if count > usable_cores():
        line += f", on {count_of(usable_cores(), 'core')}"
    return Workers(job, transport.pack(shipping.payload_of(job)), transport, config, count), line


def on_ray(job: Job, config: WorkersConfig, closing: ExitStack) -> tuple[Workers, str]:
    """Like `on_processes`. With `auto`, there are as many workers as fit, and at most one for each env."""
    payload = shipping.payload_of(job)
    shipping.pack(payload)  # code that cannot be sent is refused before Ray starts
    transport = RayTransport(config)
    closing.callback(transport.close)
    nodes = count_of(len(transport.nodes()), "node")
    where = "on this machine" if transport.is_local else f"on {nodes} at {transport.address}"
    count = config.count
    if count == "auto":
        capacity = transport.capacity()
        count = max(int(min(capacity, job.env.count)), 1)
        if capacity > count:
            where += f" (auto: one for each env; with a higher env.count there is room for {capacity:g})"
        else:
            where += " (auto: all that there is room for)"
    transport.check_capacity(count)
    line = f"{count_of(count, 'Ray actor')} with {{share}}, {where}"
    return Workers(job, transport.pack(payload), transport, config, count), line


def share_of(envs: int, workers: int) -> str:
    """How many envs a worker has, as in "2 or 3 envs each"."""
    counts = sharding.split_evenly(envs, workers)
    share = count_of(counts[0], "env") if counts[0] == counts[-1] else f"{counts[-1]:,} or {counts[0]:,} envs"
    return f"{share} each" if workers > 1 else share
