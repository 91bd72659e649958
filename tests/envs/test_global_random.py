"""`seed` reaches np.random and random while envs run, and leaves the program's own streams alone."""

import random

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import rollick
from rollick.collect.collector import Collector
from rollick.data.segment import SegmentShape
from rollick.extend import NumbaEnv, Spaces
from rollick.runs import trees
from support.env_probes import TINY, Gusty, build, first_choice, record
from support.run_tools import assert_same_results, logged


def train(settings=None, env=Gusty):
    return rollick.train(env, TINY | (settings or {}), quiet=True)


def resume(run, settings=None):
    return rollick.resume(run, {"stop.iterations": 5} | (settings or {}), env=Gusty, quiet=True)


@pytest.mark.parametrize("env", [Gusty, lambda: SyncVectorEnv([Gusty] * 3)])
def test_the_seed_decides_a_run(env):
    assert logged(train(env=env)) == logged(train(env=env)) != logged(train({"seed": 1}, env))


def test_the_programs_own_streams_go_on_as_if_nothing_had_run():
    np.random.seed(7)
    random.seed(7)
    rollick.evaluate(train(), env=Gusty, episodes=2)
    assert (np.random.rand(), random.random()) == (np.random.RandomState(7).rand(), random.Random(7).random())


def test_an_evaluation_follows_its_own_seed_and_leaves_training_alone():
    run = train({"eval.every_steps": 48, "eval.episodes": 3})
    assert run.metrics["reward_mean"] == train().metrics["reward_mean"]
    scores = [rollick.evaluate(run, env=Gusty, episodes=3, seed=seed).reward_mean for seed in (0, 0, 1)]
    assert scores[0] == scores[1] != scores[2]
    assert rollick.evaluate(run, env=Gusty, episodes=3, seed=0, policy_seed=5).reward_mean == scores[0]


def test_a_function_that_plays_a_compiled_env_is_seeded_too():
    def coin(observation):
        return random.randrange(2)

    assert len({tuple(rollick.evaluate("CartPole-v1", policy=coin, episodes=5).returns) for _ in range(2)}) == 1


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.process)])
@pytest.mark.slow
def test_a_resume_is_exact(workers):
    run = resume(train({"workers.count": workers}))
    assert run.resume == "exact"
    assert_same_results(run, train({"workers.count": workers, "stop.iterations": 5}))


@pytest.mark.process
@pytest.mark.slow
def test_a_resume_on_other_workers_does_not_claim_to_be_exact():
    assert resume(train(), {"workers.count": 2}).resume == "replayed"


def test_a_segment_that_is_interrupted_between_a_pair_of_normal_draws_continues_the_same():
    def started():
        env = build(Gusty, 1)
        collector = Collector(env, {"own": first_choice(env.spaces)}, {"own": SegmentShape(8)})
        collector.reset([0])
        return collector

    first, second = started(), started()
    assert first.collect(iter([False, True]).__next__) is None
    assert second.load_state_dict(trees.unpack(trees.pack(first.state_dict())), [1]) == "exact"
    rewards = [collector.collect().segments["own"].rows.reward for collector in (started(), second)]
    np.testing.assert_array_equal(*rewards)


@pytest.mark.process
def test_each_process_of_a_vector_env_draws_its_own_numbers_from_the_seed():
    def observed():
        return record(lambda: AsyncVectorEnv([Gusty] * 2), segments=1, policy=first_choice)[0][0].rows.observation

    winds = observed()
    assert np.array_equal(winds, observed()) and winds[0, 0, 0] != winds[0, 1, 0]


class CompiledGusts(NumbaEnv):
    def __init__(self, count):
        def start(state, stream):
            state[0] = random.random()

        def advance(state, action, stream):
            return np.random.normal(), np.random.random() < 0.2

        def observe(state, observation):
            observation[0] = state[0]

        spaces = Spaces(Box(0, 1, (1,)), Discrete(2))
        super().__init__(spaces, count, state_size=1, start=start, advance=advance, observe=observe)


@pytest.mark.learning
def test_numbas_generators_follow_each_copys_seed():
    env = build(CompiledGusts)

    def play(seeds):
        env.reset(seeds)
        env.step(np.zeros((2, 1), np.float32))
        return np.column_stack([env.timestep.observation, env.timestep.reward])

    first = play([3, 4])
    assert np.array_equal(first[::-1], play([4, 3])) and (first[0] != first[1]).all()
