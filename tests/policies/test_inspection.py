"""action_probabilities, log_prob and q_values, against what the policy really does."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces as gym

import rollick

DRAWS = 20_000
OBSERVATION = np.float32([130.0, 90.0])
MASK = np.array([1, 0, 1, 1, 1], bool)
WIDE = gym.Box(-1.0, 7.0, (1,))
CHOICES = gym.MultiDiscrete([3, 2], start=[-1, 4])


class Bandit(gymnasium.Env):
    """One step, which pays the sum of the action. Its observations need normalising."""

    observation_space = gym.Box(0, 200, (2,))

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.uniform(50, 150, 2).astype(np.float32), {}

    def step(self, action):
        return OBSERVATION, float(np.sum(action)), True, False, {}


def trained(actions, algo, **keys):
    keys = {"algo": algo, "threads": 1, "net.hidden": [16], "stop.iterations": 1, **keys}
    if algo != "ppo":
        keys = {"algo.warmup": 10, "algo.minibatch": 32} | keys
    return rollick.load(rollick.train(lambda: Bandit(actions), keys, quiet=True))


def drawn(policy, **options):
    np.random.seed(0)
    masks = {name: np.tile(mask, (DRAWS, 1)) for name, mask in options.items()}
    return policy.predict(np.tile(OBSERVATION, (DRAWS, 1)), deterministic=False, **masks)[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "keys"),
    [
        ("ppo", {"net.actor_gain": 2}),
        ("ppo", {"net.actor_gain": 2, "net.recurrent": "gru", "net.recurrent_size": 8}),
        ("dqn", {"algo.epsilon": 0.4, "algo.dueling": True, "algo.quantiles": 3}),
    ],
)
def test_probabilities_are_how_often_actions_are_drawn(algo, keys):
    policy = trained(CHOICES, algo, **keys)
    actions = drawn(policy, action_masks=MASK)
    shares = [np.mean(actions[:, element] == choice) for element, choice in [(0, -1), (0, 0), (0, 1), (1, 4), (1, 5)]]
    assert policy.action_probabilities(OBSERVATION, action_masks=MASK) == pytest.approx(shares, abs=0.015)
    distinct, counts = np.unique(actions, axis=0, return_counts=True)
    observations, masks = np.tile(OBSERVATION, (len(counts), 1)), np.tile(MASK, (len(counts), 1))
    assert np.exp(policy.log_prob(observations, distinct, action_masks=masks)) == pytest.approx(
        counts / DRAWS, abs=0.015
    )
    assert policy.log_prob(OBSERVATION, [0, 4], action_masks=MASK) == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "keys"), [("ppo", {"net.log_std_init": -1.5}), ("sac", {})])
def test_a_density_is_in_the_envs_own_units(algo, keys):
    policy = trained(WIDE, algo, **keys)
    edges = np.linspace(0, 6, 13)
    counts, _ = np.histogram(drawn(policy), edges)
    middles = np.float32(edges[:-1] + 0.25)[:, None]
    densities = np.exp(policy.log_prob(np.tile(OBSERVATION, (12, 1)), middles))
    assert 0.5 * densities == pytest.approx(counts / DRAWS, abs=0.012)
    assert (policy.log_prob(OBSERVATION, [8.0]) == -np.inf) == (algo == "sac")


@pytest.mark.learning
def test_q_values_are_the_returns_of_each_choice():
    policy = trained(gym.Discrete(3, start=100), "dqn", **{"stop.iterations": 60, "algo.lr": 1e-2, "algo.epsilon": 1})
    assert policy.q_values(OBSERVATION) == pytest.approx([100, 101, 102], abs=0.5)
    assert policy.q_values(OBSERVATION, 101) == policy.q_values(OBSERVATION)[1]
    masked = policy.q_values([OBSERVATION], action_masks=[[1, 1, 0]])
    assert masked.shape == (1, 3) and masked[0, 2] == -np.inf


@pytest.mark.learning
@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_q_values_take_box_actions_in_the_envs_own_units(algo):
    policy = trained(WIDE, algo, **{"stop.iterations": 40, "algo.warmup": 300, "algo.lr": 1e-2})
    assert policy.q_values([OBSERVATION] * 2, [[1.0], [5.0]]) == pytest.approx([1, 5], abs=0.4)
    assert policy.q_values(OBSERVATION) == pytest.approx(
        policy.q_values(OBSERVATION, policy.predict(OBSERVATION)[0]), abs=1e-4
    )


@pytest.mark.slow
def test_what_a_policy_cannot_tell_is_refused_and_its_internals_do_not_show():
    ppo, td3 = trained(CHOICES, "ppo"), trained(WIDE, "td3")
    for call, message in [
        (lambda: ppo.q_values(OBSERVATION), "no Q-function"),
        (lambda: ppo.log_prob(OBSERVATION, [2, 4]), "outside"),
        (lambda: ppo.log_prob([OBSERVATION] * 2, [0, 4]), "no batch of 2 actions"),
        (lambda: td3.log_prob(OBSERVATION, [1.0]), "no distribution"),
        (lambda: td3.action_probabilities(OBSERVATION), "Use log_prob"),
    ]:
        with pytest.raises(rollick.InputError, match=message):
            call()
    assert {"predict", "q_values"} <= set(dir(ppo)) and not {"act", "probabilities", "step"} & set(dir(ppo))
