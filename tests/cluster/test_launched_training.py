"""`rollick launch -- rollick train` on nodes that die and join, with code that only the head's process still has."""

import json
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from rollick.base.machine import cache_root, usable_cores
from support.cluster import Cluster, Network, unavailable

pytestmark = pytest.mark.service

PROJECT = {
    "rules.py": "EPISODE_STEPS = 7\n",
    "game.py": """
import json, os, pathlib, uuid
import gymnasium
import rules

def make(notes):
    note = pathlib.Path(notes, uuid.uuid4().hex)
    note.write_text(json.dumps({"rank": int(os.environ["RANK"]), "pid": os.getpid(), "rules": rules.__file__}))
    return gymnasium.make("CartPole-v1", max_episode_steps=rules.EPISODE_STEPS)
""",
    "pace.py": """
import json, pathlib, time
import rollick

class Pace(rollick.Callback):
    def on_iteration(self, metrics):
        gravities = sorted(set(self.trainer.get_attr("gravity")) - {None})
        self.trainer.set_attr("gravity", 9.8 + metrics["iteration"] / 1000)
        with open("iterations.jsonl", "a") as file:
            print(json.dumps(metrics | {"gravities": gravities}), file=file)
        time.sleep(0.2)  # leaves the cores to the nodes that are starting
        if pathlib.Path("enough").exists():
            self.stop()
""",
}


def lines_of(name):
    text = Path(name).read_text() if Path(name).exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def workers_in(line):
    return line.get("workers/running"), line.get("workers/restarts")


def test_training_outlives_a_node_grows_onto_a_late_one_and_contacts_nobody(tmp_path):
    if usable_cores() < 2:
        unavailable("needs two cores, for a node with room for two workers")
    home, project, notes = (tmp_path / name for name in ("home", "project", "notes"))
    for folder in (home, project, notes):
        folder.mkdir()
    for name, text in PROJECT.items():
        (project / name).write_text(text)
    keys = ["env.count=6", f"env.kwargs.notes={notes}", "algo.rollout=16", "callbacks=[project/pace.py:Pace]"]
    command = ["rollick", "train", "project/game.py:make", *keys, "stop.steps=null", "--out", "run", "--json"]

    def built():
        return [json.loads(note.read_text()) for note in notes.iterdir()]

    def wait_for_iterations(workers):
        head.wait_until(lambda: [workers_in(line) for line in lines_of("iterations.jsonl")].count(workers) >= 3)

    variables = {"HOME": home, "ROLLICK_CACHE_DIR": cache_root(), "SLURM_CPUS_ON_NODE": 1}
    with Network() as network, Cluster(*command, network=network, **variables) as cluster:
        early = cluster.start(1)
        early.wait_for("waiting for the head")
        head = cluster.start(0)
        wait_for_iterations((None, None))
        assert sorted(note["rank"] for note in built()) == [0, 0, 0, 1, 1, 1]
        token = cluster.token_file.read_text()
        assert len(token) == 64 and cluster.token_file.stat().st_mode & 0o077 == 0
        assert not any(token in " ".join(process.cmdline()) for process in [*head.tree(), *early.tree()])

        shutil.rmtree(project)
        early.kill_tree()
        wait_for_iterations((1, 1))

        late = cluster.start(2, SLURM_CPUS_ON_NODE=2)
        wait_for_iterations((3, 1))
        on_late = [note for note in built() if note["rank"] == 2]
        assert len(on_late) == 3 + 2 + 2  # the lost worker's envs, and then two workers' new shares
        assert len({note["pid"] for note in on_late}) == 2
        assert all(Path(note["rules"]).is_file() for note in on_late) and not project.exists()

        Path("enough").touch()
        head.finish(0)
        late.finish(0)
        assert not any(Path(note["rules"]).exists() for note in on_late) and not cluster.token_file.exists()
        assert network.outside_addresses() == set() and network.foreign_ports() == set()
        assert list(home.iterdir()) == []
        result, said = json.loads(head.stdout), " ".join(head.stderr.split())
        assert late.stdout == "" and token not in said + late.stderr

    assert re.search(rf"Ray cluster at 127.0.0.1:{cluster.port}: 2 nodes, 2 CPUs, .* head .* worker ", said)
    assert "2 Ray actors with 3 envs each, on 2 nodes" in said
    assert re.search(r"Worker \d \(envs \d to \d\) was lost .* has been replaced.* now run in 3 workers", said)
    assert "New episodes start" not in said and "rpc_code" not in said
    assert result["stopped_by"] == "callback" and Path(result["checkpoint"]).is_dir()
    last = lines_of("run/metrics.jsonl")[-1]
    assert workers_in(last) == (3, 1) and last["length_mean"] == 7 and last["steps"] == result["steps"]
    # An iteration's steps come from the envs that are running: 16 rows of each, of which two are final.
    lines = lines_of("iterations.jsonl")
    assert all(line["gravities"] == [9.8 + (line["iteration"] - 1) / 1000] for line in lines)
    gains = {workers_in(line): line["steps"] - before["steps"] for before, line in pairwise(lines)}
    assert (gains[None, None], gains[1, 1], gains[3, 1]) == (6 * 14, 3 * 14, 6 * 14)
