"""TensorBoard's and Sacred's files, through resumes, failures and a kill."""

import sys
from pathlib import Path

import pytest

import rollick
from support.cluster import Process
from support.command import COMMAND
from support.run_tools import EVERY_CHECKPOINT, TINY, as_arguments, record, resume, snapshot, train
from support.tracker_tools import Calling, assert_tensorboard_has_all, logged_series, sacred_entry, wait_until

pytestmark = pytest.mark.process

FILES = {"track.tensorboard": True, "track.sacred": True}


def test_going_back_leaves_no_stale_point_and_a_late_start_misses_none():
    run = train(3, EVERY_CHECKPOINT | {"eval": {"every_steps": 100, "episodes": 2}})
    resume(run, 5, FILES)
    assert_tensorboard_has_all(run)
    with next(run.path.glob("tensorboard/*")).open("ab") as file:
        file.write(b"torn by a crash")
    with pytest.warns(rollick.RollickWarning, match="were moved"):
        resume(run.checkpoints[2], 4, {"algo.lr": 0.1})
    assert "lr: 0.1" in assert_tensorboard_has_all(run)["config"]
    entry = sacred_entry(2)
    assert entry["series"] == logged_series(run) and entry["meta"]["rollick_id"] == record(run)["id"]


def test_a_failure_is_recorded_without_its_password(monkeypatch):
    def fail(_, iteration):
        if iteration == 2:
            raise OSError("cannot reach postgres://me:hunter22@db/cabs")

    monkeypatch.setattr(sys, "argv", ["script.py", "--db=mongodb://me:hunter22@db"])
    with pytest.raises(OSError):
        train(3, FILES, out="run", callbacks=[Calling(fail)])
    entry, error = sacred_entry(), "OSError: cannot reach postgres://me:***@db/cabs"
    assert entry["status"] == "FAILED" and record("run")["error"] == error
    assert f"{error}\n" in entry["fail_trace"]
    assert assert_tensorboard_has_all("run")["status"] == f"failed: {error}"
    assert not any(b"hunter22" in data for data in snapshot(".").values())


def test_trainers_that_overlap_each_get_their_own_and_leave_the_streams_as_they_were():
    streams = sys.stdout, sys.stderr
    Path("results").mkdir()
    Path("results/template.html").write_text("<% open('ran', 'w') %>")
    first, second = (rollick.Trainer("CartPole-v1", TINY | FILES | {"seed": seed}) for seed in (1, 2))
    first.step()
    first.close()
    print("after the first")
    with pytest.raises(KeyboardInterrupt), second:
        second.step()
        raise KeyboardInterrupt
    for number, trainer, status, output in (
        (1, first, "COMPLETED", ""),
        (2, second, "INTERRUPTED", "after the first\n"),
    ):
        entry = sacred_entry(number)
        assert (entry["status"], entry["output"], entry["series"]) == (status, output, logged_series(trainer.path))
    assert (sys.stdout, sys.stderr) == streams and not Path("ran").exists()


def test_a_killed_run_is_marked_as_failed_and_keeps_its_last_line():
    words = [*COMMAND, "train", "CartPole-v1", *as_arguments(TINY | FILES), "stop.steps=null", "--out", "run"]
    with Process(*words) as process:
        trainer, child = process.wait_until(lambda: "steps/s" in process.stderr)
        trainer.kill()
        wait_until(lambda: sacred_entry()["status"] == "FAILED")
        wait_until(lambda: not child.is_running() or child.status() == "zombie")
    assert sacred_entry()["series"]["iteration"][-1] == logged_series("run")["iteration"][-1]
    assert assert_tensorboard_has_all("run")["status"].startswith("failed")


@pytest.mark.slow
def test_a_script_that_crashes_with_its_trainer_open_has_failed():
    script = f"import rollick; trainer = rollick.Trainer('CartPole-v1', {TINY | FILES}); trainer.step(); 1 / 0"
    with Process(sys.executable, "-c", script) as process:
        process.finish(1)
    assert sacred_entry()["status"] == "FAILED"
