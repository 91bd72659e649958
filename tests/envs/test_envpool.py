"""env.backend=envpool."""

import functools
from contextlib import closing

import gymnasium
import numpy as np
import pytest

import rollick
from rollick import InputError, RollickWarning
from support.env_probes import TINY, Scripted, assert_same_rows, build, first_choice, own_rows, record

pytestmark = pytest.mark.learning


def test_transitions_equal_those_of_gymnasiums_own_env():
    def round_the_cliff(rows):
        cell = rows.argmax(axis=1)[:, None]
        return np.select([cell == 36, cell == 35], [0, 2], 1)

    play = functools.partial(record, "CliffWalking-v1", policy=lambda spaces: Scripted(spaces, round_the_cliff))
    ours, episodes = play(backend="envpool")
    assert_same_rows(ours, play()[0])
    assert {episode.length for episode in episodes} == {13}


def test_a_time_limit_truncates_or_is_refused():
    segments, episodes = record("Pendulum-v1", backend="envpool", max_episode_steps=6)
    assert {episode.length for episode in episodes} == {6} and not own_rows(segments, 0).terminal.any()
    with pytest.raises(InputError, match=r"ignores env\.max_episode_steps"):
        record("CliffWalking-v1", backend="envpool", max_episode_steps=6, policy=first_choice)


def test_a_termination_has_its_final_observation_and_the_reset_counts_for_nothing():
    segments, episodes = record("CartPole-v1", backend="envpool", policy=first_choice, threads=2)
    rows, env = own_rows(segments, 2), gymnasium.make("CartPole-v1").unwrapped
    for row in np.flatnonzero(~rows.last[:-1]):
        env.reset()
        env.state = rows.observation[row].astype(float)
        observation, reward, terminated, *_ = env.step(0)
        np.testing.assert_allclose(rows.observation[row + 1], observation, atol=1e-5)
        assert (rows.reward[row + 1], rows.terminal[row + 1]) == (reward, terminated)
    assert rows.terminal.sum() > 5 and all(episode.reward == episode.length for episode in episodes)


def test_seeds_decide_training_and_evaluation():
    def train(seed):
        return rollick.train("CartPole-v1", TINY | {"env.backend": "envpool", "seed": seed}, quiet=True)

    def lengths(count, seed=0):
        return rollick.evaluate(run, {"env.count": count}, episodes=12, seed=seed, stochastic=True).lengths

    run = train(0)
    assert train(0).metrics["learn/entropy"] == run.metrics["learn/entropy"] != train(1).metrics["learn/entropy"]
    assert lengths(1) == lengths(5) != lengths(5, seed=1)
    with pytest.warns(RollickWarning, match="cannot be continued"):
        assert rollick.resume(run, {"stop.iterations": 4}, quiet=True).resume == "fresh"


def test_procgen_plays_the_levels_that_are_asked_for():
    def levels(**kwargs):
        with closing(build("CoinrunEasy-v0", 4, backend="envpool", kwargs=kwargs, frame_stack=2)) as env:
            env.reset(range(4))
            assert env.spaces.observation.shape == (2, 3, 64, 64) and env.timestep.pixels.any(axis=1).all()
            return {int(info["level_seed"]) for info in env.infos}

    assert levels(start_level=7, num_levels=1) == {7} and len(levels()) == 4


def test_vector_wrappers_apply():
    wrappers = [{"id": "ClipReward", "kwargs": {"max_reward": 0.5}}]
    _, episodes = record("CartPole-v1", backend="envpool", wrappers=wrappers, policy=first_choice)
    assert episodes[0].reward == episodes[0].length / 2


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("Cartpole-v1", {}, "EnvPool has no env 'Cartpole-v1'. Did you mean CartPole-v1"),
        ("CoinrunEasy-v0", {"num_level": 3}, "no option num_level. Did you mean num_levels"),
        ("CoinrunEasy-v0", {"num_levels": "many"}, "env.kwargs does not fit CoinrunEasy-v0"),
        ("CartPole-v1", {"batch_size": 1}, "Use env.count"),
        ("CartPole-v1", {"seed": 1}, "Use seed"),
    ],
)
def test_a_pool_that_cannot_be_built_is_refused_with_the_cause(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        build(name, backend="envpool", kwargs=kwargs)
