"""Ctrl-C, SIGTERM and SIGHUP at chosen steps, in the process that trains."""

import signal
import threading
import time
from contextlib import contextmanager

import pytest

import rollick
from rollick.base.signals import STOP_SIGNALS
from rollick.training import watchdog
from support.run_envs import Saving, Walk, signalling
from support.run_stuck_envs import Stalling
from support.run_tools import TINY, assert_same_results, logged, record, resume, saved_iterations, train

pytestmark = pytest.mark.learning

IN_THE_WARM_UP, IN_THE_FIRST_ITERATION, IN_THE_THIRD = 10, 90, 200


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(watchdog, "UNWINDING_SECONDS", 600)
    monkeypatch.setattr(watchdog, "_POLL_SECONDS", 0.01)


@contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@pytest.fixture(autouse=True)
def _not_under_nohup():
    with handling(signal.SIGHUP, signal.SIG_DFL), handling(signal.SIGINT, signal.default_int_handler):
        yield


@pytest.mark.parametrize(
    ("at_step", "number", "error"),
    [
        (IN_THE_WARM_UP, signal.SIGINT, KeyboardInterrupt),
        (IN_THE_FIRST_ITERATION, signal.SIGTERM, SystemExit),
        (IN_THE_THIRD, signal.SIGHUP, SystemExit),
    ],
)
def test_a_signal_in_the_middle_of_a_segment_loses_no_row(at_step, number, error):
    with pytest.raises(error) as raised:
        train(5, env=signalling(at_step, number))
    run = raised.value.run
    assert run.stopped_by == "interrupt" and run.metrics["iteration"] < 5
    assert getattr(raised.value, "code", 130) == 128 + number
    assert_same_results(resume(run, 5, env=Walk), train(5, env=Walk))


def test_a_run_under_nohup_outlasts_its_terminal():
    with handling(signal.SIGHUP, signal.SIG_IGN):
        assert train(5, env=signalling(IN_THE_THIRD, signal.SIGHUP)).stopped_by == "iterations"


def test_the_steps_of_an_interrupted_warm_up_do_not_end_the_run():
    with pytest.raises(KeyboardInterrupt) as raised:
        train(None, {"stop.steps": 10}, signalling(IN_THE_FIRST_ITERATION, signal.SIGINT))
    resumed = rollick.resume(raised.value.run, env=Walk, quiet=True)
    assert_same_results(resumed, train(None, {"stop.steps": 10}, Walk))


@pytest.mark.parametrize(
    ("number", "error", "outcome"),
    [(signal.SIGINT, KeyboardInterrupt, "fresh"), (signal.SIGTERM, SystemExit, "replayed")],
)
def test_only_a_second_ctrl_c_gives_up_the_step_and_it_keeps_what_was_learned(number, error, outcome):
    with pytest.raises(error):
        train(5, env=signalling(IN_THE_THIRD, number, number), out="run")
    assert (saved_iterations("run"), record("run")["status"]) == ([2], "interrupted")
    assert resume("run", 3, env=Walk).resume == outcome


def test_a_second_ctrl_c_gives_up_a_checkpoint_that_is_being_written(monkeypatch):
    writes = []

    def write_slowly(*_):
        writes.append(1)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr("rollick.runs.checkpoint.write_checkpoint", write_slowly)
    with pytest.raises(KeyboardInterrupt):
        train(5, env=signalling(IN_THE_THIRD, signal.SIGINT), out="run")
    assert (writes, record("run")["status"]) == ([1], "interrupted")


@pytest.mark.parametrize("in_close", [False, True], ids=["in a step", "and in close"])
def test_an_env_that_blocks_is_given_up_and_the_last_whole_iteration_is_saved(impatient, in_close):
    stalling = iter([Stalling(in_close=in_close)])
    with pytest.raises(SystemExit) as raised:
        train(5, env=lambda: next(stalling, Saving()))
    run = raised.value.run
    assert (raised.value.code, run.stopped_by, record(run)["status"]) == (143, "interrupt", "interrupted")
    assert_same_results(run, train(2, env=Saving))
    assert resume(run, 3, env=Saving).resume == "fresh"


def test_so_is_an_evaluation_that_blocks(impatient):
    settings = {"eval": {"every_steps": 100, "episodes": 1, "env": {"id": "support.run_stuck_envs:Stalling"}}}
    with pytest.raises(SystemExit) as raised:
        train(99, settings, Saving)
    assert max(saved_iterations(raised.value.run)) == raised.value.run.metrics["iteration"] > 0


def test_so_is_a_callback_that_blocks_and_then_the_resume_is_exact(impatient):
    class Blocking(rollick.Callback):
        def on_iteration(self, metrics):
            if metrics["iteration"] == 2:
                signal.raise_signal(signal.SIGTERM)
                try:
                    time.sleep(600)
                finally:
                    watchdog.PATIENCE_SECONDS = 600  # for the envs' state, however busy the machine is

    with pytest.raises(SystemExit):
        train(5, callbacks=[Blocking()], out="run")
    assert saved_iterations("run") == [2]
    assert_same_results(resume("run", 4, callbacks=[]), train(4))


def test_a_process_that_is_ended_without_its_checkpoint_fails(monkeypatch, caplog):
    def fail_to_save():
        raise rollick.RunError("The disk is full.")

    statuses = []
    monkeypatch.setattr("os._exit", statuses.append)
    watcher = watchdog.Watchdog(int, SystemExit)
    watcher.before_exit = fail_to_save
    watcher.watch(True)
    watcher._end_the_process(watcher._wait, signal.SIGTERM)
    assert statuses == [1] and "error: The disk is full." in caplog.messages


def test_an_update_is_never_given_up(impatient, monkeypatch):
    monkeypatch.setattr(watchdog, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(SystemExit), rollick.Trainer("CartPole-v1", TINY) as trainer:
        trainer.step()
        update = trainer.parts.policy_trainer.learn

        def update_slowly(*arguments):
            signal.raise_signal(signal.SIGTERM)
            time.sleep(0.4)
            return update(*arguments)

        trainer.parts.policy_trainer.learn = update_slowly
        trainer.step()
    assert saved_iterations(trainer.path) == [2]


def test_a_sweep_ends_although_its_trial_blocks(impatient):
    settings = TINY | {"env.count": 1, "stop.iterations": 5, "tune.parallel": 0, "algo.lr": {"grid": [0.1, 0.2]}}
    with pytest.raises(SystemExit) as raised:
        rollick.tune("support.run_stuck_envs:Stalling", settings, quiet=True)
    first, second = raised.value.run.trials
    assert (first.status, second.status, saved_iterations(first.run)) == ("interrupted", "pending", [2])


def test_an_env_that_fails_because_of_the_signal_does_not_fail_the_run():
    class Disconnected(Stalling):
        def stall(self):
            signal.raise_signal(signal.SIGTERM)
            raise EOFError

        def close(self):
            raise BrokenPipeError

    with pytest.raises(SystemExit) as raised:
        train(5, env=Disconnected)
    assert (record(raised.value.run)["status"], saved_iterations(raised.value.run)) == ("interrupted", [2])


def test_a_signal_that_an_evaluation_in_a_callback_takes_stops_the_run_too():
    class Evaluating(rollick.Callback):
        def on_iteration(self, metrics):
            rollick.evaluate(self.trainer.policy, env=signalling(1, signal.SIGTERM), episodes=1, quiet=True)

    with pytest.raises(SystemExit) as raised:
        train(5, env=Walk, callbacks=[Evaluating()])
    assert (raised.value.code, saved_iterations(raised.value.run)) == (143, [1])


@pytest.mark.parametrize("at_step", [IN_THE_THIRD, None], ids=["in a step", "between steps"])
def test_a_signal_within_a_trainer_saves_exactly(at_step):
    with pytest.raises(SystemExit), rollick.Trainer(signalling(at_step, signal.SIGTERM), TINY) as trainer:
        for _ in range(3):
            trainer.step()
        signal.raise_signal(signal.SIGTERM)
    assert (record(trainer.path)["status"], saved_iterations(trainer.path)) == ("interrupted", [2 if at_step else 3])
    assert_same_results(resume(trainer.path, 5, env=Walk), train(5, env=Walk))


def test_a_signal_waits_for_the_step_of_the_outer_of_two_trainers():
    outer = rollick.Trainer(signalling(IN_THE_THIRD, signal.SIGTERM), TINY)
    with pytest.raises(SystemExit), outer, rollick.Trainer(Walk, TINY) as inner:
        for _ in range(3):
            outer.step()
            inner.step()
    assert saved_iterations(outer.path) == saved_iterations(inner.path) == [2]
    assert_same_results(resume(outer.path, 3, env=Walk), resume(inner.path, 3, env=Walk))


def test_the_owner_of_the_loop_can_catch_ctrl_c_and_go_on():
    with rollick.Trainer(signalling(IN_THE_FIRST_ITERATION, signal.SIGINT), TINY) as trainer:
        with pytest.raises(KeyboardInterrupt):
            trainer.step()
        trainer.step()
        trainer.step()
    assert_same_results(trainer.path, train(2, env=Walk))


def test_a_trainer_leaves_the_users_own_handler_alone():
    heard = []
    with (
        handling(signal.SIGTERM, lambda number, _: heard.append(number)),
        rollick.Trainer(signalling(IN_THE_WARM_UP, signal.SIGTERM), TINY) as trainer,
    ):
        trainer.step()
    assert (heard, len(logged(trainer.path))) == ([signal.SIGTERM], 1)


def test_ctrl_c_while_the_envs_are_made_leaves_no_folder(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(5, env=lambda: signal.raise_signal(signal.SIGINT), out="run")
    assert not (tmp_path / "run").exists()


def test_the_earlier_handlers_are_put_back_and_no_thread_is_left():
    def present():
        watchdogs = [thread for thread in threading.enumerate() if thread.name == "rollick-watchdog"]
        return [signal.getsignal(number) for number in (*STOP_SIGNALS, signal.SIGURG)], watchdogs

    before = present()
    train(1)
    with rollick.Trainer("CartPole-v1", TINY):
        train(1)
    assert present() == before and signal.set_wakeup_fd(-1) == -1


def test_training_works_in_a_thread_which_cannot_handle_signals():
    runs = []
    thread = threading.Thread(target=lambda: runs.append(train(2)))
    thread.start()
    thread.join()
    assert_same_results(runs[0], train(2))
