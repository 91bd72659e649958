"""examples/natural_gradient.py, the worked example of docs/guides/new_algorithm.md."""

import ast

import pytest

import rollick
from support.doc_pages import ROOT
from support.run_tools import assert_same_course, resume
from support.value_probes import LateReward

EXAMPLE = ROOT / "examples/natural_gradient.py"


def train(env, iterations, **algo):
    settings = {"algo": {"name": f"{EXAMPLE}:NaturalGradient", **algo}, "stop.iterations": iterations}
    return rollick.train(env, settings | {"env.count": 8}, quiet=True)


@pytest.mark.learning
def test_it_credits_a_late_reward_to_the_action_that_earned_it():
    run = train(LateReward, 15, rollout=32, kl=0.02)
    assert run.history[0]["reward_mean"] < 0.7 < 0.9 < run.metrics["reward_mean"]


@pytest.mark.learning
def test_it_learns_cartpole():
    assert rollick.evaluate(train("CartPole-v1", 30), episodes=10).reward_mean > 400


def test_it_resumes_exactly():
    run = resume(train("CartPole-v1", 2, rollout=32), 5)
    assert run.resume == "exact"
    assert_same_course(run, train("CartPole-v1", 5, rollout=32))


def test_it_takes_no_forbidden_action():
    policy = rollick.load(train("CartPole-v1", 1, rollout=8))
    actions, _ = policy.predict([[0.0] * 4] * 50, deterministic=False, action_masks=[[0, 1]] * 50)
    assert set(actions) == {1}


def test_it_refuses_other_spaces_and_bad_keys():
    with pytest.raises(rollick.InputError, match="needs Discrete actions"):
        train("Pendulum-v1", 1)
    with pytest.raises(rollick.InputError, match=r"algo\.gamma"):
        train("CartPole-v1", 1, gamma=2)


def test_it_is_short_and_uses_only_public_names():
    text = EXAMPLE.read_text(encoding="utf-8")
    imports = [ast.unparse(node) for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "rollick" in line] == ["from rollick import InputError, extend"]
    assert len(text.splitlines()) < 100
