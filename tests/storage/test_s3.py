"""Runs in a real S3 server. These tests share one."""

import json
import logging
import secrets
import sys
from pathlib import Path

import pytest

import rollick
from rollick import InputError
from rollick.base.errors import RollickWarning
from rollick.data.replay import buffer
from rollick.runs import copies
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import Store
from rollick.runs.sync import mirror
from support.cluster import Network, Process
from support.command import COMMAND
from support.run_tools import TINY, as_arguments, assert_same_results, bits, manifest, resume, snapshot, train
from support.s3_server import BUCKET, SECRET, Line, client_for, name_server, seaweedfs
from support.storage_tools import REPLAY, advance, move_to_new_machine, steps_in, stored_record, trainer_for, wait_until

pytestmark = pytest.mark.service


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with seaweedfs(folder := tmp_path_factory.mktemp("weed")) as port:
        yield port, folder / "s3.sock"


@pytest.fixture
def line(server, monkeypatch):
    with Line(server[0]) as line:
        name_server(monkeypatch, line.url)
        yield line


@pytest.fixture
def storage(line):
    return f"s3://{BUCKET}/{secrets.token_hex(4)}"


def test_the_local_folder_is_deleted_and_the_run_resumes_exactly(storage, server, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 100)
    settings = REPLAY | {"checkpoint.every_iterations": 2, "checkpoint.keep": 1, "eval.every_steps": 1}
    reference = rollick.train("CartPole-v1", settings | {"stop.iterations": 8}, quiet=True)
    first = rollick.train("CartPole-v1", settings | {"stop.iterations": 4, "storage": storage}, quiet=True, out="run")
    move_to_new_machine(monkeypatch)
    run = resume(first.uri, 8)
    assert (run.resume, run.uploaded, stored_record(run.uri)["status"]) == ("exact", True, "finished")
    assert_same_results(run, reference)
    assert bits(f"{run.uri}@best") == bits(f"{reference.path}@best")
    assert rollick.evaluate(run.uri, episodes=2).returns == rollick.evaluate(reference, episodes=2).returns
    client_for(server[0]).get(run.uri, "copy", recursive=True)
    assert not any(SECRET.encode() in data for data in snapshot("copy").values())
    copies.make_local(Path("copy"))
    assert snapshot("copy") == snapshot(run.path)


def test_s3_goes_away_for_a_while_and_training_goes_on(storage, line, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "_FIRST_PAUSE_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "rollick")
    with trainer_for(storage, {"checkpoint.keep": 1}) as trainer:
        advance(trainer)
        before, line.is_cut = steps_in(trainer.uri), True
        with pytest.warns(RollickWarning, match="Training goes on") as caught:
            advance(trainer, wait=False)
            wait_until(lambda: line.refused >= 3 and trainer.folder.mirror._error)
            advance(trainer, 4, wait=False)
        assert len(caught) == 1 and not trainer.folder.mirror.is_current
        line.is_cut = False
        wait_until(lambda: trainer.folder.mirror.is_current)
        assert steps_in(trainer.uri) == steps_in("run") != before
        advance(trainer)
    assert "work again" in caplog.text
    move_to_new_machine(monkeypatch)
    assert_same_results(resume(trainer.uri, 8), train(8))


@pytest.mark.filterwarnings("ignore:Uploads have been failing")
def test_a_run_that_ends_during_an_outage_is_whole_locally_and_catches_up(storage, line, monkeypatch):
    class Cutting(rollick.Callback):
        def on_iteration(self, metrics):
            line.is_cut = True

    with monkeypatch.context() as impatient, pytest.raises(rollick.RunError, match="did not finish"):
        impatient.setenv(mirror.WAIT_VARIABLE, "0.2")
        train(2, {"storage": storage}, callbacks=[Cutting()], out="run")
    with pytest.raises(InputError, match=r"Check the network(.|\n)*add storage=null"):
        resume("run", 2, callbacks=[])
    line.is_cut = False
    assert bits(resume("run", 2, callbacks=[]).uri) == bits("run")


def test_replay_that_the_server_has_does_not_cross_the_line_again(storage, line, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 4096)
    settings = REPLAY | {"storage": storage, "algo.rollout": 256, "algo.warmup": 10**6, "algo.replay.size": 10**6}
    with rollick.Trainer("CartPole-v1", settings | {"stop.steps": 10**7}, out="run") as trainer:
        for _ in range(15):
            trainer.step()
        advance(trainer)
        before = line.sent_bytes
        advance(trainer)
        sent = line.sent_bytes - before
    pieces = sum(piece["bytes"] for piece in manifest(trainer.checkpoint)["pieces"].values())
    others = sum(file["bytes"] for file in manifest(trainer.checkpoint)["files"].values())
    assert others < sent < others + pieces / 2


def test_a_large_file_is_extended_on_the_server(storage, line):
    log, size = RemotePath(Store(storage)) / "log", 6 * 2**20
    log.write(b"a" * size)
    assert log.append(b"end")
    assert (log.read(10, size - 2), line.sent_bytes < 1.1 * size) == (b"aaend", True)


def test_a_missing_bucket_and_wrong_credentials_are_named(storage, monkeypatch):
    with pytest.raises(InputError, match=r"Cannot use s3://absent/runs: .*Rollick makes no buckets"):
        train(1, {"storage": "s3://absent/runs"})
    with pytest.raises(InputError, match="Rollick makes no buckets"):
        rollick.load("s3://absent/runs/run")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(InputError, match="Check the credentials") as raised:
        train(1, {"storage": storage})
    assert "hunter2" not in str(raised.value)
    assert not Path("runs").exists()


def test_without_credentials_the_metadata_service_is_asked_only_on_request(storage, server, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.delenv(name)
    with Line(server[0]) as service:
        service.is_cut = True
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", service.url)
        monkeypatch.setenv("AWS_DEFAULTS_MODE", "auto")  # which asks it for the region
        with pytest.raises(InputError, match="Set AWS_ACCESS_KEY_ID"):
            train(1, {"storage": storage})
        assert service.refused == 0
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        with pytest.raises(InputError):
            train(1, {"storage": storage})
        assert service.refused > 0


def test_train_and_resume_contact_only_the_named_server(storage, server, monkeypatch):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    bridge = [sys.executable, "-m", "support.s3_server", server[1]]
    with Network() as network, Process(*bridge, network=network) as relay:
        relay.wait_for("\n")

        def command(*words):
            with Process(*COMMAND, *words, "--json", network=network, AWS_ENDPOINT_URL=relay.stdout.strip()) as process:
                assert SECRET not in process.finish().stdout + process.stderr
                return json.loads(process.stdout)

        settings = as_arguments(TINY | {"stop.iterations": 1, "storage": storage})
        uri = command("train", "CartPole-v1", *settings, "--out", "run")["uri"]
        move_to_new_machine(monkeypatch)
        resumed = command("resume", uri, "stop.iterations=2")
        assert (resumed["resume"], resumed["uploaded"]) == ("exact", True)
        assert network.outside_addresses() == set()
