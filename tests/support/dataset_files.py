"""Small datasets in every format, and what they read as."""

import csv
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces as gym

from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.reader import open_dataset
from rollick.data.datasets.source import Chunk
from rollick.data.spaces import Inputs, Spaces

PLAIN = Spaces(gym.Box(-np.inf, np.inf, (2,)), gym.Discrete(3))
SPACES = {
    "plain": PLAIN,
    "scalars": Spaces(gym.Discrete(5, start=-2), gym.Box(-2, 3, (), np.float64)),
    "grids": Spaces(gym.Box(-9, 9, (2, 3), np.int16), gym.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 5]])),
    "image": Spaces(gym.Box(0, 255, (16, 17, 3), np.uint8), gym.MultiBinary(3)),
    "nested": Spaces(
        gym.Dict(
            [
                ("speed", gym.Box(-1, 1, (1,))),
                ("camera", gym.Box(0, 255, (16, 16), np.uint8)),
                ("rest", gym.Tuple([gym.MultiBinary([2, 2]), gym.Dict({"room": gym.MultiDiscrete([3, 4])})])),
            ]
        ),
        gym.Tuple([gym.Box(0, 0.1, (2,)), gym.Dict({"gear": gym.Discrete(3, start=-1), "horn": gym.MultiBinary(2)})]),
    ),
}


def read(path, spaces=None, *, outcomes=True, **keys):
    """A whole dataset as one chunk, once each has been held to what a Source promises."""
    source = open_dataset(DataConfig(path=path, **keys), spaces, outcomes=outcomes)
    chunks = [arrays(chunk) for chunk in source.chunks()]
    for chunk in chunks:
        assert [array.dtype.char for array in chunk] == list("fB?ffffB???")
        assert all(array.flags.c_contiguous and len(array) == len(chunk[0]) > 0 for array in chunk)
    whole = [np.concatenate(parts) for parts in zip(*chunks, strict=True)]
    return Chunk(Inputs(*whole[:3]), *whole[3:6], Inputs(*whole[6:9]), *whole[9:])


def arrays(chunk):
    return [array for field in chunk for array in (field if isinstance(field, Inputs) else [field])]


def assert_same(chunk, expected):
    for actual, wanted in zip(arrays(chunk), arrays(expected), strict=True):
        np.testing.assert_array_equal(actual, wanted)


def write_table(path, columns):
    if str(path).endswith(".parquet"):
        pq.write_table(pa.table(columns), path)
    else:
        with Path(path).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def log(rows=6, **changes):
    """A table for PLAIN, in which row i shows i and -i / 2. None removes a column."""
    columns = {
        "observation_0": [float(row) for row in range(rows)],
        "observation_1": [-row / 2 for row in range(rows)],
        "action": [row % 3 for row in range(rows)],
        "reward": [row + 0.25 for row in range(rows)],
        "terminated": [row % 3 == 2 for row in range(rows)],
        "truncated": [False] * rows,
    }
    return {name: cells for name, cells in (columns | changes).items() if cells is not None}


def stacked(space, samples):
    if isinstance(space, gym.Dict):
        return {key: stacked(part, [sample[key] for sample in samples]) for key, part in space.items()}
    if isinstance(space, gym.Tuple):
        return tuple(stacked(part, [sample[index] for sample in samples]) for index, part in enumerate(space))
    return np.array(samples)


def write_minari(spaces, episodes, name="tests/sample-v0", **options):
    """Has the minari package write episodes, each a dict for its EpisodeBuffer, to $MINARI_DATASETS_PATH."""
    import minari
    from minari.data_collector import EpisodeBuffer

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the author and other metadata
        dataset = minari.create_dataset_from_buffers(
            name,
            [EpisodeBuffer(**episode) for episode in episodes],
            observation_space=spaces.observation,
            action_space=spaces.action,
            **options,
        )
    return dataset
