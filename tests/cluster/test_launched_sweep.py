"""`rollick launch -- rollick tune`: a sweep on two nodes, of which one cannot see the sweep's folder."""

import json
import os
from pathlib import Path

import pytest

import rollick
from support.cluster import Cluster, Network
from support.run_tools import assert_same_results
from support.sweep_tools import SMALL, outcomes, tune

pytestmark = pytest.mark.service

CALLBACK = """
import os, pathlib, time
import rollick

class Place(rollick.Callback):
    def on_iteration(self, metrics):
        self.log("time/rank", int(os.environ.get("RANK", 0)))
        self.log("time/pid", os.getpid())
        notes = pathlib.Path(os.environ.get("NOTES", "."))
        (notes / f"rank{os.environ.get('RANK')}").touch()
        while "RANK" in os.environ and len(list(notes.glob("rank*"))) < 2:  # so that both nodes get work
            time.sleep(0.05)
"""


class _WithOwnDisk:
    """A node on which this folder is another, empty one."""

    def __init__(self, network, folder):
        self._network, self._folder = network, folder

    def inside(self, words):
        hiding = ["unshare", "-m" if os.geteuid() == 0 else "-rm", "sh", "-ec", 'mount -t tmpfs none "$0"; exec "$@"']
        return self._network.inside([*hiding, str(self._folder), *words])


def test_a_population_trains_on_both_nodes_in_reused_actors_as_it_does_here_and_contacts_nobody(tmp_path):
    (disk := tmp_path / "disk").mkdir(), (notes := tmp_path / "notes").mkdir()
    (disk / "place.py").write_text(CALLBACK)
    settings = {"algo.lr": {"loguniform": [1e-4, 1e-1]}, "callbacks": [f"{disk}/place.py:Place"]}
    settings |= {"tune": {"scheduler": "pbt", "trials": 4, "pbt.rounds": 3}}
    Path("sweep.yaml").write_text(json.dumps(SMALL | settings))
    command = ["rollick", "tune", "sweep.yaml", "--out", disk / "sweep", "--json"]
    with Network() as network, Cluster(*command, network=network, SLURM_CPUS_ON_NODE=1, NOTES=notes) as cluster:
        head = cluster.start(0)
        other = cluster.start(1, network=_WithOwnDisk(network, disk))
        head.finish(0), other.finish(0)
        assert network.outside_addresses() == set() and "in Ray actors, at 127.0.0.1" in head.stderr
    sweep, here = rollick.resume(disk / "sweep", {"tune.parallel": 0}, quiet=True), tune(settings)
    assert outcomes(sweep) == outcomes(here)
    places = set()
    for trial, twin in zip(sweep.trials, here.trials, strict=True):
        assert_same_results(trial.run, twin.run)
        lines = map(json.loads, (trial.run / "metrics.jsonl").read_text().splitlines())
        places |= {(line["time/rank"], line["time/pid"]) for line in lines}
    assert {rank for rank, _ in places} == {0, 1} and len(places) <= 4  # for 12 stages
