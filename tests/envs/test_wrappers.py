"""env.wrappers, and the packages that ids imply."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import rollick
from rollick import InputError
from support.env_counting import Counting
from support.env_probes import TINY, Constant, Kept, Walk, build, first_choice, record

WRAPPERS = """
import gymnasium

def scaled(env, by):
    return gymnasium.wrappers.TransformReward(env, lambda reward: by * reward)

def forgetful(env):
    pass

def faulty(env):
    raise KeyError("its own")
"""
CLIP = {"id": "ClipReward", "kwargs": {"max_reward": 2}}
TRIPLE = {"id": "own.py:scaled", "kwargs": {"by": 3}}


@pytest.fixture(autouse=True)
def _own_wrappers():
    Path("own.py").write_text(WRAPPERS)


def vector():
    return SyncVectorEnv([Constant] * 2)


@pytest.mark.parametrize(("wrappers", "reward"), [([CLIP, TRIPLE], 3), ([TRIPLE, CLIP], 2)])
def test_the_first_wrapper_is_innermost_and_replaces_the_compiled_env(wrappers, reward):
    _, episodes = record("CartPole-v1", wrappers=wrappers, policy=first_choice)
    assert {episode.reward / episode.length for episode in episodes} == {reward}


@pytest.mark.parametrize("source", ["Pendulum-v1", Walk])
def test_wrappers_see_the_configs_time_limit(source):
    assert build(source, wrappers=["TimeAwareObservation"], max_episode_steps=7).spaces.observation.high[-1] == 7


def test_a_wrapped_run_is_evaluated_with_its_wrappers_and_promises_no_exact_resume():
    run = rollick.train("CartPole-v1", TINY | {"env.wrappers": [TRIPLE]}, quiet=True)
    result = rollick.evaluate(run, episodes=2)
    assert result.reward_mean == 3 * result.length_mean
    assert rollick.resume(run, {"stop.iterations": 4}, quiet=True).resume == "replayed"


@pytest.mark.parametrize(
    ("source", "wrapper", "message"),
    [
        (Constant, "ClipRewards", "no wrapper 'ClipRewards'. Did you mean ClipReward"),
        (Constant, "vector", "no wrapper 'vector'"),
        (Constant, "own.py:scaled", "does not fit own.py:scaled.*by"),
        (Constant, {"id": "ClipReward", "kwargs": {"most": 1}}, "does not fit ClipReward.*most"),
        (Constant, "ClipAction", "ClipAction refuses this env"),
        (Constant, "own.py:forgetful", "returned None"),
        (vector, "TimeAwareObservation", "This is a vector env"),
        (vector, "gymnasium.wrappers:TimeAwareObservation", "wraps a single env"),
        (Counting, "ClipAction", "not a Gymnasium env"),
    ],
)
def test_a_wrapper_that_cannot_apply_is_refused(source, wrapper, message):
    with pytest.raises(InputError, match=f"env.wrappers.*{message}"):
        build(source, wrappers=[wrapper])


def test_a_wrappers_own_bug_keeps_its_traceback_and_the_env_is_closed():
    factory = Kept(Constant)
    with pytest.raises(KeyError, match="its own"):
        build(factory, wrappers=[CLIP, "own.py:faulty"])
    assert [env.closed for env in factory.envs] == [1]


@pytest.mark.process
def test_an_id_of_a_known_form_imports_its_package():
    code = """
import gymnasium
from rollick.envs.adapters.registered import import_package_of
for name in ("Pong-v4", "MiniGrid-Empty-5x5-v0", "popgym-RepeatPreviousEasy-v0"):
    before = name in gymnasium.registry
    import_package_of(name)
    print(before, name in gymnasium.registry)
"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.count("False True") == 3


def test_a_known_package_that_is_missing_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    monkeypatch.delitem(gymnasium.registry, "ALE/Pong-v5", raising=False)
    with pytest.raises(InputError, match="pip install ale-py"):
        build("ALE/Pong-v5")


@pytest.mark.learning
def test_another_level_of_minigrid_keeps_the_runs_wrappers():
    run = rollick.train("MiniGrid-Empty-5x5-v0", TINY | {"preset": "auto", "workers.count": 0}, quiet=True)
    assert rollick.evaluate(run, env="MiniGrid-Empty-6x6-v0", episodes=1).episodes == 1


def test_gymnasiums_checks_go_once_they_have_passed_and_all_other_wrappers_stay():
    def chain(env):
        return [type(env).__name__, *(chain(env.env) if isinstance(env, gymnasium.Wrapper) else ())]

    env = build("CartPole-v1", backend="gymnasium", wrappers=[CLIP], max_episode_steps=6)
    env.reset([0, 1])
    assert chain(env.envs[1]) == ["ClipReward", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "CartPoleEnv"]
    for _ in range(6):
        env.step(np.zeros((2, 1), np.float32))
    assert chain(env.envs[1]) == ["ClipReward", "TimeLimit", "CartPoleEnv"] and env.timestep.last.all()
