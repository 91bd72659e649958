"""Every release reads version 1 of the Parquet layout."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rollick
from rollick import InputError
from rollick.data.datasets.config import DataConfig
from rollick.data.datasets.reader import open_dataset
from support.command import TESTS
from support.dataset_files import PLAIN, assert_same, read

FILE = Path(__file__).parent / "layout_1/transitions.parquet"


def spaces():
    return open_dataset(DataConfig(path=FILE), None, outcomes=True).spaces


def with_metadata(change):
    table = pq.read_table(FILE)
    content = json.loads(table.schema.metadata[b"rollick"])
    change(content)
    table = table.append_column("info", pa.array([{"note": "new"}] * 3))
    pq.write_table(table.replace_schema_metadata({"rollick": json.dumps(content)}), "changed.parquet")
    return "changed.parquet"


def test_version_1_is_read():
    data = read(FILE)
    assert data.inputs.observation[1].tolist() == [1, 1.25, 1.5, 1.75, 0, 1, 0, 0, 1, 0, 1, 0, 1, 0]
    assert data.following.observation[:, 0].tolist() == [1, 2, 4]
    assert (data.inputs.pixels == (np.arange(256) + np.array([[0], [1], [3]])) % 256).all()
    assert data.action.tolist() == [[0, -2], [2, 0.5], [1, 2]]
    assert data.reward.tolist() == [0.5, -1, 2] and data.duration.tolist() == [1, 2.5, 1]
    assert data.terminated.tolist() == [False, True, False] and data.truncated.tolist() == [False, False, True]
    assert data.inputs.mask.tolist() == [[1, 0, 0], [0, 1, 1], [1, 1, 1]]
    assert data.following.mask.tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 1]]


def test_values_are_stored_as_the_env_has_them():
    row = pq.read_table(FILE).to_pylist()[0]
    assert row["action"] == {"0": [-2], "1": 5} and row["observation"]["rest"] == {"0": -1, "1": [1, 0], "2": [0, 0]}


def test_what_a_later_release_adds_is_ignored_unless_the_version_is_new():
    assert_same(read(with_metadata(lambda content: content.update(more=1))), read(FILE))
    with pytest.raises(InputError, match=r"changed\.parquet: its layout has version 2.*Upgrade"):
        read(with_metadata(lambda content: content.update(format=2)))


@pytest.mark.parametrize(
    ("action", "message"),
    [({"type": "Box"}, "damaged"), ({"type": "MultiBinary", "shape": [10**6, 10**6]}, "too large")],
)
def test_metadata_that_cannot_be_used_is_refused(action, message):
    with pytest.raises(InputError, match=f"changed.parquet: .*{message}"):
        read(with_metadata(lambda content: content["spaces"].update(action=action)))


def test_a_filtered_file_opens_with_the_envs_spaces_and_its_gaps_are_marked():
    pq.write_table(pa.Table.from_pylist(pq.read_table(FILE).take([0, 2]).to_pylist()), "part.parquet")
    data = read("part.parquet", spaces(), columns={"duration": "duration"})
    np.testing.assert_equal(data.following, read(FILE).following.take([0, 2]))
    assert data.truncated.all()


def test_a_missing_field_and_another_env_are_refused():
    pq.write_table(pq.read_table(FILE).flatten().drop_columns("observation.grid"), "less.parquet")
    with pytest.raises(InputError, match=r"has no column observation\.grid"):
        read("less.parquet", spaces())
    with pytest.raises(InputError, match=r"transitions\.parquet was made for .*but this env has"):
        read(FILE, PLAIN)


def test_a_run_of_format_1_goes_on_reading_its_data_as_it_did():
    stored = TESTS / "runs/format_1"
    shutil.copy(stored / "episodes.parquet", ".")
    with rollick.Trainer.restore(shutil.copytree(stored / "iql", "iql"), trust_code=True) as trainer:
        assert trainer.config.data.round_observations and not trainer.config.data.join_files
