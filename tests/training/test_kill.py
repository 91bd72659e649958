"""A real process, ended by signals at moments that it does not expect."""

import json
import os
import random
import signal
import time

import pytest

import rollick
from support.run_process import lines_logged, newest_step, running, wait_until
from support.run_tools import TINY, as_arguments, assert_same_results, record, resume, train

pytestmark = pytest.mark.process

SCHEDULED = {"algo.lr": {"schedule": "linear", "start": 3e-3, "end": 1e-4, "steps": 20_000}}
ENDLESS = {**TINY, **SCHEDULED, "stop.steps": None}


def freeze_while_writing(process, run, generator):
    """Stops the process at a random point at which a checkpoint exists in part."""

    def is_writing():
        return any(run.glob("checkpoints/.[0-9]*.unfinished"))

    def caught():
        if not is_writing():
            return False
        time.sleep(generator.uniform(0, 0.002))
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if is_writing():
            return True
        process.send_signal(signal.SIGCONT)
        return False

    wait_until(process, caught, pause_seconds=0.0002)


@pytest.mark.slow
def test_a_run_killed_again_and_again_ends_as_an_unbroken_one(tmp_path):
    run, generator, env = tmp_path / "killed", random.Random(0), "Pendulum-v1"
    settings = {"env.backend": "gymnasium", "env.max_episode_steps": 37}

    with running("train", env, *as_arguments(ENDLESS | settings), "--out", run) as process:
        wait_until(process, lambda: lines_logged(run) >= 1)
        time.sleep(generator.uniform(0, 0.02))
    assert process.returncode == -signal.SIGKILL
    assert newest_step(run) == -1

    for while_writing in (False, True):
        before = newest_step(run)
        with running("resume", run, f"checkpoint.every_iterations={generator.randint(2, 5)}") as process:
            wait_until(process, lambda before=before: newest_step(run) > before)
            time.sleep(generator.uniform(0, 0.03))
            if while_writing:
                freeze_while_writing(process, run, generator)
        assert process.returncode == -signal.SIGKILL
        assert "warning" not in (tmp_path / "stderr.txt").read_text()
    assert any(run.glob("checkpoints/.*.unfinished"))

    iterations = lines_logged(run) + 5
    finished = resume(run, iterations)
    assert finished.resume == "exact"
    assert_same_results(run, train(iterations, SCHEDULED | settings, env))
    assert all(path.name.isdigit() for path in (run / "checkpoints").iterdir())


def test_a_signal_saves_sets_the_exit_status_and_loses_nothing(tmp_path):
    run = tmp_path / "stopped"
    with running("train", "CartPole-v1", *as_arguments(ENDLESS), "--out", run, "--json") as process:
        wait_until(process, lambda: lines_logged(run) >= 3)
        process.send_signal(signal.SIGTERM)
        summary = json.loads(process.stdout.read())
        assert process.wait() == 143
    messages = (tmp_path / "stderr.txt").read_text()
    assert "rollick resume stopped" in messages and "Traceback" not in messages
    assert (summary["stopped_by"], record(run)["status"]) == ("interrupt", "interrupted")
    assert summary["steps"] == newest_step(run)
    assert summary["iteration"] == lines_logged(run)

    iterations = summary["iteration"] + 3
    assert_same_results(resume(run, iterations), train(iterations, SCHEDULED))


@pytest.mark.slow
def test_a_live_run_can_be_read_but_not_written_by_a_second_process(tmp_path):
    run, settings = tmp_path / "live", {"checkpoint.every_iterations": 5, "checkpoint.keep": 1}
    with running("train", "CartPole-v1", *as_arguments(ENDLESS | settings), "--out", run) as process:
        wait_until(process, lambda: newest_step(run) > 0)
        with pytest.raises(rollick.InputError, match="another process is training it"):
            resume(run, 1, {"algo.gamma": 0.123})
        with pytest.raises(rollick.InputError, match="never overwritten"):
            train(1, out=run)
        versions = [rollick.load(run).version for _ in range(20)]
        assert versions == sorted(versions)
        before = newest_step(run)
        wait_until(process, lambda: newest_step(run) > before)
    assert record(run)["resumes"] == []
    assert "0.123" not in (run / "config.yaml").read_text()
    assert resume(run, lines_logged(run) + 1).resume == "exact"  # the lock died with its holder
