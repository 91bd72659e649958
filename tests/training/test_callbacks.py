"""Callbacks in training, given in Python and named in a config."""

import math
import pickle

import numpy as np
import pytest
import torch

import rollick
from support.command import call_command, call_json
from support.run_envs import Paying
from support.run_plugins import Counting
from support.run_tools import TINY, assert_same_results, bits, logged, record, resume, saved_iterations, train


class Listening(rollick.Callback):
    def __init__(self):
        self.episodes, self.iterations, self.checkpoints = [], [], []

    def on_episode_end(self, episode):
        self.episodes.append(episode)

    def on_iteration(self, metrics):
        self.iterations.append(dict(metrics))
        metrics.clear()  # its own copy

    def on_checkpoint(self, path):
        self.checkpoints.append(rollick.load(path).version)


def calling(event, function):
    return [type("Calling", (rollick.Callback,), {event: function})()]


def test_each_episode_is_reported_once_with_its_own_rewards_and_final_info():
    listening = Listening()
    settings = {"env.kwargs": {"pay": 2.5, "length": 3}, "algo.reward.scale": 0.1}
    run = resume(train(2, settings, Paying, callbacks=[listening]), 3, callbacks=[listening])
    assert [episode.id for episode in listening.episodes] == list(range(run.metrics["episodes"]))
    assert [episode.env_index for episode in listening.episodes] == [0, 1, 2, 3] * 16
    for episode in listening.episodes:
        assert (episode.length, episode.reward, episode.returns, episode.info) == (3, 7.5, {"agent": 7.5}, {"steps": 3})


def test_a_listener_sees_what_is_logged_and_saved_and_changes_nothing():
    listening = Listening()
    run = train(5, {"checkpoint.every_iterations": 2}, callbacks=[listening])
    assert listening.iterations == run.history and listening.checkpoints == [2, 4, 5]
    assert np.mean([episode.reward for episode in listening.episodes]) == pytest.approx(run.metrics["reward_mean"])
    assert_same_results(run, train(5))


def test_values_logged_in_one_iteration_are_averaged():
    callbacks = calling("on_episode_end", lambda self, episode: self.log("env", episode.env_index))
    run = train(4, {"env.kwargs.length": 40}, Paying, callbacks=callbacks)
    assert [line.get("env") for line in run.history] == [None, 1.5, None, None]


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (np.bool_(True), 1.0),
        (np.array([2]), 2.0),
        (torch.tensor(0.25, requires_grad=True), 0.25),
        (math.nan, None),
    ],
)
def test_any_single_number_can_be_logged(value, stored):
    run = train(1, callbacks=calling("on_iteration", lambda self, _: self.log("mine", value)))
    assert logged(run)[0]["mine"] == stored


@pytest.mark.parametrize(("name", "value"), [("steps", 1), (3, 1), ("mine", np.ones(2)), ("mine", np.str_())])
def test_a_reserved_name_or_what_is_not_a_number_cannot_be_logged(name, value):
    with pytest.raises(rollick.InputError, match="A callback"):
        train(1, callbacks=calling("on_iteration", lambda self, _: self.log(name, value)))


@pytest.mark.parametrize("event", ["on_episode_end", "on_iteration", "on_checkpoint"])
def test_stop_ends_the_run_with_a_whole_iteration_and_a_checkpoint(event):
    callbacks = calling(event, lambda self, _: self.stop())
    run = train(9, {"checkpoint.every_iterations": 1}, Paying, callbacks=callbacks)
    assert (run.stopped_by, saved_iterations(run)) == ("callback", [1])
    assert_same_results(resume(run, 3, callbacks=[]), train(3, env=Paying))


def test_a_config_names_callbacks_and_a_resume_builds_them_again(tmp_path):
    (tmp_path / "hooks.py").write_text("from support.run_plugins import Counting\n")
    run = train(9, {"callbacks": [{"id": "hooks.py:Counting", "kwargs": {"scale": 10, "stop_at": 2}}]})
    assert run.stopped_by == "callback"
    assert [line["scaled"] for line in resume(run, 3).history] == [10, 20, 30]


@pytest.mark.parametrize(
    ("named", "given", "message"),
    [
        (["support.run_envs:Walk"], [], "not a subclass of rollick.Callback"),
        (["support.run_plugins:Countng"], [], "Did you mean Counting"),
        ([{"id": "support.run_plugins:Counting", "kwargs": {"size": 1}}], [], "size"),
        ([Counting()], [], "Pass objects in `callbacks=`"),
        ([], [Counting], "not an instance"),
    ],
)
def test_a_wrong_callback_is_refused_before_a_folder_is_made(tmp_path, named, given, message):
    with pytest.raises(rollick.InputError, match=message):
        train(1, {"callbacks": named}, callbacks=given)
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(("event", "saved"), [("on_iteration", [2, 3]), ("on_checkpoint", [2])])
def test_a_callbacks_error_fails_the_run_with_all_saved_so_that_it_resumes_exactly(event, saved):
    callbacks = calling(event, lambda self, _: 1 / (saved[-1] - self.trainer.metrics["iteration"]))
    with pytest.raises(ZeroDivisionError, match="All that was learned is saved"):
        train(5, {"checkpoint.every_iterations": 2}, callbacks=callbacks, out="run")
    assert record("run")["status"] == "failed" and "ZeroDivisionError" in record("run")["error"]
    assert saved_iterations("run") == saved
    assert_same_results(resume("run", 5, callbacks=[]), train(5))
    assert (record("run")["status"], record("run")["error"]) == ("finished", None)


def test_a_resume_of_the_run_object_goes_on_with_its_callbacks():
    run = resume(train(1, callbacks=[Counting()]), 2)
    assert_same_results(resume(run, 3), train(3, callbacks=[Counting()]))
    assert "scaled" not in resume(run, 4, {"callbacks": []}).metrics


def test_a_run_object_keeps_no_trainer_alive_and_can_be_pickled():
    callbacks = calling("on_iteration", lambda *_: None)
    run = train(1, callbacks=callbacks)
    assert callbacks[0].trainer is None and pickle.loads(pickle.dumps(run)).metrics == run.metrics


def test_a_resume_from_the_folder_drops_no_callback_object_unless_it_is_told_to():
    train(1, callbacks=[Counting()], out="run")
    for reopen in (rollick.resume, rollick.Trainer.restore):
        with pytest.raises(rollick.InputError, match=r"cannot be stored: \['Counting'\]"):
            reopen("run")
    assert "callbacks=[]" in call_command("resume", "run", status=2).stderr
    assert record("run")["resumes"] == []
    assert resume("run", 2, callbacks=[Counting()]).metrics["scaled"] == 2
    said = call_command("resume", "run", "stop.iterations=3", "callbacks=[]").stderr
    assert "callback_objects from ['Counting'] to []" in said and "as if it had never stopped" not in said
    assert call_json("resume", "run", "stop.iterations=4")["iteration"] == 4


def test_the_hint_after_a_run_with_callback_objects_passes_them_again(capsys):
    run = rollick.train("CartPole-v1", TINY | {"stop.iterations": 1}, callbacks=[Counting()])
    assert f"resume({str(run.path)!r}, {{'stop.steps': 100000}}, callbacks=your_callbacks)" in capsys.readouterr().err


def test_a_resume_says_that_named_callbacks_start_anew():
    train(1, {"callbacks": ["support.run_plugins:Counting"]}, out="run")
    assert "except that the callbacks start anew" in call_command("resume", "run", "stop.iterations=2").stderr


def test_evaluating_in_a_callback_does_not_disturb_training(backend):
    def evaluate(self, _):
        self.log("eval/reward_mean", rollick.evaluate(self.trainer.policy, episodes=2, stochastic=True).reward_mean)

    run = train(2, {"net.backend": backend}, callbacks=calling("on_iteration", evaluate))
    assert run.metrics["eval/reward_mean"] > 0
    assert bits(run) == bits(train(2, {"net.backend": backend}))


def test_a_callback_may_save_and_the_last_checkpoint_still_has_what_was_logged():
    run = train(2, callbacks=[*calling("on_iteration", lambda self, _: self.trainer.save()), Counting()])
    assert saved_iterations(run) == [1, 2]
    assert rollick.resume(run, quiet=True).metrics["scaled"] == 2


@pytest.mark.parametrize("method", ["on_step", "_on_step"])
def test_one_that_only_waits_for_steps_is_refused_in_training(method, tmp_path):
    kind = type("Counter", (rollick.Callback,), {method: lambda self, *step: None})
    with pytest.raises(rollick.InputError, match=r"never call Counter.*on_iteration"):
        rollick.train("CartPole-v1", TINY, out=tmp_path / "run", callbacks=[kind()], quiet=True)
    assert not (tmp_path / "run").exists()
    both = type("Both", (kind, Listening), {})()
    rollick.train("CartPole-v1", TINY | {"stop.iterations": 1}, callbacks=[both], quiet=True)
    assert both.iterations
