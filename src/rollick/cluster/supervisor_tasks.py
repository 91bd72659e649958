"""What a keeper process can be asked to do."""

import queue
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rollick.base.errors import RunError
from rollick.cluster import addresses, ray_node
from rollick.cluster.settings import LOOPBACK

# What the head of a job announces, through Ray, to the other nodes.
OPEN, STOPPING, FINISHED = "open", "stopping", "finished"
# What a worker node's owner says to take it out of a job that goes on.
LEAVE = "leave"

_PAUSE_SECONDS = 0.25
_FAREWELL_SECONDS = 15.0
_SILENCE_SECONDS = 50.0  # after 60, Ray's client ends the process without a word


class Owner(NamedTuple):
    """The process that started this one: how to report to it, what it has said, and the folder that it gave."""

    report: Callable[..., None]
    words: queue.SimpleQueue[str]
    folder: Path

    def next_word(self) -> str | None:
        with suppress(queue.Empty):
            return self.words.get(timeout=_PAUSE_SECONDS)
        return None


def local(owner: Owner, cores: int) -> None:
    """Starts a Ray for this machine alone."""
    owner.report(address=ray_node.Node(owner.folder, LOOPBACK, cores).address)


def probe(owner: Owner, address: str) -> None:
    """Finds out whether a driver could join, which Ray itself takes many minutes to deny."""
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
    while (word := owner.next_word()) != FINISHED:
        node.check()
        with suppress(*cluster.silences):
            if word:
                cluster.announce(word)
            if (latest := cluster.nodes()) != nodes:
                owner.report(nodes=(nodes := latest))
    cluster.announce(FINISHED)
    # Until they have read that, they would take the head's end for a crash. Ray is slow to miss a node; a port is not.
    deadline = time.monotonic() + _FAREWELL_SECONDS
    for other in cluster.nodes().values():
        while not other["is_head"] and time.monotonic() < deadline:
            if addresses.knock(other["host"], other["port"], 1.0):
                break
            time.sleep(0.1)
    owner.report(phase=FINISHED)


def worker(owner: Owner, host: str, address: str, cores: int) -> None:
    """Joins the head at `address`, and reports each phase that it announces."""
    cluster = ray_node.Cluster(address)
    while not (phase := cluster.phase()):
        time.sleep(_PAUSE_SECONDS)
    cluster.check_versions()
    if phase != OPEN:
        owner.report(phase=FINISHED)
        return
    node = ray_node.Node(owner.folder, host, cores, head=address)
    owner.report(phase=phase)
    heard = time.monotonic()
    while phase != FINISHED:
        if owner.next_word() == LEAVE:
            node.leave()
            owner.report(phase=LEAVE)
            return
        try:
            latest, heard = cluster.phase(1.0), time.monotonic()
        except cluster.silences:
            is_closed = isinstance(addresses.knock(*addresses.split(address), 1.0), ConnectionRefusedError)
            if is_closed or time.monotonic() > heard + _SILENCE_SECONDS:
                raise RunError(f"The head at {address} has died, or can no longer be reached.") from None
            continue
        if latest != phase:
            owner.report(phase=(phase := latest))
        else:
            node.check()
