"""Workers live exactly as long as their run."""

import gc
import itertools
import json
import os
import signal
import threading
from pathlib import Path

import psutil
import pytest

import rollick
from rollick.base.signals import STOP_SIGNALS
from support.command import COMMAND
from support.run_process import wait_until
from support.run_tools import TINY, as_arguments, train
from support.worker_envs import Traced, marks, pids
from support.worker_processes import assert_all_end, job

pytestmark = pytest.mark.process


def training(**kwargs):
    settings = {**TINY, "workers.count": 2, "stop.iterations": 4, "env.kwargs": kwargs}
    return job(*COMMAND, "train", "support.worker_envs:Traced", *as_arguments(settings), "--out", "run", "--json")


def test_a_signal_to_every_process_saves_in_the_middle_of_a_segment():
    with training(fault="linger", at=33) as process:
        wait_until(process, Path("lingering").exists)
        family = [child.pid for child in psutil.Process(process.pid).children()]
        os.killpg(process.pid, signal.SIGTERM)
        for child, number in itertools.product(family, STOP_SIGNALS):
            os.kill(child, number)
        assert json.loads(process.communicate()[0])["stopped_by"] == "interrupt"
    assert process.returncode == 143 and marks("closed") == marks("made")
    assert_all_end(family)
    (checkpoint,) = Path("run/checkpoints").iterdir()
    assert json.loads((checkpoint / "manifest.json").read_text())["iteration"] == 1
    assert (checkpoint / "collectors.safetensors").exists()  # the workers were there to give their envs' state


def test_nothing_outlives_a_killed_driver_although_an_env_is_stuck_in_c():
    with training(fault="stick", simulator=True) as process:
        wait_until(process, Path("stuck").exists)
        family = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        process.kill()
        assert_all_end(family)
    assert set(pids()) < set(family) and len(family) == 7
    assert marks("closed") == ["0.0", "0.1"]


@pytest.mark.slow
def test_workers_outlive_the_thread_that_started_them_but_not_a_forgotten_trainer():
    train(1)
    descriptors = psutil.Process().num_fds()
    made = []
    thread = threading.Thread(target=lambda: made.append(rollick.Trainer(Traced, {**TINY, "workers.count": 1})))
    thread.start()
    thread.join()
    assert made[0].step()["iteration"] == 1 and not marks("closed")
    made.pop().folder.close()
    gc.collect()
    assert len(marks("closed")) == 4
    assert_all_end(pids())
    assert psutil.Process().num_fds() <= descriptors
