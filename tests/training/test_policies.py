"""Runs with several policies: who plays whom, what each learns, and what is stored."""

import shutil

import numpy as np
import pytest
from pyarrow import parquet

import rollick
from support import agent_envs
from support.agent_envs import HideAndSeek, InTurn, Signal, Teams
from support.run_tools import assert_same_results, bits, logged, manifest, resume

FILE = agent_envs.__file__
SMALL = {"env.count": 8, "algo": {"rollout": 32, "epochs": 4, "lr": 1e-2}, "net.hidden": [16], "threads": 1}


def means_of(result):
    return {name: own["reward_mean"] for name, own in result.policies.items()}


def train(env, iterations, settings=None):
    return rollick.train(env, {**SMALL, "stop.iterations": iterations, **(settings or {})}, quiet=True)


def played_by(run):
    return {name: entry["agents"] for name, entry in manifest(run.checkpoint)["policies"].items()}


def every_bit(run):
    return {name: bits(rollick.load(run, policy=name)) for name in played_by(run)}


@pytest.mark.learning
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"net.central_critic": True},
        {
            "policies.receiver": {"agents": "rec*", "algo": {"name": "dqn", "warmup": 0, "epsilon": 0.2, "lr": 1e-2}},
            "policies.sender.agents": "s*",
        },
    ],
)
def test_agents_with_other_spaces_get_their_own_policies_and_learn_together(settings):
    run = train(Signal, 15, settings)
    assert played_by(run) == {"sender": ["sender_0"], "receiver": ["receiver_0"]}
    result = rollick.evaluate(run)
    assert (result.reward_mean, means_of(result)) == (2, {"sender": 1, "receiver": 1})
    assert rollick.evaluate(run, policy="receiver").reward_mean == 1
    sender, receiver = (rollick.load(run, policy=name) for name in ("sender", "receiver"))
    assert receiver.predict(sender.predict([0, 1])[0])[0].tolist() == [0, 1]
    assert {"policy/sender/learn/kl", "policy/receiver/reward_mean"} <= run.metrics.keys()
    with pytest.raises(rollick.InputError, match=r"several policies\. Name one of sender, receiver"):
        rollick.load(run)


@pytest.mark.learning
def test_a_central_critic_knows_what_the_actor_cannot_see():
    def explained(central):
        settings = {"net.central_critic": central, "policies.sender_0.frozen": "random", "env.kwargs.bonus": 5}
        return train(Signal, 8, settings | {"algo.gae_lambda": 1}).metrics["learn/explained_variance"]

    assert explained(True) > 0.5 > 0.2 > explained(False)


@pytest.mark.learning
@pytest.mark.slow
def test_a_recurrent_receiver_remembers_what_a_plain_one_forgets():
    def score(net):
        settings = {"env.kwargs.forgets": True, "policies.receiver_0.net": net}
        return rollick.evaluate(train(Signal, 20, settings), episodes=40, policy="receiver_0").reward_mean

    assert score({"recurrent": "gru", "recurrent_size": 8}) == 1 and score({}) < 0.75


@pytest.mark.learning
def test_an_adversary_learns_against_a_function_or_a_run_that_may_then_go(monkeypatch, tmp_path):
    first = train(HideAndSeek, 10, {"policies.seeker.frozen": f"{FILE}:door_one"})
    assert means_of(rollick.evaluate(first)) == {"default": 1, "seeker": -1}
    assert first.metrics["steps"] == first.metrics["episodes"] and first.metrics["reward_mean"] > 0.8
    victim = bits(first)
    second = train(HideAndSeek, 2, {"policies.hider.frozen": first})
    shutil.rmtree(first.path)
    assert bits(rollick.load(resume(second, 4), policy="hider")) == victim
    assert means_of(rollick.evaluate(second))["hider"] == -rollick.evaluate(second).reward_mean
    third = train(HideAndSeek, 1, {"policies.seeker.frozen": f"{FILE}:door_one"})
    monkeypatch.setenv("ROLLICK_STATE_DIR", str(tmp_path / "stranger"))
    with pytest.raises(rollick.InputError, match=r"policies\.seeker\.frozen"):
        rollick.evaluate(third, env=f"{FILE}:HideAndSeek")


@pytest.mark.learning
def test_policies_take_turns_to_learn():
    settings = {"turns": {"iterations": 2, "order": ["seeker", "hider"]}}
    start, half, whole = (every_bit(run := train(HideAndSeek, iterations, settings)) for iterations in (0, 2, 4))
    assert start["hider"] == half["hider"] != whole["hider"] and start["seeker"] != half["seeker"] == whole["seeker"]
    assert run.metrics["steps"] == run.metrics["episodes"]


def test_a_function_maps_agents_to_policies_and_a_pattern_shares_one():
    assert played_by(train(HideAndSeek, 0, {"policy_mapping": f"{FILE}:by_initial"})) == {
        "h": ["hider"],
        "s": ["seeker"],
    }
    game = "pettingzoo.classic.tictactoe_v3:env"
    assert played_by(train(game, 0, {"preset": "none"})) == {"default": ["player_1", "player_2"]}
    apart = train(game, 0, {"preset": "none", "policies.x.agents": "*_1"})
    assert (
        played_by(apart) == {"x": ["player_1"], "default": ["player_2"]}
        and len(set(map(str, every_bit(apart).values()))) == 2
    )


@pytest.mark.learning
def test_a_run_of_three_algorithms_resumes_and_repeats():
    off_policy = {"warmup": 20, "minibatch": 8, "rollout": 32, "updates_per_step": 0.1}
    settings = {
        "policies": {"b": {"algo": {"name": "dqn", **off_policy}}, "c": {"algo": {"name": "sac", **off_policy}}}
    }
    unbroken, resumed = train(InTurn, 5, settings), resume(train(InTurn, 2, settings), 5)
    again = rollick.train(unbroken.path / "config.yaml", quiet=True)
    assert resumed.resume == "replayed" and all(
        unbroken.metrics[f"policy/{name}/learn/lr"] for name in ("default", "b", "c")
    )
    for run in (resumed, again):
        assert (logged(run), every_bit(run)) == (logged(unbroken), every_bit(unbroken))
    assert every_bit(train(InTurn, 0, settings | {"init_from": unbroken})) == every_bit(unbroken)
    with pytest.raises(rollick.InputError, match=r"policies\.b\.net\.hidden is \[16\] in this run"):
        resume(resumed, 6, {"policies.b.net.hidden": [4]})


@pytest.mark.process
@pytest.mark.slow
def test_a_run_with_a_frozen_policy_gives_the_same_results_on_workers():
    one_env = {"policies.seeker.frozen": f"{FILE}:door_one"}
    assert_same_results(train(HideAndSeek, 2, one_env | {"workers.count": 2}), train(HideAndSeek, 2, one_env))


TEAMS = {"policies": {"blue": {"agents": "blue_*"}, "red": {"agents": "red_*"}}}


@pytest.mark.learning
def test_evaluation_seats_new_agents_live_policies_and_teams(tmp_path):
    with rollick.Trainer(Teams, SMALL | TEAMS) as trainer:
        for _ in range(8):
            trainer.step()
        assert means_of(rollick.evaluate(trainer.policies["red"])) == {"blue": 1, "red": 1}
        trainer.save()
    assert rollick.evaluate(trainer.path, {"env.kwargs.size": 3}).reward_mean == 6
    assert means_of(rollick.evaluate(trainer.path, {"policies.red.frozen": "random"}))["red"] < 1
    result = rollick.evaluate(trainer.path, policy="red", opponent="random", episodes=40, save="red.parquet")
    assert result.reward_mean == 2 and result.wins > 3 and not result.losses
    assert parquet.read_table("red.parquet")["agent"].to_pylist() == ["red_0", "red_1"] * 40


@pytest.mark.learning
def test_agents_that_change_their_policy_on_resume_start_new_episodes():
    crossed = {"policies": {"blue": {"agents": "*_0"}, "red": {"agents": "*_1"}}}
    with pytest.warns(rollick.RollickWarning, match="their policies"):
        run = resume(train(Teams, 1, crossed), 10, TEAMS)
    assert run.resume == "fresh" and run.metrics["reward_mean"] > 3.7


def test_steps_name_their_agent_and_check_accepts_the_env():
    class Noting(rollick.Callback):
        def on_step(self, step):
            steps.append((step.agent, step.observation, step.reward))

    steps = []
    rollick.evaluate(train(HideAndSeek, 0), episodes=1, callbacks=[Noting()])
    assert [step[:2] for step in steps] == [("hider", 0), ("seeker", 0)] and np.prod([step[2] for step in steps]) == -1
    assert rollick.check(InTurn, {"threads": 1}, seconds=0.2).ok


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (HideAndSeek, {"policies.one.agents": "*"}, "cannot play both hider, with"),
        (HideAndSeek, {"policies.one.agents": "seekr"}, "gets no agent.*Did you mean seeker"),
        (HideAndSeek, {"policies": {"one": {"agents": "h*"}, "two": {"agents": "hider"}}}, "fits both"),
        (
            HideAndSeek,
            {"policies": {"hider": {"frozen": "random"}, "seeker": {"frozen": "random"}}},
            "nothing to train",
        ),
        (HideAndSeek, {"policies.hider.frozen": "nowhere"}, "nor a run that opens"),
        (HideAndSeek, {"policies.hider.algo.gama": 1}, "policies.hider.algo.gama. Did you mean gamma"),
        (HideAndSeek, {"policies.hider": {"frozen": "random", "net": {"hidden": []}}}, "takes no algo and no net"),
        (HideAndSeek, {"policies": {"../up": {}}}, "policies"),
        (HideAndSeek, {"turns.order": ["hidr"]}, "Did you mean hider"),
        (HideAndSeek, {"net.central_critic": True}, r"needs the env's state\(\)"),
        (HideAndSeek, {"env.frame_stack": 2}, "needs agents with equal spaces"),
        ("CartPole-v1", {"net.central_critic": True}, "needs an env of several agents"),
        ("CartPole-v1", {"selfplay": True}, "needs two agents"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(env, settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        train(env, 1, settings)
    assert not (tmp_path / "runs").exists()


def test_an_order_of_turns_may_leave_no_trained_policy_out():
    with pytest.raises(rollick.InputError, match=r"turns\.order leaves out hider, which would never learn"):
        train(HideAndSeek, 0, {"turns.order": ["seeker"]})
