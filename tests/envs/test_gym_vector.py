"""A vector env gives the same transitions as plain copies, in every autoreset mode."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

import rollick
from rollick import InputError
from support.env_probes import TINY, Constant, Kept, Scripted, Walk, assert_same_rows, build, record

modes = pytest.mark.parametrize("mode", AutoresetMode)


def vector(mode=AutoresetMode.NEXT_STEP, make=Walk, **options):
    return lambda: SyncVectorEnv([make] * 3, autoreset_mode=mode, **options)


def changed(change, mode=AutoresetMode.NEXT_STEP):
    class Changed(VectorWrapper):
        def step(self, actions):
            return change(*super().step(actions))

    return lambda: Changed(vector(mode)())


@modes
@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("rollout", [1, 8])
def test_transitions_and_episodes_equal_those_of_plain_copies(mode, copy, rollout):
    segments, episodes = record(vector(mode, copy=copy), rollout=rollout, segments=120 // rollout)
    plain_segments, plain_episodes = record(Walk)
    assert_same_rows(segments, plain_segments)
    for index in range(3):
        ours, theirs = (
            [(each.length, each.reward, each.info) for each in played if each.env_index == index][:10]
            for played in (episodes, plain_episodes)
        )
        assert ours == theirs and len(ours) == 10


@modes
def test_the_reset_step_is_in_no_count_or_statistic(mode):
    class Marked(Walk):
        """Its final observation is huge, so it would show in the normaliser."""

        def step(self, action):
            observation, _, terminated, truncated, info = super().step(action)
            self.taken += 1
            return observation + 1e6 * (terminated or truncated), 1.0, terminated, truncated, info

        taken = 0

    factory = Kept(Marked)
    with rollick.Trainer(vector(mode, factory), TINY) as trainer:
        metrics = [trainer.step() for _ in range(4)][-1]
        normaliser = trainer.policy.observation_normaliser
    awaiting_their_row = sum(env.taken for env in factory.envs) - metrics["steps"]
    assert 0 <= awaiting_their_row < 3
    assert normaliser.count == metrics["steps"] and normaliser.mean.max() < 7
    assert metrics["reward_mean"] == metrics["length_mean"]


@modes
def test_evaluation_equals_that_of_plain_copies(mode):
    class Watching(rollick.Callback):
        def __init__(self):
            self.steps = {}

        def on_step(self, step):
            self.steps[step.episode, step.info["steps"]] = vars(step) | {"env_index": None}

    policy, ours, theirs = Scripted(build(Walk).spaces), Watching(), Watching()
    result = rollick.evaluate(policy, env=vector(mode), episodes=11, callbacks=[ours])
    assert result == rollick.evaluate(policy, env=Walk, episodes=11, callbacks=[theirs])
    assert len(ours.steps) == sum(result.lengths)
    np.testing.assert_equal(ours.steps, theirs.steps)


def test_gymnasiums_array_cartpole_trains_with_its_own_count():
    with rollick.Trainer(lambda: gymnasium.make_vec("CartPole-v1", 5), TINY) as trainer:
        metrics = [trainer.step() for _ in range(4)][-1]
        assert trainer.parts.chosen["env.count"] == 5
    assert metrics["reward_mean"] == metrics["length_mean"] > 8


def test_each_env_gets_its_own_part_of_the_info():
    infos = {
        "some": np.arange(3),
        "_some": np.array([True, False, True]),
        "nested": {7: np.arange(3), "_7": np.array([False, False, True])},
        "uneven": [[], [1], [1, 2]],
        "common": np.array([5]),
    }
    env = build(changed(lambda *result: (*result[:4], infos)))
    env.reset([0, 1, 2])
    env.step(np.zeros((3, 1), np.float32))
    assert env.infos == [
        {"some": 0, "nested": {}, "uneven": [], "common": [5]},
        {"nested": {}, "uneven": [1], "common": [5]},
        {"some": 2, "nested": {7: 2}, "uneven": [1, 2], "common": [5]},
    ]


def test_rewards_and_flags_may_be_columns():
    columns = changed(lambda observations, *rest: (observations, *(each[:, None] for each in rest[:3]), rest[3]))
    assert_same_rows(record(columns)[0], record(Walk)[0])


def without_mode():
    env = vector()()
    env.autoreset_mode, env.metadata = None, {}
    return env


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (without_mode, "autoreset_mode"),
        (changed(lambda *result: result[:4]), "returned 4 values"),
        (changed(lambda observations, *rest: (observations[:2], *rest)), "2 observations at once, not 3"),
        (changed(lambda observations, _, *rest: (observations, 1.0, *rest)), "reward is 1.0.*each of the 3 envs"),
        (changed(lambda *result: (*result[:2], False, *result[3:])), "terminated is False"),
        (changed(lambda *result: (*result[:4], {"duration": "long"})), "duration"),
        (changed(lambda *result: (*result[:4], {}), AutoresetMode.SAME_STEP), "final_obs"),
    ],
)
def test_a_broken_contract_is_named(broken, message):
    with pytest.raises(InputError, match=message):
        record(broken)


@modes
def test_the_configs_time_limit_applies_as_to_plain_copies(mode):
    assert_same_rows(record(vector(mode), max_episode_steps=3)[0], record(Walk, max_episode_steps=3)[0])


def test_a_time_limit_that_cannot_reach_the_copies_is_refused():
    with pytest.raises(InputError, match=r"env.max_episode_steps does not reach the copies in this CartPoleVectorEnv"):
        build(lambda: gymnasium.make_vec("CartPole-v1", 2), max_episode_steps=5)


def test_the_same_env_twice_is_refused():
    env = Walk()
    with pytest.raises(InputError, match="holds the same env twice"):
        build(vector(make=lambda: env))


def test_the_inner_envs_are_closed():
    factory = Kept(Constant)
    rollick.train(vector(make=factory), TINY, quiet=True)
    assert [env.closed for env in factory.envs] == [1, 1, 1]


class Reusing(Walk):
    def observe(self):
        self.array = getattr(self, "array", np.zeros(2, np.float32))
        self.array[:] = super().observe()
        return self.array


@modes
def test_an_env_that_reuses_its_array_gives_the_same_transitions(mode):
    assert_same_rows(record(vector(mode, Reusing))[0], record(Walk)[0])


def out_of_reach(make):
    """A vector env with same-step autoreset whose copies Rollick cannot wrap, as in other processes."""

    class Opaque(VectorWrapper):
        unwrapped = property(lambda self: self)
        autoreset_mode = AutoresetMode.SAME_STEP

    return lambda: Opaque(vector(AutoresetMode.SAME_STEP, make)())


def test_final_observations_that_same_step_autoreset_lost_are_refused():
    with pytest.raises(InputError, match="reuses one array"):
        record(out_of_reach(Reusing), segments=40)


def test_an_env_of_one_state_raises_no_such_suspicion():
    one_state = Constant(9, gymnasium.spaces.Discrete(1), Walk().action_space)
    assert len(record(out_of_reach(lambda: gymnasium.wrappers.TimeLimit(copy.deepcopy(one_state), 2)))[1]) > 50
