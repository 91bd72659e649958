"""`rollick launch` on real nodes. A node takes seconds to start, so each test follows a job through several events."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from rollick.cluster.launch import SAME_SIGNAL_SECONDS
from support.cluster import Cluster, Network, Process
from support.command import COMMAND

pytestmark = pytest.mark.service

SAVES_WHEN_TOLD = """
import pathlib, signal, sys, time

signalled = []
signal.signal(signal.SIGTERM, lambda *_: signalled.append(1))
print("training", flush=True)
while not signalled:
    time.sleep(0.05)
print("saving", flush=True)
while not pathlib.Path("saved").exists():
    time.sleep(0.05)
print("done", flush=True)
"""


def test_on_a_network_a_signal_to_every_rank_leaves_ray_up_until_the_command_has_saved():
    # The shell dies of the signal at once.
    command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", SAVES_WHEN_TOLD]
    with Network("192.0.2.1") as network, Cluster(*command, network=network, MASTER_ADDR="192.0.2.1") as cluster:
        head, worker = cluster.start(0), cluster.start(1)
        head.wait_for("training")
        worker.wait_for(f"has joined 192.0.2.1:{cluster.port} from 192.0.2.1")
        assert len(list(Path().glob(".rollick-launch-*.token"))) == 1
        raylets = [process for node in (head, worker) for process in node.tree() if process.name() == "raylet"]
        for node in (worker, head):
            os.killpg(node.pid, signal.SIGTERM)
        head.wait_for("saving")
        time.sleep(SAME_SIGNAL_SECONDS + 1)
        assert [raylet.status() != "zombie" for raylet in raylets] == [True, True]
        Path("saved").touch()
        assert head.finish(143).stdout == "training\nsaving\ndone\n"
        worker.finish(0)
        assert {address.rpartition(":")[0] for address in network.outside_addresses()} == {"192.0.2.1"}
        assert list(Path().glob(".rollick-launch-*")) == []


BY_ADDRESS = """
import json, sys, time
import rollick
from rollick.cluster.session import connect
from rollick.placement.config import WorkersConfig
from rollick.placement.driver.ray_transport import RayTransport

def train(name, **workers):
    workers = {"address": sys.argv[1], "wait_seconds": 0.5, **workers}
    try:
        settings = {"env.count": 4, "algo.rollout": 16, "stop.iterations": 2, "workers": workers}
        return rollick.train("CartPole-v1", settings, out=name).metrics["iteration"]
    except rollick.InputError as error:
        return str(error)

with connect(sys.argv[1], 120):  # so that the runs share one connection
    import ray
    other_work = ray.util.placement_group([{"CPU": 1}])
    while ray.available_resources().get("CPU") != 1:
        time.sleep(0.05)
    transport = RayTransport(WorkersConfig(backend="ray"))
    crowded = transport.shortage(2)
    ray.util.remove_placement_group(other_work)
    deadline = time.monotonic() + 60
    while (room := transport.capacity()) < 2 and time.monotonic() < deadline:
        time.sleep(0.05)
    transport.close()
    print(json.dumps([crowded, room, train("too-many", count=3), train("fits", count=1, wait_seconds=120)]))
"""


def test_a_running_cluster_serves_what_it_can_lets_a_node_leave_and_ends_with_its_head():
    variables = {"RAY_AUTH_TOKEN": "given", "SLURM_CPUS_ON_NODE": 1}
    with (
        Network() as network,
        Cluster("sh", "-c", "echo running; sleep 600", size=3, network=network, **variables) as cluster,
    ):
        head, leaving, staying = (cluster.start(rank) for rank in range(3))
        head.wait_for("running")
        assert not cluster.token_file.exists()
        for worker in (leaving, staying):
            worker.wait_for("has joined")
        os.kill(leaving.pid, signal.SIGTERM)
        leaving.finish(143)
        head.wait_for("A node at 127.0.0.1 has gone. The cluster has 2 nodes.")

        address, options = f"127.0.0.1:{cluster.port}", {"network": network, "RAY_AUTH_TOKEN": "given"}
        keys = [f"workers.address={address}", "workers.gpus=1", "workers.wait_seconds=0.5"]
        with Process(*COMMAND, "train", "CartPole-v1", *keys, "--out", "gpu", **options) as run:
            refusal = " ".join(run.finish(2).stderr.split())
            assert f"1 worker with 1 CPU and 1 GPU, but the Ray cluster at {address} has room for 0" in refusal
            assert "Traceback" not in refusal and not Path("gpu").exists()
        with Process(sys.executable, "-c", BY_ADDRESS, address, **options) as runs:
            crowded, room_later, refusal, iterations = json.loads(runs.finish().stdout)
            assert "room for 1: it has 2 CPUs on 2 nodes, and other work holds 1 CPU" in crowded and room_later == 2
            assert "3 workers with 1 CPU each" in refusal and "has room for 2: it has 2 CPUs on 2 nodes" in refusal
            assert iterations == 2

        os.kill(head.pid, signal.SIGKILL)
        head.finish(-signal.SIGKILL)  # Ray and the command end too
        assert f"error: The head at {address} has died" in staying.finish(1).stderr
        assert network.outside_addresses() == set()


OWN_RAY = """
import json, os, signal, sys, time
import ray
from rollick.cluster.session import connect

ray.init(logging_level="error")
with connect(None, 120) as session:
    print(json.dumps([session.is_local, session.address == os.environ["RAY_ADDRESS"], len(ray.nodes())]))
print(ray.is_initialized(), sys.argv[1:])
ray.shutdown()

interrupts = []
signal.signal(signal.SIGINT, lambda *_: interrupts.append(1))
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("stopped after", len(interrupts))))
print("running", flush=True)
while not interrupts:
    time.sleep(0.05)
print("interrupted", flush=True)
time.sleep(600)
"""


def test_one_machine_needs_no_variables_a_ctrl_c_arrives_once_and_rays_death_stops_the_command():
    words = ["--help", "--", "--nodes", "a b"]
    command = [*COMMAND, "launch", "--", sys.executable, "-c", OWN_RAY, *words]
    with Network() as network, Process(*command, network=network) as head:
        head.wait_for("running")
        os.killpg(head.pid, signal.SIGINT)
        head.wait_for("interrupted")
        next(process for process in head.tree() if process.name() == "raylet").kill()
        head.finish(1)
        assert head.stdout == f"[false, true, 1]\nTrue {words}\nrunning\ninterrupted\nstopped after 1\n"
        assert ": 1 node, " in head.stderr and "error: Ray's raylet process on this node has ended." in head.stderr
