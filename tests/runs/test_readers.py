"""Properties of the readers of manifests, state trees and metrics."""

import json
import math
import shutil
from collections import deque
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import load_file

import rollick
from rollick.runs import checkpoint, metrics_log, trees
from support.run_tools import manifest, sign, train

DTYPES = st.sampled_from(["bool", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"])
ARRAYS = arrays.arrays(DTYPES, arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3))
NAMES = st.sampled_from(["a", "a.a", "0", "", "$array", "$dict", "__metadata__", "\n", "\ud800", "é"])
KEYS = NAMES | st.integers() | st.none() | st.tuples(st.integers(), NAMES)
PLAIN = st.none() | st.booleans() | st.integers() | st.floats() | NAMES
LEAVES = PLAIN | st.binary(max_size=4) | st.sets(KEYS, max_size=3) | ARRAYS | ARRAYS.map(np.transpose)
LEAVES |= DTYPES.map(np.dtype).flatmap(arrays.from_dtype)


def containers(items):
    lists = st.lists(items, max_size=3)
    deques = st.builds(deque, lists, st.none() | st.integers(0, 5))
    return lists | lists.map(tuple) | deques | st.dictionaries(KEYS, items, max_size=3)


STATES = st.dictionaries(NAMES, st.recursive(LEAVES, containers, max_leaves=8), max_size=3)
TAGS = st.sampled_from(["$array", "$scalar", "$bytes", "$float", "$dict", "$tuple", "$set", "$deque", "$other", "a"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 40) | st.just(10**400) | st.floats() | st.sampled_from(["a", "../x"]),
    lambda items: st.lists(items, max_size=3) | st.dictionaries(TAGS, items, max_size=2),
    max_leaves=6,
)


def spelled_out(value):
    """A form that is equal only for the same types and bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return dict, [(spelled_out(key), spelled_out(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return type(value), getattr(value, "maxlen", None), [spelled_out(item) for item in value]
    return type(value), repr(value) if isinstance(value, float) else value


@given(STATES)
@example({"a": {"a": np.zeros(1)}, "#2#'a.a'": np.ones(2), "a.a": np.ones(3)})
@example({"generator": np.random.default_rng(0).bit_generator.state, "view": np.arange(10)[::-3]})
@pytest.mark.learning
def test_a_state_comes_back_with_its_types_and_bits(state):
    assert spelled_out(trees.unpack(trees.pack(state))) == spelled_out(state)


def test_arrays_come_back_writable():
    assert trees.unpack(trees.pack({"a": np.zeros(3)}))["a"].flags.writeable


@pytest.mark.parametrize("value", [object(), np.array([None]), np.array(["text"]), 1j, print])
def test_a_value_that_would_need_pickle_is_refused_by_its_place(value):
    with pytest.raises(TypeError, match=r"env\.items\.1 is a"):
        trees.pack({"env": {"items": [0, value]}})


def test_a_state_that_contains_itself_is_refused():
    state = {}
    state["again"] = state
    with pytest.raises(TypeError, match="nested more than"):
        trees.pack(state)


@given(JSON)
@example({"$deque": [[], 10**400]})
def test_any_tree_gives_a_dict_or_a_value_error(tree):
    with suppress(ValueError):
        assert isinstance(trees.unpack(trees.pack_arrays({"a": np.zeros(2)}, {"state": json.dumps(tree)})), dict)


def test_an_unknown_kind_of_value_is_not_taken_for_a_dict():
    with pytest.raises(ValueError, match="not a known kind"):
        trees.unpack(trees.pack_arrays({}, {"state": '{"a": {"$complex": [0, 1]}}'}))


@given(st.data())
def test_an_altered_file_gives_a_dict_or_a_value_error(data):
    packed = trees.pack({"a": np.arange(3), "b": (1, {2: math.inf})})
    start = data.draw(st.integers(0, len(packed)))
    with suppress(ValueError):
        altered = packed[:start] + data.draw(st.binary(max_size=3)) + packed[start + data.draw(st.integers(0, 3)) :]
        assert isinstance(trees.unpack(altered), dict)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(1, env="Pendulum-v1", out=tmp_path_factory.mktemp("original") / "run").checkpoint


@pytest.fixture
def copied(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copied")


@given(st.data())
def test_no_flipped_bit_in_a_manifest_changes_what_is_read(original, copied, data):
    content = bytearray((original / "manifest.json").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    (copied / "manifest.json").write_bytes(content)
    with suppress(rollick.InputError):
        assert checkpoint.read_manifest(copied) == manifest(original)


def places(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


@given(st.data(), JSON)
@pytest.mark.learning
def test_a_signed_manifest_with_any_value_anywhere_loads_or_is_bad_input(original, copied, data, value):
    section = content = manifest(original)
    *path, key = data.draw(st.sampled_from(list(places(content))))
    for part in path:
        section = section[part]
    section[key] = value
    sign(copied, content)
    with suppress(rollick.InputError):
        assert rollick.load(copied).weights().keys() == load_file(original / "policy.safetensors").keys()


@pytest.mark.parametrize("name", ["../copied/config.yaml", "/config.yaml", ".."])
def test_a_manifest_cannot_name_a_file_outside_its_folder(copied, name):
    content = manifest(copied)
    content["files"][name] = content["files"]["config.yaml"]
    sign(copied, content)
    with pytest.raises(rollick.InputError, match="outside the folder"):
        rollick.load(copied)


@given(st.integers(0, 6), st.integers(0, 120), st.sampled_from([b"", b"\0\0\0", b"\xff\n", b"\n[]\n"]))
def test_a_log_cut_anywhere_is_trimmed_to_its_whole_lines(tmp_path, iteration, length, junk):
    lines = [b'{"iteration": %d}\n' % number for number in range(1, 7)]
    (tmp_path / "metrics.jsonl").write_bytes(b"".join(lines)[:length] + junk)
    metrics_log.trim(tmp_path, iteration)
    whole = min(length // len(lines[0]), iteration)
    with_unended_line = min((length + 1) // len(lines[0]), iteration)
    assert (tmp_path / "metrics.jsonl").read_bytes() in (b"".join(lines[:whole]), b"".join(lines[:with_unended_line]))
