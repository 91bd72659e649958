"""The worked examples of docs/guides/new_algorithm.md."""

import ast
import runpy
from pathlib import Path

import numpy as np
import pytest

import rollick
from rollick.networks.torch.autograd import by_autograd
from support.doc_pages import ROOT
from support.run_tools import assert_same_results, resume
from support.value_probes import FiveSteps, LateReward

NATURAL, SOFT_Q = "natural_gradient.py:NaturalGradient", "soft_q.py:SoftQ"
SHORT = {NATURAL: {"algo.rollout": 32}, SOFT_Q: {"algo.minibatch": 16, "net.hidden": [8], "env.count": 100}}


def settings_of(example, iterations):
    return {"algo.name": f"{ROOT}/examples/{example}", "stop.iterations": iterations, "env.count": 8, "threads": 1}


def train(example, env, iterations, settings=None):
    return rollick.train(env, settings_of(example, iterations) | (settings or {}), quiet=True)


@pytest.mark.learning
def test_the_natural_gradient_credits_a_late_reward_to_the_action_that_earned_it():
    run = train(NATURAL, LateReward, 15, {"algo.rollout": 32, "algo.kl": 0.02})
    assert run.history[0]["reward_mean"] < 0.7 < 0.9 < run.metrics["reward_mean"]


@pytest.mark.learning
def test_the_natural_gradient_learns_cartpole():
    assert rollick.evaluate(train(NATURAL, "CartPole-v1", 30), episodes=10).reward_mean > 400


@pytest.mark.learning
def test_soft_q_learns_the_value_of_an_endless_reward_with_its_entropy_bonus():
    settings = {"algo": {"gamma": 0.9, "temperature": 0.5, "tau": 0.1, "lr": 5e-3}, "net.hidden": [16]}
    run = train(SOFT_Q, FiveSteps, 110, settings | {"env.kwargs": {"terminated": False, "truncated": True}})
    assert run.metrics["learn/q_mean"] == pytest.approx((1 + 0.9 * 0.5 * np.log(2)) / (1 - 0.9), abs=0.1)


def test_the_derivative_of_the_soft_q_loss_is_autograds():
    example = runpy.run_path(ROOT / "examples/soft_q.py")
    random = np.random.default_rng(0)
    q_values = random.normal(size=(5, 3))
    given = {"taken": np.eye(3)[random.integers(3, size=5)], "target": random.normal(size=5)}
    expected, _ = by_autograd(example["q_loss"])(q_values, **given)
    np.testing.assert_allclose(example["q_derivative"](q_values, **given), expected)


def changed_soft_q(old, new):
    text = (ROOT / "examples/soft_q.py").read_text()
    assert old in text
    Path("changed.py").write_text(text.replace(old, new))
    return settings_of(SOFT_Q, 2) | SHORT[SOFT_Q] | {"algo.name": "changed.py:SoftQ"}


def test_a_resume_warns_of_what_a_learner_did_not_restore():
    settings = changed_soft_q('self.target.load_weights(state["target"])', "pass")
    run = rollick.train("CartPole-v1", settings, quiet=True)
    with pytest.warns(rollick.RollickWarning, match="SoftQLearner.load_state_dict did not restore 'target'"):
        resume(run, 3)


@pytest.mark.parametrize("kept", ['{"actor": "an optimizer"}', '["an optimizer"]'])
def test_a_learner_may_keep_something_else_under_the_name_updaters(kept):
    text = (ROOT / "examples/natural_gradient.py").read_text()
    Path("own.py").write_text(text.replace("(extend.Learner):\n", f"(extend.Learner):\n    updaters = {kept}\n"))
    assert kept in Path("own.py").read_text()
    settings = settings_of(NATURAL, 1) | SHORT[NATURAL] | {"algo.name": "own.py:NaturalGradient"}
    assert rollick.train("CartPole-v1", settings, quiet=True).metrics["updates"] > 0


@pytest.mark.parametrize("example", SHORT)
@pytest.mark.learning
def test_it_resumes_exactly(example, backend):
    settings = SHORT[example] | ({"net.backend": backend} if example == SOFT_Q else {})
    run = resume(train(example, "CartPole-v1", 2, settings), 4)
    assert run.resume == "exact" and run.metrics["updates"] > 0
    assert_same_results(run, train(example, "CartPole-v1", 4, settings))


@pytest.mark.process
@pytest.mark.slow
def test_soft_q_gets_workers_and_sweeps():
    inline = train(SOFT_Q, "CartPole-v1", 3, SHORT[SOFT_Q])
    assert_same_results(train(SOFT_Q, "CartPole-v1", 3, SHORT[SOFT_Q] | {"workers.count": 2}), inline)
    grid = {"algo.weight_decay": {"grid": [0, 0.1]}}
    sweep = rollick.tune("CartPole-v1", settings_of(SOFT_Q, 3) | SHORT[SOFT_Q] | grid, quiet=True)
    assert [trial.values for trial in sweep.trials] == [{"algo.weight_decay": 0}, {"algo.weight_decay": 0.1}]


@pytest.mark.parametrize("example", SHORT)
def test_it_takes_no_forbidden_action(example):
    policy = rollick.load(train(example, "CartPole-v1", 1))
    actions, _ = policy.predict([[0.0] * 4] * 50, deterministic=False, action_masks=[[0, 1]] * 50)
    assert set(actions) == {1}


@pytest.mark.parametrize("example", SHORT)
def test_it_refuses_other_spaces_and_bad_keys(example):
    with pytest.raises(rollick.InputError, match="needs Discrete actions"):
        train(example, "Pendulum-v1", 1)
    with pytest.raises(rollick.InputError, match=r"algo\.gamma"):
        train(example, "CartPole-v1", 1, {"algo.gamma": 2})


@pytest.mark.parametrize("example", SHORT)
def test_it_is_short_and_uses_only_public_names(example):
    text = (ROOT / "examples" / example.partition(":")[0]).read_text(encoding="utf-8")
    imports = [ast.unparse(node) for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "rollick" in line] == ["from rollick import InputError, extend"]
    assert len(text.splitlines()) < 100
