"""Datasets that the minari package wrote."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces as gym
from pyarrow import feather

from rollick import InputError
from rollick.data.datasets import values
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.reader import open_dataset
from rollick.data.spaces import Spaces
from support.dataset_files import PLAIN, SPACES, assert_same, read, stacked, write_minari

FOLDER, ID = Path("minari/tests/sample-v0"), "minari:tests/sample-v0"
every_format = pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])


@pytest.fixture(autouse=True)
def _own_minari_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def sampled(spaces, lengths=(4, 1, 7)):
    """Episodes that end in turn by termination, by truncation and without a flag."""
    spaces.observation.seed(0), spaces.action.seed(0)
    return [
        {
            "observations": stacked(spaces.observation, [spaces.observation.sample() for _ in range(length + 1)]),
            "actions": stacked(spaces.action, [spaces.action.sample() for _ in range(length)]),
            "rewards": np.arange(length) + 0.5,
            "terminations": np.array([False] * (length - 1) + [index % 3 == 0]),
            "truncations": np.array([False] * (length - 1) + [index % 3 == 1]),
        }
        for index, length in enumerate(lengths)
    ]


def assert_observations(data, spaces, by_episode):
    seen = [spaces.encode(observations)[0] for observations in by_episode]
    for index in range(3):
        np.testing.assert_array_equal(data.inputs[index], np.concatenate([rows[index][:-1] for rows in seen]))
        np.testing.assert_array_equal(data.following[index], np.concatenate([rows[index][1:] for rows in seen]))


@every_format
@pytest.mark.parametrize("kind", [kind for kind in SPACES if kind != "scalars"])
def test_every_space_reads_back_in_chunks_of_any_size(data_format, kind, monkeypatch):
    spaces = SPACES[kind]
    write_minari(spaces, episodes := sampled(spaces), data_format=data_format)
    assert open_dataset(DataConfig(path=ID), None, outcomes=True).spaces.fits(spaces)
    data = read(ID)
    assert_observations(data, spaces, [episode["observations"] for episode in episodes])
    np.testing.assert_equal(spaces.actions.decode(data.action[5:]), episodes[2]["actions"])
    assert data.reward.tolist() == np.concatenate([episode["rewards"] for episode in episodes]).tolist()
    assert np.flatnonzero(data.terminated).tolist() == [3] and np.flatnonzero(data.truncated).tolist() == [4, 11]
    monkeypatch.setattr(values, "CHUNK_BYTES", 120)
    assert_same(read(FOLDER, spaces), data)
    cloned = read(FOLDER / "data", outcomes=False)
    assert (cloned.action == data.action).all() and not cloned.reward.any()


@every_format
@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("shape", [(32, 40), (40, 32, 3)])
def test_images_are_what_minari_itself_reads(data_format, jpeg, shape):
    spaces = Spaces(gym.Box(0, 255, shape, np.uint8), gym.Discrete(2))
    episodes = sampled(spaces)
    episodes[1]["observations"][:] = 7  # equally long JPEGs are stored another way
    dataset = write_minari(spaces, episodes, data_format=data_format, jpeg_encoding=jpeg)
    assert_observations(read(ID), spaces, [episode.observations for episode in dataset.iterate_episodes()])


@every_format
@pytest.mark.parametrize("source", ["observations", "infos"])
def test_masks_are_read(data_format, source):
    (episode,), masks = sampled(PLAIN, [3]), np.int8([[1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 0, 0]])
    spaces, episode["actions"] = PLAIN, np.arange(3)
    episode[source] = {"action_mask": masks} | ({"x": episode[source]} if source in episode else {})
    if source == "observations":
        spaces = Spaces(gym.Dict({"action_mask": gym.MultiBinary(3), "x": PLAIN.observation}), PLAIN.action)
    write_minari(spaces, [episode], data_format=data_format)
    data = read(ID)
    assert (data.inputs.mask == masks[:-1]).all() and (data.following.mask == masks[1:]).all()


@every_format
@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("observations", np.nan, r"\[0\] is NaN"), ("actions", 3, " is 3"), ("rewards", np.inf, " is inf")],
)
def test_a_fault_is_reported_with_its_episode_and_step(data_format, name, value, message, monkeypatch):
    monkeypatch.setattr(values, "CHUNK_BYTES", 120)
    episodes = sampled(PLAIN)
    episodes[2][name][5] = value
    write_minari(PLAIN, episodes, data_format=data_format)
    with pytest.raises(InputError, match=rf"\.{data_format}, episode 2, step 5 \(counting from 0\): {name}{message}"):
        read(ID)


@every_format
def test_missing_and_damaged_files_are_reported(data_format):
    write_minari(PLAIN, sampled(PLAIN), data_format=data_format)
    file = sorted(FOLDER.rglob(f"*.{data_format}"))[-1]
    file.write_bytes(file.read_bytes()[:300])
    with pytest.raises(InputError, match=f"{file.name}, which is damaged"):
        read(ID)
    file.unlink()
    with pytest.raises(InputError, match=r"No such file|episode 2 is missing"):
        read(ID)


def test_the_env_that_a_dataset_names_is_never_built():
    write_minari(PLAIN, sampled(PLAIN))
    expected, path = read(ID), FOLDER / "data/metadata.json"
    metadata = json.loads(path.read_text()) | {"env_spec": json.dumps({"id": "A-v0", "entry_point": "absent:A"})}
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    assert_same(read(ID, PLAIN), expected)
    with pytest.raises(InputError, match="does not store its spaces"):
        read(ID)


def test_another_env_and_an_absent_id_are_refused():
    write_minari(PLAIN, sampled(PLAIN))
    with pytest.raises(InputError, match=r"sample-v0/data was made for .*Discrete\(3\), but this env has"):
        read(ID, SPACES["image"])
    with pytest.raises(InputError, match=r"Did you mean tests/sample-v0\? Rollick downloads nothing"):
        read("minari:tests/sample-v1")
    shutil.rmtree("minari")
    with pytest.raises(InputError, match="is not in"):
        read(ID)


@pytest.mark.parametrize(("shape", "dtype"), [((5, 2**40), "f4"), ((5, 2), "S1000000000")])
def test_rows_that_would_fill_the_memory_are_not_read(shape, dtype):
    write_minari(PLAIN, sampled(PLAIN), data_format="hdf5")
    with h5py.File(FOLDER / "data/main_data.hdf5", "r+") as file:
        del file["episode_0/observations"]
        file.create_dataset("episode_0/observations", shape, dtype, chunks=(1, 1))
    with pytest.raises(InputError, match=r"episode 0: observations holds .* but its space has shape \(2,\)"):
        read(ID)


def test_a_link_to_itself_is_refused():
    write_minari(PLAIN, sampled(PLAIN), data_format="hdf5")
    with h5py.File(FOLDER / "data/main_data.hdf5", "r+") as file:
        del file["episode_0"]
        file["episode_0"] = h5py.SoftLink("/episode_0")
    with pytest.raises(InputError, match=r"main_data\.hdf5"):
        read(ID)


@pytest.mark.parametrize("data_format", ["arrow", "parquet"])
@pytest.mark.parametrize("part", [0, 1])
def test_a_repeated_column_and_parts_that_differ_are_refused(data_format, part):
    write_minari(PLAIN, sampled(PLAIN), data_format=data_format)
    load, save = (
        (feather.read_table, feather.write_feather) if data_format == "arrow" else (pq.read_table, pq.write_table)
    )
    table = load(FOLDER / f"data/0/part-0.{data_format}")
    changed = table.drop_columns("rewards") if part else table.append_column("rewards", table["rewards"])
    save(changed, FOLDER / f"data/0/part-{part}.{data_format}")
    with pytest.raises(InputError, match=f"part-{part}"):
        read(ID)


def test_a_signal_that_float32_loses_on_its_offset_is_refused():
    spaces = Spaces(gym.Box(0, 2e9, (2,), np.float64), PLAIN.action)
    [episode] = sampled(spaces, [4])
    episode["observations"][:, 1] = 1.7e9 + np.arange(5) / 4
    write_minari(spaces, [episode])
    with pytest.raises(InputError, match=r"observations\[1\] goes from 1700000000\.0 to 1700000001\.0"):
        read(ID)
