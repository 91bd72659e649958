"""PPO's central critic learns what only the env's state shows, and does no harm where the state shows nothing."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from pettingzoo import ParallelEnv

import rollick
from rollick.algos import ppo
from rollick.algos.local_critic import central_share
from rollick.base.group import ALONE
from support.run_tools import bits, logged


class Lottery(ParallelEnv):
    """Eight steps, of which the last pays 0 or 10. The state holds a random label, and may show the prize."""

    metadata, possible_agents = {}, ["left", "right"]

    def __init__(self, shows_prize=True, label=0):
        self.shows_prize, self.label_size = shows_prize, label

    def observation_space(self, agent):
        return Discrete(9)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        random = np.random.default_rng(seed)
        self.agents, self.steps = self.possible_agents[:], 0
        self.wins, self.label = int(random.integers(2)), random.normal(size=self.label_size)
        return dict.fromkeys(self.agents, 0), {}

    def state(self):
        return np.append(self.label, self.wins * self.shows_prize)

    def step(self, actions):
        self.steps += 1
        is_over, agents = self.steps == 8, self.agents
        self.agents = [] if is_over else agents
        return [dict.fromkeys(agents, each) for each in (self.steps, 10.0 * self.wins * is_over, is_over, False, {})]


class Stock(Lottery):
    """A stock pays at each step, keeps 90% and drifts. Only the state shows it. Action 1 adds 1 to it, and costs 3.

    With a discount of 0.9, one unit is worth 1 / (1 - 0.81), so the action earns 4.7. With a lambda of 0.5, a critic
    that ignores the state credits it with only 0.76.
    """

    possible_agents = ("left",)

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(seed)
        self.agents, self.stock, self.steps_left = ["left"], self.random.normal(5, 3), self.random.integers(50, 100)
        return {"left": 0}, {}

    def state(self):
        return np.array([self.stock])

    def step(self, actions):
        reward = self.stock - 3.0 * actions["left"]
        self.stock = 0.9 * self.stock + actions["left"] + self.random.normal()
        self.steps_left -= 1
        self.agents = self.agents if self.steps_left else []
        return [{"left": each} for each in (0, reward, False, not self.agents, {})]


def train(iterations, settings=None, env=Lottery):
    config = {"env.count": 8, "net.hidden": [16], "net.central_critic": True, "threads": 1}
    config |= {"algo.rollout": 36, "algo.epochs": 8, "algo.minibatch": 128, "algo.lr": 1e-2, "algo.gamma": 0.9}
    return rollick.train(env, config | {"stop.iterations": iterations} | (settings or {}), quiet=True)


def late_mean(run, name):
    return np.mean([line[f"learn/{name}"] for line in logged(run)[-6:]])


@pytest.mark.parametrize(("central_scale", "share"), [(1, 1), (2, 0.5), (4, 0.25), (0.5, 1), (-1, 0)])
def test_the_share_is_the_one_that_makes_the_mix_the_true_value(central_scale, share):
    random = np.random.default_rng(0)
    state = np.cumprod(random.choice([1, -1], 200_000, p=[0.9, 0.1]))  # it is also the reward
    local, central = np.full(len(state), 3.0), central_scale * state / (1 - 0.9 * 0.8)
    errors = [state[:-1] + 0.9 * values[1:] - values[:-1] for values in (local, central)]
    assert central_share((central - local)[:-1], *errors, ALONE) == pytest.approx(share, abs=0.02)
    assert central_share(0 * errors[0], errors[0], errors[0], ALONE) == 1


@pytest.mark.learning
def test_it_learns_a_value_that_shows_only_in_the_state():
    run = train(14)
    policy = rollick.load(run)
    inputs = policy.spaces.blank_inputs(4)
    inputs.observation[np.arange(4), [0, 0, 7, 7]] = 1
    inputs.observation[:, -1] = [0, 1, 0, 1]
    values = policy.estimate_values(inputs, np.ones(4, bool), np.zeros((4, 0), np.float32))
    assert values == pytest.approx([0, 10 * 0.9**7, 0, 10], abs=0.3)
    assert late_mean(run, "central_share") > 0.9 and late_mean(run, "explained_variance") > 0.95


@pytest.mark.learning
def test_an_action_gets_the_credit_for_a_change_that_shows_only_in_the_state():
    policy = rollick.load(train(40, {"algo.gae_lambda": 0.5, "algo.epochs": 4}, Stock))
    inputs = policy.spaces.blank_inputs(2)
    inputs.observation[:, 0] = 1
    inputs.observation[:, -1] = [8, 11]
    low, high = policy.estimate_values(inputs, np.ones(2, bool), np.zeros((2, 0), np.float32))
    assert policy.predict(0)[0] == 1 and (high - low) / 3 == pytest.approx(1 / (1 - 0.81), rel=0.2)


@pytest.mark.learning
def test_a_state_that_only_tells_episodes_apart_does_no_harm(monkeypatch):
    settings = {"env.kwargs": {"shows_prize": False, "label": 30}}
    mixed, local = (train(10, settings | {"net.central_critic": central}) for central in (True, False))
    monkeypatch.setattr(ppo, "LocalCritic", lambda *_: None)
    mixed, local, central = (late_mean(run, "explained_variance") for run in (mixed, local, train(10, settings)))
    assert mixed > local - 0.03 and central < local - 0.2


@pytest.mark.learning
def test_a_run_resumes_exactly_with_its_local_critic(backend):
    settings = {"net.backend": backend, "algo.epochs": 1, "env.count": 2, "env.kwargs.label": 3}
    resumed = rollick.resume(train(2, settings), {"stop.iterations": 4}, quiet=True)
    assert bits(rollick.load(resumed)) == bits(rollick.load(train(4, settings)))


@pytest.mark.process
@pytest.mark.slow
def test_two_learners_resume_exactly_with_their_local_critics():
    settings = {"learners.count": 2, "algo.epochs": 1, "env.count": 2, "algo.minibatch": 32}
    half, whole = (train(iterations, settings, f"{__file__}:Stock") for iterations in (5, 7))
    resumed = rollick.resume(half, {"stop.iterations": 7}, quiet=True)
    assert bits(rollick.load(resumed)) == bits(rollick.load(whole))


@pytest.mark.learning
def test_a_run_that_was_stored_without_a_local_critic_goes_on_without(monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(ppo, "LocalCritic", lambda *_: None)
        stored, unbroken = (train(iterations, {"env.count": 2}) for iterations in (2, 4))
    resumed = rollick.resume(stored, {"stop.iterations": 4}, quiet=True)
    assert bits(rollick.load(resumed)) == bits(rollick.load(unbroken)) and "learn/central_share" not in resumed.metrics


@pytest.mark.learning
def test_it_goes_with_memory_and_a_novelty_bonus():
    run = train(2, {"env.count": 2, "net.recurrent": "gru", "net.recurrent_size": 4, "algo.rnd": True})
    assert 0 <= run.metrics["learn/central_share"] <= 1
