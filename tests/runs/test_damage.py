"""Checkpoints that are damaged, or newer than this Rollick."""

import json
import shutil

import pytest

import rollick
from rollick.runs import locate
from support.run_tools import (
    EVERY_CHECKPOINT,
    assert_same_results,
    bits,
    manifest,
    record,
    resume,
    sign,
    snapshot,
    train,
)

FILES = ["manifest.json", "config.yaml"]
FILES += [f"{name}.safetensors" for name in ("policy", "learner", "buffer", "trainer", "collectors")]


def truncate(path):
    path.write_bytes(path.read_bytes()[:-20])


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-10] ^= 1
    path.write_bytes(data)


def remove(path):
    path.unlink()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(3, EVERY_CHECKPOINT, out=tmp_path_factory.mktemp("original") / "run")


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original.path, tmp_path / "run")


@pytest.fixture
def checkpoints(original, run):
    return [run / "checkpoints" / path.name for path in original.checkpoints]


def test_these_are_all_of_a_checkpoints_files(original):
    assert sorted(path.name for path in original.checkpoint.iterdir()) == sorted(FILES)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, remove])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(run, checkpoints, name, damage):
    damage(checkpoints[-1] / name)
    with pytest.warns(rollick.RollickWarning, match=f"damaged: {name}.*step {checkpoints[-2].name} instead"):
        assert locate.open_checkpoint(locate.parse_reference(run)).path == checkpoints[-2]


@pytest.mark.parametrize("name", ["manifest.json", "learner.safetensors"])
def test_a_resume_sets_a_damaged_newest_checkpoint_aside_and_repeats_its_work(original, run, checkpoints, name):
    flip_a_bit(checkpoints[-1] / name)
    damaged = snapshot(checkpoints[-1])
    with pytest.warns(rollick.RollickWarning, match="damaged|moved to"):
        resume(run, 3)
    assert_same_results(run, original)
    assert [snapshot(path) for path in run.glob(f"set-aside/*/{checkpoints[-1].name}")] == [damaged]


def test_a_checkpoint_that_is_named_is_never_swapped_for_another(run, checkpoints):
    truncate(checkpoints[-1] / "policy.safetensors")
    for name in (checkpoints[-1], f"{run}@{checkpoints[-1].name}"):
        with pytest.raises(rollick.InputError, match="is damaged"):
            rollick.load(name)


def test_a_run_with_no_whole_checkpoint_is_not_started_again(run, checkpoints):
    for path in checkpoints:
        flip_a_bit(path / "learner.safetensors")
    before = snapshot(run)
    with pytest.raises(rollick.InputError, match="no whole checkpoint"):
        resume(run, 5)
    assert snapshot(run) == before


@pytest.mark.parametrize("name", ["manifest.json", "policy.safetensors"])
def test_a_damaged_best_checkpoint_falls_back_to_the_next_best(run, checkpoints, name):
    for path, score in zip(checkpoints, [2.0, 3.0, 1.0], strict=True):
        sign(path, manifest(path) | {"score": score})
    truncate(checkpoints[1] / name)
    with pytest.warns(rollick.RollickWarning, match="damaged"):
        assert rollick.load(f"{run}@best").version == 1


def test_a_checkpoint_that_a_live_run_removes_under_a_reader_is_not_damage(run, checkpoints, monkeypatch):
    listings = [{1: run / "checkpoints" / "1"}, {2: checkpoints[-1]}]
    monkeypatch.setattr("rollick.runs.locate.list_checkpoints", lambda _: listings.pop(0))
    assert rollick.load(run).version == 3


@pytest.mark.parametrize("signed", [True, False])
@pytest.mark.parametrize("use", [rollick.load, rollick.resume, lambda run: train(1, {"init_from": run})])
def test_a_checkpoint_of_a_newer_format_is_refused_and_not_skipped(run, checkpoints, use, signed):
    newer = manifest(checkpoints[-1]) | {"format": 3}
    if signed:
        sign(checkpoints[-1], newer)
    else:
        (checkpoints[-1] / "manifest.json").write_text(json.dumps(newer))
    before = snapshot(run)
    with pytest.raises(rollick.InputError, match=r"format version 3.*Upgrade Rollick") as raised:
        use(run)
    assert ("it is damaged" in str(raised.value)) != signed
    assert snapshot(run) == before


def test_a_run_of_a_newer_format_is_not_written_to(run):
    (run / "run.json").write_text(json.dumps(record(run) | {"format": 3}))
    with pytest.raises(rollick.InputError, match="format version 3"):
        resume(run, 4)


def test_keys_that_a_later_release_adds_are_ignored(original, run, checkpoints):
    content = manifest(checkpoints[-1]) | {"champion": True}
    content["policies"]["default"]["agents"] = "*"
    sign(checkpoints[-1], content)
    assert bits(run) == bits(original)


@pytest.mark.parametrize("text", ["{", "[]", '{"resumes": 3}'])
def test_a_damaged_record_is_written_anew(run, checkpoints, text):
    (run / "run.json").write_text(text)
    assert resume(run, 4).resume == "exact"
    assert record(run)["id"] == manifest(checkpoints[-1])["run_id"]


@pytest.mark.parametrize("use", [rollick.load, rollick.resume, lambda run: train(1, {"init_from": run})])
@pytest.mark.parametrize(("side", "size"), [("observation", {"shape": [2**40]}), ("action", {"n": 2**40})])
def test_spaces_that_would_fill_the_memory_are_not_built(run, checkpoints, use, side, size):
    content = manifest(checkpoints[-1])
    content["policies"]["default"]["description"]["spaces"][side] |= size
    sign(checkpoints[-1], content)
    with pytest.raises(rollick.InputError, match=f"{side} space is described as far larger"):
        use(run)


@pytest.mark.parametrize("pieces", [".", ["other"], [[]], 3])
def test_a_policy_with_pieces_that_the_manifest_lacks_is_refused(run, checkpoints, pieces):
    content = manifest(checkpoints[-1])
    content["policies"]["default"]["pieces"] = pieces
    sign(checkpoints[-1], content)
    with pytest.raises(rollick.InputError, match="damaged"):
        resume(run, 4)
