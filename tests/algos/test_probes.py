"""Learning on envs whose values and best actions are known."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rollick
from support.learners import network_results

ONE = np.ones(1, np.float32)


class Probe(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.cue = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def observe(self):
        return ONE

    def step(self, action):
        self.steps += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def info(self):
        return {}


class FiveSteps(Probe):
    def __init__(self, terminated, truncated, duration=1):
        self.ending, self.duration = (terminated, truncated), duration

    def outcome(self, action):
        return 1.0, *(self.ending if self.steps == 5 else (False, False))

    def info(self):
        return {"duration": self.duration}


class LateReward(Probe):
    """The first action must match a cue. The reward for it comes two steps later."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, offset=0.0, pay=1.0, unit=1.0):
        self.offset, self.pay, self.unit = offset, pay, unit

    def observe(self):
        return np.array([self.cue if self.steps == 0 else 0, self.steps], np.float32) * self.unit + self.offset

    def outcome(self, action):
        if self.steps == 1:
            self.right = action == self.cue
        return self.pay * float(self.right and self.steps == 3), self.steps == 3, False


class Aim(Probe):
    """The best action is 12 or 18, by the cue, within bounds that lie far from zero."""

    action_space = Box(10.0, 20.0, (1,))

    def observe(self):
        return ONE * self.cue

    def outcome(self, action):
        return -float((action[0] - 12 - 6 * self.cue) ** 2), True, False


class MoreIsBetter(Probe):
    action_space = Box(-1.0, 1.0, (1,))

    def outcome(self, action):
        return float(action[0]), True, False


class OneGoodArm(Probe):
    def outcome(self, action):
        return float(action), True, False


def trained(backend, env, iterations=40, kwargs=None, net=None, **algo):
    falling = {"schedule": "linear", "start": 5e-3, "end": 2e-4, "steps": 150 * iterations}
    settings = {
        "env": {"count": 8, "kwargs": kwargs or {}},
        "algo": {"rollout": 36, "epochs": 4, "minibatch": 128, "gamma": 0.9, "lr": falling} | algo,
        "net": {"hidden": [16], "backend": backend} | (net or {}),
        "stop.iterations": iterations,
        "threads": 1,
    }
    run = rollick.train(env, settings, quiet=True)
    return rollick.load(run.path), run


@pytest.mark.parametrize("normalize", [True, False])
def test_a_time_limit_does_not_end_the_value_but_termination_does(backend, normalize):
    def value(terminated, truncated):
        kwargs = {"terminated": terminated, "truncated": truncated}
        options = {"normalize_values": normalize, "normalize_observations": False}
        return trained(backend, FiveSteps, 60, kwargs, lr=0.02, **options)[0].value(ONE)

    assert value(False, True) == pytest.approx(10, abs=0.1)
    # One observation stands for all five steps, whose returns average 2.6.
    assert value(True, False) == value(True, True) == pytest.approx(2.6, abs=0.2)


@pytest.mark.parametrize(
    ("duration", "shaping", "expected"),
    [(2, {}, 1 / 0.19), (1, {"shift": 1.0, "scale": -3.0}, -60), (1, {"scale": 5.0, "clip": 2.0}, 20)],
)
def test_values_count_durations_and_shaped_rewards_while_scores_stay_raw(backend, duration, shaping, expected):
    kwargs = {"terminated": False, "truncated": True, "duration": duration}
    policy, run = trained(backend, FiveSteps, 60, kwargs, reward=shaping, lr=0.02)
    assert policy.value(ONE) == pytest.approx(expected, rel=0.02)
    assert run.metrics["reward_mean"] == 5


@pytest.mark.parametrize("shared", [False, True])
def test_a_late_reward_is_credited_to_the_action_that_earned_it(backend, shared):
    policy, run = trained(backend, LateReward, net={"shared": shared})
    assert policy.predict([[0, 0], [1, 0]])[0].tolist() == [0, 1]
    assert run.metrics["reward_mean"] > 0.95
    assert policy.value([[0, 0], [0, 1], [0, 2]]) == pytest.approx([0.81, 0.9, 1.0], abs=0.06)


def test_with_no_discounted_future_the_late_reward_teaches_nothing(backend):
    assert trained(backend, LateReward, gamma=0.0, normalize_advantages=False)[1].metrics["reward_mean"] < 0.7


def test_normalising_learns_from_observations_and_rewards_that_are_huge(backend):
    kwargs = {"offset": 1800.0, "pay": 1e6}
    policy, run = trained(backend, LateReward, kwargs=kwargs)
    assert run.metrics["reward_mean"] > 0.95e6
    assert policy.value([1800, 1802]) == pytest.approx(1e6, rel=0.06)
    raw = trained(backend, LateReward, kwargs=kwargs, normalize_observations=False, normalize_values=False)[1]
    assert raw.metrics["reward_mean"] < 0.7e6


def test_normalising_learns_from_tiny_observations_and_rewards_too(backend):
    policy, run = trained(backend, LateReward, kwargs={"unit": 1e-6, "pay": 1e-6})
    assert run.metrics["reward_mean"] > 0.95e-6
    assert policy.value([0, 2e-6]) == pytest.approx(1e-6, rel=0.06)


def test_box_actions_find_their_optimum_within_the_bounds(backend):
    policy, _ = trained(backend, Aim, 60)
    assert policy.predict([[0], [1]])[0].ravel() == pytest.approx([12, 18], abs=0.25)


def test_the_bounds_loss_keeps_the_mean_near_the_bound(backend):
    def mean(bounds_coef):
        policy, _ = trained(backend, MoreIsBetter, bounds_coef=bounds_coef, normalize_observations=False)
        return float(network_results(policy, ONE[None])[0][0, 0])

    assert 1.0 < mean(10.0) < 1.2 < mean(0.0)


def test_the_entropy_bonus_settles_where_theory_says(backend):
    # The optimum of reward + c * entropy is the softmax of reward / c.
    policy, _ = trained(backend, OneGoodArm, entropy_coef=1.0, normalize_advantages=False, normalize_observations=False)
    logits = network_results(policy, ONE[None])[0][0]
    assert logits[1] - logits[0] == pytest.approx(1.0, abs=0.1)
