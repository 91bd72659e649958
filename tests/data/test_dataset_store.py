"""Drawing from a dataset, in memory and beyond it."""

import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import rollick
from rollick.data.datasets import store
from rollick.data.datasets.store import DatasetBuffer
from rollick.data.returns import RewardShaping
from rollick.data.spaces import Spaces
from support.transitions import Listed

SPACES, ROWS = Spaces(Box(-9, 9, (5,)), Box(-1, 3, (2,))), 1000
either = pytest.mark.parametrize("memory_bytes", [2**20, 6000], ids=["in memory", "beyond memory"])


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(store, "cache_root", lambda: tmp_path / "cache")


def dataset(memory_bytes, rows=ROWS, **options):
    return DatasetBuffer(Listed(SPACES, rows, memory_bytes), 50, seed=0, **options)


@pytest.mark.learning
@either
def test_rows_are_whole_and_equally_likely(memory_bytes, tmp_path):
    data, given = dataset(memory_bytes, gamma=0.5, reward=RewardShaping(scale=3)), Listed(SPACES, ROWS).batch
    counts = np.zeros(ROWS)
    for _ in range(600):
        batch = data.sample()
        rows = batch.inputs.observation[:, 0].astype(int)
        np.testing.assert_array_equal(batch.following.observation, given.following.observation[rows])
        np.testing.assert_allclose(batch.action, (given.action[rows] - 1) / 2)
        np.testing.assert_allclose(batch.reward, 3 * given.reward[rows])
        np.testing.assert_allclose(batch.discount, (given.discount[rows] > 0) * 0.5 ** given.weight[rows], rtol=1e-6)
        np.add.at(counts, rows, 1)
    assert counts.min() > 0 and counts.reshape(10, -1).mean(axis=1) == pytest.approx(30, rel=0.1)
    assert np.concatenate([item.inputs.observation[:, 0] for item in data.iter_batches()]).tolist() == list(range(ROWS))
    assert not list(tmp_path.glob("cache/*"))
    data.close()


@either
def test_it_goes_on_from_its_state_and_says_if_the_data_changed(memory_bytes):
    first, second, other = dataset(memory_bytes), dataset(memory_bytes), dataset(memory_bytes, ROWS + 1)
    for _ in range(7):
        first.sample()
    second.load_state_dict(first.state_dict())
    for _ in range(3):
        np.testing.assert_array_equal(second.sample().action, first.sample().action)
    with pytest.warns(rollick.RollickWarning, match="it had 1,000 transitions, and has 1,001"):
        other.load_state_dict(first.state_dict())


def test_other_rewards_count_as_other_data():
    source = Listed(SPACES, 10)
    before = DatasetBuffer(source, 5, seed=0, gamma=0.9).state_dict()
    source.batch.reward[3] += 1
    with pytest.warns(rollick.RollickWarning, match=r"has learned from\.$"):
        DatasetBuffer(source, 5, seed=0, gamma=0.9).load_state_dict(before)


@pytest.mark.parametrize("rows", [1, 4])
def test_torch_takes_rows_whose_bytes_are_no_multiple_of_four(rows):
    data = DatasetBuffer(
        Listed(Spaces(Dict(a=Box(0, 1, (1,)), b=Box(0, 255, (17, 17), np.uint8)), Discrete(6)), 9), rows, 0
    )
    batch = data.sample()
    assert all(len(torch.from_numpy(array)) == rows for array in (*batch.inputs, batch.action))


@pytest.mark.learning
def test_memory_does_not_grow_with_the_data():
    source = Listed(SPACES, 50_000, 100_000)  # 2.8 MB as records
    tracemalloc.start()
    DatasetBuffer(source, 50, seed=0, gamma=0.9).sample()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400_000


def test_a_folder_without_room_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(rollick.InputError, match=r"Cannot copy the data to .*cache.*ROLLICK_CACHE_DIR"):
        dataset(6000)
