"""A user's CSV or Parquet table: its columns, its episodes and its faults."""

import itertools
import logging
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from gymnasium import spaces as gym
from hypothesis import given, settings
from hypothesis import strategies as st

from rollick import InputError
from rollick.base.config import validate
from rollick.data import csv_reader
from rollick.data.datasets import values
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.reader import open_dataset
from rollick.data.spaces import Spaces
from support.dataset_files import PLAIN, assert_same, log, read, write_table

both_formats = pytest.mark.parametrize("path", ["log.csv", "log.parquet"])
NO_FLAGS = {"terminated": None, "truncated": None}


def row(path, index):
    return rf"{path}, row {index + 2}:" if path.endswith(".csv") else rf"{path}, row {index} \(counting from 0\):"


@both_formats
def test_default_names_need_no_mapping(path):
    data = read(write_table(path, log(notes=list("abcdef"))), actions=3)
    assert data.inputs.observation.tolist() == [[index, -index / 2] for index in range(6)]
    assert data.following.observation[:, 0].tolist() == [1, 2, 2, 4, 5, 5]
    assert data.action.tolist() == [[0], [1], [2]] * 2 and data.reward.tolist() == log()["reward"]
    assert data.terminated.tolist() == log()["terminated"] and not data.truncated.any()
    assert (data.duration == 1).all() and data.inputs.mask.all() and data.inputs.mask.shape == (6, 3)


@both_formats
@pytest.mark.parametrize("observation", [["s[0]", "s[1]"], "s[*]", "s", "S*"])
def test_columns_are_mapped_by_name_or_pattern(path, observation):
    renamed = dict(zip(["s[0]", "s[1]", "Move", "r", "over", "timeout"], log().values(), strict=True))
    columns = {
        "observation": observation,
        "action": "move",
        "reward": "r",
        "terminated": "over",
        "truncated": "timeout",
    }
    assert_same(read(write_table(path, renamed), PLAIN, columns=columns), read(write_table("clean.csv", log()), PLAIN))


def test_numbered_columns_are_in_the_order_of_their_numbers_and_have_no_gap():
    table = {f"observation_{index}": [index] for index in sorted(range(12), key=str)} | {"action": [0]}
    assert read(write_table("a.csv", table), actions=2, outcomes=False).inputs.observation.tolist() == [list(range(12))]
    del table["observation_4"]
    with pytest.raises(InputError, match="no column for observation 4"):
        read(write_table("a.csv", table), actions=2, outcomes=False)


def test_a_pattern_has_the_order_of_the_first_file():
    write_table("a.csv", {"o_x": [1], "o_y": [2], "action": [0]})
    write_table("b.csv", {"o_y": [4], "o_x": [3], "action": [0]})
    data = read(["a.csv", "b.csv"], PLAIN, outcomes=False, columns={"observation": "o_*"})
    assert data.inputs.observation.tolist() == [[1, 2], [3, 4]]


@both_formats
@pytest.mark.parametrize(
    "cell",
    [
        list,
        str,
        lambda pair: str(np.array(pair)),
        lambda pair: repr(np.float32(pair)),
        lambda pair: str(tuple(pair)),
        lambda pair: str(list(np.array(pair))),
        lambda pair: [[one] for one in pair],
    ],
)
def test_a_cell_may_hold_a_list(path, cell):
    table = log(
        observation=[cell([index * 1.0, -index / 2]) for index in range(6)], observation_0=None, observation_1=None
    )
    assert_same(read(write_table(path, table), actions=3), read(write_table("clean.csv", log()), PLAIN))


def test_other_arrow_types_are_read():
    pairs = np.array([[index, -index / 2] for index in range(6)])
    table = log(observation=pa.FixedShapeTensorArray.from_numpy_ndarray(pairs), observation_0=None, observation_1=None)
    table |= {
        "action": pa.array(list("012012"), pa.large_string()),
        "episode": pa.array(list("aaabbb")).dictionary_encode(),
    }
    table["reward"] = pa.array(table["reward"]).cast(pa.decimal128(5, 2))
    assert_same(read(write_table("a.parquet", table), PLAIN), read(write_table("clean.csv", log()), PLAIN))


@both_formats
def test_cloning_reads_no_outcomes(path):
    data = read(write_table(path, log(reward=["?"] * 6, **NO_FLAGS)), PLAIN, outcomes=False, columns={"done": "gone"})
    assert len(data.action) == 6 and not (data.reward.any() or data.terminated.any() or data.truncated.any())
    assert (data.following.observation == data.inputs.observation).all()


def test_actions_are_declared_and_never_guessed():
    path = write_table("a.csv", log(action=[1, 2, 3] * 2))

    def action_space(actions):
        return open_dataset(DataConfig(path=path, actions=actions), None, outcomes=True).spaces.action

    assert action_space({"low": 0, "high": 5}) == gym.Box(0, 5, (1,))
    assert action_space({"low": 0, "high": [5, 6]}) == gym.Box(np.float32([0, 0]), np.float32([5, 6]))
    assert action_space([2, 3]) == gym.MultiDiscrete([2, 3])
    assert read(path, actions={"choices": 3, "start": 1}).action[:3, 0].tolist() == [0, 1, 2]
    with pytest.raises(InputError, match=r"set data\.actions"):
        read(path)
    with pytest.raises(InputError, match=r"describes Discrete\(4\), but the env has Discrete\(3\)"):
        read(path, PLAIN, actions=4)


@both_formats
@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("observation_1", float("nan"), "observation_1 is NaN"),
        ("observation_1", 1e39, "range of float32"),
        ("observation_0", None, "observation_0 is empty"),
        ("reward", float("-inf"), "reward is -inf"),
        ("action", 3, "action is 3, but it must be a whole number from 0 to 2"),
        ("action", -1, "action is -1"),
        ("action", 0.5, r"action is 0\.5"),
        ("truncated", 2, "true or false"),
        ("duration", -1, "0 or more"),
        ("episode", None, "episode is empty"),
        ("action_mask", [1, 0, 1], "action is 1, but it must be a choice that the row's action mask allows"),
        ("action_mask", [1, 1], "action_mask has 2 values, but it must have 3"),
        ("action_mask", [1, 1, 2], r"action_mask\[2\] is 2"),
        ("action_mask", [1, 1, None], "action_mask (has an empty value|holds 'None')"),
        ("next_action_mask", [0, 0, 0], "allows nothing, but the episode goes on"),
        ("next_observation", [0.0, float("nan")], r"next_observation\[1\] is NaN"),
        ("next_observation", None, "next_observation is empty"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_row(path, name, cell, message, monkeypatch):
    monkeypatch.setattr(values, "CHUNK_BYTES", 500)
    masks = {role: [[1, 1, 1]] * 60 for role in ("action_mask", "next_action_mask")}
    table = log(
        60, truncated=[0] * 60, duration=[1] * 60, episode=[0] * 60, next_observation=[[0.0, 0.0]] * 60, **masks
    )
    read(write_table(path, table), PLAIN, columns={"duration": "duration"})
    table[name][43] = cell
    with pytest.raises(InputError, match=f"{row(path, 43)} .*{message}"):
        read(write_table(path, table), PLAIN, columns={"duration": "duration"})


@both_formats
def test_box_actions_may_miss_their_bounds_only_by_rounding(path):
    spaces = Spaces(PLAIN.observation, gym.Box(-np.pi, np.pi, (1,)))
    assert read(write_table(path, log(action=[3.141593] * 6)), spaces).action.max() == np.float32(np.pi)
    with pytest.raises(InputError, match=f"{row(path, 4)} action is -3.15, but it must be within"):
        read(write_table(path, log(action=[0, 0, 0, 0, -3.15, 0])), spaces)


@both_formats
@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        (
            {"reward": None, "rewards": [0] * 6},
            {},
            r"has no column reward\. Did you mean rewards\?.*data.columns.reward",
        ),
        ({}, {"columns": {"duration": "seconds"}}, "has no column seconds"),
        ({"observation_2": [0] * 6}, {}, "observation_0 to observation_2 have 3 values, but the observation has 2"),
        ({}, {"columns": {"observation": "*"}}, "both in the observation and in the action"),
        ({"reward": [[0, 1]] * 6}, {}, "reward has 2 values, but it must have 1"),
        (NO_FLAGS, {}, r"has no column terminated.*data\.ends"),
        (NO_FLAGS, {"ends": "terminated"}, "has no column episode"),
        (NO_FLAGS | {"done": [0, 1] * 3}, {}, "does not tell a termination from a time limit"),
        (NO_FLAGS | {"done": [0, 0, 1] * 2}, {"ends": 2}, "goes on after 2 steps"),
        ({"truncated": None}, {}, "the next one would be joined to it"),
        ({"episode": [0, 1] * 3}, {}, "episode 0 goes on here.*Sort the table"),
        ({"step": range(0, 24, 4), "terminated": [0] * 6}, {}, "no row whose next observation is known"),
    ],
)
def test_what_a_table_leaves_open_is_refused(path, changes, keys, message):
    with pytest.raises(InputError, match=f"{path}.*{message}"):
        read(write_table(path, log(**changes)), PLAIN, **keys)


@both_formats
def test_an_ending_row_needs_no_next_observation_and_no_next_choice(path):
    following = [[9, 9], [9, 9], None, [9, 9], [9, 9], [9, 9]]
    masks = [[1, 1, 1], [1, 1, 1], None, [1, 1, 1], [1, 1, 1], [0, 0, 0]]
    data = read(write_table(path, log(next_observation=following, next_action_mask=masks)), PLAIN)
    assert data.following.observation[:, 0].tolist() == [9, 9, 2, 9, 9, 9] and not data.following.mask[5].any()


def test_a_next_mask_comes_only_from_a_row_that_shows_the_next_observation():
    following = [[1, -0.5], [2, -1], [0, 0], [77, 77], [5, -2.5], [0, 0]]
    masks = np.eye(3, dtype=int).tolist() * 2
    data = read(write_table("a.csv", log(next_observation=following, action_mask=masks)), PLAIN)
    assert data.inputs.observation[:, 0].tolist() == [0, 1, 2, 4, 5]
    assert data.following.mask[[0, 1, 3]].tolist() == [masks[1], masks[2], masks[5]]


def test_next_observations_show_where_an_episode_was_cut_off():
    following = [[1, -0.5], [77, 77], [0, 0], [4, -2], [5, -2.5], [0, 0]]
    data = read(write_table("a.csv", log(next_observation=following, truncated=None)), PLAIN)
    assert data.truncated.tolist() == [False, True, False, False, False, False]


def test_files_are_read_in_order_and_never_joined_and_the_loss_is_announced_once(caplog):
    Path("logs").mkdir()
    write_table("logs/b.parquet", log(5, observation_0=[10, 11, 12, 13, 14]))
    write_table("logs/a.CSV", log(5))
    for other in ("notes.txt", ".hidden.csv", "~$a.csv", "_SUCCESS"):
        Path("logs", other).write_text("?")
    data = read("logs", PLAIN)
    assert data.inputs.observation[:, 0].tolist() == [0, 1, 2, 3, 10, 11, 12, 13]
    assert data.truncated.tolist() == [False, False, False, True] * 2
    source = open_dataset(DataConfig(path="logs"), PLAIN, outcomes=True)
    caplog.clear()
    with caplog.at_level(logging.INFO, "rollick"):
        list(source.chunks()), list(source.chunks())
    assert len(caplog.messages) == 1 and "2 of 10 rows" in caplog.text


LIMIT = 5
STYLES = {
    "terminated truncated": None,
    "terminated episode": None,
    "terminated done": None,
    "done truncated": None,
    "terminated step": "terminated",
    "done": LIMIT,
    "terminated": LIMIT,
    "episode": LIMIT,
}


@pytest.mark.learning
@settings(max_examples=100)
@given(
    st.lists(st.integers(2, LIMIT), min_size=1, max_size=12),
    st.sampled_from(sorted(STYLES)),
    st.booleans(),
    st.sampled_from(["log.csv", "log.parquet"]),
    st.integers(1, 400),
    st.integers(1, 200),
)
def test_every_way_of_logging_episodes_gives_their_transitions(lengths, style, has_next, path, size, characters):
    """An episode of LIMIT steps was cut off, and a shorter one terminated."""
    steps = [(episode, step, length) for episode, length in enumerate(lengths) for step in range(length)]
    episode, step, length = np.array(steps).T
    done, seen = step == length - 1, 100.0 * episode + step
    terminated, truncated = done & (length < LIMIT), done & (length == LIMIT)
    marks = {"episode": episode, "step": step, "done": done, "terminated": terminated, "truncated": truncated}
    table = log(len(steps), observation_0=seen, **NO_FLAGS) | {name: marks[name] for name in style.split()}
    if has_next:
        table |= {"next_observation_0": seen + 1, "next_observation_1": -(np.arange(len(steps)) + 1) / 2}
    with mock.patch.object(values, "CHUNK_BYTES", size), mock.patch.object(csv_reader, "BLOCK_CHARACTERS", characters):
        data = read(write_table(path, table), PLAIN, ends=STYLES[style])
    kept = ~truncated | has_next
    assert data.inputs.observation[:, 0].tolist() == seen[kept].tolist()
    assert data.following.observation[:, 0].tolist() == (seen + (~terminated | has_next))[kept].tolist()
    assert data.terminated.tolist() == terminated[kept].tolist()
    assert data.truncated.tolist() == (truncated if has_next else np.roll(truncated, -1)[kept]).tolist()


@pytest.mark.parametrize("marks", [{"done": [0, 0, 1] * 2}, {"episode": list("aaabbb")}])
def test_ends_can_be_declared_all_alike(marks):
    path = write_table("a.csv", log(**NO_FLAGS, **marks))
    assert read(path, PLAIN, ends="terminated").terminated.tolist() == [False, False, True] * 2
    data = read(path, PLAIN, ends="truncated")
    assert not data.terminated.any() and data.following.observation[:, 0].tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize("style", ["episode", "episode step", "episode done", "episode terminated"])
@pytest.mark.parametrize("cuts", [[3], [5], [4, 6]], ids=str)
def test_an_episode_that_goes_on_in_the_next_file_ends_as_it_does_in_one(style, cuts):
    """The second of three episodes reaches the time limit."""
    episode, step = np.repeat([0, 1, 2], [2, LIMIT, 3]), np.r_[0:2, 0:LIMIT, 0:3]
    done = np.isin(range(10), [1, 6, 9])
    marks = {"episode": episode, "step": step, "done": done, "terminated": done & (episode != 1)}
    table = log(10, **NO_FLAGS) | {name: marks[name] for name in style.split()}
    paths = [
        write_table(f"{start}.csv", {name: cells[start:stop] for name, cells in table.items()})
        for start, stop in itertools.pairwise([0, *cuts, 10])
    ]
    data = read(paths, PLAIN, ends=LIMIT)
    assert data.inputs.observation[data.terminated, 0].tolist() == [1, 9]
    assert_same(data, read(write_table("whole.csv", table), PLAIN, ends=LIMIT))


def test_files_are_joined_unless_the_config_says_otherwise():
    ids = {"a.csv": [0.0, 1.0, 1.0], "b.parquet": [1, 2, 2]}
    paths = [write_table(name, log(3, **NO_FLAGS, episode=item)) for name, item in ids.items()]
    ends = [read(paths, PLAIN, ends="terminated", join_files=flag).terminated for flag in (True, False)]
    assert [np.flatnonzero(item).tolist() for item in ends] == [[0, 3, 5], [0, 2, 3, 5]]


@pytest.mark.parametrize("marks", [{}, {"step": range(3)}], ids=["ids", "steps"])
def test_files_of_one_episode_each_may_give_it_the_same_id(marks):
    paths = [write_table(name, log(3, **NO_FLAGS, episode=[0] * 3, **marks)) for name in ("a.csv", "b.csv")]
    assert read(paths, PLAIN, ends="terminated").terminated.tolist() == [False, False, True] * 2


@both_formats
@pytest.mark.parametrize("signal", [0.25, 1], ids=["floats", "integers"])
def test_a_signal_that_float32_loses_on_its_offset_is_refused(path, signal):
    table = log(observation_1=[1_700_000_000 + signal * index for index in range(6)])
    with pytest.raises(InputError, match=rf"{path}, observation_1 goes from 1700000000\.0 to .*round_observations"):
        read(write_table(path, table), PLAIN)
    assert read(path, PLAIN, round_observations=True).inputs.observation[:, 1].tolist() == [1.7e9] * 6


def test_a_clock_with_a_wide_range_is_refused_if_float32_loses_its_steps():
    clock = 1.7e9 + np.arange(60) + 86_400 * (np.arange(60) // 6)
    with pytest.raises(InputError, match="observation_1 goes from"):
        read(write_table("a.csv", log(60, observation_1=clock)), PLAIN)


def test_an_offset_is_no_fault_if_the_value_is_constant_or_moves_far_in_all_the_files():
    early = write_table("a.csv", log(observation_0=[1.7e9] * 6, observation_1=1.7e9 + np.arange(6)))
    late = write_table("b.csv", log(observation_0=[1.7e9] * 6, observation_1=1.8e9 + np.arange(6)))
    assert len(read([early, late], PLAIN).action) == 12


@pytest.mark.learning
@both_formats
def test_memory_does_not_grow_with_the_file(path, monkeypatch):
    monkeypatch.setattr(values, "CHUNK_BYTES", 2**14)
    monkeypatch.setattr(csv_reader, "BLOCK_CHARACTERS", 2**14)
    source = open_dataset(DataConfig(path=write_table(path, log(150_000))), PLAIN, outcomes=True)
    before, most = pa.total_allocated_bytes(), 0
    next(source.chunks())
    tracemalloc.start()
    for _ in source.chunks():
        most = max(most, pa.total_allocated_bytes() - before)
    python_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert python_bytes < 2 * 2**20 and most < (1 if path.endswith(".csv") else 12) * 2**20


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("logg.csv", None, r"does not exist\. Did you mean log\.csv"),
        ("folder", None, "holds no .csv"),
        ("a.csv", b"", "is empty"),
        ("a.csv", b"observation,action,reward,terminated,truncated\n", "has no rows"),
        ("a.csv", b"observation,action,action\n1,1,1\n", "2 columns called action"),
        ("a.xlsx", b"PK\x03\x04", "Save the table as CSV"),
        ("a.parquet", b"PAR1 and no more", "damaged or incomplete"),
    ],
)
def test_what_is_no_dataset_is_refused(path, content, message):
    write_table("log.csv", log())
    Path("folder").mkdir()
    if content is not None:
        Path(path).write_bytes(content)
    with pytest.raises(InputError, match=f"{path}.*{message}"):
        read(path, actions=3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": []}, "data.path is .*should be the path"),
        ({"ends": True}, "data.ends is True, but it should be terminated, truncated or a time limit"),
        ({"actions": {"low": 0}}, "data.actions: give either"),
        ({"actions": {"low": [0, 2], "high": 1}}, "low should not be above high"),
        ({"columns": {"rewards": "r"}}, "Did you mean reward"),
    ],
)
def test_a_mistake_in_the_config_names_its_key(keys, message):
    with pytest.raises(InputError, match=message):
        validate(DataConfig, {"path": "a.csv"} | keys, {}, ("data",))


@pytest.mark.process
def test_without_pyarrow_the_reader_imports_and_names_the_extra():
    code = """
import sys
sys.modules["pyarrow"] = None
import rollick.workflows.evaluate.api
from rollick.data.datasets.reader import DataConfig, open_dataset
open_dataset(DataConfig(path="a.csv"), None, outcomes=True)
"""
    assert "[data] extra" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("steps", "terminated"), [([0, 1, 3, 4], False), ([2, 3, 4], False), ([1, 2, 3, 4], True), ([0, 1, 2, 0, 1], True)]
)
def test_missing_rows_do_not_turn_a_time_limit_into_a_termination(steps, terminated):
    done = [False] * (len(steps) - 1) + [True]
    table = log(len(steps), **NO_FLAGS, step=steps, done=done, next_observation=[[0.0, 0.0]] * len(steps))
    data = read(write_table("log.csv", table), actions=3, ends=5)
    assert (data.terminated[-1], data.truncated[-1]) == (terminated, not terminated)


def test_a_column_called_duration_must_be_confirmed():
    path = write_table("log.csv", log(Duration=[250] * 6))
    with pytest.raises(InputError, match=r"data\.columns\.duration=Duration"):
        read(path, actions=3)
    assert [read(path, actions=3, columns={"duration": item}).duration[0] for item in ([], "Duration")] == [1, 250]


def test_patterns_pair_the_next_observation_with_the_observation_by_name():
    table = log(observation=None, obs_x=[1] * 6, obs_y=[100] * 6, next_obs_y=[101] * 6, next_obs_x=[2] * 6)
    data = read(
        write_table("log.csv", table), actions=3, columns={"observation": "obs_*", "next_observation": "next_obs_*"}
    )
    assert data.following.observation[0].tolist() == [2, 101]


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_numbers_that_are_the_keys_of_a_dict_may_have_gaps(name):
    keyed = gym.Dict({3: gym.Discrete(6), 7: gym.Discrete(6)})
    parts = {f"{role}.{key}": list(range(6)) for role in ("observation", "action", "next_observation") for key in keyed}
    write_table(name, log(observation_0=None, observation_1=None, action=None) | parts)
    assert read(name, Spaces(keyed, keyed)).action[:, 1].tolist() == list(range(6))


@pytest.mark.parametrize("in_list", [False, True])
def test_a_column_of_maps_is_refused(in_list):
    kind, cell = pa.map_(pa.string(), pa.float64()), [("a", 1.0)]
    cells = pa.array([[cell]] * 6, pa.list_(kind)) if in_list else pa.array([cell] * 6, kind)
    with pytest.raises(InputError, match="reward holds map"):
        read(write_table("log.parquet", log(reward=cells)), PLAIN)


def test_text_that_is_not_utf_8_is_refused():
    with pytest.raises(InputError, match="damaged"):
        read(write_table("log.parquet", log(reward=pa.array([b"\xff"] * 6).view(pa.string()))), PLAIN)
