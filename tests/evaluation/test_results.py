"""What `evaluate` plays, and what it reports."""

import os
import signal

import numpy as np
import pytest
from scipy import stats

import rollick
from rollick import InputError
from support import showing_envs
from support.command import call_command, call_json
from support.config_terminal import on_terminal, visible_lines
from support.network_envs import Recall
from support.run_envs import Walk
from support.run_tools import manifest, train
from support.showing_envs import Corridor, always_one, open_envs

CORRIDOR, ALWAYS_ONE = "support.showing_envs:Corridor", "support.showing_envs:always_one"
GAME = "pettingzoo.classic.tictactoe_v3:env"


def test_the_env_is_the_runs_and_then_its_eval_sections_and_then_the_callers():
    settings = {"env.kwargs": {"extra": 10, "pay": 3}, "eval.env.kwargs.extra": 20}
    run = train(1, settings, CORRIDOR)
    steps = rollick.evaluate(run, trajectories=True, stochastic=True).trajectories
    assert {len(own) - 20 for own in steps} == {2, 3, 4, 5} and {step.reward for step in steps[0]} == {0, 3}
    assert max(rollick.evaluate(run, {"env.kwargs.extra": 0}).lengths) == 5


def test_code_in_another_users_eval_section_needs_trust(monkeypatch, tmp_path):
    run = train(1, {"eval.env": "support.run_envs:Walk"}, lambda: Walk())
    assert rollick.evaluate(run, episodes=1).episodes == 1
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "another user"))
    with pytest.raises(InputError, match=r" env=support\.run_envs:Walk| env=\.\.\."):
        rollick.evaluate(run)
    assert rollick.evaluate(run, env="support.run_envs:Walk", episodes=1).episodes == 1


@pytest.mark.parametrize("count", [1, 3])
def test_a_limit_on_steps_takes_the_fewest_whole_episodes_in_order(count):
    lengths = rollick.evaluate(CORRIDOR, episodes=30).lengths
    for steps in (1, sum(lengths[:7]), sum(lengths[:7]) + 1):
        expected = lengths[: int(np.searchsorted(np.cumsum(lengths), steps)) + 1]
        assert rollick.evaluate(CORRIDOR, {"env.count": count}, steps=steps).lengths == expected
    assert rollick.evaluate(CORRIDOR, {"env.count": count}, steps=1000, episodes=4).lengths == lengths[:4]


def test_the_policys_seed_changes_its_samples_and_not_the_episodes():
    def play(count=16, **seeds):
        result = rollick.evaluate(CORRIDOR, {"env.count": count}, **seeds)
        return result.lengths, result.returns

    lengths, returns = play(seed=3)
    other_lengths, other_returns = play(seed=3, policy_seed=4)
    assert other_lengths == lengths and other_returns != returns
    assert play(seed=3, policy_seed=3) == (lengths, returns)
    assert play(3, seed=3, policy_seed=4) == (lengths, other_returns)


def test_the_numbers_in_infos_are_summed_averaged_and_taken_last():
    result = rollick.evaluate(CORRIDOR, policy=always_one, episodes=9)
    lengths = np.array(result.lengths)
    expected = {"coins": (lengths, 1, 1), "where.x": (lengths * (lengths + 1) / 2, (lengths + 1) / 2, lengths)}
    assert result.returns == result.lengths and result.info == {
        f"{key}/{kind}": pytest.approx(np.mean(values))
        for key, own in (expected | {"success": (1, 1, 1)}).items()
        for kind, values in zip(("sum", "mean", "last"), own, strict=True)
    }
    assert result.info_std["where.x/last"] == pytest.approx(lengths.std(ddof=1))
    assert result.info_std["coins/mean"] == 0 and result.info_std.keys() == result.info.keys()
    assert rollick.evaluate(CORRIDOR, episodes=1).info_std["coins/sum"] is None


def test_a_vector_envs_infos_count_once_and_a_rare_key_counts_as_zero_where_it_is_missing():
    result = rollick.evaluate("support.showing_envs:same_step_vector", policy=always_one, episodes=9)
    assert result.info["coins/sum"] == pytest.approx(result.length_mean) and len(set(result.lengths)) > 1
    result = rollick.evaluate("support.showing_envs:Lucky", policy=always_one)
    assert 0 < result.info["success/last"] == result.info["success/sum"] == result.lengths.count(2) / 20 < 1


@pytest.mark.parametrize(("kind", "score"), [("sum", 0), ("mean", None)])
def test_a_number_that_no_episode_has_does_not_end_training(kind, score):
    run = train(2, {"eval": {"every_steps": 1, "metric": f"info/crash/{kind}", "allow_missing": True}}, CORRIDOR)
    assert manifest(run.checkpoint)["score"] == score and run.metrics["iteration"] == 2


@pytest.mark.parametrize("settings", [{"env.count": 4}, pytest.param({"workers.count": 1}, marks=pytest.mark.process)])
def test_a_class_from_a_file_remembers_within_an_episode_only(settings):
    assert set(rollick.evaluate(CORRIDOR, settings, policy=f"{showing_envs.__file__}:Tiring").returns) == {2}


def test_a_number_in_infos_can_choose_the_best_checkpoint():
    run = train(2, {"eval": {"every_steps": 1, "metric": "info/where.x/last"}}, CORRIDOR)
    assert run.metrics["eval/info/where.x/last"] == run.metrics["eval/length_mean"]


def test_each_policy_has_scipys_mean_deviation_and_interval():
    result = rollick.evaluate(GAME, policy="random", opponent="random", episodes=60)
    for name, returns in (("random", np.array(result.returns)), ("<opponent>", -np.array(result.returns))):
        interval = stats.t.interval(0.95, 59, returns.mean(), stats.sem(returns))
        assert result.policies[name] == {
            "reward_mean": pytest.approx(returns.mean()),
            "reward_std": pytest.approx(stats.tstd(returns)),
            "reward_ci95": pytest.approx(interval),
        }
    assert (result.wins, result.losses) == (result.returns.count(1), result.returns.count(-1)) and result.losses > 10


@pytest.mark.process
@pytest.mark.slow
def test_workers_play_the_same_episodes_and_close_their_envs(run):
    spread = rollick.evaluate(run, {"workers.count": 2}, stochastic=True, steps=200)
    here = rollick.evaluate(run, stochastic=True, steps=200)
    assert spread.summary() | {"overrides": {}} == here.summary() and len(set(here.returns)) > 1
    assert not open_envs()


@pytest.mark.parametrize("how", ["an exception", "SIGTERM", "a policy that does not fit"])
@pytest.mark.process
def test_the_envs_are_closed_and_no_file_is_left_after(how, tmp_path):
    class Signalling(rollick.Callback):
        def on_episode_end(self, episode):
            if how == "SIGTERM":
                os.kill(os.getpid(), signal.SIGTERM)

    source = rollick.load(train(1)) if "policy" in how else CORRIDOR
    before, kwargs = set(tmp_path.iterdir()), {"env.kwargs.fails_in": 2 if "exception" in how else None}
    files = {"save": "a.parquet", "video": "a.mp4", "table": "a.csv"}
    with pytest.raises((RuntimeError, SystemExit, InputError), match=r"gearbox|143|The policy"):
        rollick.evaluate(source, kwargs, env=Corridor, callbacks=[Signalling()], **files)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.learning
def test_a_recurrent_policys_values_and_probabilities_follow_its_state():
    policy = rollick.load(train(2, {"net.recurrent": "gru", "net.recurrent_size": 8}, Recall))
    for steps in rollick.evaluate(policy, env=Recall, episodes=3, trajectories=True).trajectories:
        state = None
        for step in steps:
            observation = step.observation | {"action_mask": step.probabilities > 0}
            assert step.value == pytest.approx(policy.value(observation, state), abs=1e-5)
            action, state = policy.predict(observation, state)
            assert step.action == action == step.probabilities.argmax()
            assert (step.probabilities.sum(), np.exp(step.log_prob)) == pytest.approx((1, step.probabilities.max()))


def test_a_random_baselines_density_is_uniform():
    (steps,) = rollick.evaluate("Pendulum-v1", episodes=1, trajectories=True).trajectories
    assert np.exp([step.log_prob for step in steps]) == pytest.approx(0.5, abs=1e-4)
    assert stats.kstest([step.action[0] for step in steps], stats.uniform(-2, 4).cdf).pvalue > 0.01


def test_a_baseline_plays_a_runs_env_and_agents_with_different_spaces():
    run = train(1, {"env.kwargs.pay": 2}, CORRIDOR)
    result = rollick.evaluate(run, policy=ALWAYS_ONE)
    assert result.returns == [2 * length for length in result.lengths] and result.checkpoint is None
    assert rollick.evaluate("support.agent_envs:Signal", episodes=200).reward_mean == pytest.approx(1, abs=0.5)


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("CartPol-v1", {}, "no env of that name. Did you mean CartPole-v1"),
        ("runs/gone", {}, "There is no run folder runs/gone"),
        ("CartPole-v1", {"policy": "greedy"}, "random or file.py:function, not greedy"),
        ("CartPole-v1", {"steps": 0}, "steps"),
        ("CartPole-v1", {"overrides": {"env.count": {"grid": 3}}}, "a grid is a list"),
        (["CartPole-v1", "Acrobot-v1"], {"save": "a.parquet"}, "one evaluation, but there are 2"),
        ([], {}, "nothing to evaluate"),
    ],
)
def test_a_mistake_is_named(source, options, words):
    with pytest.raises(InputError, match=words):
        rollick.evaluate(source, **options)


def test_the_command_evaluates_a_baseline_and_traces_it_on_stderr():
    result = call_json("eval", CORRIDOR, "--policy", ALWAYS_ONE, "--steps", 1, "--trace")
    done = call_command("eval", CORRIDOR, "--policy", ALWAYS_ONE, "--steps", 1, "--trace")
    (length,) = result["lengths"]
    lines = [f"episode 0  step {step}  observation {step} {length}  action 1  reward 1" for step in range(length)]
    assert done.stderr.splitlines() == [*lines[:-1], f"{lines[-1]}  terminated"]
    assert f"info coins    sum {length}, mean 1, last 1" in done.stdout
    assert "info success  1\n" in done.stdout


@pytest.mark.process
def test_a_terminal_shows_plots_of_the_trace_and_a_bar():
    lines = visible_lines(on_terminal("eval", CORRIDOR, "env.kwargs.extra=6", "--episodes", "1", "--trace"))
    (plot,), (bar,) = ([line for line in lines if line.startswith(label)] for label in ("observation[0]", "played"))
    assert plot.split()[1].startswith("▁") and plot.split()[1].endswith("█") and "1 episode" in bar
