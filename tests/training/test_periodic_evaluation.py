"""`eval`: evaluation during training."""

import json

import pytest

import rollick
from rollick import InputError
from support.run_envs import Walk, signalling
from support.run_tools import SEGMENT_ROWS, assert_same_results, bits, manifest, resume, train

EVERY_THIRD = {"eval.every_steps": 3 * SEGMENT_ROWS, "eval.episodes": 7}


def scores(run, name="reward_mean"):
    return {line["steps"]: line[f"eval/{name}"] for line in run.history if f"eval/{name}" in line}


def test_it_runs_at_the_start_each_period_and_the_end_and_changes_no_learning():
    run = train(10, EVERY_THIRD | {"eval.stochastic": True})
    steps, period = [line["steps"] for line in run.history], 3 * SEGMENT_ROWS
    firsts = {min(step for step in steps if step >= start) for start in range(0, steps[-1], period)}
    assert list(scores(run)) == sorted(firsts | {steps[-1]}) and len(firsts) > 3
    assert [line["iteration"] for line in run.history] == list(range(11))
    assert bits(run) == bits(train(10))


@pytest.mark.parametrize(("metric", "mode"), [("reward_mean", max), ("reward_std", min)])
def test_the_best_checkpoint_is_the_best_evaluated_and_scores_the_same_again(metric, mode):
    settings = {"eval.metric": metric, "eval.mode": mode.__name__, "checkpoint.keep": 1, "algo.lr": 0.5}
    run = train(30, EVERY_THIRD | settings)
    found = scores(run, metric)
    best = max(steps for steps, score in found.items() if score == mode(found.values()))
    assert best != run.metrics["steps"] and [int(path.name) for path in run.checkpoints] == [best, run.metrics["steps"]]
    again = rollick.evaluate(f"{run.path}@best", episodes=7, seed=1000)
    assert again.reward_mean == scores(run)[best] and manifest(run.checkpoints[0])["score"] == found[best]


@pytest.mark.process
@pytest.mark.slow
def test_workers_share_the_episodes_and_measure_the_same():
    settings = EVERY_THIRD | {"eval.stochastic": True, "env.count": 5}
    assert_same_results(train(5, settings | {"workers.count": 2}), train(5, settings))


def test_it_can_stop_the_run_and_play_another_env():
    settings = {"eval.env.max_episode_steps": 5, "stop.metric": {"eval/length_mean": 5}}
    run = train(50, EVERY_THIRD | settings)
    assert (run.stopped_by, run.metrics["steps"], scores(run)) == ("metric", 0, {0: 5})


@pytest.mark.parametrize("at_step", [3, 140], ids=["the first", "a later one"])
@pytest.mark.learning
def test_one_that_a_signal_cuts_short_runs_on_resume(at_step):
    settings = {"eval.every_steps": 2 * SEGMENT_ROWS, "eval.episodes": 4}
    reference = train(4, settings, Walk)
    with pytest.raises(SystemExit) as raised:
        train(4, settings, signalling(at_step + 100 * (at_step > 3), 15), out="run")
    assert len(raised.value.run.history) == raised.value.run.metrics["iteration"]  # its line is held back
    assert_same_results(resume("run", 4, env=Walk), reference)


def test_scores_on_other_episodes_do_not_compete_after_a_resume():
    first = train(6, EVERY_THIRD | {"checkpoint.keep": "all"})
    run = resume(first, 12, {"eval.env.max_episode_steps": 3})
    assert max(scores(first).values()) > 3
    assert rollick.load(f"{run.path}@best").version == rollick.load(run).version


@pytest.mark.learning
def test_an_offline_run_evaluates_in_the_env_that_it_is_given():
    rollick.evaluate(train(1), save="steps.parquet")
    settings = {"algo": "bc", "data": "steps.parquet", "stop.steps": 200, "eval.every_steps": 100}
    with pytest.raises(InputError, match="needs an env to play in"):
        rollick.train(settings, quiet=True)
    run = rollick.train(settings | {"eval.env": "CartPole-v1"}, quiet=True)
    assert scores(run)[run.metrics["steps"]] == rollick.evaluate(run, env="CartPole-v1", seed=1000).reward_mean


def test_each_policy_of_a_game_has_its_own_score():
    run = train(1, EVERY_THIRD, "support.agent_envs:Signal")
    by_policy = [value for name, value in run.metrics.items() if name.startswith("eval/policy/")]
    assert len(by_policy) == 2 and sum(by_policy) == pytest.approx(run.metrics["eval/reward_mean"])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"eval.metric": "rewardmean"}, "Did you mean reward_mean"),
        ({"eval.metric": "info/sucess/last"}, "no episode .* had that key.*eval.allow_missing"),
        ({"eval.env": "Pendulum-v1"}, "For eval.env, the policy"),
        ({"eval.env.cuont": 2}, r"eval\.env\.cuont"),
    ],
)
def test_a_mistake_is_found_before_any_training(settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        train(3, EVERY_THIRD | settings, out="run")
    assert not list(tmp_path.glob("run/checkpoints/*"))


def test_a_stop_on_a_metric_that_no_evaluation_has_is_refused():
    with pytest.raises(InputError, match="Did you mean eval/reward_mean"):
        train(12, EVERY_THIRD | {"stop.metric": {"eval/rewardmean": 1}})


def test_a_failure_in_an_evaluation_keeps_what_was_learned(tmp_path):
    with pytest.raises(RuntimeError, match=r"(?s)the gearbox.*rollick resume"):
        train(9, EVERY_THIRD | {"eval.env": "support.run_envs:Wearing"}, Walk, out="run")
    assert len(list(tmp_path.glob("run/checkpoints/*"))) == 2
    assert json.loads((tmp_path / "run/run.json").read_text())["status"] == "failed"


@pytest.mark.learning
def test_turning_it_off_keeps_the_best_for_when_it_is_turned_on_again():
    first = train(30, EVERY_THIRD | {"checkpoint.keep": 1, "algo.lr": 0.5})
    best, _ = first.checkpoints
    assert best in resume(first, 33, {"eval.every_steps": None}).checkpoints
    assert rollick.load(f"{resume(first, 34, EVERY_THIRD).path}@best").origin.path == best


@pytest.mark.learning
def test_an_offline_runs_scores_on_an_earlier_env_do_not_compete():
    rollick.evaluate(train(1), save="steps.parquet")
    settings = {"algo": "bc", "data": "steps.parquet", "stop.steps": 200, "eval.every_steps": 100}
    first = rollick.train("CartPole-v1", settings, quiet=True)
    run = rollick.resume(first, {"stop.steps": 400, "env.max_episode_steps": 2}, quiet=True)
    assert rollick.load(f"{run.path}@best").origin.steps == run.metrics["steps"]


@pytest.mark.learning
def test_one_that_runs_on_resume_explores_as_the_run_did():
    settings = {"algo": "dqn", "algo.epsilon.steps": 100, "algo.warmup": 20, "net.hidden": [8], "stop.iterations": 2}
    settings |= {"eval": {"every_steps": 1, "episodes": 1, "stochastic": True}}
    reference = rollick.train(Walk, settings, quiet=True)
    with pytest.raises(SystemExit) as raised:
        at_step = reference.history[0]["eval/length_mean"] + reference.history[1]["steps"] + 1
        rollick.train(signalling(at_step, 15), settings, quiet=True)
    assert len(raised.value.run.history) == 1
    assert_same_results(resume(raised.value.run, 2, env=Walk), reference)


@pytest.mark.learning
def test_an_episode_that_may_never_end_stops_the_run_by_name(monkeypatch):
    monkeypatch.setattr("rollick.collect.evaluation._LONG_EPISODE_STEPS", 200)
    with pytest.raises(InputError, match=r"eval\.env\.max_episode_steps"):
        train(1, EVERY_THIRD, "CliffWalking-v1")
    assert (
        scores(train(0, EVERY_THIRD | {"eval.env.max_episode_steps": 300}, "CliffWalking-v1"), "length_mean")[0] == 300
    )


def test_one_episode_has_no_deviation():
    assert train(0, EVERY_THIRD | {"eval.episodes": 1}).metrics["eval/reward_std"] is None
