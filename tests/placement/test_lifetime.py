"""Workers live exactly as long as their run."""

import gc
import json
import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

import rollick
from support.command import COMMAND
from support.run_envs import Saving
from support.run_process import wait_until
from support.run_tools import TINY, as_arguments, assert_same_course, resume, train
from support.worker_envs import Witness, marks, pids
from support.worker_processes import assert_all_end, job


def training(**kwargs):
    settings = {**TINY, "workers.count": 2, "stop.iterations": 4, "env.kwargs": kwargs}
    return job(*COMMAND, "train", "support.worker_envs:Witness", *as_arguments(settings), "--out", "run", "--json")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_saves_in_the_middle_of_a_segment(number):
    with training(deed="linger", at=33) as process:
        wait_until(process, Path("lingering").exists)
        family = [child.pid for child in psutil.Process(process.pid).children()]
        os.killpg(process.pid, number)
        for child in family:
            os.kill(child, number)
        assert json.loads(process.communicate()[0])["stopped_by"] == "interrupt"
    assert process.returncode == 128 + number and marks("closed") == marks("made")
    assert_all_end(family)
    (checkpoint,) = Path("run/checkpoints").iterdir()
    assert json.loads((checkpoint / "manifest.json").read_text())["iteration"] == 1
    if number == signal.SIGINT:
        resumed = resume("run", 4)
        assert resumed.resume == "exact"
        assert_same_course(resumed, train(4, env=Saving))


def test_nothing_outlives_a_killed_driver_although_an_env_is_stuck_in_c():
    with training(deed="stick", simulator=True) as process:
        wait_until(process, Path("stuck").exists)
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        assert_all_end(family)
    assert set(pids()) < set(family) and len(family) == 7
    assert marks("closed") == ["0.0", "0.1"]


def test_workers_outlive_the_thread_that_started_them_but_not_a_forgotten_trainer():
    made = []
    thread = threading.Thread(target=lambda: made.append(rollick.Trainer(Witness, {**TINY, "workers.count": 1})))
    thread.start()
    thread.join()
    assert made[0].step()["iteration"] == 1 and not marks("closed")
    made.pop().folder.close()
    gc.collect()
    assert len(marks("closed")) == 4
    assert_all_end(pids())


def test_closing_gives_back_every_descriptor():
    train(1)
    before = psutil.Process().num_fds()
    train(1, {"workers.count": 1})
    assert psutil.Process().num_fds() <= before
