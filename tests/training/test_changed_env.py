"""Resuming or evaluating with other settings, and above all with another env."""

from pathlib import Path

import pytest

import rollick
from rollick.config.changes import same_code, same_task
from support.run_envs import Paying, Walk
from support.run_tools import manifest, record, resume, train

HIGH = {"env.kwargs.pay": 100.0, "algo.rollout": 64, "checkpoint.every_iterations": 1, "checkpoint.keep": 1}


def best_score(run):
    return manifest(rollick.load(f"{run.path}@best").origin.path)["score"]


@pytest.mark.parametrize("stop", [{"stop.reward": 50}, {"stop.metric": {"reward_mean": 50}}], ids=str)
def test_scores_on_the_old_env_meet_no_limit_and_do_not_compete(stop):
    first = train(None, HIGH | stop, Paying)
    run = resume(first, 4, {"env.kwargs.pay": 1.0, **stop})
    assert (run.stopped_by, run.resume, best_score(run)) == ("iterations", "fresh", 1)
    assert run.metrics["episodes"] > first.metrics["episodes"] and run.history[1]["reward_max"] == 1
    assert best_score(resume(run, 6)) == 1
    assert first.checkpoint in run.checkpoints  # the best on the old env is not pruned


def test_a_reward_on_the_new_env_counts_only_once_a_hundred_episodes_have_ended_there():
    first = train(5, env=Paying)
    run = resume(resume(first, 6, {"env.kwargs.pay": 2.0}), 50, {"stop.reward": 2})
    earlier, last = (line["episodes"] - first.metrics["episodes"] for line in run.history[-2:])
    assert run.stopped_by == "reward" and earlier < 100 <= last


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"env.max_episode_steps": 400}, False),
        ({"env.durations": False}, False),
        ({"env.wrappers": ["gymnasium.wrappers:OrderEnforcing"]}, False),
        ({"env.count": 5}, True),
        ({"env.backend": "gymnasium"}, True),
        ({"env": "CartPole-v1", "algo.gamma": 0.5}, True),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:The envs, their policies or the rollout differ")
def test_scores_are_kept_unless_the_task_changes(change, kept):
    run = train(3)
    with rollick.Trainer.restore(run, change) as trainer:
        assert trainer.metrics["reward_mean"] == (run.metrics["reward_mean"] if kept else None)
        assert trainer.resume == ("exact" if "env" in change else "fresh")


def test_a_key_that_is_new_to_the_env_section_counts_as_a_change_of_task():
    assert not same_task({"id": "A-v0", "weather": 1}, {"id": "A-v0", "weather": 2})


@pytest.mark.parametrize(
    ("before", "after", "same"),
    [
        ("A-v0", "A-v1", False),
        ("A-v0", "package:A-v0", True),
        ("gone.py:make", "one.py:make", True),
        ("one.py:make", "copy.py:make", True),
        ("one.py:make", "package.one:make", True),
        ("one.py:make", "other.py:make", False),
        ("one.py:Easy", "one.py:Hard", False),
        ("maze:make", "chess:make", False),
        ("<python>make", "one.py:make", True),
        ("<python>Easy", "<python>Hard", False),
        ("<python>lambda", "one.py:make", True),
        ("<python>lambda", "A-v0", False),
    ],
)
def test_code_is_the_same_if_it_has_only_moved(before, after, same):
    for name, text in {"one.py": "1", "copy.py": "1", "other.py": "2"}.items():
        Path(name).write_text(text)
    assert same_code(before, after) == same


class Dear(Paying):
    def __init__(self):
        super().__init__(pay=7.0, length=3)


def test_another_env_does_not_get_the_old_ones_settings_and_the_same_one_keeps_them():
    own = {"env.kwargs": {"pay": 2.0, "length": 9}, "env.max_episode_steps": 2}
    run = train(1, own, Paying)
    assert rollick.evaluate(run, env="support.run_envs:Paying").reward_mean == 4
    with pytest.warns(rollick.RollickWarning, match="not get the run's env.kwargs and env.max_episode_steps"):
        assert rollick.evaluate(run, env=Dear).reward_mean == 21
    with pytest.warns(rollick.RollickWarning, match="not get the run's env.kwargs\\."):
        assert resume(run, 2, {"env.max_episode_steps": 1}, env=Dear).metrics["reward_mean"] == 7


def test_another_env_does_not_get_the_old_ones_wrappers():
    clipped = {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"max_reward": 0.5}}
    run = train(1, {"env.wrappers": [clipped]}, Paying)
    assert rollick.evaluate(run, env=Paying).reward_mean == 0.5
    with pytest.warns(rollick.RollickWarning, match="env.wrappers"):
        assert rollick.evaluate(run, env=Dear).reward_mean == 21


def test_each_resume_records_and_shows_what_it_changed(capsys):
    run = train(1)
    rollick.resume(run, {"stop.iterations": 2})
    assert "as if it had never stopped" in capsys.readouterr().err
    rollick.resume(run, {"stop.iterations": 3, "algo.lr": 0})
    shown = capsys.readouterr().err
    assert "never stopped" not in shown and "changed  algo.lr from 0.003 to 0.0\n" in shown
    assert [entry["changed"] for entry in record(run)["resumes"]] == [
        {"stop.iterations": {"from": 1, "to": 2}},
        {"algo.lr": {"from": 0.003, "to": 0}, "stop.iterations": {"from": 2, "to": 3}},
    ]


@pytest.mark.parametrize(
    ("env", "cores", "seconds", "suggested"),
    [(Walk, 4, 0, True), (Walk, 1, 0, False), (Walk, 4, 1e9, False), ("CartPole-v1", 4, 0, False)],
)
def test_workers_are_suggested_after_a_long_run_of_python_envs(env, cores, seconds, suggested, monkeypatch, capsys):
    monkeypatch.setattr("rollick.workflows.progress.usable_cores", lambda: cores)
    monkeypatch.setattr("rollick.workflows.progress._SUGGEST_WORKERS_SECONDS", seconds)
    monkeypatch.setattr("rollick.workflows.progress._SUGGEST_WORKERS_SHARE", 0)
    rollick.resume(train(1, env=env), {"stop.iterations": 2})
    assert ("workers.count=auto" in capsys.readouterr().err) == suggested
