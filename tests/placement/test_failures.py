"""What goes wrong in a worker is told to the user, and leaves no process behind."""

import psutil
import pytest

from rollick import InputError, RunError
from rollick.base import machine
from support.run_tools import train
from support.worker_envs import Traced, marks, pids
from support.worker_processes import assert_all_end

TWO = {"workers.count": 2}


def fail_with(fault, error, restarts=3, **options):
    before = set(psutil.Process().children())
    with pytest.raises(error) as raised:
        train(3, TWO | {"workers.restarts": restarts}, lambda: Traced(fault, **options))
    assert set(psutil.Process().children()) <= before
    return str(raised.value)


@pytest.mark.process
@pytest.mark.slow
def test_an_exception_arrives_with_its_traceback_and_every_env_is_closed_and_no_worker_restarted():
    text = fail_with("fail", RunError)
    assert text.startswith("Worker 1 (envs 2 to 3) failed")
    assert 'in fail\n    raise ZeroDivisionError("the gearbox")' in text and ", env 3." in text
    assert marks("closed") == marks("made") == ["0.0", "0.1", "1.0", "1.1"]  # and the driver made none
    assert len(pids()) == 2


@pytest.mark.process
@pytest.mark.parametrize(
    ("fault", "error", "words"),
    [("pay_nan", RunError, "came from env 3, at step"), ("pay_text", InputError, "env 3: the reward is 'much'")],
)
@pytest.mark.slow
def test_rollicks_own_errors_keep_their_class_and_name_the_env_by_its_place_among_all(fault, error, words):
    text = fail_with(fault, error)
    assert words in text and "Traceback" not in text


@pytest.mark.process
@pytest.mark.slow
def test_a_death_is_reported_by_number_and_cause_and_the_simulators_end_too():
    assert fail_with("vanish", RunError, restarts=0, simulator=True) == "Worker 1 (envs 2 to 3) exited with status 7."
    assert marks("closed") == ["0.0", "0.1"] and len(pids()) == 6
    assert_all_end(pids())


@pytest.mark.process
def test_a_fault_in_the_envs_settings_is_bad_input_and_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="Did you mean CartPole-v1"):
        train(1, {"workers.count": 1}, "CartPol-v1", out="run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("count", "words"),
    [
        (5, "env.count is 4, and each worker needs an env"),
        (-1, "greater than or equal to 0"),
        ("all", "number or auto"),
    ],
)
def test_a_count_that_cannot_be_is_refused(count, words):
    with pytest.raises(InputError, match=words):
        train(1, {"workers.count": count})


@pytest.mark.parametrize(("count", "limit"), [(1000, 10**9), (1, 31 * 10**6)], ids=["by estimate", "as measured"])
@pytest.mark.process
def test_the_memory_check_counts_the_workers(monkeypatch, count, limit):
    monkeypatch.setattr(machine, "memory_bytes", lambda: limit)
    assert train(1, {"env.count": count}).metrics["iteration"] == 1
    with pytest.raises(InputError, match=r"is the processes of workers\.count"):
        train(1, {"env.count": count, "workers.count": count})
