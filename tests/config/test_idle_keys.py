"""Warnings of keys that have no effect. Any that a test does not expect is an error."""

import pytest

import rollick
from rollick.config import reading
from rollick.config.presets import all_presets
from rollick.config.resolve import plan_new_run
from rollick.config.stored_config import config_text
from rollick.workflows.tune.plan import Plan
from support.config_helpers import TINY, write

ENV = "CartPole-v1"
DQN = {"algo": {"name": "dqn"}}


def idle(settings, source=ENV):
    return [".".join(key) for key in plan_new_run(source, settings, False).idle_keys]


@pytest.mark.parametrize(
    ("key", "value", "beside", "remedy"),
    [
        ("eval.episodes", 5, {}, {"eval.every_steps": 100}),
        ("eval.stochastic", True, {}, {"eval.every_steps": 100}),
        ("env.threads", 2, {}, {"env.backend": "envpool"}),
        ("workers.gpus", 1, {}, {"workers.backend": "ray"}),
        ("net.log_std_init", -1, {"algo": "sac"}, {"algo": "ppo"}),
        ("net.layer_norm", True, {"net.hidden": []}, {"net.critic_hidden": [8]}),
        ("net.layer_norm", True, {"net.module": "own:Net"}, {"algo": "sac"}),
        ("net.residual_blocks", 1, DQN | {"net.module": "own:Net"}, {"net.module": None}),
        ("net.critic_hidden", [8], {"net.module": "own:Net"}, {"policies.a.algo": "td3"}),
        ("net.recurrent_size", 8, {}, {"net.recurrent": "gru"}),
        ("net.recurrent_size", 8, {}, {"policies.a.net.recurrent": "gru"}),
        ("algo.sequence_length", 8, {}, {"net.recurrent": "gru"}),
        ("algo.burn_in", 3, DQN, {"net.recurrent": "gru"}),
        ("algo.replay.beta", 0.5, DQN, {"algo.replay.prioritized": True}),
        ("policies.a.algo.replay.alpha", 1, {"policies.a": DQN}, {"policies.a.algo.replay.prioritized": True}),
        ("algo.rollout", 64, {"policies.a": DQN}, {"policies.a.algo.rollout": 64}),
        ("policies.b.algo.rollout", 64, {"policies.a": DQN}, {"policies.a": {"frozen": "random"}}),
    ],
)
def test_a_key_is_named_until_it_has_an_effect(key, value, beside, remedy):
    assert idle(beside | {key: value}) == [key]
    assert idle(beside | {key: value} | remedy) == []


@pytest.mark.learning
def test_no_preset_and_no_stored_config_causes_a_warning():
    for env, algo, _ in (preset for preset in all_presets() if not preset[0].startswith("rollick/")):
        plan = plan_new_run(env, {"algo": algo} | ({"data": "a.csv"} if algo in ("bc", "iql") else {}), False)
        assert not plan.idle_keys and idle({}, write(config_text(plan.config))) == []


def test_train_resume_and_check_warn_and_name_the_line():
    file = write("env: CartPole-v1\neval: {episodes: 5}")
    with pytest.warns(rollick.RollickWarning, match=r"config\.yml, line 2: eval\.episodes has no effect without"):
        run = rollick.train(file, TINY, quiet=True)
    rollick.resume(run, quiet=True)
    with pytest.warns(rollick.RollickWarning, match=r"eval\.seed has no effect"):
        rollick.resume(run, {"eval.seed": 1}, quiet=True)
    assert any("no effect" in finding.message for finding in rollick.check(file, TINY, seconds=0.1).findings)


def test_a_sweep_warns_once_and_only_of_what_no_point_uses():
    searched = {"env": ENV, "algo.name": "dqn", "algo.replay": {"alpha": 1, "prioritized": {"grid": [False, True]}}}
    Plan(reading.from_mapping(searched), None, None).check()
    settings = {"eval.episodes": 5, "seed": {"grid": [0, 1]}, "tune": {"parallel": 0, "fresh_seeds": 0}}
    with pytest.warns(rollick.RollickWarning) as caught:
        rollick.tune(ENV, TINY | settings | {"tune.pbt.rounds": 3}, quiet=True)
    assert [str(each.message).split()[0] for each in caught] == ["tune.pbt", "eval.episodes"]
