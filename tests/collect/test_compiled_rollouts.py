"""Rollouts that threads run with no Python in between are held to those of the policies' own `act`."""

import copy
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rollick
from rollick.collect import actors
from rollick.collect.collector import Collector
from rollick.extend import NumbaEnv, Spaces, uniform
from support.run_tools import assert_same_results

pytestmark = pytest.mark.learning

SMALL = {"preset": "none", "env.count": 21, "algo.rollout": 20, "algo.minibatch": 64, "net.hidden": [9]}
OFF_POLICY = {"algo.warmup": 500, "algo.updates_per_step": 0.02, "algo.normalize_observations": True}
GATE = {"selfplay.opponents": {"champion": 1, "current": 1, "past": 1, "random": 1}, "selfplay.noise": 0.2}
CASES = {
    "discrete": ("CartPole-v1", {"env.count": 150}),
    "few rows": ("CartPole-v1", {"env.count": 3}),
    "box": ("Pendulum-v1", {"env.max_episode_steps": 7}),
    "lstm": ("CartPole-v1", {"net.recurrent": "lstm", "net.recurrent_size": 5, "algo.sequence_length": 6}),
    "dqn": ("CartPole-v1", {"algo.name": "dqn", **OFF_POLICY}),
    "sac": ("Pendulum-v1", {"algo.name": "sac", **OFF_POLICY}),
    "td3": ("Pendulum-v1", {"algo.name": "td3", **OFF_POLICY}),
    "self-play": ("pettingzoo.classic.tictactoe_v3:env", GATE | {"net.recurrent": "gru", "net.recurrent_size": 3}),
    "python env": ("CartPole-v1", {"env.backend": "gymnasium"}),
}


@pytest.mark.parametrize("name", CASES)
def test_any_count_of_threads_gives_the_run_of_the_python_loop(name, monkeypatch):
    env, settings = CASES[name]

    def train(threads):
        return rollick.train(env, SMALL | settings | {"threads": threads, "stop.iterations": 4}, quiet=True)

    monkeypatch.setattr(actors, "_LEAST_WORK_TO_WAKE", 0)
    one, three = train(1), train(3)
    monkeypatch.setattr(actors, "_network_of", lambda policy: None)
    assert_same_results(one, three)
    assert_same_results(one, train(1))


@pytest.mark.parametrize("name", [name for name in CASES if name != "python env"])
def test_a_compiled_rollout_runs_no_python_for_a_tick(name, monkeypatch):
    env, settings = CASES[name]
    with rollick.Trainer(env, SMALL | settings) as trainer, monkeypatch.context() as patch:
        patch.setattr(Collector, "_tick", None)
        assert trainer.step()["steps"] > 0


def test_python_threads_may_share_a_policy():
    policy = rollick.load(rollick.train("Pendulum-v1", SMALL | {"stop.iterations": 1}, quiet=True))
    batches = np.random.default_rng(0).normal(size=(600, 3, 3))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda batch: policy.predict(batch)[0], batches))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(found, [policy.predict(batch)[0] for batch in batches])


def walk(advance):
    def start(state, random):
        state[0] = uniform(random)

    def observe(state, observation):
        observation[0] = state[0]

    class Walk(NumbaEnv):
        def __init__(self, count):
            spaces = Spaces(Box(-99, 99, (1,)), Discrete(2))
            super().__init__(spaces, count, state_size=2, start=start, advance=advance, observe=observe)

    return Walk


def noisy(state, action, random):
    state[0] += np.random.normal() + np.zeros(3).sum()
    return action[0], state[0] > 3


def test_a_numba_env_that_allocates_and_draws_globally_is_shared_among_threads_with_the_same_results():
    assert walk(noisy)(2).is_thread_safe
    runs = [rollick.train(walk(noisy), SMALL | {"threads": n, "stop.iterations": 2}, quiet=True) for n in (1, 3)]
    assert_same_results(*runs)


def test_one_that_calls_python_or_c_keeps_to_one_thread():
    absolute = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(("abs", ctypes.CDLL(None)))

    def printing(state, action, random):
        print(state[0])
        return 0.0, True

    assert not walk(lambda state, action, random: (absolute(-1), False))(2).is_thread_safe
    rollick.train(walk(printing), SMALL | {"threads": 3, "stop.iterations": 1}, quiet=True)


def test_a_subclass_keeps_its_own_step():
    class Counted(walk(noisy)):
        steps = 0

        def step(self, action):
            Counted.steps += 1
            super().step(action)

    rollick.train(Counted, SMALL | {"stop.iterations": 1}, quiet=True)
    assert Counted.steps >= 20


def test_a_deep_copy_of_an_env_steps_by_itself():
    env = walk(noisy)(2)
    env.reset([0, 1])
    twin, before = copy.deepcopy(env), env.states.copy()
    twin.step(np.zeros((2, 1), np.float32))
    assert (env.states == before).all() and (twin.states != before).any()
    env.step(np.zeros((2, 1), np.float32))
    np.testing.assert_equal(twin.timestep, env.timestep)


def raising(state, action, random):
    state[1] += 1
    if state[1] == 9 and state[0] > 0.5:
        raise ValueError("the walk has left the map")
    return 0.0, False


def infinite(state, action, random):
    state[1] += 1
    return np.inf if state[1] == 9 and state[0] > 0.5 else 0.0, False


@pytest.mark.parametrize(
    ("advance", "error", "message"),
    [
        (raising, ValueError, "left the map"),
        (infinite, rollick.RunError, "at step 9 of its episode: its reward is inf"),
    ],
)
def test_a_fault_on_any_thread_reaches_the_user(advance, error, message):
    with pytest.raises(error, match=message):
        rollick.train(walk(advance), SMALL | {"threads": 3, "stop.iterations": 1}, quiet=True)
