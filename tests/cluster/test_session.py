"""Connecting to Ray. Each driver is a process of its own, since Ray's state outlives a shutdown."""

import importlib.util
import json
import os
import re
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from rollick import InputError
from rollick.base.machine import usable_cores
from rollick.cluster import settings
from rollick.cluster.session import connect
from support.cluster import Network, Process, outside_addresses
from support.worker_processes import assert_all_end

LOCAL_DRIVER = """
import json, os, pathlib, signal, sys, time
import psutil
from rollick.cluster.session import connect

signalled = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: signalled.append(number))
variables = dict(os.environ)
first, second = connect(None, 120), connect(None, 120)
import ray

@ray.remote(num_cpus=0)
class Actor:
    def greet(self):
        print("hello from an actor")
        return os.environ["GREETING"], os.environ["RAY_AUTH_TOKEN"], os.getpid()

def sockets():
    return [s for p in [psutil.Process(), *psutil.Process().children(recursive=True)] for s in p.net_connections()]

def refusal(address):
    try:
        connect(address, 120)
    except ValueError as error:
        return str(error)

facts = {"is_local": [first.is_local, second.is_local], "addresses": [first.address, second.address]}
facts["idle"] = [p.name() for p in psutil.Process().children(recursive=True) if "IDLE" in p.name()]
first.close(), first.close()
actor = Actor.remote()
facts["greeting"], facts["token"], pid = ray.get(actor.greet.remote())
os.killpg(0, signal.SIGTERM), os.killpg(0, signal.SIGINT)
facts["survives"] = ray.get(actor.greet.remote())[2] == pid
facts["cpus"] = ray.cluster_resources()["CPU"]
facts["listening"] = [s.laddr.ip for s in sockets() if s.status == "LISTEN"]
facts["other_address"] = refusal("127.0.0.1:1")
facts["same_variables"] = [dict(os.environ) == variables]
print("ready", file=sys.stderr, flush=True)
while not pathlib.Path("go").exists():
    time.sleep(0.05)
children = psutil.Process().children(recursive=True)
second.close()
facts["left"] = [p.name() for p in children if p.is_running()]
facts["is_initialized"] = ray.is_initialized()
facts["same_variables"].append(dict(os.environ) == variables)
os.kill(os.getpid(), signal.SIGTERM)
pathlib.Path("facts.json").write_text(json.dumps({**facts, "signalled": signalled}))
"""
STRANGER = """
import sys
from rollick.cluster.session import connect
try:
    connect(None, 120)
except ValueError as error:
    print(type(error).__name__, error)
"""


@pytest.mark.service
def test_a_local_ray_is_private_quiet_and_leaves_no_trace(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # A user who has turned authentication off for other clusters still gets it on this one.
    variables = {"HOME": home, "GREETING": "inherited", "RAY_AUTH_MODE": "disabled"}
    with Network() as network, Process(sys.executable, "-c", LOCAL_DRIVER, network=network, **variables) as driver:
        driver.wait_for("ready")
        driver.wait_for("hello from an actor\nhello from an actor\n")
        command_lines = " ".join(" ".join(process.cmdline()) for process in driver.tree())
        address = re.search(r"--gcs-address=(\S+)", command_lines)[1]
        folder = Path(re.search(r'"folder": "([^"]+)"', command_lines)[1])
        assert folder.stat().st_mode & 0o077 == 0
        wrong = {"HOME": home, "RAY_ADDRESS": address, "RAY_AUTH_TOKEN": "wrong"}
        with Process(sys.executable, "-c", STRANGER, network=network, **wrong) as stranger:
            assert stranger.finish().stdout.startswith(f"InputError The Ray cluster at {address} refused the token.")
            assert stranger.stderr == ""
        Path("go").touch()
        driver.finish()
        assert (driver.stdout, driver.stderr) == ("hello from an actor\n" * 2, "ready\n")
        assert network.outside_addresses() == set()

    facts = json.loads(Path("facts.json").read_text())
    token = facts.pop("token")
    assert len(token) == 64 and token not in command_lines
    assert set(facts.pop("listening")) <= {"127.0.0.1", "::ffff:127.0.0.1"}
    assert f"already connected to the Ray at {address}" in facts.pop("other_address")
    assert sorted(facts.pop("signalled")) == [signal.SIGINT, signal.SIGTERM, signal.SIGTERM]
    assert facts == {
        "is_local": [True, True],
        "addresses": [address, address],
        "idle": [],
        "greeting": "inherited",
        "survives": True,
        "cpus": usable_cores(),
        "same_variables": [True, True],
        "left": [],
        "is_initialized": False,
    }
    assert list(home.iterdir()) == [] and not folder.exists()


KILLED_DRIVER = """
import os, subprocess, time
from rollick.cluster.session import connect

def start_a_simulator():
    subprocess.run("sleep 600 & echo simulator $!", shell=True, start_new_session=True)
    time.sleep(600)

session = connect(None, 120)
import ray
task = ray.remote(start_a_simulator).remote()
if (fork := os.fork()) == 0:  # it holds the driver's pipes open
    time.sleep(600)
print("fork", fork, flush=True)
time.sleep(600)
"""


@pytest.mark.service
def test_a_killed_driver_leaves_no_process():
    with Process(sys.executable, "-c", KILLED_DRIVER) as driver:
        driver.wait_for("fork")
        driver.wait_for("simulator")
        ids = {name: int(pid) for name, pid in map(str.split, driver.stdout.splitlines())}
        others = [process for process in driver.tree() if process.pid not in (driver.pid, ids["fork"])]
        assert ids["simulator"] in [process.pid for process in others]
        assert {"raylet", "gcs_server"} <= {process.name() for process in others}
        os.kill(driver.pid, signal.SIGKILL)
        assert_all_end([process.pid for process in others])


@pytest.mark.service
def test_a_ray_that_starts_an_unknown_process_is_refused():
    program = """
import pathlib, sys
from ray._private import node, services
from rollick.cluster.ray_node import Node

node.Node.start_gcs_server = lambda self: services.start_ray_process(["touch", "started"], "reporter", False)
try:
    Node(pathlib.Path(sys.argv[1]), "127.0.0.1", 1)
except ValueError as error:
    print(error)
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Network() as network:
        words = [sys.executable, "-c", program, folder]
        with Process(*words, network=network, **settings.with_token("unused")) as process:
            assert re.search(r"cannot use Ray .* reporter process.* pip install", process.finish().stdout)
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("head", "neither host:port"),
        ("head:0", "neither host:port"),
        (":6379", "neither host:port"),
        ("ray://head:10001", "does not work through Ray Client"),
    ],
)
def test_a_malformed_address_is_refused(address, message):
    with pytest.raises(InputError, match=message):
        connect(address, 1)


@pytest.mark.parametrize(
    ("is_listening", "message"), [(False, "Cannot reach a Ray cluster at"), (True, "No Ray cluster answered at")]
)
@pytest.mark.service
def test_an_address_without_a_cluster_is_given_up_in_time(is_listening, message, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "unused")
    monkeypatch.setattr("rollick.cluster.session._import_ray", lambda: None)
    before = set(psutil.Process().children())
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address, started = f"127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
        with pytest.raises(InputError, match=f"{message} {address}"):
            connect(address, 0.5)
    assert time.monotonic() - started < 20  # Ray itself tries for minutes
    assert set(psutil.Process().children()) <= before


def test_a_missing_ray_names_the_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"\[ray\] extra"):
        connect(None, 1)


TALKER = """
import socket
def server(kind, host, port):
    end = socket.socket(type=kind)
    end.bind((host, port))
    return end

stream = server(socket.SOCK_STREAM, "192.0.2.1", 80)
stream.listen()
ends = [server(socket.SOCK_DGRAM, *place) for place in [("192.0.2.1", 81), ("192.0.2.1", 82), ("127.0.0.1", 53)]]
harmless = server(socket.SOCK_DGRAM, "127.0.0.1", 83)
socket.create_connection(stream.getsockname())
harmless.sendto(b"x", ends[0].getsockname())
harmless.sendmsg([b"x"], [], 0, ends[1].getsockname())
harmless.sendto(b"x", ends[2].getsockname())
harmless.sendto(b"x", harmless.getsockname())
harmless.sendto(b"x", ("127.0.0.1", 84))
"""


@pytest.mark.service
def test_the_trace_sees_each_way_in_which_a_child_can_reach_an_address():
    words = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-c", TALKER]
    with Network("192.0.2.1") as network, Process(*words, network=network) as process:
        assert process.finish().stderr == ""
        assert network.outside_addresses() == {"192.0.2.1:80", "192.0.2.1:81", "192.0.2.1:82", "127.0.0.1:53"}
        assert network.foreign_ports() == {84}
    assert outside_addresses("true") == set()
