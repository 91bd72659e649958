"""Learning that needs each kind of network, with a control that lacks it."""

import numpy as np
import pytest

import rollick
from rollick.networks.torch.setup import torch
from support.network_envs import BrightSide, Dials, Lock, ManyActions, Recall, Secret

pytestmark = pytest.mark.learning

MODULES = "support.network_modules"


def train(env, iterations, net, more=None, **algo):
    settings = {"env.count": 16, "net": {"hidden": [32]} | net, "stop.iterations": iterations, "threads": 1}
    settings["algo"] = {"rollout": 20, "epochs": 4, "minibatch": 128, "lr": 5e-3} | algo
    return rollick.train(env, settings | (more or {}), quiet=True)


def score(run, **options):
    return rollick.evaluate(run, episodes=200, **options).reward_mean


@pytest.mark.parametrize(("recurrent", "shared"), [("lstm", True), ("gru", False)])
@pytest.mark.slow
def test_dict_observations_a_mask_and_a_memory_learn_together(recurrent, shared):
    run = train(Recall, 40, {"recurrent": recurrent, "recurrent_size": 24, "shared": shared}, sequence_length=7)
    assert run.backend == "compiled" and score(run) == 1
    policy, env, state = rollick.load(run), Recall(), None
    for seed in range(10):  # the state is carried over from one episode to the next, and must be forgotten
        observation, _ = env.reset(seed=seed)
        for step in range(4):
            assert policy.value(observation, state, step == 0) == pytest.approx(1, abs=0.2)
            action, state = policy.predict(observation, state, step == 0)
            observation, reward, *_ = env.step(action)
        assert reward == 1


def test_without_a_memory_the_cue_is_lost():
    run = train(Recall, 40, {})
    assert run.backend == "compiled" and score(run) < 0.65


@pytest.mark.parametrize(
    ("shape", "net"),
    [
        ((16, 16, 3), {"precision": "float32"}),
        ((4, 36, 36), {"precision": "bf16", "shared": True, "encoder": {"id": "nature", "hidden": [32]}}),
        ((16, 16), {"encoder": "impala", "shared": True, "precision": "float32"}),
        ((2, 16, 16, 1), {"encoder": {"conv": [{"channels": 4, "stride": 3}], "hidden": []}, "shared_encoder": False}),
        ((16, 16), {"encoder": f"{MODULES}:Features"}),
        ((16, 16), {"module": f"{MODULES}:Whole"}),
    ],
)
@pytest.mark.slow
def test_pictures_are_learned_from(shape, net):
    run = train(BrightSide, 8, net, {"env.kwargs.shape": shape}, lr=1e-3)
    assert score(run) > 0.98 and run.history[0]["reward_mean"] < 0.65


def test_the_critic_sees_a_key_that_the_actor_does_not(backend):
    run = train(Secret, 20, {"critic_only": ["secret"], "backend": backend})
    policy, shown = rollick.load(run), np.ones(1, np.float32)
    assert policy.value({"open": shown, "secret": 1}) - policy.value({"open": shown, "secret": 0}) > 8
    assert len({int(policy.predict({"open": shown, **more})[0]) for more in ({}, {"secret": 0}, {"secret": 1})}) == 1
    with pytest.raises(rollick.InputError, match="secret"):
        policy.value({"open": shown})
    seeing = rollick.load(train(Secret, 20, {"backend": backend}))
    assert [seeing.predict({"open": shown, "secret": secret})[0] for secret in (0, 1)] == [0, 1]


def test_every_part_of_a_mixed_action_finds_its_optimum():
    assert score(train(Dials, 40, {})) > 4.7


def test_a_few_of_8000_actions_are_allowed(backend):
    run = train(ManyActions, 8, {"backend": backend, "hidden": [8]}, entropy_coef=0.01, lr=0.02)
    assert run.history[0]["learn/entropy"] == pytest.approx(np.log(3), abs=0.15)
    assert all(np.isfinite(value) for metrics in run.history for value in metrics.values())
    assert score(run) == 1 and score(run, stochastic=True) > 0.8
    policy = rollick.load(run)
    assert policy.predict(0, action_masks=np.arange(8000) == 123, deterministic=False)[0] == 123
    with pytest.raises(rollick.InputError, match="all false"):
        policy.predict([0, 1], action_masks=[np.ones(8000), np.zeros(8000)])
    with pytest.warns(rollick.RollickWarning, match="trained with action masks"):
        policy.predict(0)


def test_the_novelty_bonus_opens_a_lock_that_guessing_does_not():
    options = {"rollout": 64, "minibatch": 256, "lr": 1e-3, "entropy_coef": 0.01}
    small = {"hidden": [32]}
    rnd = {"episodic": True, "target": small, "predictor": small, "outputs": 16}
    assert train(Lock, 60, {}, rnd=rnd, **options).metrics["reward_mean"] > 0.8
    assert train(Lock, 60, {}, **options).metrics["reward_max"] == 0


@pytest.mark.parametrize(
    ("env", "net", "algo"),
    [
        (Recall, {"recurrent": "lstm", "recurrent_size": 8}, {"sequence_length": 3}),
        (Recall, {"recurrent": "gru", "encoders": {"cue": f"{MODULES}:Features"}}, {"rnd": True}),
        (BrightSide, {"precision": "bf16"}, {"rnd": True}),
        (Dials, {}, {"rnd": True}),
    ],
)
@pytest.mark.slow
def test_a_resumed_run_ends_with_the_same_bits(env, net, algo):
    unbroken = train(env, 4, net, rollout=11, **algo)
    resumed = rollick.resume(train(env, 2, net, rollout=11, **algo), {"stop.iterations": 4}, quiet=True)
    assert resumed.resume == "replayed" and resumed.metrics["learn/kl"] == unbroken.metrics["learn/kl"]
    np.testing.assert_equal(rollick.load(resumed).weights(), rollick.load(unbroken).weights())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    ("env", "net", "algo"),
    [
        (Recall, {"recurrent": "lstm", "recurrent_size": 24}, {}),
        (BrightSide, {}, {"rnd": True, "lr": 1e-3}),
        (Dials, {}, {}),
    ],
)
def test_a_gpu_learns_and_the_cpu_goes_on_from_its_checkpoint(env, net, algo):
    """At this rate an LSTM of the default size failed on one seed of three."""
    run = train(env, 40, net, {"device": "cuda"}, **algo)
    assert run.backend == "torch" and score(run) > 0.95
    assert score(rollick.resume(run, {"device": "cpu", "stop.iterations": 41}, quiet=True)) > 0.95


@pytest.mark.parametrize("rnd", [False, True])
def test_a_run_starts_from_a_policy_with_the_other_number_of_value_heads(rnd):
    source = train(Dials, 2, {}, rnd=not rnd)
    follower = train(Dials, 1, {}, {"init_from": str(source.path)}, rnd=rnd, lr=0)
    assert rollick.load(follower).value([0, 1]) == pytest.approx(rollick.load(source).value([0, 1]), rel=1e-5)
