"""When a run stops, and when it saves."""

import pytest

import rollick
from rollick.config.run import CheckpointConfig
from rollick.training.stopping import checkpoint_is_due
from support.run_envs import Paying
from support.run_plugins import Counting
from support.run_tools import SEGMENT_ROWS, TINY, logged, resume, saved_iterations, train


@pytest.mark.parametrize(
    ("stop", "metric", "limit"),
    [
        ({"steps": 300}, "steps", 300),
        ({"iterations": 3}, "iteration", 3),
        ({"seconds": 0.02}, "seconds", 0.02),
        ({"metric": {"scaled": 4}}, "scaled", 4),
        ({"metric": {"episodes": 12}}, "episodes", 12),
    ],
)
def test_a_run_ends_with_the_first_iteration_that_reaches_its_limit(stop, metric, limit):
    ((key, value),) = stop.items()
    run = train(None, {"stop.steps": 10**7, f"stop.{key}": value}, callbacks=[Counting()])
    *earlier, last = (line[metric] for line in run.history)
    assert run.stopped_by == key and last >= limit > max(earlier, default=0)
    assert saved_iterations(run) == [len(run.history)]


def test_a_reward_counts_only_once_a_hundred_episodes_have_ended():
    run = train(20, {"stop.reward": 1.0}, Paying)
    assert run.stopped_by == "reward" and run.history[-2]["episodes"] < 100 <= run.history[-1]["episodes"]
    assert train(5, {"stop.reward": 1.01}, Paying).stopped_by == "iterations"


@pytest.mark.parametrize(
    ("name", "meant", "iterations"), [("reward_maen", "reward_mean", 1), ("learn/entorpy", "learn/entropy", 10)]
)
def test_a_metric_that_is_never_logged_is_refused(name, meant, iterations):
    with pytest.raises(rollick.InputError, match=f"{name}.*Did you mean {meant}"):
        train(50, {"stop.metric": {name: 5}}, out="run")
    assert len(logged("run")) == iterations
    assert resume("run", iterations + 1, {"stop.metric": {meant: 1e9}}).config.stop.metric == {meant: 1e9}


def test_a_metric_of_the_learner_is_awaited_through_the_warm_up():
    settings = {"algo": {"name": "dqn", "rollout": 4, "warmup": 100}, "env.count": 2, "net.hidden": [8]}
    run = rollick.train("CartPole-v1", settings | {"stop.metric": {"learn/loss": 0}}, quiet=True)
    assert run.stopped_by == "metric" and run.metrics["iteration"] > 10


class Late(rollick.Callback):
    def on_iteration(self, metrics):
        self.log("level" if metrics["iteration"] < 12 else "solved", 1)


def test_a_callbacks_metric_may_come_late_but_a_near_miss_does_not_leave_the_run_endless():
    with pytest.warns(rollick.RollickWarning, match="waits for solved"):
        assert train(None, {"stop.metric": {"solved": 1}}, callbacks=[Late()]).metrics["iteration"] == 12
    with pytest.raises(rollick.InputError, match=r"no other end\. Did you mean level"):
        train(None, {"stop.metric": {"levle": 1}}, callbacks=[Late()])


def test_a_stored_metric_that_is_never_logged_does_not_hold_up_a_resume():
    with rollick.Trainer("CartPole-v1", TINY | {"stop": {"iterations": 3, "metric": {"rewrd": 1}}}) as trainer:
        trainer.step()
        trainer.save()
    with pytest.warns(rollick.RollickWarning, match="waits for rewrd"):
        assert rollick.resume(trainer.path, quiet=True).metrics["iteration"] == 3
    with pytest.raises(rollick.InputError, match=r"stop\.metric names epsiodes"):
        resume(trainer.path, 9, {"stop.metric.epsiodes": 1})


def test_limits_are_totals_across_resumes():
    first = train(20)
    run = resume(first, 21)
    assert len(run.history) == 21 and run.metrics["seconds"] > first.metrics["seconds"]


def test_a_new_limit_replaces_the_one_that_was_reached():
    run = rollick.resume(train(2), {"stop.steps": 400}, quiet=True)
    assert (run.stopped_by, run.config.stop.iterations) == ("steps", None)


@pytest.mark.parametrize(
    ("period", "saved"),
    [
        ({}, [7]),
        ({"checkpoint.every_iterations": 3}, [3, 6, 7]),
        ({"checkpoint.every_steps": 3 * SEGMENT_ROWS}, [2, 5, 7]),  # the warm-up's steps count
        ({"checkpoint.every_steps": 1}, [1, 2, 3, 4, 5, 6, 7]),
        ({"checkpoint.every_seconds": 0}, [1, 2, 3, 4, 5, 6, 7]),
        ({"checkpoint.every_iterations": 3, "checkpoint.every_steps": 3 * SEGMENT_ROWS}, [2, 3, 5, 6, 7]),
    ],
)
def test_checkpoints_come_at_their_periods_and_at_the_end(period, saved):
    assert saved_iterations(train(7, period | {"checkpoint.keep": "all"}, "Pendulum-v1")) == saved


def test_a_resume_keeps_the_rhythm_of_checkpoints():
    run = train(4, {"checkpoint.every_iterations": 3, "checkpoint.keep": "all"})
    assert saved_iterations(resume(run, 8)) == [3, 4, 6, 8]


@pytest.mark.parametrize(("seconds", "due"), [(159.9, False), (160.0, True)])
def test_seconds_are_counted_from_the_last_checkpoint(seconds, due):
    assert checkpoint_is_due(CheckpointConfig(every_seconds=60), {"seconds": 100.0}, {"seconds": seconds}) == due
