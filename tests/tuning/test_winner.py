"""A sweep names a winner only by scores that compare."""

import json
from pathlib import Path

import pytest

import rollick
from rollick import InputError, RollickWarning
from rollick.base import yaml_text
from rollick.config import reading
from rollick.workflows.scoring import score_in
from rollick.workflows.tune.plan import Plan
from support.sweep_tools import HERE, SMALL, record_of, search, tune

SHORT = {"stop.steps": 64, "env.max_episode_steps": 5}
ENVS = {"env.id": {"grid": ["CartPole-v1", "Acrobot-v1"]}}
PAYS = {"env": "support.showing_envs:Corridor", "env.kwargs.pay": {"grid": [1, 100]}, "stop.steps": 64}
AS_IN_FORMAT_1 = {"env.legacy": True, "env.durations": True, "eval": {"every_steps": 10**6, "allow_missing": True}}
AS_IN_FORMAT_1 |= {"algo.reward.clip": None}
SELF_PLAY = {"env": "pettingzoo.classic.tictactoe_v3:env", "selfplay": True, "stop.steps": 64}


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        (SHORT | ENVS, "env.id"),
        (SHORT | {"env.max_episode_steps": {"grid": [3, 5]}}, "env.max_episode_steps"),
        (PAYS, "env.kwargs.pay"),
    ],
)
def test_points_on_different_envs_have_scores_and_no_winner(settings, key, capsys):
    sweep = rollick.tune(SMALL | HERE, settings | {"tune.fresh_seeds": 1}, out="sweep")
    said = capsys.readouterr().err
    assert f"no winner. The points differ in {key}," in said and "Best" not in said
    assert (sweep.status, sweep.best) == ("finished", None) and not Path("sweep/fresh").exists()
    assert [row["task"] for row in sweep.table()] == [0, 1] and None not in [trial.score for trial in sweep.trials]
    assert rollick.report(sweep).sweeps[0]["best"] is None


def test_a_sweep_over_envs_in_files_that_were_named_by_relative_paths_resumes():
    for name in ("one", "two"):
        Path(f"{name}.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv")
    tune({"env": {"grid": ["one.py:CartPoleEnv", "two.py:CartPoleEnv"]}, "stop.steps": 64}, out="sweep")
    assert [trial.status for trial in rollick.resume("sweep", quiet=True).trials] == ["finished"] * 2


@pytest.mark.learning
def test_they_have_one_if_the_user_says_that_they_compare_or_if_one_env_scores_them():
    tune(PAYS, out="sweep")
    assert rollick.resume("sweep", {"tune.compare_envs": True}, quiet=True).best.values == {"env.kwargs.pay": 100}
    evaluated = {"eval": {"every_steps": 64, "env.kwargs.pay": 1}, "tune.metric": "eval/reward_mean"}
    assert tune(PAYS | evaluated).best.score <= 5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (ENVS | {"tune.scheduler": "asha"}, "easiest env. The points differ in env.id.*tune.compare_envs"),
        (PAYS | {"tune.search": "optuna"}, "easiest env"),
        (SELF_PLAY, "ranks nothing.*selfplay/elo"),
        (SELF_PLAY | {"eval.every_steps": 10, "tune.metric": "eval/policy/default/reward_mean"}, "ranks nothing"),
    ],
)
def test_a_search_by_scores_that_do_not_compare_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        tune(settings)
    assert not Path("runs").exists()


def make_format_1(**tune_keys):
    """Rewrites the sweep as that format had it."""
    record = record_of("sweep") | {"format": 1}
    del record["has_logged_metric"], record["first_format"]
    for point in record["points"]:
        del point["task"]
    Path("sweep/sweep.json").write_text(json.dumps(record))
    settings = yaml_text.read_file(Path("sweep/sweep.yaml")).value
    settings["tune"].pop("compare_envs", None)
    settings["tune"] |= tune_keys
    Path("sweep/sweep.yaml").write_text(yaml_text.dump(settings))


@pytest.mark.learning
def test_a_sweep_of_format_1_over_different_envs_keeps_its_winner():
    best = tune(PAYS | AS_IN_FORMAT_1 | {"tune": {"scheduler": "asha", "compare_envs": True}}, out="sweep").best
    make_format_1()
    assert [rollick.resume("sweep", quiet=True).best.run for _ in range(2)] == [best.run] * 2


def test_the_trials_of_a_sweep_of_format_1_get_the_defaults_of_that_format():
    settings = reading.from_mapping({"env": "CartPole-v1", "algo": "dqn", "preset": "none"})
    plan = Plan(settings, None, None, is_format_1=True)
    plan.check()
    config = plan.config_at(plan.search.more([])[0])
    algo = config["algo"]
    assert (algo["normalize_observations"], algo["huber"], algo["reward"]["scale"]) == (False, 1, 1)
    assert config["env"]["legacy"] and algo["reward"]["clip"] is None


@pytest.mark.parametrize(("game", "frames", "count"), [("Pong-v4", 1, 4), ("PongNoFrameskip-v4", 4, 8)])
def test_they_get_the_atari_preset_only_for_the_ids_that_had_it(game, frames, count):
    plan = Plan(reading.from_mapping({"env": game, "algo": "dqn"}), None, None, is_format_1=True)
    env = plan.config_at(plan.search.more([])[0])["env"]
    assert (env["frame_stack"], env["count"]) == (frames, count)


@pytest.mark.learning
def test_a_sweep_of_format_1_by_self_plays_reward_goes_on():
    tune(SELF_PLAY | AS_IN_FORMAT_1 | {"tune.metric": "selfplay/champion"}, out="sweep")
    with pytest.raises(InputError, match="ranks nothing"):
        rollick.resume("sweep", {"tune.metric": "reward_mean"})
    Path("sweep/sweep.json").write_text(json.dumps(record_of("sweep") | {"metric": "reward_mean"}))
    make_format_1(metric="reward_mean")
    with pytest.warns(RollickWarning, match="ranks nothing"):
        assert rollick.resume("sweep", quiet=True).status == "finished"


def gain(config):
    return {"gain": config["a"]} | ({"bonus": 1} if config["a"] == 2 else {})


@pytest.mark.parametrize("scheduler", ["none", "asha"])
def test_a_mistyped_metric_halts_the_sweep_after_one_trial_and_a_resume_corrects_it(scheduler):
    settings = {"a": {"grid": [1, 2, 3]}, "stop.steps": 9, "tune": {"metric": "gian", "scheduler": scheduler}}
    with pytest.raises(InputError, match=r"gian, which no trial has logged. Did you mean gain"):
        search(gain, settings, out="sweep")
    assert len(list(Path("sweep/trials").iterdir())) == 1
    assert rollick.resume("sweep", {"tune.metric": "gain"}, quiet=True).best.values == {"a": 3}


def test_a_plain_resume_goes_on_for_a_metric_that_only_some_trials_log():
    with pytest.raises(InputError, match="If only some trials log it"):
        search(gain, {"a": {"grid": [1, 3, 2]}, "tune.metric": "bonus"}, out="sweep")
    assert rollick.resume("sweep", quiet=True).best.values == {"a": 2}


def test_a_mistyped_key_of_the_infos_does_not_score_zero_and_win():
    settings = {"env": PAYS["env"], "stop.steps": 64, "eval.every_steps": 64, "tune.metric": "eval/info/sucess/last"}
    with pytest.raises(InputError, match="Did you mean eval/info/success/last"):
        tune(settings, out="sweep")
    with pytest.raises(InputError, match="no trial has logged"):
        rollick.resume("sweep", quiet=True)


@pytest.mark.parametrize(("kind", "score"), [("sum", 0), ("last", 0), ("mean", None)])
def test_crashes_in_an_earlier_evaluation_do_not_count_for_the_last(kind, score):
    metric = f"eval/info/crash/{kind}"
    assert score_in([{"eval/reward_mean": 1, metric: 3}, {"eval/reward_mean": 2}, {"steps": 9}], metric) == score


def test_the_last_table_shows_no_score_for_a_point_that_lacks_one_on_a_seed_and_a_discount_as_it_is(capsys):
    def score(config):
        return float("nan") if config["seed"] and config["gamma"] > 0.9 else 7

    settings = {"gamma": {"grid": [0.5, 0.99997]}, "tune": {"seeds": 2, "fresh_seeds": 0, "parallel": 0}}
    rollick.tune(settings, function=score)
    assert ["1", "finished", "-", "0.99997"] in [line.split() for line in capsys.readouterr().err.splitlines()]
