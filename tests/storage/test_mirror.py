"""What is sent to a storage, in which order, and what is removed from it."""

import json
import shutil
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import pytest
from fsspec.implementations.memory import MemoryFileSystem

import rollick
from rollick.base.errors import RollickWarning
from rollick.data.replay import buffer
from rollick.runs import checkpoint, locate
from rollick.runs.folder import RunFolder
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import StorageError, Store
from rollick.runs.sync import mirror, uploader
from support.command import call_json, environment
from support.run_tools import (
    EVERY_CHECKPOINT,
    TINY,
    as_arguments,
    assert_same_results,
    bits,
    manifest,
    record,
    resume,
    snapshot,
    train,
)
from support.storage_tools import (
    REPLAY,
    advance,
    around,
    flip_a_bit,
    move_to_new_machine,
    steps_in,
    stored_record,
    trainer_for,
    wait_until,
)

pytestmark = pytest.mark.learning
ENOUGH_EPISODES = {"score_episodes": 100, "score_settles_at": 100, "env_revision": 0}


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(mirror, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(mirror, "_LONGEST_PAUSE_SECONDS", 0.01)


def test_a_finished_runs_copy_is_the_same_file_for_file(store):
    run = train(6, {"storage": "store", "checkpoint.every_iterations": 1, "checkpoint.keep": 2}, out="run")
    assert (run.uri, run.uploaded, run.config.storage) == (f"file://{store}/run", True, str(store))
    assert snapshot(store / "run") == snapshot(run.path)
    assert bits(run) == bits(train(6))


def test_wherever_an_upload_is_cut_short_every_listed_checkpoint_is_whole(storage, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 80)
    remote, faults, newest = RemotePath(Store(f"{storage}/run")), [], []

    def inspect(changed):
        try:
            listed = locate.list_checkpoints(remote).values()
            found = [checkpoint.read_checkpoint(path, to_resume=True) for path in listed]
            assert not any(each.damaged_pieces for each in found)
            newest.append(found[-1].manifest["iteration"] if found else 0)
            assert not found or (remote / "metrics.jsonl").read(2**20).count(b"\n") >= newest[-1]
        except Exception as error:  # the thread would take it for an outage
            faults.append(f"after {changed}: {error!r}")

    around(monkeypatch, "write", "replace_with", "remove", after=inspect)
    with rollick.Trainer("CartPole-v1", REPLAY | {"storage": storage, "checkpoint.keep": 1}, out="run") as trainer:
        advance(trainer, 4)
        trainer.metrics = trainer.metrics | {"seconds": 99.0}
        trainer.save()  # the same step again, with other contents
    assert faults == []
    assert newest == sorted(newest) and set(newest) == {0, 1, 2, 3, 4}
    assert checkpoint.read_manifest(locate.list_checkpoints(remote).popitem()[1]) == manifest(trainer.checkpoint)


def test_the_storage_keeps_the_newest_and_the_best(storage, monkeypatch):
    scores = iter([1.0, 9.0, 2.0, 3.0, 4.0])
    with trainer_for(storage, {"checkpoint.keep": 2}) as trainer:
        monkeypatch.setattr(trainer.scores, "facts", lambda _: ENOUGH_EPISODES | {"score": next(scores)})
        saved = [advance(trainer) or trainer.metrics["steps"] for _ in range(5)]
    assert steps_in(trainer.uri) == [saved[1], *saved[-2:]]
    assert (RemotePath(Store(trainer.uri)) / "checkpoints").names() == sorted(map(str, steps_in(trainer.uri)))


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_best_evaluation_at_step_0_outlives_pruning_and_a_move(storage, monkeypatch):
    settings = {"eval.every_steps": 128, "eval.episodes": 4, "checkpoint.every_iterations": 1, "checkpoint.keep": 1}
    first = train(4, settings | {"storage": storage}, out="run")
    start, *later = (line["eval/reward_mean"] for line in first.history if "eval/reward_mean" in line)
    assert start > max(later), "this seed's first weights happen to balance the pole for a while"
    expected = bits("run@0")
    move_to_new_machine(monkeypatch)
    run = resume(first.uri, 6)
    assert run.history[0]["iteration"] == 0
    assert bits(f"{run.uri}@best") == bits(f"{run.path}@best") == expected
    assert steps_in(run.uri) == [0, run.metrics["steps"]]


def test_a_slow_link_holds_up_no_training_and_sends_the_newest_and_the_best_first(store, monkeypatch):
    arrived, is_open, is_waiting, scores = (
        [],
        threading.Event(),
        threading.Event(),
        iter([1.0, 9.0, 2.0, 3.0, 4.0, 5.0]),
    )

    def note(path):
        if path.name == "manifest.json":
            arrived.append(json.loads(path.read(2**20))["iteration"])
            if arrived == [5]:
                advance(trainer, wait=False)  # a newer checkpoint, with the earlier ones still to be sent
        elif path.name == "run.json" and stored_record(trainer.uri)["status"] != "running":
            arrived.append("closed")

    around(monkeypatch, "replace_with", before=lambda _: (is_waiting.set(), is_open.wait(120)), after=note)
    with trainer_for(str(store), {"checkpoint.keep": "all"}) as trainer:
        monkeypatch.setattr(trainer.scores, "facts", lambda _: ENOUGH_EPISODES | {"score": next(scores)})
        assert is_waiting.wait(120)
        advance(trainer, 5, wait=False)
        assert arrived == []
        is_open.set()
        wait_until(lambda: len(arrived) == 6)
    assert arrived == [5, 2, 6, 4, 3, 1, "closed"]


def test_a_run_is_not_called_finished_before_all_of_it_has_arrived(store, monkeypatch):
    seen = []

    def hold_until_the_end(_):
        wait_until(lambda: record("run")["status"] == "finished")

    def note(_):
        seen.append((record(store / "run")["status"], len(list(store.glob("run/checkpoints/*/manifest.json")))))

    around(monkeypatch, "replace_with", before=hold_until_the_end, after=note)
    train(3, {"storage": str(store), **EVERY_CHECKPOINT}, out="run")
    assert {count for status, count in seen if status == "finished"} == {3}


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_checkpoint_costs_its_new_replay_rows_however_many_there_are(storage, monkeypatch):
    size = 4000
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 40)
    settings = {"storage": storage, "checkpoint.keep": 1, "algo.replay.size": size, "algo.updates_per_step": 0.001}
    with rollick.Trainer("CartPole-v1", REPLAY | settings, out="run") as trainer:
        for _ in range(size // 40):  # an iteration adds 40 rows
            trainer.step()
        advance(trainer)
    move_to_new_machine(monkeypatch)
    written, copied, removed = [], [], []
    for operation, paths in (("write", written), ("copy_from", copied), ("remove", removed)):
        around(monkeypatch, operation, after=paths.append)
    with rollick.Trainer.restore(trainer.uri) as trainer:
        monkeypatch.setattr(
            trainer.scores, "facts", lambda _: ENOUGH_EPISODES | {"score": 1e9}
        )  # so that no other is kept
        advance(trainer)
    assert trainer.resume == "exact" and len(manifest(trainer.checkpoint)["pieces"]) > size // 40
    # One piece has been completed and one begun; one has left the ring and one was replaced.
    pieces = [[path for path in paths if "replay" in str(path.parts)] for paths in (written, copied, removed)]
    assert list(map(len, pieces)) == [2, 0, 2]
    stored = (RemotePath(Store(trainer.uri)) / "replay-files").names()
    assert stored == sorted(f"{each['sha256']}.safetensors" for each in manifest(trainer.checkpoint)["pieces"].values())


def test_checkpoints_that_are_set_aside_keep_their_replay_and_a_damaged_file_is_sent_again(store, monkeypatch):
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 40)
    settings = REPLAY | {"storage": str(store), "stop.iterations": 3, **EVERY_CHECKPOINT}
    first = rollick.train("CartPole-v1", settings, out="run", quiet=True)
    steps = steps_in(first.uri)
    newest = manifest(first.checkpoint)["pieces"]["replay-120-124.safetensors"]["sha256"]
    flip_a_bit(store / f"run/replay-files/{newest}.safetensors")
    move_to_new_machine(monkeypatch)
    with pytest.warns(RollickWarning):
        resume(first.uri, 3)
    assert not checkpoint.read_checkpoint(
        locate.list_checkpoints(RemotePath(Store(first.uri)))[steps[-1]], to_resume=True
    ).damaged_pieces
    with pytest.warns(RollickWarning):
        resume(f"{first.uri}@{steps[0]}", 2, {"env.count": 2})
    needed = {
        each["sha256"] for path in store.glob("run/set-aside/*/[0-9]*") for each in manifest(path)["pieces"].values()
    }
    assert newest in needed and needed <= {path.stem for path in store.glob("run/replay-files/*")}


def test_a_long_log_is_extended_rather_than_sent_again(store, monkeypatch):
    monkeypatch.setattr(uploader, "_APPEND_FROM_BYTES", 1)
    sent = []
    around(monkeypatch, "replace_with", after=lambda path: sent.append(path.name))
    with trainer_for(str(store)) as trainer:
        advance(trainer, 4)
    assert sent.count("metrics.jsonl") <= 2  # the first may have been empty
    assert (store / "run/metrics.jsonl").read_bytes() == Path("run/metrics.jsonl").read_bytes()


def test_writes_that_fail_at_every_point_are_retried(store, monkeypatch):
    failed = set()

    def fail_once(path):
        if path.parts not in failed:
            failed.add(path.parts)
            raise StorageError("It hung up.")

    with pytest.warns(RollickWarning, match="It hung up. Training goes on"), trainer_for(str(store)) as trainer:
        wait_until(lambda: trainer.folder.mirror.is_current)
        around(monkeypatch, "write", "replace_with", "remove", before=fail_once)
        advance(trainer, 5)
    assert snapshot(store / "run") == snapshot("run")


UNMOUNT = """
import os, rollick

class Unmount(rollick.Callback):
    def on_iteration(self, metrics):
        if os.path.exists("store"):
            os.rename("store", "unmounted")
"""


def test_a_failed_last_upload_exits_with_1_writes_nothing_beneath_the_disk_and_a_resume_catches_up(store):
    Path("hook.py").write_text(UNMOUNT)
    words = as_arguments(TINY | {"stop.iterations": 1, "storage": "store", "callbacks": ["hook.py:Unmount"]})
    result = call_json("train", "CartPole-v1", *words, "--out", "run", status=1, **{mirror.WAIT_VARIABLE: "0.05"})
    assert "did not finish" in result["error"] and "rollick resume" in result["error"]
    wait_until(lambda: "rollick-mirror" not in [thread.name for thread in threading.enumerate()])
    assert not store.exists() and record("run")["upload_failed"]
    Path("unmounted").rename(store)
    assert resume("run", 1).uploaded and "upload_failed" not in record("run")
    assert_same_results(store / "run", "run")


@pytest.mark.filterwarnings("ignore:Uploads have been failing")
def test_a_failed_last_upload_is_raised_by_a_trainer_and_hides_no_other_error(store, monkeypatch):
    monkeypatch.setenv(mirror.WAIT_VARIABLE, "0.05")
    with pytest.raises(rollick.RunError, match="did not finish"), trainer_for(str(store)):
        store.rename("unmounted")
    with (
        pytest.warns(RollickWarning, match="did not finish"),
        pytest.raises(ZeroDivisionError),
        trainer_for("other", out="second"),
    ):
        Path("other").rename("gone")
        raise ZeroDivisionError


def test_a_writer_that_is_dropped_lets_go_of_its_folder_although_its_mirror_lives(store):
    kept = mirror.Mirror(str(store), None, lambda: False)
    RunFolder.create(Path("run"), "", "seed: 0\n", {"id": "a", "status": "running"}, kept)
    with closing(RunFolder(Path("run").absolute())) as folder:
        assert folder.is_open
    kept.finish()


FORGETFUL = """
import concurrent.futures, threading, rollick
from rollick.runs.storage.remote_path import RemotePath
from support.storage_tools import trainer_for

pool, write, is_ending = concurrent.futures.ThreadPoolExecutor(), RemotePath.write, threading.Event()
trainer = trainer_for("store")
mirror = trainer.folder.mirror
finish, mirror.finish = mirror.finish, lambda: (is_ending.set(), finish())
# Like S3's client, it needs a thread pool; and nothing arrives before the script has ended.
RemotePath.write = lambda path, data: (is_ending.wait(), pool.submit(write, path, data).result())
trainer.step()
trainer.save()
"""


@pytest.mark.process
def test_a_trainer_that_is_never_closed_still_sends_its_last_checkpoint(store):
    subprocess.run([sys.executable, "-c", FORGETFUL], env=environment(), check=True)
    assert bits(store / "run") == bits("run")


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
@pytest.mark.parametrize("raises", [False, True])
def test_a_store_whose_rename_replaces_no_file_gets_an_equal_copy(storage, monkeypatch, raises):
    move = MemoryFileSystem.mv

    def move_unless_taken(filesystem, source, target):
        if not filesystem.exists(target):
            move(filesystem, source, target)
        elif raises:
            raise FileExistsError(target)

    monkeypatch.setattr(MemoryFileSystem, "mv", move_unless_taken)
    run = resume(train(1, {"storage": storage}, out="run"), 2, {"algo.lr": 0.1})
    MemoryFileSystem().get(run.uri, "copy", recursive=True)
    assert snapshot("copy") == snapshot(run.path)
    monkeypatch.setattr(MemoryFileSystem, "mv", lambda *_: None)
    with pytest.raises(StorageError, match="did not rename"):
        (RemotePath(Store(run.uri)) / "other").write(b"new")


def test_a_copy_that_someone_removes_is_made_again(store):
    with trainer_for(str(store)) as trainer:
        advance(trainer, 2)
        shutil.rmtree(store / "run")
        advance(trainer)
    assert snapshot(store / "run") == snapshot("run")
