"""A learner on each of two nodes of `rollick launch`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import run_tools
from support.cluster import Cluster, Network

pytestmark = pytest.mark.service

LISTENING = "import psutil; print(*(each.laddr.ip for each in psutil.net_connections() if each.status == 'LISTEN'))"
GAME = """
import os, pathlib
import gymnasium

def make():
    pathlib.Path(f"built-{os.environ['RANK']}-{os.environ['LOCAL_RANK']}").touch()
    return gymnasium.make("CartPole-v1")
"""


def test_two_nodes_train_lose_one_and_resume():
    Path("game.py").write_text(GAME)
    keys = [*run_tools.as_arguments(run_tools.TINY), "learners.count=2", "stop.steps=null"]
    metrics = Path("run/metrics.jsonl")
    with Network() as network:
        with Cluster("rollick", "train", "game.py:make", *keys, "--out", "run", network=network) as cluster:
            head, other = cluster.start(0), cluster.start(1)
            head.wait_until(lambda: metrics.exists() and metrics.read_text().count("\n") >= 3)
            assert {path.name for path in Path().glob("built-*")} == {"built-0-0", "built-1-0"}
            listening = subprocess.check_output(network.inside([sys.executable, "-c", LISTENING]), text=True).split()
            assert {address.removeprefix("::ffff:") for address in listening} == {"127.0.0.1"}
            other.kill_tree()
            assert "Learner 1 was lost" in head.finish(1).stderr and "All that was learned is saved" in head.stderr
        [saved] = run_tools.saved_iterations("run")
        assert saved == len(run_tools.logged("run"))

        with Cluster("rollick", "resume", "run", f"stop.iterations={saved + 2}", "--json", network=network) as cluster:
            head, other = cluster.start(0), cluster.start(1)
            summary = json.loads(head.finish().stdout)
            other.finish()
            assert "learners 2, of which 1 on this machine" in head.stderr and "differ" not in head.stderr
        assert not network.outside_addresses()
    assert summary["iteration"] == saved + 2
    assert summary["steps"] - run_tools.logged("run")[-2]["steps"] > run_tools.SEGMENT_ROWS
