"""`rollick launch` on real nodes. A node takes seconds to start, so each test follows one job through several events."""

import json
import os
import re
import signal
import sys
import time
from pathlib import Path

from rollick.placement.cluster import worker_node
from support.cluster import Cluster, Network, Process
from support.command import COMMAND

ON_TWO_NODES = """
import json, os, pathlib, sys, time
from rollick.placement.cluster.session import connect

def wait_for(name):
    print("waiting for", name, file=sys.stderr, flush=True)
    while not pathlib.Path(name).exists():
        time.sleep(0.05)

session = connect(None, 120)
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

def rank_of(node):
    here = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return ray.get(ray.remote(lambda: os.environ["RANK"]).options(scheduling_strategy=here).remote())

first = [node["NodeID"] for node in ray.nodes()]
facts = {"nodes": len(first), "is_local": session.is_local, "address": session.address, "words": sys.argv[1:]}
wait_for("changes")
facts["late"] = [rank_of(node) for node in ray.nodes() if node["NodeID"] not in first]
print(json.dumps({**facts, "launched": os.environ["ROLLICK_LAUNCHED"]}))
sys.exit(7)
"""


def test_a_job_outlives_a_worker_node_takes_a_late_one_and_contacts_nobody(tmp_path):
    home, words = tmp_path / "home", ["--json", "--help", "--", "--nodes", "a b"]
    home.mkdir()
    command = [sys.executable, "-c", ON_TWO_NODES, *words]
    with Network() as network, Cluster(*command, network=network, HOME=home) as cluster:
        early = cluster.start(1)
        early.wait_for("waiting for the head")
        head = cluster.start(0)
        head.wait_for("waiting for changes")
        token = cluster.token_file.read_text()
        assert len(token) == 64 and cluster.token_file.stat().st_mode & 0o077 == 0
        assert not any(token in " ".join(process.cmdline()) for process in [*head.tree(), *early.tree()])

        early.kill_tree()
        late = cluster.start(2)
        late.wait_for("has joined")
        head.wait_for("A node at 127.0.0.1 has joined.")
        Path("changes").touch()
        head.finish(7)
        late.finish(0)

        address = f"127.0.0.1:{cluster.port}"
        expected = {"nodes": 2, "is_local": False, "address": address, "words": words, "late": ["2"], "launched": "1"}
        assert json.loads(head.stdout) == expected and late.stdout == ""
        assert re.search(rf"Ray cluster at {address}: 2 nodes, \d+ CPUs, .*\n  head .*\n  worker ", head.stderr)
        assert token not in head.stderr + late.stderr and not cluster.token_file.exists()
        assert network.outside_addresses() == set() and list(home.iterdir()) == []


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
        time.sleep(worker_node.SAME_SIGNAL_SECONDS + 1)
        assert [raylet.status() != "zombie" for raylet in raylets] == [True, True]
        Path("saved").touch()
        assert head.finish(143).stdout == "training\nsaving\ndone\n"
        worker.finish(0)
        assert {address.rpartition(":")[0] for address in network.outside_addresses()} == {"192.0.2.1"}
        assert list(Path().glob(".rollick-launch-*")) == []


def test_a_worker_that_is_told_to_stop_leaves_and_a_killed_head_ends_the_rest():
    with Cluster("sh", "-c", "echo running; sleep 600", size=3, RAY_AUTH_TOKEN="given") as cluster:
        head, leaving, staying = (cluster.start(rank) for rank in range(3))
        head.wait_for("running")
        assert not cluster.token_file.exists()
        for worker in (leaving, staying):
            worker.wait_for("has joined")
        os.kill(leaving.pid, signal.SIGTERM)
        leaving.finish(143)
        head.wait_for("A node at 127.0.0.1 has gone. The cluster has 2 nodes.")

        os.kill(head.pid, signal.SIGKILL)
        head.finish(-signal.SIGKILL)  # Ray and the command end too
        assert f"error: The head at 127.0.0.1:{cluster.port} has died" in staying.finish(1).stderr


OWN_RAY = """
import json, os, signal, sys, time
import ray
from rollick.placement.cluster.session import connect

ray.init(logging_level="error")
with connect(None, 120) as session:
    print(json.dumps([session.is_local, session.address == os.environ["RAY_ADDRESS"], len(ray.nodes())]))
print(ray.is_initialized())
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
    with Process(*COMMAND, "launch", "--", sys.executable, "-c", OWN_RAY) as head:
        head.wait_for("running")
        os.killpg(head.pid, signal.SIGINT)
        head.wait_for("interrupted")
        next(process for process in head.tree() if process.name() == "raylet").kill()
        head.finish(1)
        assert head.stdout == "[false, true, 1]\nTrue\nrunning\ninterrupted\nstopped after 1\n"
        assert ": 1 node, " in head.stderr and "error: Ray's raylet process on this node has ended." in head.stderr
