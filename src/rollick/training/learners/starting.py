"""Starts the followers as processes on this machine, or finds those that torchrun has started."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from signal import SIG_IGN, SIGTTOU, signal
from typing import Any

from rollick.base import guard
from rollick.base.errors import InputError
from rollick.base.machine import require_posix
from rollick.cluster.settings import LOOPBACK
from rollick.config.implied_workers import is_launched
from rollick.config.learners import torchrun_size
from rollick.config.run import Config
from rollick.envs.make import Factory
from rollick.placement.ipc import shipping
from rollick.placement.ipc.transport import CLOSING_SECONDS
from rollick.runs import trees
from rollick.training.learners.distributed import POLL_SECONDS, DistributedGroup, Member, dist
from rollick.training.learners.follower import follow, follow_shipped, reworded

# Not multiprocessing's spawn, which would run the user's script again. Rollick itself may be found only by sys.path.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[3:]; "
    "from rollick.training.learners.starting import main; main(sys.argv[1], int(sys.argv[2]))"
)


def start_followers(config: Config, factory: Factory | None, resources: ExitStack) -> DistributedGroup:
    """The leader's group. The followers build their envs meanwhile, and end when `resources` closes."""
    if torchrun_size():
        store, member = _place_under_torchrun()
        if store.check(["config"]):
            raise InputError("Under torchrun a job trains one run, since its other learners exit when that ends.")
        store.set("config", trees.pack(config.model_dump()))
        group = DistributedGroup(store, member)
        resources.callback(group.leave)
        return group
    if "LOCAL_RANK" in os.environ:
        resources.callback(os.environ.update, LOCAL_RANK=os.environ["LOCAL_RANK"])
    else:
        resources.callback(os.environ.pop, "LOCAL_RANK", None)
    os.environ["LOCAL_RANK"] = "0"
    assert config.env is not None
    settings = [section.model_dump() for section in (config.env, config.net, config.algo)]
    code = {f"The env factory of {config.env.id}": factory}
    payload = shipping.Payload((config, factory), settings, code, None if factory else config.env.id)
    try:
        if is_launched():
            from rollick.training.learners.on_ray import start_on_ray

            return start_on_ray(payload, config, resources)
        return _start_processes(shipping.pack(payload), config.learners.count, resources)
    except shipping.Unshippable as error:
        raise reworded(error) from None


def local_group(folder: str, rank: int, size: int, has_lost_one: Callable[[], bool] = bool) -> DistributedGroup:
    """A file serves as the store, since torch's TCPStore would listen on every interface."""
    store = dist.FileStore(str(Path(folder, "store")), -1)
    return DistributedGroup(store, Member(rank, size, rank, size, LOOPBACK), has_lost_one)


def _start_processes(payload: shipping.SerializedPayload, count: int, resources: ExitStack) -> DistributedGroup:
    require_posix("learners.count", "Set it to 1.")
    folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="rollick-learners-"))
    process_guard = resources.enter_context(closing(guard.Guard()))
    processes = []
    for rank in range(1, count):
        with tempfile.TemporaryFile() as job:  # it may hold secrets, so it has no name
            pickle.dump((payload, count), job)
            job.seek(0)
            command = [sys.executable, "-u", "-c", _PROGRAM, folder, str(rank), *map(os.fspath, sys.path)]
            # In a group of its own, the terminal's Ctrl-C reaches neither it nor the simulators that it starts.
            process = subprocess.Popen(command, stdin=job, env=os.environ | {"LOCAL_RANK": str(rank)}, process_group=0)
        process_guard.watch(process)
        resources.callback(process_guard.end, process)
        processes.append(process)
    group = local_group(folder, 0, count, lambda: any(process.poll() is not None for process in processes))

    def let_them_close_their_envs() -> None:
        for rank in group.dismiss():
            with suppress(subprocess.TimeoutExpired):
                processes[rank - 1].wait(CLOSING_SECONDS)

    resources.callback(let_them_close_their_envs)
    return group


def main(folder: str, rank: int) -> None:
    """The program of a follower on this machine."""
    signal(SIGTTOU, SIG_IGN)  # it prints from outside the terminal's own process group
    payload, count = pickle.load(sys.stdin.buffer)
    leader = os.getppid()
    follow_shipped(local_group(folder, rank, count), payload)
    if os.getppid() != leader:  # it was killed
        shutil.rmtree(folder, ignore_errors=True)


def _place_under_torchrun() -> tuple[Any, Member]:
    store, rank, size = next(dist.rendezvous("env://"))
    local_rank, local_size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    # torchrun keeps its store when it starts the processes again.
    store = dist.PrefixStore(f"rollick/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
    return store, Member(rank, size, local_rank, local_size, LOOPBACK if local_size == size else None)


def follow_under_torchrun(factory: Factory | None) -> None:
    """The config is the leader's, since only that can be sure to find the run's folder."""
    store, member = _place_under_torchrun()
    while not store.check(["config"]):
        time.sleep(POLL_SECONDS)
    follow(DistributedGroup(store, member), Config.model_validate(trees.unpack(store.get("config"))), factory)
