"""Envs that block, or that have processes of their own, in real processes."""

import os
import signal
import sys
from pathlib import Path

import psutil
import pytest

import rollick
from rollick.base import guard
from rollick.placement.trials import tasks
from rollick.training import watchdog
from support.run_stuck_envs import Forking
from support.run_tools import TINY, as_arguments, record, resume, saved_iterations, train
from support.worker_processes import job

pytestmark = pytest.mark.process

ENVS = "support.run_stuck_envs"
IMPATIENT_COMMAND = (
    "from rollick.cli.main import main; from rollick.training import watchdog; "
    "watchdog.PATIENCE_SECONDS = watchdog.UNWINDING_SECONDS = 0.3; main()"
)


def train_as_a_job(env, settings, program="from rollick.cli.main import main; main()"):
    """The exit status, and what it printed."""
    with job(sys.executable, "-c", program, "train", env, *as_arguments(TINY | settings), "--out", "run") as process:
        return process.wait(300), Path("stderr.txt").read_text()


def test_an_env_that_blocks_in_c_is_left_behind_with_the_last_whole_iteration_saved():
    status, said = train_as_a_job(f"{ENVS}:Stalling", {"env.kwargs.where": "c", "workers.count": 0}, IMPATIENT_COMMAND)
    assert (status, record("run")["status"], saved_iterations("run")) == (143, "interrupted", [2]), said
    assert resume("run", 3, {"env.kwargs.where": "c"}).metrics["iteration"] == 3


def test_a_worker_that_blocks_is_given_up_even_if_it_holds_the_interpreter_lock(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "UNWINDING_SECONDS", 600)
    monkeypatch.setattr(guard, "GRACE_SECONDS", 0.1)
    before = set(psutil.Process().children())
    with pytest.raises(SystemExit) as raised:
        train(5, {"workers.count": 1, "env.kwargs": {"driver": os.getpid(), "where": "lock"}}, f"{ENVS}:Stalling")
    assert saved_iterations(raised.value.run) == [2] and set(psutil.Process().children()) <= before


@pytest.mark.parametrize(("where", "saved"), [("python", [2]), ("lock", [])])
def test_a_sweep_ends_although_a_trial_blocks_in_its_process(monkeypatch, where, saved):
    monkeypatch.setattr(tasks, "_NOTICE_PAUSE_SECONDS", 600 if saved else 0.1)
    settings = TINY | {"stop.iterations": 5, "env.kwargs": {"driver": os.getpid(), "where": where}}
    with pytest.raises(SystemExit) as raised:
        rollick.tune(
            f"{ENVS}:stalling_briefly", settings | {"tune.parallel": 1, "algo.lr": {"grid": [0.1]}}, quiet=True
        )
    (trial,) = raised.value.run.trials
    assert (trial.status, saved_iterations(trial.run)) == ("interrupted", saved)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_process_that_an_env_forks_can_be_terminated(workers):
    assert train(1, {"env.count": 1, "algo.minibatch": 8, "workers.count": workers}, Forking).stopped_by == "iterations"


@pytest.mark.parametrize(
    ("number", "kwargs"),
    [(signal.SIGINT, {"context": "spawn"}), (signal.SIGTERM, {"context": "fork"})],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_a_signal_to_a_whole_job_with_an_async_vector_env_saves_and_shows_no_traceback(number, kwargs):
    status, said = train_as_a_job(f"{ENVS}:in_processes", {"env.kwargs": {"number": int(number), **kwargs}})
    assert (status, record("run")["status"], saved_iterations("run")) == (128 + number, "interrupted", [2]), said
    assert "Traceback" not in said


@pytest.mark.filterwarnings("ignore:.*Calling `close` while waiting")
def test_a_process_of_an_async_vector_env_that_blocks_is_ended(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 1.0)
    monkeypatch.setattr(watchdog, "UNWINDING_SECONDS", 600)
    monkeypatch.setattr("rollick.envs.adapters.gym_vector._CLOSING_SECONDS", 0.01)
    before = set(psutil.Process().children())
    with pytest.raises(SystemExit) as raised:
        train(5, {"env.kwargs": {"number": int(signal.SIGTERM), "stalls": True}}, f"{ENVS}:in_processes")
    assert saved_iterations(raised.value.run) == [2] and set(psutil.Process().children()) <= before
