"""Observations as rows, rows as actions, and spaces as JSON."""

import json

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from rollick import InputError
from rollick.data.spaces import Spaces
from rollick.envs.adapters.observation_writer import ObservationWriter

TWO = spaces.Discrete(2)
shapes = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)


@st.composite
def boxes(draw, extreme=True):
    dtype = np.dtype(draw(st.sampled_from(["float16", "float32", "float64", "uint8", "int16", "int32", "int64"])))
    limits = {} if extreme else {"min_value": 0, "max_value": 100}
    elements = arrays.from_dtype(dtype, allow_nan=False, allow_infinity=False, **limits)
    shape = draw(shapes)
    low, high = np.sort(draw(arrays.arrays(dtype, (2, *shape), elements=elements)), axis=0)
    if dtype.kind == "f":
        low, high = (np.where(draw(arrays.arrays(bool, shape)), *pair) for pair in ((-np.inf, low), (np.inf, high)))
    return spaces.Box(np.array(low, dtype), np.array(high, dtype), shape, dtype)


discretes = st.builds(spaces.Discrete, st.integers(1, 6), start=st.integers(-5, 5), dtype=st.sampled_from(["i1", "i8"]))


@st.composite
def multi_discretes(draw):
    shape = draw(arrays.array_shapes(max_dims=2, max_side=3))
    choices, start = (draw(arrays.arrays(np.int64, shape, elements=st.integers(low, 4))) for low in (1, -4))
    return spaces.MultiDiscrete(choices, draw(st.sampled_from([np.int32, np.int64])), start=start)


def observations(extreme):
    binaries = st.builds(spaces.MultiBinary, st.integers(1, 4) | st.tuples(st.integers(1, 3), st.integers(1, 3)))
    keys = st.text(max_size=3) | st.integers(0, 3) | st.tuples(st.integers(0, 3))

    def nest(parts):
        items = st.lists(st.tuples(keys, parts), min_size=1, max_size=3, unique_by=lambda item: item[0])
        return items.map(spaces.Dict) | st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(boxes(extreme) | discretes | multi_discretes() | binaries, nest, max_leaves=5)


@given(observations(extreme=True), boxes() | discretes)
def test_a_description_survives_strict_json(observation, action):
    original = Spaces(observation, action)
    copy = Spaces.from_description(json.loads(json.dumps(original.describe(), allow_nan=False)))
    assert (copy.observation, copy.action) == (observation, action)
    assert copy.describe() == original.describe() and str(copy) == str(original) and copy.fits(original)


def test_a_part_without_values_survives_too():
    original = Spaces(spaces.Tuple([spaces.Box(0, 1, (0,)), TWO]), TWO)
    copy = Spaces.from_description(original.describe())
    assert copy.encode((np.zeros(0), 1))[0].observation.tolist() == [[0, 1]]


@given(observations(extreme=False), st.integers(1, 3))
def test_rows_equal_gymnasiums_flattening_singly_and_in_batches(space, count):
    codec = Spaces(space, TWO)
    space.seed(0)
    samples = [space.sample() for _ in range(count)]
    expected = np.array([spaces.flatten(space, sample) for sample in samples], np.float32)
    (rows, _, _), batched = codec.encode(samples[0])
    assert not batched and rows.dtype == np.float32 and np.array_equal(rows, expected[:1])
    (rows, _, _), batched = codec.encode(concatenate(space, samples, create_empty_array(space, count)))
    assert batched and np.array_equal(rows, expected)


@pytest.mark.parametrize(
    ("observation", "message"),
    [
        ({"place": [0, 0]}, r"observation\['kind'\] is missing"),
        ({"place": [0], "kind": 0}, r"observation\['place'\] has shape \(1,\)"),
        ({"place": [0, 0], "kind": 2}, "is 2, outside Discrete"),
        ({"place": [0, 0], "kind": 0.5}, "is 0.5, outside Discrete"),
        ({"place": [0, 0], "kind": np.nan}, "is nan, outside Discrete"),
        ({"place": [[0, 0]] * 2, "kind": [0] * 3}, "has shape"),
        ([0, 0, 1], "is missing"),
    ],
)
def test_an_observation_that_does_not_fit_is_refused_by_part(observation, message):
    with pytest.raises(ValueError, match=message):
        Spaces(spaces.Dict(place=spaces.Box(0, 1, (2,)), kind=TWO), TWO).encode(observation)


@given(boxes(), st.data())
def test_any_finite_row_decodes_to_an_action_in_the_space(space, data):
    finite = st.floats(width=32, allow_nan=False, allow_infinity=False)
    rows = data.draw(arrays.arrays(np.float32, (2, space.low.size), elements=finite))
    actions = Spaces(TWO, space).actions.decode(rows)
    assert (actions.shape, actions.dtype) == ((2, *space.shape), space.dtype)
    assert ((space.low <= actions) & (actions <= space.high) & np.isfinite(actions)).all()
    assert not np.shares_memory(actions, rows)


def test_integer_actions_are_rounded_to_the_nearest():
    codec = Spaces(TWO, spaces.Box(-3, 3, (4,), np.int64))
    assert codec.actions.decode(np.array([[-1.7, -0.4, 0.6, 9]], np.float32)).tolist() == [[-2, 0, 1, 3]]


def test_a_huge_action_keeps_its_sign_in_an_unbounded_integer_space():
    codec = Spaces(TWO, spaces.Box(-np.inf, np.inf, (2,), np.int64))
    assert np.sign(codec.actions.decode(np.array([[1e30, -1e30]], np.float32))).tolist() == [[1, -1]]


@pytest.mark.parametrize(
    ("low", "high", "centre", "radius", "bounded"),
    [
        (2, 6, 4, 2, True),
        (3, 3, 3, 0, True),
        (-np.inf, np.inf, 0, 1, False),
        (np.finfo(np.float32).min, np.finfo(np.float32).max, 0, 1, False),
        (5, np.inf, 5, 1, False),
        (-np.inf, 5, 0, 1, False),
    ],
)
def test_only_actions_with_both_bounds_are_scaled(low, high, centre, radius, bounded):
    actual = Spaces(TWO, spaces.Box(low, high, (1,))).actions.range()
    assert (actual.centre[0], actual.radius[0], actual.bounded[0]) == (centre, radius, bounded)


BOX = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((BOX, TWO), (TWO, TWO)),
        ((spaces.Box(0, 1, (2, 3)), TWO), (spaces.Box(0, 1, (3, 2)), TWO)),
        ((spaces.MultiDiscrete([2, 3]), TWO), (spaces.MultiDiscrete([3, 2]), TWO)),
        ((spaces.Dict([("a", BOX), ("b", BOX)]), TWO), (spaces.Dict([("b", BOX), ("a", BOX)]), TWO)),
        ((TWO, TWO), (spaces.Discrete(2, start=1), TWO)),
        ((TWO, TWO), (TWO, spaces.Discrete(2, start=1))),
        ((TWO, TWO), (TWO, spaces.Discrete(3))),
        ((TWO, BOX), (TWO, spaces.Box(0, 2, (2,)))),
    ],
)
def test_spaces_in_which_a_policy_means_something_else_do_not_fit(first, second):
    with pytest.raises(InputError, match="The policy was made for"):
        Spaces(*first).check_fits(Spaces(*second), "The policy")


def test_observation_bounds_and_dtypes_may_differ():
    ours = Spaces(spaces.Tuple([BOX, TWO]), TWO)
    assert ours.fits(Spaces(spaces.Tuple([spaces.Box(-9, 9, (2,), np.float64), spaces.Discrete(2, dtype="i1")]), TWO))


@given(observations(extreme=False), st.integers(0, 9))
def test_a_row_decodes_to_its_observation(space, seed):
    space.seed(seed)
    codec, sample = Spaces(space, TWO), space.sample()
    inputs, _ = codec.encode(sample)
    decoded = codec.observations.decode(inputs.observation[0], inputs.pixels[0])
    assert np.array_equal(*(spaces.flatten(space, each).astype(np.float32) for each in (decoded, sample)))


@given(observations(extreme=False), st.integers(0, 9))
def test_the_prepared_writers_give_what_encode_does(space, seed):
    space.seed(seed)
    codec, samples = Spaces(space, TWO), [space.sample() for _ in range(3)]
    batch = concatenate(space, samples, create_empty_array(space, 3))
    singly, at_once = (ObservationWriter(codec, codec.blank_inputs(3)) for _ in range(2))
    for row, sample in [*enumerate(reversed(samples)), *enumerate(samples)]:
        singly.observe(row, sample, "probe")
    at_once.observe_all(batch, "probe")
    np.testing.assert_equal([singly.inputs, at_once.inputs], [codec.encode(batch)[0]] * 2)


def test_images_stay_bytes_and_other_values_are_refused():
    space = spaces.Dict(picture=spaces.Box(0, 255, (16, 20, 3), np.uint8), small=spaces.Box(0, 255, (3, 3), np.uint8))
    codec, sample = Spaces(space, TWO), space.sample()
    inputs, _ = codec.encode(sample)
    assert (inputs.pixels.dtype, inputs.pixels.shape, inputs.observation.shape) == (np.uint8, (1, 960), (1, 9))
    np.testing.assert_equal(codec.observations.decode(inputs.observation[0], inputs.pixels[0]), sample)
    with pytest.raises(InputError, match="not whole numbers from 0 to 255"):
        ObservationWriter(codec, inputs).observe(0, sample | {"picture": sample["picture"] / 255}, "probe")
