"""What a run's folder holds, which checkpoints stay, and how one is named."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
from ruamel.yaml import YAML

import rollick
from support.run_envs import Paying, Saving, Walk
from support.run_tools import (
    EVERY_CHECKPOINT,
    TINY,
    bits,
    manifest,
    record,
    resume,
    saved_iterations,
    snapshot,
    train,
)


def refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


@pytest.mark.parametrize(
    ("backend", "env"),
    [("compiled", Saving), ("compiled", Walk), pytest.param("torch", "Pendulum-v1", marks=pytest.mark.learning)],
)
def test_a_run_holds_only_json_yaml_and_safetensors(backend, env):
    run = resume(train(1, {"net.backend": backend}, env), 2)
    readers = {
        "json": lambda data: json.loads(data, parse_constant=refuse_constant),
        "jsonl": lambda data: [json.loads(line, parse_constant=refuse_constant) for line in data.splitlines()],
        "yaml": YAML(typ="safe").load,
        "safetensors": safetensors.numpy.load,
    }
    contents = snapshot(run.path)
    assert {name.split("/")[0] for name in contents} == {"config.yaml", "run.json", "metrics.jsonl", "checkpoints"}
    for name, data in contents.items():
        assert isinstance(readers[name.rpartition(".")[2]](data), dict | list)


def test_the_record_says_how_the_run_went():
    run = resume(train(1, {"name": "first try"}), 2)
    facts = record(run)
    assert run.path.name.startswith("first-try-2")
    assert (facts["format"], facts["status"], facts["stopped_by"]) == (2, "finished", "iterations")
    assert facts["packages"]["rollick"] == rollick.__version__ and facts["packages"]["numpy"] == np.__version__
    assert facts["chosen"]["net.backend"] == facts["chosen"]["env.backend"] == "compiled"
    assert [(entry["steps"], entry["resume"]) for entry in facts["resumes"]] == [(run.history[0]["steps"], "exact")]
    assert facts["id"] == manifest(run.checkpoint)["run_id"]


def test_runs_started_in_one_second_get_their_own_folders(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    assert [train(0).path.name for _ in range(2)] == ["CartPole-v1-now", "CartPole-v1-now-2"]


def test_a_name_cannot_lead_out_of_the_runs_folder(tmp_path):
    assert train(0, {"name": "../../up"}).path.parent == tmp_path / "runs"


@pytest.mark.parametrize("name", ["out", "out/notes.txt", "out/run.json", "out/checkpoints/5"])
def test_out_never_overwrites(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"status": "running"}')
    before = snapshot(tmp_path)
    with pytest.raises(rollick.InputError, match="new folder"):
        train(1, out="out")
    assert snapshot(tmp_path) == before


def test_out_may_be_an_empty_folder(tmp_path):
    (tmp_path / "out").mkdir()
    assert train(1, out="out").path == tmp_path / "out"


@pytest.mark.parametrize(("keep", "kept"), [(3, [3, 4, 5]), ("all", [1, 2, 3, 4, 5]), (None, [1, 2, 3, 4, 5])])
def test_the_newest_checkpoints_are_kept(keep, kept):
    assert saved_iterations(train(5, EVERY_CHECKPOINT | {"checkpoint.keep": keep}, Paying)) == kept


@pytest.mark.learning
def test_the_best_checkpoint_outlives_a_resume_with_lower_scores():
    high, low = 0.0, -5.0
    settings = {"checkpoint.every_iterations": 1, "checkpoint.keep": 1, "algo.rollout": 64}
    first = train(2, settings, lambda: Paying(high))
    best = bits(first)
    run = resume(first, 6, env=lambda: Paying(low))  # which passes for the same env
    assert [manifest(path)["score"] for path in run.checkpoints] == [high, low]
    assert bits(f"{run.path}@best") == best != bits(run)


def test_a_checkpoint_without_a_score_is_not_better_than_a_negative_one():
    settings = {"env.kwargs": {"pay": -1.0, "length": 40}, "checkpoint.every_iterations": 1, "checkpoint.keep": 1}
    run = train(3, settings, Paying)
    assert run.history[0]["reward_mean"] is None and saved_iterations(run) == [3]


@pytest.mark.learning
def test_each_way_to_name_a_checkpoint_finds_it(tmp_path):
    run = train(3, EVERY_CHECKPOINT, out="me@home")
    first = run.checkpoints[0]
    alone = shutil.copytree(first, tmp_path / "alone")
    for name in (run, "me@home", "me@home/", "me@home@latest"):
        assert rollick.load(name).version == 3
    for name in (first, f"me@home@{first.name}", first / "policy.safetensors", first / "manifest.json", alone):
        assert rollick.load(name).version == 1
    with pytest.raises(rollick.InputError, match="init_from"):
        rollick.resume(alone)


def test_a_name_that_finds_no_checkpoint_is_explained():
    train(1, out="runs/one")
    rollick.Trainer("CartPole-v1", TINY, out="runs/new").close()
    for name, message in {
        "nowhere": "no run folder nowhere",
        "~no-such-user/run": "no run folder",
        "runs": "such as runs/one",
        "runs/one@7": r"no checkpoint at step 7\. It has: \d+",
        "runs/one@worst": "write best, latest, champion or",
        "runs/new": "no checkpoint yet",
        "memory://bucket/run": "no run at memory://bucket/run",
    }.items():
        with pytest.raises(rollick.InputError, match=message):
            rollick.load(name)
