"""When a run stops, and when it saves."""

import pytest

import rollick
from rollick.training.config import CheckpointConfig
from rollick.training.stopping import checkpoint_is_due
from support.run_envs import Paying
from support.run_plugins import Counting
from support.run_tools import SEGMENT_ROWS, resume, saved_iterations, train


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


def test_a_metric_that_is_never_logged_is_pointed_out():
    with pytest.warns(rollick.RollickWarning, match="reward_maen.*Did you mean reward_mean"):
        train(10, {"stop.metric": {"reward_maen": 5}})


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
