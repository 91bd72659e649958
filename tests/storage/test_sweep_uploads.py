"""A sweep whose uploads fail, that another job takes over, or that an earlier release stored."""

import json
import shutil
from pathlib import Path

import pytest

import rollick
from rollick.runs.storage.remote_path import RemotePath
from rollick.runs.storage.store import StorageError, Store
from rollick.runs.sweep_folder import SweepFolder
from rollick.runs.sync import mirror, sweep_uploader, writers
from support.command import TESTS
from support.run_tools import bits, logged, record, snapshot
from support.storage_tools import around, wait_until
from support.sweep_tools import search, tune

pytestmark = [pytest.mark.learning, pytest.mark.filterwarnings("ignore:Uploads have been failing")]
RATES = {"algo.lr": {"grid": [1e-3, 1e-2]}, "stop.iterations": 2}


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(sweep_uploader, "_UPLOAD_EVERY_SECONDS", 0.005)
    monkeypatch.setattr(sweep_uploader, "_CHECK_EVERY_SECONDS", 0.0)
    monkeypatch.setattr(mirror, "_WAIT_WHILE_FAILING_SECONDS", 0.0)


def fail_writes(monkeypatch, fails):
    def check(path):
        if fails(str(path)):
            raise StorageError("It hung up.")

    around(monkeypatch, "replace_with", before=check)


def stored_record(store):
    return json.loads((store / "sweep/sweep.json").read_text())


def test_a_trial_whose_last_upload_failed_still_competes_and_is_sent_at_the_end(store, monkeypatch):
    fail_writes(
        monkeypatch, lambda path: "000-seed0/checkpoints" in path and not Path("sweep/trials/001-seed0").exists()
    )
    sweep = tune(RATES | {"storage": str(store)}, out="sweep")
    assert [(trial.status, trial.score > 0) for trial in sweep.trials] == [("finished", True)] * 2
    assert bits(store / "sweep/trials/000-seed0") == bits(sweep.trials[0].run)


@pytest.mark.parametrize("lost", ["000-seed0/checkpoints", "sweep.json"])
def test_a_sweep_that_cannot_send_a_part_raises_and_a_resume_catches_up(store, monkeypatch, lost):
    with monkeypatch.context() as outage, pytest.raises(rollick.RunError, match=r"lacks a part(.|\n)*rollick resume"):
        outage.setattr(sweep_uploader, "_LAST_UPLOAD_SECONDS", 0.05)
        fail_writes(outage, lambda path: lost in path)
        tune(RATES | {"storage": str(store)}, out="sweep")
    sweep = rollick.resume("sweep", quiet=True)
    assert stored_record(store)["status"] == "finished"
    assert all(bits(store / "sweep/trials" / trial.run.name) == bits(trial.run) for trial in sweep.trials)


def test_a_functions_trial_is_sent_at_the_end_too(store, monkeypatch):
    fail_writes(monkeypatch, lambda path: "000-seed0/metrics" in path and not Path("sweep/trials/001-seed0").exists())
    sweep = search(lambda config: config["x"], {"x": {"grid": [2, 1]}, "storage": str(store)}, out="sweep")
    assert sweep.best.score == 2 and logged(store / "sweep/trials/000-seed0") == logged(sweep.best.run)


def test_a_sweep_that_is_taken_over_starts_no_more_trials_and_raises(store, monkeypatch):
    opened, mirror_to = [], SweepFolder.mirror_to
    monkeypatch.setattr(SweepFolder, "mirror_to", lambda self, to: (opened.append(self), mirror_to(self, to)))

    def objective(config):
        if len(opened) > 1:  # the second job's trial
            return -config["x"]
        wait_until(lambda: not opened[0]._uploader._unsent())
        shutil.copytree("sweep", "second/sweep")
        rollick.resume("second/sweep", function=objective, quiet=True, trust_code=True)
        wait_until(lambda: opened[0]._uploader.taken_over)
        return config["x"]

    with (
        pytest.warns(rollick.RollickWarning, match="resumed elsewhere"),
        pytest.raises(rollick.RunError, match=r"sweep, since .* has been resumed elsewhere"),
    ):
        search(objective, {"x": {"grid": [1, 2]}, "storage": str(store)}, out="sweep")
    assert [path.name for path in Path("sweep/trials").iterdir()] == ["000-seed0"]
    assert (store / "sweep/sweep.json").read_bytes() == Path("second/sweep/sweep.json").read_bytes()
    stored = {name: data for name, data in snapshot(store / "sweep/trials").items() if "writer-" not in name}
    assert stored == snapshot("second/sweep/trials")


def test_two_jobs_that_take_over_at_once_get_two_numbers(store):
    store.mkdir()
    place = RemotePath(Store(f"file://{store}"))
    assert (writers.take_over(place, 0), writers.take_over(place, 0), writers.latest_writer(place)) == (1, 2, 2)


def test_a_sweep_of_format_1_resumes_from_storage_and_is_mirrored_on_in_format_2(store):
    """In format 1 a sweep's copy in storage had the very files of its folder."""
    old = shutil.copytree(TESTS / "runs/format_1/sweep", store / "sweep")
    sweep = rollick.resume(f"file://{old}", {"tune.trials": 3}, quiet=True)
    assert stored_record(store)["format"] == json.loads((sweep.path / "sweep.json").read_text())["format"] == 2
    assert len(sweep.trials) == len(stored_record(store)["points"]) == 3
    for trial in sweep.trials:
        copy = old / "trials" / trial.run.name
        assert (bits(copy), record(copy)["format"]) == (bits(trial.run), 2)
