"""Envs as RLlib users write them: one dict of settings, and the old Gym API."""

import dataclasses
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rollick
from rollick import InputError
from rollick.envs.adapters import old_gym, rllib_factories
from support.env_probes import TINY, Walk, assert_same_rows, build, record
from support.run_tools import assert_same_results


def old_space(kind, **attributes):
    return type(kind, (SimpleNamespace,), {})(**attributes)


def old_box(low, high, size):
    return old_space("Box", low=np.full(size, low, "f4"), high=np.full(size, high, "f4"), shape=(size,), dtype="f4")


def four_values(observation, reward, terminated, truncated, info):
    limit = {"TimeLimit.truncated": not terminated} if truncated else {}
    return observation, reward, terminated or truncated, info | limit


class Plain:
    """Inherits from nothing, as far as Gymnasium can tell."""

    observation_space, action_space = old_box(-np.inf, np.inf, 2), old_box(-1, 1, 1)
    metadata = Walk.metadata

    def __init__(self, env_config):
        self.walk = Walk(**env_config)

    @property
    def np_random(self):
        return self.walk.np_random

    def seed(self, seed):
        self.walk.np_random = gymnasium.utils.seeding.np_random(seed)[0]

    def reset(self):
        return self.walk.reset()[0]

    def step(self, action):
        return four_values(*self.walk.step(action))


class OldWrapper(Plain):
    def reset(self, **kwargs):
        return super().reset(**kwargs)


class FourValues(Walk):
    def step(self, action):
        return four_values(*super().step(action))


class BareReset(FourValues):
    def reset(self):
        return super().reset()[0]


class SeededBareReset(FourValues):
    def reset(self, seed=None, return_info=False):
        return super().reset(seed=seed)[0]


class NoOptions(Walk):
    def reset(self, seed=None):
        return super().reset(seed=seed)


class NoDefaults(Walk):
    def reset(self, seed, options):
        return super().reset(seed=seed)


class OldSpaces(Walk):
    def __init__(self):
        super().__init__()
        self.observation_space, self.action_space = Plain.observation_space, Plain.action_space


class HalfMigrated(Walk):
    """Has the old API only in branches that its first steps do not reach."""

    total = 0

    def reset(self, *, seed=None, options=None):
        observation, info = super().reset(seed=seed)
        return observation if self.total > 10 else (observation, info)

    def step(self, action):
        self.total += 1
        result = super().step(action)
        return four_values(*result) if self.total > 10 else result


WRAPPED = {"wrappers": ["TimeAwareObservation"], "max_episode_steps": 5}


@pytest.mark.parametrize(
    "kind", [Plain, OldWrapper, FourValues, BareReset, SeededBareReset, NoOptions, NoDefaults, OldSpaces, HalfMigrated]
)
@pytest.mark.parametrize("settings", [{}, WRAPPED], ids=["alone", "wrapped"])
def test_the_old_gym_api_gives_the_same_transitions(kind, settings):
    assert_same_rows(record(kind, **settings)[0], record(Walk, **settings)[0])


def test_an_env_with_gymnasiums_api_is_stepped_as_the_factory_returned_it():
    assert type(build(Walk).envs[0]) is Walk
    assert type(build(lambda: gymnasium.wrappers.TimeLimit(Walk(), 5)).envs[0].env) is Walk


def test_wrappers_see_a_whole_gymnasium_env_around_an_object_that_is_none():
    bare = SimpleNamespace(observation_space=old_box(0, 1, 1), action_space=old_box(0, 1, 1), reset=lambda: 0, step=abs)
    (env,) = build(lambda: bare, 1, **WRAPPED).envs
    assert isinstance(env.unwrapped, gymnasium.Env) and env.unwrapped.env is bare
    assert (env.render_mode, env.metadata, env.spec) == (None, gymnasium.Env.metadata, None)
    assert not env.has_wrapper_attr("absent")


@pytest.mark.learning
def test_check_reads_a_bare_observation():
    class InDict(SeededBareReset):
        def __init__(self):
            super().__init__()
            self.observation_space = spaces.Dict(walk=self.observation_space)

        def observe(self):
            return {"walk": super().observe()}

    assert rollick.check(InDict, TINY, seconds=0.3).ok


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_a_registered_env_may_have_the_old_gym_api(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Old-v0", gymnasium.envs.registration.EnvSpec("Old-v0", BareReset))
    assert_same_rows(record("Old-v0", **WRAPPED)[0], record(Walk, **WRAPPED)[0])


def test_an_old_gym_env_resumes_by_replay():
    config = TINY | {"env.kwargs": {"stride": 2}}
    run = rollick.resume(rollick.train(Plain, config, quiet=True), {"stop.iterations": 5}, env=Plain, quiet=True)
    assert run.resume == "replayed"
    assert_same_results(run, rollick.train(Plain, config | {"stop.iterations": 5}, quiet=True))


def test_old_spaces_are_known_by_their_shape():
    parts = [old_space("Discrete", n=3), old_space("MultiDiscrete", nvec=[2, 4]), old_space("MultiBinary", n=2)]
    old = old_space("Dict", spaces={"z": old_space("Tuple", spaces=parts), "a": old_box(0, 1, 2)})
    inner = spaces.Tuple([spaces.Discrete(3), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)])
    assert list(old_gym.convert_space(old).items()) == [("z", inner), ("a", spaces.Box(0, 1, (2,)))]


def test_a_bare_observation_that_looks_like_a_pair_is_told_from_one():
    space, observation = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(2))]), (1, {"a": 0})
    assert old_gym.convert_reset(observation, space) == (observation, {})
    for info in ({}, {"a": 1}):
        assert old_gym.convert_reset((observation, info), space) == (observation, info)


def test_the_same_old_gym_env_twice_is_refused():
    env = Plain({})
    with pytest.raises(InputError, match="the same env twice"):
        build(lambda: env)


@dataclasses.dataclass
class Settings:
    size: int = 1


def typed(config: Settings | None = None):
    return Walk(config)


@pytest.mark.parametrize(
    ("factory", "kwargs", "given"),
    [
        (lambda env_config: Walk(env_config), {"size": 2}, {"size": 2}),
        (lambda config=None: Walk(config), {}, None),
        (lambda config={"fee": 1}: Walk(config), {}, {"fee": 1}),
        (lambda config: Walk(config), {}, {}),
        (lambda config=None, render_mode=None: Walk(config), {"size": 2}, {"size": 2}),
        (lambda config=None, size=1: Walk((config, size)), {"size": 2}, (None, 2)),
        (lambda config: Walk(config), {"config": "hard"}, "hard"),
        (lambda config="easy": Walk(config), {}, "easy"),
        (typed, {}, None),
    ],
)
def test_kwargs_go_into_one_dict_only_for_a_factory_that_wants_one(factory, kwargs, given):
    assert build(factory, kwargs=kwargs).envs[0].unwrapped.stride == given


def test_the_dict_says_which_copy_and_worker_it_is_for(monkeypatch):
    def indices():
        contexts = [env.unwrapped.stride for env in build(lambda env_config: Walk(env_config)).envs]
        return [(each.worker_index, each.num_workers, each.vector_index) for each in contexts]

    monkeypatch.setattr(rllib_factories, "_worker", dict(rllib_factories._worker))
    assert indices() == [(0, 0, 0), (0, 0, 1)]
    rllib_factories.identify_worker(2, 3)
    assert indices() == [(2, 3, 0), (2, 3, 1)]
