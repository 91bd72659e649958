"""A worker that dies or hangs is replaced, a bounded number of times. One that is only slow is left alone."""

import os
import signal
import time
from pathlib import Path

import pytest

import rollick
from rollick import RollickWarning, RunError
from support.run_envs import Saving
from support.run_tools import TINY, assert_same_results, resume, train
from support.worker_checks import assert_only_the_hung_worker_is_replaced
from support.worker_envs import Once, Traced, pids
from support.worker_processes import assert_all_end

pytestmark = pytest.mark.process

TWO = {"workers.count": 2}
RAW = {"algo.normalize_values": False, "algo.normalize_observations": False}


def step_until_replaced(trainer):
    lines = [trainer.step()]
    while lines[-1].get("workers/running") != 2:
        lines.append(trainer.step())
    return [*lines, trainer.step()]


@pytest.mark.slow
def test_the_run_goes_on_with_fewer_until_a_dead_worker_is_replaced():
    with rollick.Trainer(lambda: Once("segfault", at=40), TINY | TWO) as trainer:
        with pytest.warns(RollickWarning, match=r"Worker 1 \(envs 2 to 3\) was killed by SIGSEGV.*\(1 of 3\)"):
            *_, fewer, _, whole = lines = step_until_replaced(trainer)
        trainer.save()
    assert (fewer["workers/running"], whole["workers/running"], whole["workers/restarts"]) == (1, 2, 1)
    assert fewer["steps"] - lines[-4]["steps"] <= 2 * 16 < whole["steps"] - lines[-2]["steps"]
    assert len(pids()) == 3
    assert_all_end(pids())
    assert resume(trainer.path, whole["iteration"] + 1, {"workers.count": 0}, env=Saving).resume == "exact"


@pytest.mark.slow
def test_a_hung_worker_is_replaced_and_one_whose_segment_takes_longer_than_the_timeout_is_left_alive():
    settings = TINY | TWO | RAW | {"workers.timeout_seconds": 2}
    assert_only_the_hung_worker_is_replaced(settings)


@pytest.mark.slow
def test_when_the_restarts_are_spent_the_run_fails_with_what_it_learned_saved():
    with (
        pytest.warns(RollickWarning, match=r"\(1 of 1\)"),
        pytest.raises(RunError, match=r"(?s)status 7\. It was replaced 1 time before.*rollick.resume"),
    ):
        train(10**6, TWO | {"workers.restarts": 1}, lambda: Traced("vanish", at=40), out="run")
    assert len(pids()) == 3 and any(Path("run/checkpoints").iterdir())
    assert_all_end(pids())


@pytest.mark.slow
def test_a_lone_worker_that_dies_is_waited_for():
    with rollick.Trainer(Traced, TINY | {"workers.count": 1}) as trainer:
        before = trainer.step()["steps"]
        os.kill(*pids(), signal.SIGKILL)
        with pytest.warns(RollickWarning, match="SIGKILL"):
            assert trainer.step()["steps"] > before


@pytest.mark.slow
def test_an_evaluation_plays_a_lost_workers_episodes_again():
    settings = {"eval": {"every_steps": 10**6, "episodes": 9}}
    with pytest.warns(RollickWarning, match="status 7"):
        run = train(0, settings | TWO | {"eval.env.id": "support.worker_envs:Fatal"}, Saving)
    inline = train(0, settings | {"eval.env.id": "support.run_envs:Walk"}, Saving)
    assert_same_results(run, inline)


def test_a_fault_in_a_segment_that_a_checkpoint_cuts_short_is_not_lost():
    with rollick.Trainer(lambda: Traced("fail_when_told", at=1), TINY | RAW | TWO | {"algo": "impala"}) as trainer:
        trainer.step()
        Path("told").touch()
        while not Path("failing").exists():
            time.sleep(0.01)
        with pytest.raises(RunError, match="the gearbox"):
            trainer.save()
        assert trainer.rescue().is_dir()
