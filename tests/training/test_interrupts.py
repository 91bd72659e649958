"""Ctrl-C and SIGTERM at chosen steps, in the process that trains."""

import signal
import threading

import pytest

import rollick
from support.run_envs import Walk, signalling
from support.run_tools import assert_same_course, record, resume, saved_iterations, train

MOMENTS = {"in the warm-up": 10, "in the first iteration": 90, "in a later one": 200}


@pytest.mark.parametrize("at_step", MOMENTS.values(), ids=MOMENTS)
@pytest.mark.parametrize(("number", "error"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_a_signal_in_the_middle_of_a_segment_loses_no_row(at_step, number, error):
    with pytest.raises(error) as raised:
        train(5, env=signalling(at_step, number))
    run = raised.value.run
    assert run.stopped_by == "interrupt" and run.metrics["iteration"] < 5
    assert_same_course(resume(run, 5, env=Walk), train(5, env=Walk))


def test_the_steps_of_an_interrupted_warm_up_do_not_end_the_run():
    with pytest.raises(KeyboardInterrupt) as raised:
        train(None, {"stop.steps": 10}, signalling(90, signal.SIGINT))
    resumed = rollick.resume(raised.value.run, env=Walk, quiet=True)
    assert_same_course(resumed, train(None, {"stop.steps": 10}, Walk))


def test_a_second_ctrl_c_gives_up_the_checkpoint():
    with pytest.raises(KeyboardInterrupt):
        train(5, env=signalling(200, signal.SIGINT, signal.SIGINT), out="run")
    assert (saved_iterations("run"), record("run")["status"]) == ([], "interrupted")
    assert_same_course(resume("run", 5, env=Walk), train(5, env=Walk))


def test_a_second_sigterm_does_not():
    with pytest.raises(SystemExit) as raised:
        train(5, env=signalling(200, signal.SIGTERM, signal.SIGTERM), out="run")
    assert (raised.value.code, saved_iterations("run")) == (143, [2])


def test_ctrl_c_while_the_envs_are_made_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(5, env=lambda: signal.raise_signal(signal.SIGINT), out="run")
    assert not (tmp_path / "run").exists()


def test_the_earlier_handlers_are_put_back():
    before = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    train(1)
    assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == before


def test_training_works_in_a_thread_which_cannot_handle_signals():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(train(2)))
    thread.start()
    thread.join()
    assert_same_course(runs[0], train(2))
