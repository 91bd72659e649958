"""Opens the pool that `workers.backend` names, and says what a run's workers are."""

from contextlib import ExitStack

from rollick.base.errors import count_of
from rollick.base.machine import usable_cores
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.process_transport import ProcessTransport
from rollick.placement.driver.workers import Workers
from rollick.placement.ipc import shares, shipping
from rollick.placement.ipc.job import Job


def on_processes(job: Job, config: WorkersConfig, count: int, closing: ExitStack) -> tuple[Workers, str]:
    """The workers, and a line for the start of the run in which {share} stands for their envs."""
    parcel, pool, cores = shipping.pack(shipping.payload_of(job)), ProcessTransport(), usable_cores()
    closing.callback(pool.close)
    crowded = f", on {count_of(cores, 'core')}" if count > cores else ""
    return Workers(job, parcel, pool, config, count), f"{count} process{'es' * (count > 1)} with {{share}}{crowded}"


def on_ray(job: Job, config: WorkersConfig, closing: ExitStack) -> tuple[Workers, str]:
    """As `on_processes`. With `auto`, as many as there is room for and as there are envs."""
    from rollick.placement.driver.ray_transport import RayTransport

    shipping.pack(payload := shipping.payload_of(job))  # what cannot be sent is refused before Ray starts
    pool, count, reason = RayTransport(config), config.count, ""
    closing.callback(pool.close)
    parcel = pool.pack(payload)
    if count == "auto":
        room = pool.room()
        count = max(int(min(room, job.env.count)), 1)
        reason = " (auto: all that there is room for)"
        if room > count:
            reason = f" (auto: one for each env; with a higher env.count there is room for {room:g})"
    pool.check_room(count)
    place = "on this machine" if pool.is_local else f"on {count_of(len(pool.nodes()), 'node')} at {pool.address}"
    line = f"{count_of(count, 'Ray actor')} with {{share}}, {place}{reason}"
    return Workers(job, parcel, pool, config, count), line


def share_of(envs: int, workers: int) -> str:
    most, *_ = counts = shares.divide(envs, workers)
    share = count_of(most, "env") if most == counts[-1] else f"{counts[-1]:,} or {most:,} envs"
    return share + " each" * (workers > 1)
