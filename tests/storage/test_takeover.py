"""A second job resumes a run from storage while the first still lives."""

import shutil
import threading

import pytest

import rollick
from rollick.base.errors import RollickWarning
from rollick.data.replay import buffer
from rollick.runs import checkpoint, locate
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import Store
from support.run_tools import bits, logged, manifest, resume, snapshot, train
from support.storage_tools import REPLAY, advance, around, move_to_new_machine, trainer_for, wait_until

pytestmark = pytest.mark.learning


def test_a_job_that_is_taken_over_trains_on_without_the_storage_and_ends_with_an_error(store):
    with (
        pytest.warns(RollickWarning, match="resumed elsewhere"),
        pytest.raises(rollick.RunError, match=r"whole only in .*run, since .* has been resumed elsewhere"),
        trainer_for(str(store)) as first,
    ):
        advance(first, 2)
        resume(first.uri, 3, {"algo.lr": 0.1})
        before = snapshot(store)
        advance(first, 3, wait=False)
        wait_until(lambda: first.folder.mirror._thread is None)
    assert snapshot(store) == before
    assert len(logged("run")) == 5


@pytest.mark.filterwarnings("ignore::rollick.base.errors.RollickWarning")
def test_a_job_whose_place_was_emptied_for_another_run_leaves_that_alone(store):
    with pytest.raises(rollick.RunError, match="now holds another run"), trainer_for(str(store)) as first:
        advance(first)
        shutil.rmtree(store / "run")
        train(1, {"storage": str(store), "seed": 1}, out="other/run")
        before = snapshot(store)
        advance(first, wait=False)
    assert snapshot(store) == before


@pytest.mark.filterwarnings("ignore::rollick.base.errors.RollickWarning")
@pytest.mark.parametrize("storage", ["memory"], indirect=True)
@pytest.mark.parametrize(
    ("operation", "name", "stop"),
    [
        ("write", "policy.safetensors", 4),
        ("replace_with", "manifest.json", 3),
        ("replace_with", "config.yaml", 4),
        ("replace_with", "metrics.jsonl", 3),
        ("write", "replay-files", 4),
        ("remove", "replay-files", 3),
    ],
)
def test_no_operation_that_is_held_up_harms_the_next_jobs_work(storage, monkeypatch, operation, name, stop):
    """The first job is held up while it sends iteration 4, until the second has gone from 3 to `stop` and ended."""
    monkeypatch.setattr(buffer, "_MOST_PIECE_ROWS", 40)
    reached, may_go_on = threading.Event(), threading.Event()

    def hold_up(path):
        if name in path.parts and not reached.is_set():
            reached.set()
            may_go_on.wait(120)

    first = rollick.Trainer("CartPole-v1", REPLAY | {"storage": storage, "checkpoint.keep": 1}, out="run")
    monkeypatch.setattr(first.scores, "facts", lambda _, facts=first.scores.facts: facts(None) | {"score": None})
    advance(first, 3)
    outdated = shutil.copytree("run", "other/run")
    around(monkeypatch, operation, before=hold_up)
    advance(first, wait=False)
    assert reached.wait(120)
    move_to_new_machine(monkeypatch, keep_old=True)
    # As if the second job had fetched the run just before the first began to send.
    monkeypatch.setattr("rollick.runs.sync.lineage.Progress.has_work_missing_from", lambda *_: False)
    second = resume(first.path.parent / outdated, stop, {"algo.lr": 0.1, "storage": storage})
    may_go_on.set()
    with pytest.raises(rollick.RunError, match="resumed elsewhere"):
        first.close()

    stored = locate.list_checkpoints(RemotePath(Store(first.uri))).values()
    found = [checkpoint.read_checkpoint(path, to_resume=True) for path in stored]
    assert not any(each.damaged_pieces for each in found)
    assert found[-1].manifest == manifest(second.checkpoint)
    assert bits(first.uri) == bits(second) != bits(first.path)
    for file in ("run.json", "config.yaml", "metrics.jsonl"):
        assert (RemotePath(Store(first.uri)) / file).read(2**20) == (second.path / file).read_bytes()
