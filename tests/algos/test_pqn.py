"""PQN's targets and gradients against naive versions, and its learning on envs whose answers are known."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import rollick
from rollick.algos.learner import Setup
from rollick.algos.pqn import PQN, PQNConfig
from rollick.data.spaces import Spaces
from rollick.networks.config import NetConfig
from support.agent_envs import Signal
from support.command import TESTS
from support.learners import assert_close, played_segment, scramble
from support.network_envs import ManyActions
from support.run_tools import bits
from support.value_probes import ONE, FiveSteps, LateReward, Probe

SPACES = Spaces(Box(-np.inf, np.inf, (3,)), MultiDiscrete([3, 2]))
ELEMENTS = range(3), range(3, 5)
CUES = np.array([[0, 0], [1, 0]])


def learner_and_segment(backend, **algo):
    """The segment has masks, durations, both kinds of ending, a final observation that allows nothing, and padding."""
    config = PQNConfig(rollout=12, gamma=0.8, epsilon=0.5, normalize_observations=False, **algo)
    net = NetConfig(hidden=[7], layer_norm=True, backend=backend)
    learner = PQN().make_learner(Setup(config, net, SPACES, columns=3, seed=0, threads=1))
    scramble(learner, 0)
    learner.policy.reward_statistics.unit[0] = 3.0
    segment = played_segment(learner, 3, seed=1, ending=0.2, masked=True)
    segment.rows.duration[::3] = 2.5
    segment.rows.mask[:, 0][segment.rows.last[:, 0]] = False
    segment.length[2] = 9
    return learner, segment


def q_values(policy, segment):
    return policy.network.infer(segment.rows.inputs()).reshape(13, 3, 5) * policy.reward_statistics.unit[0]


def naive_target(segment, q, row, column, q_lambda):
    """The mean of the n-step returns, weighted by lambda."""
    rows = segment.rows
    target, rewards, discount, weight = 0.0, 0.0, 1.0, 1.0
    for end in itertools.count(row + 1):
        rewards += discount * rows.reward[end, column]
        discount *= 0.8 ** rows.duration[end, column] * (not rows.terminal[end, column])
        allowed = [[choice for choice in element if rows.mask[end, column, choice]] or element for element in ELEMENTS]
        best = max(q[end, column, list(action)].mean() for action in itertools.product(*allowed))
        if rows.last[end, column] or end == segment.length[column] - 1:
            return target + weight * (rewards + discount * best)
        target += weight * (1 - q_lambda) * (rewards + discount * best)
        weight *= q_lambda


@pytest.mark.parametrize("q_lambda", [0.0, 0.65, 1.0])
def test_the_loss_is_that_of_the_naive_lambda_returns_and_a_new_unit_keeps_the_values(q_lambda):
    learner, segment = learner_and_segment("compiled", q_lambda=q_lambda, lr=1e-12, epochs=1, minibatch=1000)
    q = q_values(learner.policy, segment)
    acted = np.argwhere(segment.acted())
    choices = segment.rows.action.astype(int) + np.array([0, 3])
    taken = np.array([q[row, column, choices[row, column]] for row, column in acted])
    targets = np.array([naive_target(segment, q, row, column, q_lambda) for row, column in acted])
    metrics = learner.update(segment, 0).metrics
    unit = learner.policy.reward_statistics.unit[0]
    assert unit**2 == pytest.approx(0.9 * 3**2 + 0.1 * np.mean(targets**2), rel=1e-5)
    assert metrics["td_loss"] == pytest.approx(np.mean(((taken.mean(1) - targets) / unit) ** 2) / 2, rel=1e-4)
    assert metrics["q_mean"] == pytest.approx(taken.mean(), rel=1e-4)
    np.testing.assert_allclose(q_values(learner.policy, segment), q, atol=1e-5)


@pytest.mark.learning
def test_the_backends_agree():
    results = []
    for backend in ("compiled", "torch"):
        learner, segment = learner_and_segment(backend, lr=1e-2, epochs=2, minibatch=10, adam_epsilon=1e-4)
        update = learner.update(segment, 0)
        assert update.gradient_steps == 2 * -(-segment.steps() // 10)
        results.append((update.metrics, learner.policy.weights()))
    assert results[0][0] == pytest.approx(results[1][0], rel=1e-4)
    assert_close(results[0][1], results[1][1], 1e-4)


def train(env, iterations=40, kwargs=None, settings=None, **algo):
    falling = {"schedule": "linear", "start": 1e-2, "end": 2e-4, "steps": 128 * iterations}
    common = {"name": "pqn", "rollout": 16, "minibatch": 64, "gamma": 0.9, "lr": falling, "epsilon": 0.3}
    config = {"env.count": 8, "env.kwargs": kwargs or {}, "algo": common | algo, "net.hidden": [16], "threads": 1}
    return rollick.train(env, config | {"stop.iterations": iterations} | (settings or {}), quiet=True)


@pytest.mark.learning
@pytest.mark.parametrize(
    ("terminated", "duration", "expected"), [(False, 1, 10), (False, 2, 1 / 0.19), (True, 1, 1 / (1 - 0.9 * 0.8))]
)
def test_a_time_limit_does_not_end_the_value_but_termination_does(terminated, duration, expected):
    kwargs = {"terminated": terminated, "truncated": True, "duration": duration}
    run = train(FiveSteps, 80, kwargs, q_lambda=0.0 if terminated else 0.8)  # one observation stands for five steps
    assert rollick.load(run).value(ONE) == pytest.approx(expected, rel=0.03)


@pytest.mark.learning
@pytest.mark.parametrize(("pay", "offset", "unit"), [(1.0, 0.0, 1.0), (1e-6, 1800.0, 1.0), (1e6, 0.0, 1e-5)])
def test_it_credits_a_late_reward_in_any_units(pay, offset, unit):
    policy = rollick.load(train(LateReward, 40, {"pay": pay, "offset": offset, "unit": unit}, q_lambda=1.0))
    assert policy.predict(CUES * unit + offset)[0].tolist() == [0, 1]
    assert policy.value(CUES * unit + offset) == pytest.approx(0.81 * pay, rel=0.05)


class SlowStart(Probe):
    """It pays nothing in its first hundred episodes."""

    episodes = 0

    def outcome(self, action):
        self.episodes += 1
        return 50.0 * action * (self.episodes > 100), True, False


@pytest.mark.learning
def test_it_learns_when_the_first_reward_comes_late():
    policy = rollick.load(train(SlowStart))
    assert policy.predict(ONE)[0] == 1 and policy.value(ONE) == pytest.approx(50, rel=0.03)


class Locked(Probe):
    """Action 1 pays 10, and is forbidden in the second step, which looks like the first."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"action_mask": np.array([1, 1])}

    def outcome(self, action):
        assert self.steps == 1 or action == 0
        return 10.0 * action, bool(action), self.steps == 2

    def info(self):
        return {"action_mask": np.array([1, 0])}


@pytest.mark.learning
def test_a_forbidden_action_is_neither_taken_nor_counted_in_the_target():
    policy = rollick.load(train(Locked, gamma=0.5, epsilon=1.0))
    values = policy.network.infer(policy.standardise(policy.spaces.encode(ONE)[0]))[0]
    assert values * policy.reward_statistics.unit == pytest.approx([0, 10], abs=0.2) and policy.expects_masks


@pytest.mark.learning
def test_it_picks_among_8000_actions_of_which_a_final_observation_allows_none():
    run = train(ManyActions, 3, settings={"env.count": 2}, gamma=0.0, epsilon=1.0, minibatch=8, lr=0.03)
    assert rollick.evaluate(run, episodes=4).reward_mean == 1 and np.isfinite(run.metrics["learn/td_loss"])


@pytest.mark.learning
def test_two_agents_learn_to_signal():
    assert rollick.evaluate(train(Signal, 25), episodes=20).reward_mean == 2


@pytest.mark.learning
def test_it_resumes_exactly_and_a_rate_of_zero_freezes_it(backend):
    algo = {"lr": 1e-2, "epsilon": {"steps": 1000}, "settings": {"net.backend": backend}}
    resumed = rollick.resume(train("CartPole-v1", 2, **algo), {"stop.iterations": 4}, quiet=True)
    weights = bits(rollick.load(resumed))
    assert weights == bits(rollick.load(train("CartPole-v1", 4, **algo)))
    assert bits(rollick.load(rollick.resume(resumed, {"stop.iterations": 5, "algo.lr": 0}, quiet=True))) == weights


@pytest.mark.learning
def test_init_from_keeps_the_values_unless_the_rewards_have_other_units():
    first = train(LateReward, q_lambda=1.0)
    for pay in (1.0, 1e-4):
        run = train(LateReward, 1, {"pay": pay}, {"init_from": str(first.path)}, lr=1e-6, q_lambda=1.0)
        assert rollick.load(run).value(CUES) == pytest.approx(0.81 * pay, rel=0.15)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulum-v1", {}, "Q-learning needs discrete actions"),
        ("CartPole-v1", {"net.recurrent": "lstm"}, "PQN .* cannot train a recurrent network"),
        ("CartPole-v1", {"net.module": f"{TESTS}/support/network_modules.py:Whole"}, "net.module does not work"),
        ("CartPole-v1", {"learners.count": 2}, "does not work with algo=pqn"),
        ("CartPole-v1", {"algo.replay.size": 100}, "unknown key algo.replay"),
        ("CartPole-v1", {"algo.rollout": 10**11}, "the rollouts of env.count x algo.rollout"),
        (Signal, {"net.central_critic": True}, "net.central_critic does not apply to Q-learning"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(env, settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(env, {"algo.name": "pqn"} | settings, quiet=True)
    assert not (tmp_path / "runs").exists()


def test_a_network_without_layer_norm_gets_a_warning():
    setup = Setup(PQNConfig(epsilon=0.1), NetConfig(), Spaces(Box(0, 1, (1,)), Discrete(2)), 1, seed=0, threads=1)
    with pytest.warns(rollick.RollickWarning, match="Set net.layer_norm=true"):
        PQN().make_learner(setup)


@pytest.mark.learning
def test_divergence_stops_the_run(backend):
    with pytest.raises(rollick.RunError, match="Learning diverged"):
        train("CartPole-v1", settings={"net.backend": backend}, lr=1e30)
