"""Starts the followers as actors on the nodes of `rollick launch`. Ray brings them the user's code."""

import os
import secrets
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path
from typing import Any

from rollick.base.errors import count_of, warn
from rollick.cluster.session import connect
from rollick.config.run import Config
from rollick.placement.ipc import sharding, shipping, sources
from rollick.placement.ipc.transport import CLOSING_SECONDS
from rollick.training.learners.distributed import POLL_SECONDS, DistributedGroup, Member, dist
from rollick.training.learners.follower import follow_shipped

_WAIT = timedelta(seconds=60)


class _RayStore(dist.Store):  # type: ignore[misc]
    """Only those with the job's token reach it, whereas torch's TCPStore is open to all."""

    def __init__(self, namespace: str) -> None:
        super().__init__()
        from ray.experimental import internal_kv

        self._table, self._namespace = internal_kv, namespace

    def set(self, key: str, value: Any) -> None:
        self._table._internal_kv_put(key, value, namespace=self._namespace)

    def check(self, keys: list[str]) -> bool:
        return all(self._table._internal_kv_exists(key, namespace=self._namespace) for key in keys)

    def wait(self, keys: list[str], timeout: timedelta = _WAIT) -> None:
        deadline = time.monotonic() + timeout.total_seconds()
        while not self.check(keys):
            if time.monotonic() > deadline:
                raise RuntimeError(f"no learner has set {keys[0]}")
            time.sleep(POLL_SECONDS)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return bytes(self._table._internal_kv_get(key, namespace=self._namespace))


class _Actor:
    def follow(self, namespace: str, member: Member, payload: shipping.SerializedPayload) -> None:
        import ray

        os.environ["LOCAL_RANK"] = str(member.local_rank)
        assert payload.user_files is not None
        sources.install(payload.user_files, Path(ray.get_runtime_context().get_temp_dir()))
        follow_shipped(DistributedGroup(_RayStore(namespace), member), payload)


def start_on_ray(payload: shipping.Payload, config: Config, resources: ExitStack) -> DistributedGroup:
    """The learners are spread evenly over the nodes, from the leader's on."""
    packed = shipping.pack_for_ray(payload, config.workers.files, on_this_machine=False)
    resources.enter_context(connect(None, config.workers.connecting_seconds))
    import ray  # only now, since `connect` imports it with settings of its own
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    count, here = config.learners.count, ray.get_runtime_context().get_node_id()
    nodes = sorted((node for node in ray.nodes() if node["Alive"]), key=lambda node: node["NodeID"] != here)
    if len(nodes) > count:
        warn(f"The job has {count_of(len(nodes), 'node')}, but learners.count is {count}, so some of them idle.")
    shares = zip(nodes, sharding.split_evenly(count, min(count, len(nodes))), strict=False)
    places = [(node, local_rank, share) for node, share in shares for local_rank in range(share)]
    members = [
        Member(rank, count, local_rank, share, node["NodeManagerAddress"])
        for rank, (node, local_rank, share) in enumerate(places)
    ]
    namespace = f"rollick-learners-{secrets.token_hex(8)}"
    calls = {}
    for member in members[1:]:
        on_its_node = NodeAffinitySchedulingStrategy(places[member.rank][0]["NodeID"], soft=False)
        actor = ray.remote(num_cpus=0, scheduling_strategy=on_its_node, enable_task_events=False)(_Actor).remote()
        resources.callback(ray.kill, actor)
        calls[member.rank] = actor.follow.remote(namespace, member, packed)
    group = DistributedGroup(_RayStore(namespace), members[0], lambda: bool(ray.wait([*calls.values()], timeout=0)[0]))

    def let_them_close_their_envs() -> None:
        for rank in group.dismiss():
            ray.wait([calls[rank]], timeout=CLOSING_SECONDS)

    resources.callback(let_them_close_their_envs)
    return group
