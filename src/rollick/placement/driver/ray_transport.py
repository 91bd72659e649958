"""Workers as Ray actors, on this machine or on a cluster."""

import math
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rollick.base import guard
from rollick.base.arrays import NamedArrays
from rollick.base.errors import InputError, count_of
from rollick.cluster.session import connect
from rollick.placement.config import WorkersConfig
from rollick.placement.ipc import flat_arrays, relay, shipping
from rollick.placement.ipc.transport import CLOSING_SECONDS, Link, Message, Request, Transport

_LONGEST_CAUSE = 600
_BOILERPLATE = re.compile(
    r"The actor (\w+ is|is temporarily) unavailable: |RpcError: | rpc_code: \d+|\. The task may .*"
)


class _Actor(Link):
    def __init__(self, pool: "RayTransport", handle: Any) -> None:
        self._pool, self.handle = pool, handle
        self.answer: Any = None
        """A reference to the one that it owes."""
        self.has_started = False

    def send(self, request: Request) -> None:
        weights = [self._pool.put_once(name, arrays) for name, arrays in request.weights.items()]
        call = self.handle.answer.remote
        self.answer = call(request.name, request.taken, len(weights), *weights, *request.arguments)

    def end(self) -> None:
        handle, self.handle, self.answer = self.handle, None, None
        if handle is not None:
            self._pool.ray.kill(handle)


class RayTransport(Transport):
    longest_turn_seconds = 5.0

    def __init__(self, config: WorkersConfig) -> None:
        self.config = config
        self._session = connect(config.address, config.connecting_seconds)
        import ray

        from rollick.placement.worker.ray_actor import Actor

        self.ray, self.is_local, self.address = ray, self._session.is_local, self._session.address
        self.notices, self._actors = relay.Notices(), list[_Actor]()
        self._put: dict[str, tuple[NamedArrays, Any]] = {}
        # A Ray of the run's own has nobody else to leave room for, so there, as with processes, any count will do.
        cpus = config.cpus if config.cpus is not None else 0.0 if self.is_local and config.count != "auto" else 1.0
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
        self._class = ray.remote(enable_task_events=False)(Actor)
        self._held_at_first = self._held()

    def nodes(self) -> list[Mapping[str, float]]:
        """The resources of each that is alive."""
        return [node["Resources"] for node in self.ray.nodes() if node["Alive"]]

    def _held(self) -> dict[str, float]:
        total, free = self.ray.cluster_resources(), self.ray.available_resources()
        return {name: total.get(name, 0.0) - free.get(name, 0.0) for name in self._needs}

    def _of_others(self) -> dict[str, float]:
        """What other work holds. No more than at first, since this run's own look the same until they have started."""
        if not any(amount > 0 for amount in self._held_at_first.values()):
            return self._held_at_first
        held, own = self._held(), len(self._started())
        return {
            name: max(min(held[name] - own * need, self._held_at_first[name]), 0.0)
            for name, need in self._needs.items()
        }

    def _started(self) -> list[_Actor]:
        return [actor for actor in self._actors if actor.has_started and actor.handle is not None]

    def _fitting(self, resources: Mapping[str, float]) -> float:
        fits = (math.floor(resources.get(name, 0.0) / need + 1e-6) for name, need in self._needs.items())
        return min(fits, default=math.inf)

    def room(self) -> float:
        if self._reserved:
            return self._reserved
        nodes = self.nodes()
        left = {name: sum(node.get(name, 0.0) for node in nodes) - used for name, used in self._of_others().items()}
        return max(min(sum(map(self._fitting, nodes)), self._fitting(left)), 0)

    def shortage(self, count: int) -> str:
        if self._reserved:
            return f"The run asks for {count} workers, but its Ray placement group has room for {self._reserved}."
        nodes = self.nodes()
        each = " and ".join(_amount(need, name) for name, need in self._needs.items())
        has = " and ".join(_amount(sum(node.get(name, 0.0) for node in nodes), name) for name in self._needs)
        used = " and ".join(_amount(amount, name) for name, amount in self._of_others().items() if amount > 0)
        place = "this machine" if self.is_local else f"the Ray cluster at {self.address}"
        return (
            f"The run asks for {count_of(count, 'worker')} with {each}{' each' * (count > 1)}, but {place} has room "
            f"for {self.room():g}: it has {has} on {count_of(len(nodes), 'node')}"
            f"{f', and other work holds {used}' if used else ''}."
        )

    def check_room(self, count: int) -> None:
        """No node will join a Ray of the run's own, so there is nothing to wait for."""
        if self.is_local and self.room() < count:
            raise InputError(f"{self.shortage(count)} Lower workers.count, workers.cpus or workers.gpus.")

    def launch(self, index: int) -> Link:
        return self.launch_actor(self._options)

    def launch_actor(self, options: Mapping[str, Any], *arguments: Any) -> _Actor:
        """With Ray's actor options, and the arguments of `Actor`."""
        self._actors = [actor for actor in self._actors if actor.handle is not None]
        self._actors.append(_Actor(self, self._class.options(**options).remote(*arguments)))
        return self._actors[-1]

    def pack(self, payload: shipping.Payload) -> Any:
        return self.ray.put(shipping.pack_for_ray(payload, self.config.files, on_this_machine=self.is_local))

    def put_once(self, policy: str, weights: NamedArrays) -> Any:
        """However many workers are sent these weights, they enter the object store once."""
        if policy not in self._put or self._put[policy][0] is not weights:
            self._put[policy] = weights, self.ray.put(flat_arrays.flatten({policy: weights}))
        return self._put[policy][1]

    def receive(self, links: Sequence[_Actor], seconds: float) -> dict[Link, Message]:
        actors = {actor.answer: actor for actor in links}
        if not actors:
            time.sleep(seconds)
            return {}
        ready, rest = self.ray.wait(list(actors), timeout=seconds)
        ready += self.ray.wait(rest, num_returns=len(rest), timeout=0)[0] if ready and rest else []
        return {actors[answer]: self._read(actors[answer]) for answer in ready}

    def _read(self, actor: _Actor) -> Message:
        answer, actor.answer = actor.answer, None
        try:
            kind, value, flat, notices = self.ray.get(answer)
        except self.ray.exceptions.RayError as error:
            return Message("death", f"was lost ({type(error).__name__}: {_cause_of(error)})")
        actor.has_started = True
        for notice in notices:
            self.notices.add(notice)
        return Message(kind, value, flat_arrays.unflatten(*flat))

    def close(self) -> None:
        actors, self._actors = [actor for actor in self._actors if actor.handle is not None], []
        try:
            if actors and self.ray.is_initialized():
                self.close_workers([actor for actor in actors if actor.has_started])
                for actor in actors:
                    actor.end()
        finally:
            self._put.clear()
            self._session.close()
            self.notices.close()
        self.notices.issue_warnings()

    def close_workers(self, actors: list[Any]) -> None:
        """One that does not finish its turn soon is stuck, or has no node. One that does may need long to close."""
        with suppress(self.ray.exceptions.RayError):
            self._wait_for([actor for actor in actors if actor.answer], self.longest_turn_seconds + guard.GRACE_SECONDS)
            idle = [actor for actor in actors if not actor.answer]
            for actor in idle:
                actor.send(Request("close"))
            self._wait_for(idle, CLOSING_SECONDS)

    def _wait_for(self, actors: list[_Actor], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (busy := [actor for actor in actors if actor.answer]) and (left := deadline - time.monotonic()) > 0:
            self.receive(busy, left)


def bundle(cpus: float, gpus: float) -> dict[str, float]:
    """Resources as Ray spells them. It refuses an amount of 0."""
    return {name: amount for name, amount in (("CPU", cpus), ("GPU", gpus)) if amount}


def _amount(number: float, resource: str) -> str:
    return f"{number:g} {resource}{'s' * (number != 1)}"


def _cause_of(error: Exception) -> str:
    """Ray's messages open with the actor's ids, and end with what happened."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return (_BOILERPLATE.sub("", lines[-1]) if lines else "no cause is known")[:_LONGEST_CAUSE].rstrip(".")
