"""A stored policy, used from Python."""

import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import rollick
from support.run_envs import Paying, Walk
from support.run_tools import TINY, bits, train


def test_a_loaded_policy_takes_the_actions_that_the_env_got_in_training(backend):
    seen, taken = [], []

    class Watched(Walk):
        def step(self, action):
            seen.append(self.observe())
            taken.append(action)
            return super().step(action)

    settings = {"env.kwargs.continuous": True, "net.backend": backend}
    with rollick.Trainer(Watched, TINY | settings) as trainer:
        for _ in range(5):
            trainer.step()
        trainer.policy.load_weights(trainer.policy.weights() | {"log_std": np.full(2, -15, np.float32)})
        policy, values = rollick.load(trainer.save()), trainer.policy.value(np.array(seen))
        np.testing.assert_allclose(policy.value(np.array(seen)), values, rtol=1e-4, atol=1e-4)
        del seen[:], taken[:]
        trainer.step()
    np.testing.assert_allclose(policy.predict(np.array(seen))[0], taken, atol=1e-4)

    policy.load_weights(policy.weights() | {"observation_normaliser.count": np.zeros(1, np.int64)})
    assert not np.allclose(policy.predict(np.array(seen))[0], taken, atol=1e-2)


@pytest.mark.parametrize("continuous", [False, True])
def test_one_observation_or_a_batch_gives_actions_in_the_space(continuous):
    policy, space = rollick.load(train(2, {"env.kwargs.continuous": continuous}, Walk)), Walk(continuous).action_space
    observations = np.random.default_rng(0).normal(100, 10, (20, 2))
    actions, state = policy.predict(observations)
    assert state is None and actions.shape == (20, *space.shape)
    for observation, action, value in zip(observations, actions, policy.value(observations), strict=True):
        single, _ = policy.predict(observation.tolist())
        assert space.contains(single) and np.array_equal(single, action)
        assert policy.value(observation) == value


def test_using_a_policy_leaves_it_as_it_is():
    policy = rollick.load(train(2))
    before = bits(policy)
    np.random.seed(0)
    assert set(policy.predict(np.zeros((100, 4)), deterministic=False)[0]) == {0, 1}
    assert len(set(policy.predict(np.zeros((100, 4)))[0])) == 1
    policy.value(np.ones(4))
    rollick.evaluate(policy, episodes=3)
    assert bits(policy) == before


@pytest.mark.parametrize("normalised", [True, False])
@pytest.mark.learning
def test_values_are_in_the_units_of_the_shaped_reward(normalised):
    settings = {"env.kwargs": {"pay": 4.0, "length": 2}, "algo.reward.scale": 0.5, "algo.gamma": 0.5}
    run = train(100, settings | {"algo.normalize_values": normalised, "algo.lr": 0.01}, Paying)
    assert rollick.load(run).value([[0.0], [1.0]]) == pytest.approx([3.0, 2.0], abs=0.1)


@pytest.mark.parametrize(
    "observation", [np.zeros(3), np.zeros((2, 2, 4)), [0, 0, 0, np.nan], "text", (np.zeros(4), {})]
)
def test_an_observation_that_does_not_fit_is_refused(observation):
    with pytest.raises(rollick.InputError, match="observation"):
        rollick.load(train(0)).predict(observation)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.learning
def test_stable_baselines3_evaluates_the_policy(name):
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import DummyVecEnv

    policy, envs = rollick.load(train(2, env=name)), DummyVecEnv([lambda: gymnasium.make(name)] * 2)
    envs.seed(7)
    returns, _ = evaluate_policy(policy, envs, n_eval_episodes=2, return_episode_rewards=True, warn=False)

    def play(seed):
        env, total, ended = gymnasium.make(name), 0.0, False
        observation, _ = env.reset(seed=seed)
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy.predict(observation)[0])
            total, ended = total + reward, terminated or truncated
        return total

    assert sorted(returns) == pytest.approx(sorted([play(7), play(8)]), rel=1e-5)


@pytest.mark.process
def test_loading_needs_neither_torch_nor_the_runs_code():
    run = train(1, {"net.backend": "torch", "callbacks": ["support.run_plugins:Counting"]}, Walk)
    script = "import rollick, sys; rollick.load(sys.argv[1]).predict([0, 0]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script, run], capture_output=True, text=True, check=True).stdout
    assert {"torch", "support", "rollick"} & set(modules.split()) == {"rollick"}
