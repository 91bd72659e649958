"""Opening a run by its URI, on a machine that has never seen it."""

import json
import os
import shutil
from pathlib import Path

import pytest

import rollick
from rollick import InputError
from rollick.base.errors import RollickWarning
from rollick.runs.storage.remote_path import RemotePath
from support.command import TESTS
from support.run_tools import EVERY_CHECKPOINT, assert_same_results, bits, logged, record, resume, snapshot, train
from support.storage_tools import REPLAY, flip_a_bit, move_to_new_machine, steps_in, trainer_for

pytestmark = pytest.mark.learning


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_run_resumes_exactly_and_goes_on_mirroring(storage, monkeypatch):
    uri = train(3, {"storage": storage}, out="run").uri
    move_to_new_machine(monkeypatch)
    run, reference = resume(uri, 6), train(6)
    assert (run.resume, run.path, run.uri) == ("exact", Path("runs/run").absolute(), uri)
    assert_same_results(run, reference)
    assert bits(uri) == bits(reference)


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_run_resumes_from_before_its_first_checkpoint(storage, monkeypatch):
    with trainer_for(storage) as trainer:
        trainer.step()
    move_to_new_machine(monkeypatch)
    assert_same_results(resume(trainer.uri, 3), train(3))


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_a_run_resumes_from_its_evaluation_at_step_0(storage, monkeypatch):
    settings = {"eval.every_steps": 128, "eval.episodes": 2, **EVERY_CHECKPOINT}
    uri = train(4, settings | {"storage": storage}, out="run").uri
    expected = logged("run"), bits("run")
    move_to_new_machine(monkeypatch)
    with pytest.warns(RollickWarning, match="after step 0"):
        run = resume(f"{uri}@0", 4)
    assert (logged(run), bits(uri)) == expected


def test_a_mirror_named_by_its_path_is_fetched_and_not_trained_in(store, monkeypatch):
    train(2, {"storage": str(store)}, out="run")
    move_to_new_machine(monkeypatch)
    run = resume(store / "run", 3)
    assert run.path == Path("runs/run").absolute()
    assert snapshot(store / "run").keys() >= snapshot(run.path).keys()


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_load_eval_and_init_from_read_only_the_weights_and_leave_no_folder(storage, monkeypatch):
    run = train(6, {"storage": storage, **EVERY_CHECKPOINT}, out="run")
    step = steps_in(run)[1]
    expected = {name: bits(f"run{name}") for name in ("", "@best", f"@{step}", f"/checkpoints/{step}")}
    returns, weights = rollick.evaluate("run", episodes=3).returns, train(1, {"init_from": f"run@{step}"}, out="next")
    move_to_new_machine(monkeypatch)
    read, original = set(), RemotePath.read
    monkeypatch.setattr(RemotePath, "read", lambda path, *rest: read.add(path.name) or original(path, *rest))
    assert {name: bits(run.uri + name) for name in expected} == expected
    assert rollick.evaluate(run.uri, episodes=3).returns == returns
    assert os.listdir() == []  # noqa: PTH208
    assert bits(train(1, {"init_from": f"{run.uri}@{step}"})) == bits(weights) != bits(train(1))
    assert read == {"manifest.json", "config.yaml", "policy.safetensors"}


@pytest.mark.parametrize("name", ["policy.safetensors", "manifest.json"])
def test_a_damaged_checkpoint_is_skipped_kept_and_replaced(store, monkeypatch, name):
    uri = train(3, {"storage": str(store), **EVERY_CHECKPOINT}, out="run").uri
    *_, earlier, last = steps_in(uri)
    flip_a_bit(damaged := store / f"run/checkpoints/{last}/{name}")
    content = damaged.read_bytes()
    move_to_new_machine(monkeypatch)
    with pytest.raises(InputError, match=f"is damaged: {name}"):
        rollick.load(f"{uri}@{last}")
    with pytest.warns(RollickWarning, match=f"Using the checkpoint at step {earlier}"):
        assert bits(uri) == bits(f"{uri}@{earlier}")
    with pytest.warns(RollickWarning):
        run = resume(uri, 4)
    assert_same_results(run, train(4))
    assert bits(f"{uri}@{last}") == bits(train(3))
    assert [path.read_bytes() for path in store.glob(f"run/set-aside/*/{last}/{name}")] == [content]


def test_with_no_whole_checkpoint_nothing_changes(store, monkeypatch):
    uri = train(1, {"storage": str(store)}, out="run").uri
    flip_a_bit(next(store.glob("run/checkpoints/*/learner.safetensors")))
    before = snapshot(store)
    move_to_new_machine(monkeypatch)
    with pytest.raises(InputError, match="no whole checkpoint"):
        resume(uri, 2)
    assert (snapshot(store), list(Path("runs").iterdir())) == (before, [])


def test_an_upload_without_its_manifest_is_ignored_and_cleared(store, monkeypatch):
    uri = train(2, {"storage": str(store)}, out="run").uri
    partial = shutil.copytree(next(store.glob("run/checkpoints/*")), store / "run/checkpoints/9999")
    (partial / "manifest.json").unlink()
    move_to_new_machine(monkeypatch)
    assert_same_results(resume(uri, 3), train(3))
    assert not partial.exists()


def test_going_back_sets_the_later_checkpoints_aside_in_the_storage(store, monkeypatch):
    uri = train(4, {"storage": str(store), **EVERY_CHECKPOINT}, out="run").uri
    steps, before = steps_in(uri), snapshot(store / "run")
    move_to_new_machine(monkeypatch)
    with pytest.warns(RollickWarning, match="set-aside"):
        run = resume(f"{uri}@{steps[0]}", 2, {"algo.lr": 0.1})
    assert (steps_in(uri), bits(uri), logged(store / "run")) == (steps[:2], bits(run), logged(run))
    (aside,) = store.glob("run/set-aside/*")
    kept = {name.removeprefix("checkpoints/"): data for name, data in before.items() if f"/{steps[0]}/" not in name}
    assert snapshot(aside) == {name: data for name, data in kept.items() if name not in ("run.json", "config.yaml")}


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_an_outdated_folder_does_not_overwrite_newer_work(storage, monkeypatch, tmp_path):
    old = train(2, {"storage": storage}, out="runs/run")
    with monkeypatch.context() as elsewhere:
        move_to_new_machine(elsewhere, keep_old=True)
        newer = bits(resume(old.uri, 4))
    before = snapshot(old.path)
    with pytest.raises(InputError, match=f"with work that .* lacks.*rollick resume {old.uri}"):
        resume(old, 3)
    assert (snapshot(old.path), bits(old.uri)) == (before, newer)
    run = resume(old.uri, 5)
    assert run.path == old.path
    assert_same_results(run, train(5))


def test_a_folder_with_work_that_never_arrived_is_not_overwritten_by_the_storage(store):
    run = train(2, {"storage": str(store)}, out="runs/run")
    shutil.copytree(store, "earlier")
    resume(run, 4, {"algo.lr": 0.1})
    shutil.rmtree(store)
    Path("earlier").rename(store)
    newer = bits(run)
    assert bits(resume(run.uri, 4).uri) == newer
    assert not (run.path / "set-aside").exists()


@pytest.mark.parametrize("storage", ["memory"], indirect=True)
def test_another_local_run_of_the_same_name_is_left_alone(storage):
    uri = train(2, {"storage": storage}, out="run").uri
    before = snapshot(train(1, {"seed": 1}, out="runs/run").path)
    run = resume(uri, 3)
    assert (snapshot("runs/run"), run.uri, bits(uri)) == (before, uri, bits(train(3)))


def test_a_run_of_format_1_resumes_from_storage_and_is_mirrored_on_in_format_2(store, monkeypatch):
    """In format 1 a run's copy in storage had the very files of its folder."""
    old = shutil.copytree(TESTS / "runs/format_1/dqn", store / "run")
    reference = resume(shutil.copytree(old, "reference"), 5, trust_code=True)
    uri = resume(f"file://{old}", 4, trust_code=True).uri
    assert record(old)["format"] == record("runs/run")["format"] == 2
    assert bits(f"{uri}@63") == bits(TESTS / "runs/format_1/dqn")
    move_to_new_machine(monkeypatch, keep_old=True)
    run = resume(uri, 5, trust_code=True)
    assert (run.resume, bits(run), bits(uri)) == ("exact", bits(reference), bits(reference))


def test_a_copy_that_is_downloaded_with_another_tool_resumes_in_place(store, monkeypatch):
    settings = REPLAY | {"stop.iterations": 2, "algo.warmup": 40}
    uri = rollick.train("CartPole-v1", settings | {"storage": str(store)}, out="run", quiet=True).uri
    (store / "run/run.json").write_text(json.dumps(record("run") | {"status": "running"}))  # as after a kill
    newest = resume(uri, 3).checkpoint.name
    shutil.copytree(store / "run", "download")
    assert Path(f"download/checkpoints/{newest}.1").exists() and bits("download") == bits(uri)
    run = resume("download", 4, {"storage": None})
    assert run.resume == "exact" and not Path("download/replay-files").exists()
    assert_same_results(run, rollick.train("CartPole-v1", settings | {"stop.iterations": 4}, quiet=True))


def test_each_policy_and_champion_of_a_self_play_run_opens_by_uri():
    run = TESTS / "runs/format_1/selfplay"
    for name in ("default", "second"):
        for selector in ("", "@champion"):
            by_path, by_uri = (rollick.load(f"{start}{run}{selector}", policy=name) for start in ("", "file://"))
            assert bits(by_uri) == bits(by_path)
