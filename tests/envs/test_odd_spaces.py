"""Training and `predict` on spaces that are often mishandled."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.vector.utils import batch_space

import rollick
from support.env_probes import TINY, Constant, Kept

ACTION_SPACES = {
    "discrete from -1": spaces.Discrete(3, start=-1),
    "one choice": spaces.Discrete(1, start=4),
    "small discrete": spaces.Discrete(3, start=5, dtype=np.uint8),
    "matrix": spaces.Box(-2, 3, (5, 5)),
    "scalar": spaces.Box(0, 1, ()),
    "float64": spaces.Box(0.1, 0.7, (2,), np.float64),
    "float16": spaces.Box(0, 3, (2,), np.float16),
    "integer": spaces.Box(-3, 4, (2,), np.int32),
    "bytes": spaces.Box(0, 255, (2,), np.uint8),
    "flags": spaces.Box(0, 1, (2,), np.bool_),
    "unbounded": spaces.Box(-np.inf, np.inf, (2,)),
    "one bound": spaces.Box(np.array([5, -np.inf], np.float32), np.array([np.inf, -5], np.float32)),
    "low equal to high": spaces.Box(np.array([0.1, -1]), np.array([0.1, 1]), dtype=np.float64),
}


def assert_in_space(actions, space):
    assert len(actions) > 0
    for action in actions:
        assert (type(action), action.shape, action.dtype) == (type(space.sample()), space.shape, space.dtype)
        assert space.contains(action)


def assert_finite(run):
    assert all(np.isfinite(array).all() for array in rollick.load(run).weights().values())
    assert all(np.isfinite(value) for name, value in run.metrics.items() if name.startswith("learn/"))


@pytest.mark.learning
@pytest.mark.parametrize(
    ("name", "backend"),
    [*((name, "compiled") for name in ACTION_SPACES), ("one choice", "torch"), ("one bound", "torch")],
)
def test_every_action_is_in_the_space(name, backend):
    space = ACTION_SPACES[name]
    factory = Kept(lambda: Constant(action_space=space))
    run = rollick.train(factory, TINY | {"net.backend": backend, "algo.bounds_coef": 0.1}, quiet=True)
    taken = [action for env in factory.envs for action in env.actions]
    assert_in_space(taken, space)
    assert len(np.unique(taken)) >= getattr(space, "n", 2)
    assert_finite(run)

    policy, observations = rollick.load(run), np.random.default_rng(0).normal(0, 5, (20, 2))
    for deterministic in (True, False):
        assert_in_space([policy.predict(row, deterministic=deterministic)[0] for row in observations], space)
        batch, _ = policy.predict(observations, deterministic=deterministic)
        assert (batch.shape, batch.dtype) == ((20, *space.shape), space.dtype)


COMPOSITE_SPACES = {
    "grid of choices": spaces.MultiDiscrete(np.arange(2, 11).reshape(3, 3), start=np.arange(-4, 5).reshape(3, 3)),
    "grid of flags": spaces.MultiBinary([5, 4]),
    "nested": spaces.Dict(
        [
            ("z", spaces.Box(2, 3, (2,))),
            ("a", spaces.Tuple([spaces.Discrete(3, start=7), spaces.Dict(flags=spaces.MultiBinary(2))])),
            ("m", spaces.Tuple([spaces.Box(-9, -8, ()), spaces.MultiDiscrete([2, 3], start=[10, 20])])),
        ]
    ),
}


@pytest.mark.parametrize("space", COMPOSITE_SPACES.values(), ids=COMPOSITE_SPACES)
@pytest.mark.filterwarnings("ignore:.*Casting input")  # Gymnasium hands a scalar Box's action on as a number
@pytest.mark.parametrize("vector", [False, True])
def test_every_composite_action_is_in_the_space(space, vector):
    factory = Kept(lambda: Constant(action_space=space))
    run = rollick.train((lambda: SyncVectorEnv([factory] * 3)) if vector else factory, TINY, quiet=True)
    taken = [action for env in factory.envs for action in env.actions]
    assert all(map(space.contains, taken))
    assert np.ptp([spaces.flatten(space, action) for action in taken], axis=0).all()  # every choice is made
    assert_finite(run)

    policy, observations = rollick.load(run), np.random.default_rng(0).normal(0, 5, (20, 2))
    for deterministic in (True, False):
        assert space.contains(policy.predict(observations[0], deterministic=deterministic)[0])
        assert batch_space(space, 20).contains(policy.predict(observations, deterministic=deterministic)[0])


@pytest.mark.parametrize("name", ["discrete from -1", "matrix", "float64", "integer"])
def test_a_vector_envs_actions_are_in_the_space(name):
    factory = Kept(lambda: Constant(action_space=ACTION_SPACES[name]))
    rollick.train(lambda: SyncVectorEnv([factory] * 2), TINY, quiet=True)
    assert_in_space(factory.envs[0].actions, ACTION_SPACES[name])


@pytest.mark.parametrize(("name", "mean", "deviation"), [("unbounded", 0, 0.1), ("matrix", 0.5, 0.25)])
def test_noise_is_scaled_by_the_bounds_if_there_are_any(name, mean, deviation):
    factory = Kept(lambda: Constant(action_space=ACTION_SPACES[name]))
    rollick.train(factory, TINY | {"algo.lr": 0, "net.log_std_init": np.log(0.1)}, quiet=True)
    actions = np.array([env.actions for env in factory.envs])
    assert actions.mean() == pytest.approx(mean, abs=0.04) and actions.std() == pytest.approx(deviation, rel=0.15)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-2),
        spaces.Box(0, 255, (3, 4, 2), np.uint8),
        spaces.Box(0, 1, ()),
        spaces.Box(2, 2, (2,)),
        spaces.MultiBinary([2, 2]),
        spaces.MultiDiscrete([[2, 3], [4, 1]]),
        spaces.Dict(b=spaces.Discrete(2), a=spaces.Tuple([spaces.Box(-np.inf, np.inf, (3,)), spaces.MultiBinary(2)])),
    ],
    ids=lambda space: type(space).__name__,
)
def test_each_kind_of_observation_trains_loads_and_evaluates(space):
    def make():
        return Constant(observation_space=space)

    run = rollick.train(make, TINY, quiet=True)
    assert_finite(run)
    assert rollick.load(run).predict(space.sample())[0] in (0, 1)
    assert rollick.evaluate(run, env=make, episodes=2).returns == [5, 5]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"action_space": spaces.Dict(a=spaces.Text(2))}, r"action\['a'\] space is .* Text is not supported"),
        ({"action_space": spaces.Box(0, 1, (0,))}, "hold no values"),
        ({"observation_space": spaces.Text(5)}, "Text is not supported"),
        ({"observation_space": spaces.Graph(spaces.Discrete(2), None)}, "Graph is not supported"),
        ({"observation_space": spaces.Dict(a=spaces.Sequence(spaces.Discrete(2)))}, r"\['a'\].*Sequence is not"),
        ({"observation_space": spaces.Dict()}, "hold no values"),
    ],
)
def test_an_unsupported_space_is_refused_by_name_before_a_run_is_made(settings, message, tmp_path):
    with pytest.raises(rollick.InputError, match=message):
        rollick.train(lambda: Constant(**settings), TINY, out="run", quiet=True)
    assert not (tmp_path / "run").exists()
