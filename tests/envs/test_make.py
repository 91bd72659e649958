"""Each way to name an env, and when the compiled one is chosen."""

import dataclasses
import importlib
from pathlib import Path

import gymnasium
import pytest
from gymnasium import spaces

import rollick
from rollick import InputError
from rollick.envs.make import ENVS
from rollick.extend import Env, register_env
from support.env_counting import Counting
from support.env_probes import TINY, Constant, Kept, Walk, build, record

pytestmark = pytest.mark.filterwarnings("ignore:.*out of date")

USER_FILE = """
import gymnasium
from support.env_probes import Walk

def make(stride=1.0):
    return Walk(stride)

gymnasium.register("Own-v0", make)
"""


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch):
    monkeypatch.setattr(ENVS, "_entries", {})
    importlib.import_module("ale_py")  # a mistyped id imports it, and it registers its ids only once
    before = dict(gymnasium.registry)
    yield
    gymnasium.registry.clear()
    gymnasium.registry.update(before)


def change_cartpole(**changes):
    gymnasium.registry["CartPole-v1"] = dataclasses.replace(gymnasium.registry["CartPole-v1"], **changes)


@pytest.mark.parametrize(
    ("settings", "backend"),
    [
        ({}, "compiled"),
        ({"backend": "compiled"}, "compiled"),
        ({"max_episode_steps": 9}, "compiled"),
        ({"backend": "gymnasium"}, "gymnasium"),
        ({"kwargs": {"sutton_barto_reward": True}}, "gymnasium"),
    ],
)
def test_settings_choose_the_backend(settings, backend):
    assert build("CartPole-v1", **settings).backend == backend


@pytest.mark.parametrize(
    "customise",
    [
        lambda: change_cartpole(entry_point=Walk),
        lambda: change_cartpole(kwargs={"sutton_barto_reward": True}),
        lambda: change_cartpole(additional_wrappers=(gymnasium.wrappers.ClipReward.wrapper_spec(min_reward=0),)),
        lambda: register_env("CartPole-v1", Walk),
    ],
)
def test_a_customised_id_is_not_compiled(customise):
    customise()
    assert build("CartPole-v1").backend == "gymnasium"
    with pytest.raises(InputError, match="another env has been registered under that id"):
        build("CartPole-v1", backend="compiled")


def test_a_factory_is_never_replaced_by_a_compiled_env():
    assert build(lambda: gymnasium.make("CartPole-v1")).backend == "gymnasium"


@pytest.mark.parametrize("env_backend", ["compiled", "gymnasium"])
@pytest.mark.parametrize(("settings", "length"), [({}, 4), ({"max_episode_steps": 6}, 6)])
def test_the_configs_time_limit_replaces_the_registered_one(env_backend, settings, length):
    gymnasium.registry["Pendulum-v1"] = dataclasses.replace(gymnasium.registry["Pendulum-v1"], max_episode_steps=4)
    segments, episodes = record("Pendulum-v1", backend=env_backend, **settings)
    assert {episode.length for episode in episodes} == {length}
    assert not any(segment.rows.terminal.any() for segment in segments)


def test_a_time_limit_applies_to_a_factorys_env():
    assert max(episode.length for episode in record(Walk, max_episode_steps=3)[1]) == 3


@pytest.mark.parametrize(
    "name", ["own.py:make", "own.py:Walk", "own.py:Own-v0", "own_module:Own-v0", "support.env_probes:Walk", "walk"]
)
def test_each_kind_of_name_builds_copies_with_the_kwargs(name, monkeypatch):
    for file in ("own.py", "own_module.py"):
        Path(file).write_text(USER_FILE)
    monkeypatch.syspath_prepend(Path.cwd())
    register_env("walk", Walk)
    env = build(name, 3, kwargs={"stride": 4})
    assert [(type(copy.unwrapped), copy.unwrapped.stride) for copy in env.envs] == [(Walk, 4)] * 3


def test_each_copy_gets_its_own_kwargs():
    kwargs = {"stride": [1]}
    first, second = (env.unwrapped for env in build(Walk, kwargs=kwargs).envs)
    first.stride.append(2)
    assert second.stride == kwargs["stride"] == [1]


@pytest.mark.parametrize("name", ["counting", "support.env_counting:Counting", Counting])
def test_an_env_subclass_trains_with_all_its_agents(name):
    register_env("counting", Counting)
    with rollick.Trainer(name, TINY | {"env.kwargs": {"game": "turns"}}) as trainer:
        metrics, env = trainer.step(), trainer.parts.env
    assert (env.backend, env.count, env.slots) == ("custom", 3, 9)
    assert metrics["episodes"] == len(env.episodes) > 0
    assert metrics["reward_mean"] == pytest.approx(sum(sum(scores) for *_, scores in env.episodes) / len(env.episodes))


class Unfinished(Env):
    def reset(self, seeds):
        pass


class Unprepared(Counting):
    def __init__(self, count):
        pass


def without_actions():
    env = Constant()
    del env.action_space
    return env


def varying(name, *choices):
    remaining = iter(choices)
    return lambda: Constant(**{name: next(remaining)})


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("Cartpole-v1", {}, "no env 'Cartpole-v1'. Did you mean CartPole-v1"),
        ("Zzzz-v0", {}, "package:Id-v0"),
        ("Pendulum-v0", {}, "Pendulum-v1"),
        ("own.py", {}, "own.py:make_env"),
        ("missing.py:make", {}, "there is no file"),
        ("no_such_module:Own-v0", {}, "there is no module no_such_module"),
        ("support.env_probes:Wakl", {}, "Did you mean Walk"),
        ("support.env_probes:TINY", {}, "neither a function nor a class"),
        ("<python>make", {}, "Give it again"),
        ("CartPole-v1", {"kwargs": {"gravty": 1}}, "env.kwargs does not fit CartPole-v1.*gravty"),
        (Walk, {"kwargs": {"strid": 1}}, "env.kwargs does not fit probe.*strid"),
        ("FrozenLake-v1", {"backend": "compiled"}, "the compiled envs are Acrobot-v1"),
        ("Pendulum-v1", {"backend": "compiled", "kwargs": {"g": 1}}, "env.kwargs customises it"),
        (lambda: None, {}, "returned None, which is not a gymnasium.Env"),
        (lambda env=Walk(): env, {}, "the same env twice"),  # noqa: B008
        (without_actions, {}, "action_space is not set"),
        (varying("action_space", spaces.Discrete(2), spaces.Discrete(3)), {}, "different spaces"),
        (varying("observation_space", spaces.Discrete(2), spaces.Discrete(3)), {}, "different spaces"),
        (lambda: Counting(2), {}, "Name its class instead"),
        (Counting, {"max_episode_steps": 5}, "does not apply"),
        (Unfinished, {}, "must define step"),
        (Unprepared, {}, r"must call super\(\).__init__"),
    ],
)
def test_an_env_that_cannot_be_built_is_refused_with_the_cause(source, settings, message):
    with pytest.raises(InputError, match=message):
        build(source, **settings)


def test_a_missing_package_is_bad_input():
    gymnasium.register("Needy-v0", "no_such_simulator:Env")
    with pytest.raises(InputError, match=r"Needy-v0 needs a package that is not installed.*no_such_simulator"):
        build("Needy-v0")


@pytest.mark.parametrize(("make", "message"), [(without_actions, "action space"), (object, "must inherit")])
def test_what_gymnasium_refuses_is_bad_input(make, message):
    gymnasium.register("Refused-v0", make)
    with pytest.raises(InputError, match=f"Gymnasium refuses Refused-v0: .*{message}"):
        build("Refused-v0")


def test_a_bug_inside_an_envs_constructor_is_not_blamed_on_kwargs():
    gymnasium.register("Faulty-v0", lambda: Walk(strde=1))
    with pytest.raises(TypeError, match="strde"):
        build("Faulty-v0")


def test_copies_may_differ_in_observation_bounds():
    assert build(varying("observation_space", spaces.Box(0, 1, (2,)), spaces.Box(0, 2, (2,)))).count == 2


class Crashing(Constant):
    def step(self, action):
        raise OSError("the simulator is gone")


class Stuck(Constant):
    def close(self):
        super().close()
        raise OSError("it will not close")


def test_training_and_evaluation_close_each_env_once():
    factory = Kept(Constant)
    rollick.evaluate(rollick.train(factory, TINY, quiet=True), env=factory, episodes=2)
    assert [env.closed for env in factory.envs] == [1] * 5


@pytest.mark.parametrize(
    ("make", "settings", "error"),
    [
        (Crashing, {}, OSError),
        (Stuck, {}, OSError),
        (without_actions, {}, InputError),
        (lambda: Constant(action_space=spaces.Text(2)), {}, InputError),
        (varying("length", 1, 2), {}, StopIteration),
        (varying("action_space", spaces.Discrete(2), spaces.Discrete(3)), {}, InputError),
        (Constant, {"algo.rollout": 10**13}, InputError),
        (Constant, {"init_from": "no/such/run"}, InputError),
    ],
)
def test_envs_are_closed_when_training_fails(make, settings, error):
    factory = Kept(make)
    with pytest.raises(error):
        rollick.train(factory, TINY | settings, quiet=True)
    assert {env.closed for env in factory.envs} == {1}


@pytest.mark.parametrize(
    ("make", "error"), [(Crashing, OSError), (lambda: Constant(5, spaces.Discrete(2)), InputError)]
)
def test_envs_are_closed_when_an_evaluation_fails(make, error):
    run, factory = rollick.train(Constant, TINY, quiet=True), Kept(make)
    with pytest.raises(error):
        rollick.evaluate(run, env=factory)
    assert {env.closed for env in factory.envs} == {1}
