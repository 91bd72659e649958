import runpy

import pytest

import rollick
from rollick.config.presets import ANY_ENV, PRESETS
from support.command import TESTS

pytestmark = pytest.mark.learning
TARGETS = {
    ("Acrobot-v1", "ppo"): -90,
    ("CartPole-v1", "ppo"): 475,
    ("MountainCar-v0", "ppo"): -110,
    ("MountainCarContinuous-v0", "ppo"): 85,
    ("Pendulum-v1", "ppo"): -200,
    ("CartPole-v1", "dqn"): 475,
    ("Pendulum-v1", "sac"): -180,
    ("Pendulum-v1", "td3"): -200,
}


@pytest.mark.parametrize(("env", "algo"), TARGETS)
@pytest.mark.slow
def test_a_preset_reaches_its_target_on_gymnasiums_own_env(env, algo):
    run = rollick.train(env, {"algo": algo, "seed": 0, "threads": 1}, quiet=True)
    assert rollick.evaluate(run, {"env.backend": "gymnasium"}, episodes=100).reward_mean >= TARGETS[env, algo]


@pytest.mark.slow
def test_self_play_finds_a_tic_tac_toe_that_loses_no_line():
    settings = {"selfplay": True, "stop.steps": 1_000_000, "threads": 1}
    policy = rollick.load(rollick.train("pettingzoo.classic.tictactoe_v3:env", settings, quiet=True))
    endings = runpy.run_path(TESTS.parent / "benchmarks/tic_tac_toe.py")["every_line"](policy)
    assert all(own["won"] > 50 and own["drawn"] and not own["lost"] for own in endings)


@pytest.mark.parametrize(("env", "algo"), [key for key in PRESETS if key[0] != ANY_ENV and key[1] not in ("bc", "iql")])
def test_every_preset_starts(env, algo):
    small = (
        {"algo.warmup": 0, "algo.replay.size": 100, "algo.updates_per_step": 0.25}
        if algo not in ("ppo", "impala")
        else {}
    )
    settings = {"algo": algo, "env.count": 2, "algo.rollout": 4, "algo.minibatch": 8, "workers.count": 0, **small}
    example = {"MiniGrid-*": "MiniGrid-Empty-5x5-v0", "ALE/*": "ALE/Pong-v5"}
    with rollick.Trainer(example.get(env, env), settings) as trainer:
        assert trainer.folder.record["preset"] == env and trainer.step()["updates"] > 0


@pytest.mark.slow
def test_the_defaults_learn_a_simulated_robot_that_has_no_preset():
    run = rollick.train("InvertedPendulum-v5", {"stop.steps": 60_000, "threads": 1}, quiet=True)
    assert run.history[0]["reward_mean"] < 20 and rollick.evaluate(run, episodes=4).reward_mean > 900


@pytest.mark.slow
def test_the_defaults_learn_an_env_that_has_no_preset(backend):
    settings = {"env.kwargs.is_slippery": False, "net.backend": backend, "threads": 1}
    untrained, trained = (
        rollick.train("FrozenLake-v1", settings | {"stop.steps": steps}, quiet=True) for steps in (0, 30_000)
    )
    assert rollick.evaluate(untrained.path, stochastic=True, episodes=100).reward_mean < 0.2
    assert rollick.evaluate(trained.path).reward_mean == 1
