"""What `rollick launch` makes of a job's variables, and what it refuses. No test here starts Ray."""

import json
import logging
import os
import re
import shlex
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from rollick import InputError, RunError
from rollick.cli.launch import launch as launch_command
from rollick.cli.main import app
from rollick.cluster import addresses, tokens
from rollick.cluster.command import complete
from rollick.cluster.job import DEFAULT_PORT, Job, find_job, first_host
from rollick.cluster.launch import launch, own_address
from support.cluster import clean_environment

EXAMPLES = Path(__file__).parents[2] / "examples" / "cluster"
ALONE = Job(rank=0, nodes=1, head="127.0.0.1", port=0, cores=1)
SLURM = "SLURM_PROCID=1 SLURM_NTASKS=4 SLURM_JOB_ID=903 SLURM_JOB_NODELIST=gpu[08-11]"
HYDRA = "PMI_RANK=3 PMI_SIZE=4"
MPI = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3"


@pytest.fixture(autouse=True)
def _no_scheduler(monkeypatch):
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture
def taken():
    """A port of this test's own, on which nothing listens until it says so."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


def job_from(text, **options):
    return find_job(dict(word.split("=") for word in text.split()), **options)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("", (0, 1, "127.0.0.1", 0)),
        ("RANK= SLURM_JOB_NODELIST=a,b", (0, 1, "127.0.0.1", 0)),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost", (1, 2, "127.0.0.1", DEFAULT_PORT)),
        ("RANK=0 MASTER_ADDR=head MASTER_PORT=29500", (0, 1, "head", 29500)),
        ("RANK=0 MASTER_ADDR=head MASTER_PORT=29500 TORCHELASTIC_RUN_ID=x", (0, 1, "head", 29501)),
        ("RANK=1 WORLD_SIZE=2 MASTER_ADDR=2001:db8::1", (1, 2, "2001:db8::1", DEFAULT_PORT)),
        (SLURM, (1, 4, "gpu08", DEFAULT_PORT + 3)),
        (f"{SLURM} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=gpu[10-11]", (1, 2, "gpu10", DEFAULT_PORT + 3)),
        (f"{SLURM} SLURM_TASKS_PER_NODE=4", (1, 4, "127.0.0.1", DEFAULT_PORT + 3)),
        (f"{SLURM} MASTER_ADDR=gpu08-ib", (1, 4, "gpu08-ib", DEFAULT_PORT + 3)),
        (f"{SLURM} {MPI}", (2, 3, "gpu08", DEFAULT_PORT + 3)),
        ("SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_JOB_NODELIST=gpu08", (0, 1, "127.0.0.1", 0)),
        (f"{MPI} OMPI_COMM_WORLD_LOCAL_SIZE=3", (2, 3, "127.0.0.1", DEFAULT_PORT)),
        (f"{MPI} AZ_BATCHAI_MPI_MASTER_NODE=192.0.2.4", (2, 3, "192.0.2.4", DEFAULT_PORT)),
        (f"{MPI} AZ_BATCH_MASTER_NODE=192.0.2.4:6000", (2, 3, "192.0.2.4", DEFAULT_PORT)),
        (f"{HYDRA} MPI_LOCALNRANKS=1 MASTER_ADDR=head", (3, 4, "head", DEFAULT_PORT)),
        (f"{HYDRA} MPI_LOCALNRANKS=4", (3, 4, "127.0.0.1", DEFAULT_PORT)),
        (f"{SLURM} {HYDRA} MPI_LOCALNRANKS=2", (3, 4, "gpu08", DEFAULT_PORT + 3)),
        (f"{SLURM} PMI_RANK=1 PMI_SIZE=4 SLURM_TASKS_PER_NODE=4", (1, 4, "127.0.0.1", DEFAULT_PORT + 3)),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=2 MASTER_ADDR=head", (1, 2, "head", DEFAULT_PORT)),
        ("PMIX_RANK=1 WORLD_SIZE=2 MASTER_ADDR=head", (1, 2, "head", DEFAULT_PORT)),
        ("NODE_RANK=1 NNODES=2 WORLD_SIZE=16 MASTER_ADDR=head", (1, 2, "head", DEFAULT_PORT)),
        (f"{SLURM} NODE_RANK=0", (1, 4, "gpu08", DEFAULT_PORT + 3)),
        ("JOB_COMPLETION_INDEX=2 WORLD_SIZE=3 MASTER_ADDR=job-0.job", (2, 3, "job-0.job", DEFAULT_PORT)),
        ("JOB_COMPLETION_INDEX=2 RANK=0 WORLD_SIZE=1", (0, 1, "127.0.0.1", 0)),
        ("AWS_BATCH_JOB_NODE_INDEX=1 AWS_BATCH_JOB_NUM_NODES=2 MASTER_ADDR=head", (1, 2, "head", DEFAULT_PORT)),
    ],
)
def test_the_rank_the_size_and_the_head_are_found(variables, expected):
    job = job_from(variables)
    assert (job.rank, job.nodes, job.head, job.port) == expected


def test_flags_win_over_variables():
    job = job_from(f"{SLURM} MASTER_PORT=29500", nodes=2, port=7000)
    assert (job.nodes, job.address) == (2, "gpu08:7000")


@pytest.mark.parametrize(
    ("node_list", "first"),
    [("a", "a"), ("a-1,b", "a-1"), ("n[007-010,3]", "n007"), ("r[2-3]-gpu[07,09-12].ib,c[1-2]", "r2-gpu07.ib")],
)
def test_a_compressed_node_list_starts_with_the_head(node_list, first):
    assert first_host(node_list) == first


@pytest.mark.parametrize(("node", "usable", "cores"), [(0, 24, 12), (1, 24, 12), (2, 24, 24), (0, 6, 6)])
def test_ranks_on_one_node_share_its_cores(node, usable, cores, monkeypatch):
    monkeypatch.setattr("rollick.cluster.job.usable_cores", lambda: usable)
    layout = f"SLURM_NTASKS=5 SLURM_TASKS_PER_NODE=2(x2),1 SLURM_CPUS_ON_NODE=24 SLURM_NODEID={node}"
    assert job_from(f"{SLURM} {layout}").cores == cores


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ("", {"nodes": 2}, "no variable gives this node's rank"),
        ("", {"nodes": 0}, "--nodes must be at least 1"),
        ("", {"port": 70000}, "--port must be from 1 to 65535"),
        ("RANK=-1", {}, "RANK must be a whole number of at least 0"),
        ("RANK=0 WORLD_SIZE=two", {}, "WORLD_SIZE must be a whole number"),
        ("RANK=1", {}, "no variable names the head"),
        (MPI, {}, "-x MASTER_ADDR"),
        ("PMI_RANK=0 PMI_SIZE=4 MPI_LOCALNRANKS=1", {}, "PMI_RANK is 0, but no variable names the head"),
        ("NODE_RANK=1", {}, "NODE_RANK is 1, but no variable names the head"),
        ("JOB_COMPLETION_INDEX=1", {}, "a cluster of its own, set RANK=0"),
        ("WORLD_SIZE=4 MASTER_ADDR=head", {}, "4 nodes, but no variable gives this node's rank"),
        ("RANK=0 MASTER_ADDR=head:29500", {}, "The port goes in MASTER_PORT"),
        ("RANK=0 MASTER_ADDR=../head", {}, "does not name a host"),
        ("RANK=0 MASTER_ADDR=head MASTER_PORT=0", {}, "MASTER_PORT must be a whole number from 1 to 65535"),
        (f"{SLURM} SLURM_STEP_NODELIST=gpu[08", {}, "SLURM_STEP_NODELIST .* does not name a host"),
        (SLURM, {"nodes": 5}, "the job has only 4"),
    ],
)
def test_variables_that_make_no_job_are_refused(variables, options, message):
    with pytest.raises(InputError, match=message):
        job_from(variables, **options)


@pytest.mark.parametrize(
    ("command", "timeout", "node_address", "message"),
    [
        ([], 1, None, "no command to run"),
        (["true"], float("nan"), None, "--timeout must be more than 0"),
        (["no-such-program"], 1, None, "Cannot run 'no-such-program'"),
        (["true"], 1, "0.0.0.0", "not an address of this machine"),
    ],
)
def test_bad_arguments_are_refused(command, timeout, node_address, message):
    with pytest.raises(InputError, match=message):
        launch(ALONE, command, timeout, node_address)


@pytest.mark.process
def test_rollick_need_not_be_on_the_path():
    done = subprocess.run(complete(["rollick", "--version"]), env=clean_environment(PATH=""), capture_output=True)
    assert done.returncode == 0 and done.stdout


def test_with_json_a_failure_is_the_heads_one_value(taken, monkeypatch, capsys):
    port = taken.getsockname()[1]
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(RunError, match=f"Rank 1 found no head at 127.0.0.1:{port} within 0.1 s"):
        launch_command("true", "--json", port=port, timeout=0.1)
    taken.listen()
    with pytest.raises(InputError, match=r"Rank 1 has no token .*openssl rand"):
        launch_command("true", "--json", port=port)
    monkeypatch.setenv("RANK", "0")
    with pytest.raises(InputError):
        launch_command("true", "--json", port=port)
    assert re.search("Another job may be using it.* --port", json.loads(capsys.readouterr().out)["error"])


def test_a_node_that_never_comes_fails_the_job_and_lets_the_others_go(monkeypatch, caplog):
    told = []

    class LonelySupervisor:
        def __init__(self, *_, **__):
            self.reports = [{"address": "127.0.0.1:7000", "nodes": {"a": {"host": "127.0.0.1"}}}]
            self.tell, self.close = told.append, lambda: told.append("closed")
            self.close.alive = True

        def report(self, _seconds):
            return self.reports.pop() if self.reports else None

    monkeypatch.setattr("rollick.cluster.launch.NodeSupervisor", LonelySupervisor)
    with caplog.at_level(logging.INFO), pytest.raises(RunError, match=r"Only 1 of 3 nodes joined within 0.2 s"):
        launch(replace(ALONE, nodes=3), ["touch", "ran"], 0.2)
    assert told == ["finished", "closed"] and not Path("ran").exists()
    assert caplog.messages == ["Waiting at 127.0.0.1:7000 for 3 nodes: 1 so far."]


@pytest.mark.parametrize(
    ("own", "expected"), [([], "127.0.0.1"), (["192.0.2.1"], "192.0.2.1"), (["192.0.2.1", "192.0.2.2"], None)]
)
def test_a_head_whose_name_means_loopback_takes_its_only_other_address(own, expected, monkeypatch):
    monkeypatch.setattr(addresses, "resolve", lambda _: "127.0.1.1")
    monkeypatch.setattr(addresses, "own_addresses", lambda: own)
    if expected:
        assert own_address(replace(ALONE, head="node1"), 0.0, signals=None) == expected
    else:
        with pytest.raises(InputError, match="--node-address"):
            own_address(replace(ALONE, head="node1"), 0.0, signals=None)


@pytest.mark.parametrize("token", ["secret", "ab" * 32])
def test_a_guessable_token_is_refused_beyond_loopback_and_not_shown(token, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", token)
    assert tokens.given(is_exposed=False) == token
    with pytest.raises(InputError, match="could be guessed") as refusal:
        tokens.given(is_exposed=True)
    assert token not in str(refusal.value)


def test_a_token_can_be_given_in_a_file(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "token")
    with pytest.raises(InputError, match="Cannot read token"):
        tokens.given(is_exposed=True)
    Path("token").write_text("0123456789abcdef" * 2 + "\n")
    assert tokens.given(is_exposed=True) == "0123456789abcdef" * 2


def test_the_heads_token_is_new_each_time_and_trusted_only_while_private():
    job = replace(ALONE, head="node1", port=7000)
    tokens.file_of(job).write_text("from a head that was killed")
    with tokens.generated(job) as first:
        assert tokens.left_by_head(job) == first
    assert tokens.left_by_head(job) is None
    with tokens.generated(job) as second:
        assert second != first
        tokens.file_of(job).chmod(0o644)
        with pytest.raises(InputError, match="not a file of this user alone"):
            tokens.left_by_head(job)


@pytest.mark.process
def test_the_example_jobs_parse_and_so_do_their_commands():
    slurm = EXAMPLES / "slurm.sbatch"
    subprocess.run(["bash", "-n", slurm], check=True)
    azure, kuberay = (YAML(typ="safe").load(EXAMPLES / name) for name in ("azure-ml.yaml", "kuberay.yaml"))
    for line in (slurm.read_text().splitlines()[-1], azure["command"], kuberay["spec"]["entrypoint"]):
        words = shlex.split(line)
        while "rollick" in words:
            words = words[words.index("rollick") + 1 :]
            assert app.parse_args(words, exit_on_error=False)[0].__name__ == words[0]
    assert all("has not been run" in path.read_text() for path in EXAMPLES.iterdir())
