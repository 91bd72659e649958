"""Evaluation plays a fixed list of episodes, and changes nothing."""

import gymnasium
import numpy as np
import pytest
from scipy import stats

import rollick
from rollick import InputError, RollickWarning
from rollick.base.seeds import env_seeds
from rollick.collect import evaluation
from rollick.collect.statistics import interval_95
from support.env_counting import Answering, Counting
from support.env_probes import TINY, Constant, Kept, Scripted, Walk, build, first_choice


class ShortOrLong(Constant):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = 1000 if self.np_random.random() < 0.5 else 10
        self.begun.append(self.length)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(2, np.float32), 1.0, self.steps == self.length, False, {}


class Watching(rollick.Callback):
    def __init__(self):
        self.steps, self.episodes = [], []

    def on_step(self, step):
        self.steps.append(step)

    def on_episode_end(self, episode):
        self.episodes.append(episode)
        self.log("length", episode.length)


def play_short_or_long(count, **options):
    """The evaluation, and the length of every episode that was begun."""
    kind = type("Logged", (ShortOrLong,), {"begun": []})
    policy = first_choice(build(Constant).spaces)
    return rollick.evaluate(policy, {"env.count": count}, env=kind, episodes=30, **options), kind.begun


@pytest.mark.parametrize("count", [8, 64])
def test_short_episodes_are_not_favoured(count):
    result, begun = play_short_or_long(count)
    assert result.lengths == result.returns == begun and len(begun) == 30
    assert 10 <= result.lengths.count(1000) <= 20


def test_stopping_early_favours_no_short_episodes_either():
    class Stopping(rollick.Callback):
        def on_episode_end(self, episode):
            self.stop()

    result, begun = play_short_or_long(8, callbacks=[Stopping()])
    assert result.lengths == begun and result.episodes == 8 and 1000 in begun


@pytest.mark.parametrize(
    ("source", "env_backend", "stochastic"),
    [("CartPole-v1", "compiled", True), ("CartPole-v1", "gymnasium", False), (Walk, "auto", True)],
)
def test_a_seed_gives_the_same_episodes_for_any_count(source, env_backend, stochastic):
    policy = rollick.load(rollick.train(source, TINY | {"env.backend": env_backend}, quiet=True))

    def play(count, seed=3, episodes=10):
        return rollick.evaluate(policy, {"env.count": count}, episodes=episodes, seed=seed, stochastic=stochastic)

    assert play(1) == play(3) == play(10) == play(50)
    assert play(3, episodes=4).returns == play(3).returns[:4]
    assert play(3, seed=4).returns != play(3).returns


def test_scores_are_those_of_predict_in_a_plain_loop():
    policy = rollick.load(rollick.train("Pendulum-v1", TINY, quiet=True))
    env, expected = gymnasium.make("Pendulum-v1"), []
    for seed in env_seeds(0, 3, "evaluation"):
        observation, score = env.reset(seed=seed)[0], 0.0
        for _ in range(200):
            observation, reward, *_ = env.step(policy.predict(observation)[0])
            score += reward
        expected.append(score)
    result = rollick.evaluate(policy, {"env.backend": "gymnasium"}, episodes=3)
    assert result.returns == pytest.approx(expected) and result.length_mean == 200
    assert (result.reward_mean, result.reward_std) == pytest.approx((np.mean(expected), np.std(expected, ddof=1)))
    assert result.reward_ci95 == interval_95(result.returns)
    assert rollick.evaluate(policy, {"env.backend": "gymnasium"}, episodes=3, stochastic=True) != result


def test_evaluating_between_updates_changes_no_statistic_or_weight(backend):
    def train(evaluating):
        with rollick.Trainer(Walk, TINY | {"net.backend": backend}) as trainer:
            for _ in range(3):
                trainer.step()
                if evaluating:
                    rollick.evaluate(trainer.policy, {"env.kwargs.stride": 50}, episodes=4, stochastic=True)
            assert trainer.policy.observation_normaliser.fitted
            return trainer.policy.weights()

    np.testing.assert_equal(train(evaluating=True), train(evaluating=False))


def test_on_step_sees_each_transition_once_and_in_order():
    watching = Watching()
    result = rollick.evaluate(
        Scripted(build(Walk).spaces), {"env.count": 4}, env=Walk, episodes=10, callbacks=[watching]
    )
    assert len(watching.steps) == sum(result.lengths)
    for number, seed in enumerate(env_seeds(0, 10, "evaluation")):
        env = Walk()
        observation, _ = env.reset(seed=seed)
        for step in (step for step in watching.steps if step.episode == number):
            np.testing.assert_array_equal(step.observation, observation)
            observation, reward, terminated, truncated, info = env.step(step.action)
            np.testing.assert_array_equal(step.next_observation, observation)
            assert (step.reward, step.terminated, step.info, step.env_index) == (reward, terminated, info, number % 4)
            assert step.truncated == (truncated and not terminated)
        assert env.steps == env.length
    assert {episode.id: episode.reward for episode in watching.episodes} == dict(enumerate(result.returns))
    assert result.metrics == {"length": result.length_mean}


@pytest.mark.parametrize("game", ["simultaneous", "turns", "dying"])
def test_several_agents_are_watched_and_their_returns_summed(game):
    watching, policy = Watching(), Answering(Counting(1).spaces)
    result = rollick.evaluate(policy, {"env.kwargs.game": game}, env=Counting, episodes=6, callbacks=[watching])
    for step in watching.steps:
        assert step.action[1] == step.observation[1] == step.next_observation[1] - 1
    assert result.returns == [sum(step.reward for step in watching.steps if step.episode == n) for n in range(6)]
    assert list(watching.episodes[0].returns) == ["agent_0", "agent_1", "agent_2"]


def test_no_more_envs_are_made_than_there_are_episodes():
    factory = Kept(Constant)
    result = rollick.evaluate(first_choice(build(Constant).spaces), env=factory, episodes=1)
    assert (len(factory.envs), result.returns, result.reward_std, result.reward_ci95) == (1, [5], None, None)


def test_an_episode_that_goes_on_and_on_is_pointed_out(monkeypatch):
    monkeypatch.setattr(evaluation, "_LONG_EPISODE_STEPS", 20)
    with pytest.warns(RollickWarning, match="lasted 20 steps.*env.max_episode_steps"):
        rollick.evaluate(first_choice(build(Constant).spaces), env=lambda: Constant(30), episodes=2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"episodes": 0}, "episodes is 0"),
        ({"episodes": 10**15}, "results of episodes"),
        ({"seed": -1}, "seed is -1"),
        ({"overrides": {"seed": 1}}, "Use --seed"),
        ({"overrides": {"algo.lr": 1}}, "algo cannot be set in an evaluation"),
        ({"overrides": {"env.cuont": 1}}, "Did you mean count"),
        ({"env": "Pendulum-v1"}, "The policy was made for observations Box"),
        ({"env": Constant()}, "Pass a function that makes one"),
        ({"env": None}, "evaluate needs env="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        rollick.evaluate(first_choice(build(Constant).spaces), **({"env": Constant} | options))


@pytest.mark.parametrize("count", [2, 3, 4, 5, 20, 2001, 2002])
def test_the_interval_is_students(count):
    values = np.random.default_rng(count).normal(size=count)
    values -= values.mean()
    expected = stats.t.interval(0.95, count - 1, values.mean(), stats.sem(values))
    assert interval_95(values.tolist()) == pytest.approx(expected, rel=1e-6)
    assert interval_95((values + 7).tolist()) == pytest.approx(np.add(expected, 7), rel=1e-6)


def test_equal_scores_have_no_interval():
    assert interval_95([500.0] * 20) is None
