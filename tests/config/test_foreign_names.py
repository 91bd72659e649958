"""Stable-Baselines3's and RLlib's names get Rollick's as the suggestion."""

import inspect
import re

import pytest

import rollick
from rollick.algos.registry import ALGORITHMS, find_algorithm
from rollick.base import foreign_names
from rollick.base.config import keys_of
from support.config_helpers import TINY, refusal


def suggestion(*words):
    found = re.search(r"Did you mean (\S+)\?", refusal("Pendulum-v1", *words))
    return found and found[1]


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("algo.n_steps=64", "rollout"),
        ("n_steps=64", "algo.rollout"),
        ("algo=sac algo.n_steps=3", "n_step"),
        ("learning_rate=1", "algo.lr"),
        ("algo.rnd.learning_rate=1", "lr"),
        ("algo.batch_size=64", "minibatch"),
        ("algo.ent_coef=0.1", "entropy_coef"),
        ("algo=sac ent_coef=0.1", "algo.temperature"),
        ("algo=sac algo.buffer_size=9", "algo.replay.size"),
        ("algo=sac algo.replay.buffer_size=9", "size"),
        ("workers.n_envs=4", "env.count"),
        ("algo.total_timesteps=9", "stop.steps"),
        ("num_env_runners=2", "workers.count"),
        ("net.fcnet_hiddens=[8]", "hidden"),
    ],
)
def test_a_key(words, meant):
    assert suggestion(*words.split()) == meant


def test_every_suggested_key_exists():
    sections = [find_algorithm(name).Config for name in ALGORITHMS.names()]
    keys = [*keys_of(rollick.Config), *(key for section in sections for key in keys_of(section, ("algo",)))]
    assert set(foreign_names._KEYS) <= {".".join(key) for key in keys}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", "dqn", "sac", "td3"])
def test_no_argument_of_stable_baselines_is_sent_to_a_key_that_only_sounds_like_it(name):
    import stable_baselines3

    section = find_algorithm(name).Config
    known = [".".join(key) for key in (*keys_of(rollick.Config), *keys_of(section, ("algo",)))]
    without_a_key = r"env|verbose|_init.*|.*sde.*|stats_window_size|optimize_memory_usage|rollout_buffer.*"
    for word in inspect.signature(getattr(stable_baselines3, name.upper())).parameters:
        is_shared = word in section.model_fields or word in rollick.Config.model_fields
        is_left_out = re.fullmatch(without_a_key, word) or (name, word) == ("sac", "action_noise")
        assert is_shared or is_left_out or foreign_names.key_meant_by(word, known), word


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ({"stop.metric": {"rollout/ep_rew_mean": 9}}, "reward_mean"),
        ({"stop.metric": {"env_runners/episode_len_mean": 9}}, "length_mean"),
        ({"stop.metric": {"train/approx_kl": 9}}, "learn/kl"),
        ({"stop.metric": {"train/clip_fraction": 9}}, "learn/clip_fraction"),
        ({"stop.metric": {"eval/mean_reward": 9}, "eval.every_steps": 999}, "eval/reward_mean"),
        ({"eval.metric": "eval/mean_ep_length", "eval.every_steps": 999}, "length_mean"),
    ],
)
def test_a_metric(keys, meant):
    with pytest.raises(rollick.InputError, match=f"Did you mean {meant}\\?"):
        rollick.train("CartPole-v1", TINY | keys, quiet=True)
