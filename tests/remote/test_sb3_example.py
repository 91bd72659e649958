"""examples/sb3_learner.py, as a process of its own."""

import ast
from pathlib import Path

import pytest

import rollick
from rollick.runs import trees
from support.remote_runs import PPO, learned, train
from support.remote_servers import SB3, ask, refusal_in, server_process
from support.run_tools import bits, resume


@pytest.fixture(scope="module")
def sb3():
    with server_process(SB3) as process:
        yield process.url


def test_it_does_not_import_rollick():
    nodes = ast.walk(ast.parse(Path(SB3[1]).read_text(encoding="utf-8")))
    assert not any("rollick" in ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))


def test_it_learns_cartpole(sb3):
    run = rollick.train("CartPole-v1", {"learner.url": sb3, "stop.steps": 20_000, "threads": 1}, quiet=True)
    assert rollick.evaluate(run, episodes=100).reward_mean >= 475
    assert "learn/approx_kl" in run.metrics and run.metrics["updates"] > 0


def test_its_policy_is_the_one_that_acted(sb3):
    """With one step for each batch, the loss is measured before any weight has moved."""
    once = {"algo.epochs": 1, "algo.minibatch": 1000}
    for env in ("CartPole-v1", "Pendulum-v1"):
        assert all(line["learn/approx_kl"] < 1e-7 for line in train(PPO | once | {"env": env}, 3, sb3).history)


def test_a_resume_gets_its_optimiser_back(sb3):
    run, unbroken = resume(train(PPO, 2, sb3), 4), train(PPO, 4, sb3)
    assert learned(run) == learned(unbroken)
    assert trees.unpack(learned(run)["learner.safetensors"])["server_optimiser"]["format"] == "sb3-ppo-adam-1"


def test_a_run_can_change_between_it_and_rollicks_learner(sb3, threaded):
    with pytest.warns(rollick.RollickWarning, match="now takes sb3-ppo-adam-1"):
        run = resume(train(PPO, 1), 2, {"learner.url": sb3})
    with pytest.warns(rollick.RollickWarning, match="now takes rollick-1"):
        remote = resume(run, 3, {"learner.url": threaded})
    weights = bits(remote)
    with pytest.warns(rollick.RollickWarning, match="now takes rollick-1"):
        here = resume(f"{run.path}@{run.metrics['steps']}", 3, {"learner.url": None})
    assert bits(here) == weights


def test_it_refuses_what_it_cannot_do_before_training(sb3):
    assert refusal_in(ask(sb3, "GET", "/v1", token="wrong")) == (401, "unauthorized")
    with pytest.raises(rollick.InputError, match=r"does not take net\.shared=True"):
        train(PPO | {"net.shared": True}, 1, sb3)
    assert not Path("runs").exists()
