"""The tasks that a supervisor process can run."""

import queue
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

from rollick.base.errors import RunError
from rollick.cluster import addresses, ray_node
from rollick.cluster.settings import LOOPBACK

# The phases that the head of a job announces, through Ray, to the other nodes.
OPEN, STOPPING, FINISHED = "open", "stopping", "finished"
# The command that takes a worker node out of a job that goes on.
LEAVE = "leave"

_POLL_SECONDS = 0.25
_SHUTDOWN_SECONDS = 15.0
_UNREACHABLE_SECONDS = 50.0  # after 60, Ray's client ends the process without a message


class Owner(NamedTuple):
    """The process that started the supervisor: the connection to it, its unread commands, and the folder for Ray."""

    connection: Connection
    commands: queue.SimpleQueue[str]
    folder: Path

    def report(self, **facts: Any) -> None:
        with suppress(OSError):
            self.connection.send(facts)

    def next_command(self) -> str | None:
        with suppress(queue.Empty):
            return self.commands.get(timeout=_POLL_SECONDS)
        return None


def local(owner: Owner, cores: int) -> None:
    """Starts a Ray for this machine alone."""
    owner.report(address=ray_node.Node(owner.folder, LOOPBACK, cores).address)


def probe(owner: Owner, address: str) -> None:
    """Finds out whether a driver could join, since Ray itself takes many minutes to refuse one."""
    address = ray_node.find_running() if address == "auto" else address
    ray_node.Cluster(address).check_driver_can_join()
    owner.report(address=address)


def head(owner: Owner, host: str, port: int, cores: int) -> None:
    """Reports its address, the nodes whenever they change, and at last that the others have gone."""
    node = ray_node.Node(owner.folder, host, cores, port=port)
    cluster = ray_node.Cluster(node.address)
    cluster.announce(OPEN)
    nodes = cluster.nodes()
    owner.report(address=node.address, nodes=nodes)
    while (command := owner.next_command()) != FINISHED:
        node.check()
        with suppress(*cluster.timeout_errors):
            if command:
                cluster.announce(command)
            if (latest := cluster.nodes()) != nodes:
                nodes = latest
                owner.report(nodes=nodes)
    cluster.announce(FINISHED)
    # Until the nodes have read that, they would take the head's end for a crash. A closed port shows that one has gone.
    deadline = time.monotonic() + _SHUTDOWN_SECONDS
    for other in cluster.nodes().values():
        while not other["is_head"] and time.monotonic() < deadline:
            if addresses.try_connecting(other["host"], other["port"], 1.0):
                break
            time.sleep(0.1)
    owner.report(phase=FINISHED)


def worker(owner: Owner, host: str, address: str, cores: int) -> None:
    """Joins the head at `address`, and reports each phase that it announces."""
    cluster = ray_node.Cluster(address)
    while not (phase := cluster.phase()):
        time.sleep(_POLL_SECONDS)
    cluster.check_versions()
    if phase != OPEN:
        owner.report(phase=FINISHED)
        return
    node = ray_node.Node(owner.folder, host, cores, head=address)
    owner.report(phase=phase)
    answered_at = time.monotonic()
    while phase != FINISHED:
        if owner.next_command() == LEAVE:
            node.leave()
            owner.report(phase=LEAVE)
            return
        try:
            latest = cluster.phase(1.0)
            answered_at = time.monotonic()
        except cluster.timeout_errors:
            is_closed = isinstance(addresses.try_connecting(*addresses.split(address), 1.0), ConnectionRefusedError)
            if is_closed or time.monotonic() > answered_at + _UNREACHABLE_SECONDS:
                raise RunError(f"The head at {address} has died, or can no longer be reached.") from None
            continue
        if latest != phase:
            phase = latest
            owner.report(phase=phase)
        else:
            node.check()
