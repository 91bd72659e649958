"""Workers as Ray actors, on this machine or on a cluster."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from rollick.base import guard
from rollick.base.arrays import NamedArrays
from rollick.base.errors import InputError, count_of
from rollick.cluster.session import connect
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import flat_arrays, forwarding, shipping
from rollick.placement.ipc.transport import CLOSING_SECONDS, POLL_SECONDS, Link, Message, Request, Transport

_LONGEST_CAUSE = 600
_BOILERPLATE = re.compile(
    r"The actor (\w+ is|is temporarily) unavailable: |RpcError: | rpc_code: \d+|\. The task may .*"
)


@dataclass(eq=False)
class _ActorLink(Link):
    transport: "RayTransport"
    handle: Any
    pending: Any = None
    """The object reference of the reply that has not been read yet."""
    has_started: bool = False

    def send(self, request: Request) -> None:
        weights = [self.transport.put_weights(name, arrays) for name, arrays in request.weights.items()]
        answer = self.handle.answer.remote
        self.pending = answer(request.method, request.consumed, len(weights), *weights, *request.arguments)

    def end(self) -> None:
        if self in self.transport.links:
            self.transport.links.remove(self)
            self.transport.ray.kill(self.handle)
            self.handle = self.pending = None


class RayTransport(Transport):
    max_slice_seconds = 5.0

    def __init__(self, config: WorkersConfig) -> None:
        self._session = connect(config.address, config.connecting_seconds)
        import ray  # only now, since `connect` imports it with settings of its own

        from rollick.placement.worker.ray_actor import Actor

        self.ray = ray
        self.config = config
        self.is_local, self.address = self._session.is_local, self._session.address
        self.notices = forwarding.Notices()
        self.links: list[_ActorLink] = []
        self._stored_weights: dict[str, tuple[NamedArrays, Any]] = {}
        cpus = config.cpus
        if cpus is None:  # nobody else uses a Ray that this run started, so any count will do, as with processes
            cpus = 0.0 if self.is_local and config.count != "auto" else 1.0
        self._needs = bundle(cpus, config.gpus)
        self._reserved = 0
        """How many workers the placement group of a trial has bundles for. Its first bundle is the learner's."""
        strategy: str | None = "SPREAD"
        if group := ray.util.get_current_placement_group():
            self._needs = {}
            self._reserved = group.bundle_count - 1
            cpus = group.bundle_specs[-1].get("CPU", 0.0) if self._reserved else 0.0
            strategy = None if self._reserved else "DEFAULT"  # only None lets an actor inherit the group
        self._options = {"num_cpus": cpus, "num_gpus": config.gpus, "scheduling_strategy": strategy}
        self._actor_class = ray.remote(enable_task_events=False)(Actor)
        self._used_at_first = self._used()

    def nodes(self) -> list[Mapping[str, float]]:
        """The resources of each living node."""
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _total(self, nodes: list[Mapping[str, float]]) -> dict[str, float]:
        return {name: sum(node.get(name, 0.0) for node in nodes) for name in self._needs}

    def _used(self) -> dict[str, float]:
        free = self.ray.available_resources()
        return {name: total - free.get(name, 0.0) for name, total in self._total(self.nodes()).items()}

    def _used_by_others(self) -> dict[str, float]:
        """No more than at first, since this run's actors look like other work until they have started."""
        if not any(amount > 0 for amount in self._used_at_first.values()):
            return self._used_at_first
        started = sum(link.has_started for link in self.links)
        return {
            name: max(min(used - started * self._needs[name], self._used_at_first[name]), 0.0)
            for name, used in self._used().items()
        }

    def _workers_that_fit(self, resources: Mapping[str, float]) -> float:
        fits = (math.floor(resources.get(name, 0.0) / need + 1e-6) for name, need in self._needs.items())
        return min(fits, default=math.inf)

    def capacity(self) -> float:
        if self._reserved:
            return self._reserved
        nodes = self.nodes()
        left = {name: self._total(nodes)[name] - used for name, used in self._used_by_others().items()}
        return max(min(sum(map(self._workers_that_fit, nodes)), self._workers_that_fit(left)), 0)

    def shortage(self, count: int) -> str:
        if self._reserved:
            return f"The run asks for {count} workers, but its Ray placement group has room for {self._reserved}."
        nodes = self.nodes()
        asked = f"{count_of(count, 'worker')} with {_in_words(self._needs)}{' each' if count > 1 else ''}"
        where = "this machine" if self.is_local else f"the Ray cluster at {self.address}"
        has = f"{_in_words(self._total(nodes))} on {count_of(len(nodes), 'node')}"
        if used := {name: amount for name, amount in self._used_by_others().items() if amount > 0}:
            has += f", and other work holds {_in_words(used)}"
        return f"The run asks for {asked}, but {where} has room for {self.capacity():g}: it has {has}."

    def check_capacity(self, count: int) -> None:
        """No node will join a Ray that this run started, so a shortage there is refused at once."""
        if self.is_local and self.capacity() < count:
            raise InputError(f"{self.shortage(count)} Lower workers.count, workers.cpus or workers.gpus.")

    def launch(self, index: int) -> Link:
        return self.launch_actor(self._options)

    def launch_actor(self, options: Mapping[str, Any], *arguments: Any) -> _ActorLink:
        """With Ray's actor options, and the arguments of `Actor`."""
        self.links.append(_ActorLink(self, self._actor_class.options(**options).remote(*arguments)))
        return self.links[-1]

    def pack(self, payload: shipping.Payload) -> Any:
        return self.ray.put(shipping.pack_for_ray(payload, self.config.files, on_this_machine=self.is_local))

    def put_weights(self, policy: str, weights: NamedArrays) -> Any:
        """However many workers are sent these weights, they enter the object store once."""
        if policy not in self._stored_weights or self._stored_weights[policy][0] is not weights:
            self._stored_weights[policy] = weights, self.ray.put(flat_arrays.flatten({policy: weights}))
        return self._stored_weights[policy][1]

    def receive(self, links: Sequence[_ActorLink], seconds: float) -> dict[Link, Message]:
        by_reply = {link.pending: link for link in links}
        if not by_reply:
            time.sleep(seconds)
            return {}
        ready, rest = self.ray.wait(list(by_reply), timeout=seconds)
        if ready and rest:
            ready += self.ray.wait(rest, num_returns=len(rest), timeout=0)[0]
        return {by_reply[reply]: self._read(by_reply[reply], reply) for reply in ready}

    def _read(self, link: _ActorLink, reply: Any) -> Message:
        link.pending = None
        try:
            kind, value, flat, notices = self.ray.get(reply)
        except self.ray.exceptions.RayError as error:
            return Message("death", f"was lost ({type(error).__name__}: {_cause_of(error)})")
        link.has_started = True
        for notice in notices:
            self.notices.add(notice)
        return Message(kind, value, flat_arrays.unflatten(*flat))

    def close(self) -> None:
        with self._session, closing(self.notices):
            if self.ray.is_initialized():
                self.close_workers([link for link in self.links if link.has_started])
                for link in list(self.links):
                    link.end()
            self.links.clear()
            self._stored_weights.clear()
        self.notices.issue_warnings()

    def close_workers(self, links: list[Any]) -> None:
        """A worker that overruns its time slice is stuck or has lost its node. Any other gets longer to close."""
        with suppress(self.ray.exceptions.RayError):
            self._wait_for(links, self.max_slice_seconds + guard.GRACE_SECONDS)
            idle = [link for link in links if not link.pending]
            for link in idle:
                link.send(Request("close"))
            self._wait_for(idle, CLOSING_SECONDS)

    def _wait_for(self, links: list[_ActorLink], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and any(link.pending for link in links):
            self.receive([link for link in links if link.pending], POLL_SECONDS)


def bundle(cpus: float, gpus: float) -> dict[str, float]:
    """Resources as Ray spells them. It refuses an amount of 0."""
    return {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}


def _in_words(resources: Mapping[str, float]) -> str:
    return " and ".join(f"{amount:g} {name}{'' if amount == 1 else 's'}" for name, amount in resources.items())


def _cause_of(error: Exception) -> str:
    """Ray's messages open with the actor's ids, and end with what happened."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or ["no cause is known"]
    return _BOILERPLATE.sub("", lines[-1])[:_LONGEST_CAUSE].rstrip(".")
