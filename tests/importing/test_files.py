"""The files of Stable-Baselines3 are read as data, within limits."""

import base64
import io
import json
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import rollick
from rollick.workflows.importing import archive, pickles

ENV = {"env": "CartPole-v1", "threads": 1}


@settings(max_examples=60)
@given(arrays.arrays(st.sampled_from(["<f4", ">f8", "u1", "<i8", "?"]), arrays.array_shapes(min_dims=0)), st.data())
def test_an_array_is_read_whatever_its_layout_and_protocol(array, data):
    array = array.transpose(data.draw(st.permutations(range(array.ndim))))
    stored = pickles.read(pickle.dumps(array, data.draw(st.sampled_from([3, 4, 5]))))
    np.testing.assert_array_equal(pickles.array(stored), array)


class Toucher:
    def __reduce__(self):
        return Path.touch, (Path("touched"),)


@pytest.fixture(scope="module")
def members():
    from stable_baselines3 import PPO

    file = io.BytesIO()
    PPO("MlpPolicy", "CartPole-v1", policy_kwargs={"net_arch": [4]}, seed=0, device="cpu").save(file)
    with zipfile.ZipFile(file) as saved:
        return {name: saved.read(name) for name in saved.namelist()}


def write(members, folder="", method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile("model.zip", "w", method) as file:
        for name, content in members.items():
            file.writestr(folder + name, content)
    return "model.zip"


@pytest.mark.slow
def test_no_code_runs_and_neither_library_is_needed(members, monkeypatch):
    code = {":serialized:": base64.b64encode(pickle.dumps(Toucher())).decode()}
    file = write(members | {"data": json.dumps(json.loads(members["data"]) | {"learning_rate": code})}, "unpacked/")
    Path("statistics.pkl").write_bytes(pickle.dumps(Toucher()))
    for name in ("stable_baselines3", "torch"):
        monkeypatch.setitem(sys.modules, name, None)
    assert rollick.import_model(file, ENV, quiet=True).config.algo.lr == 3e-4
    with pytest.raises(rollick.InputError, match="no file of VecNormalize"):
        rollick.import_model(file, ENV, normalizer="statistics.pkl")
    assert not Path("touched").exists()


@pytest.mark.slow
def test_limits(members, monkeypatch):
    monkeypatch.setattr(archive, "MAX_WEIGHTS_BYTES", 2**20)
    with pytest.raises(rollick.InputError, match=r"policy\.pth is too large: the limit is 1 MiB"):
        rollick.import_model(write(members | {"policy.pth": bytes(2**21)}), ENV)
    with pytest.raises(rollick.InputError, match="another method than deflate"):
        rollick.import_model(write(members, method=zipfile.ZIP_BZIP2), ENV)
    doubled = ()
    for _ in range(60):
        doubled = doubled, doubled
    for value in (list(range(pickles.MAX_OPCODES)), doubled):
        with pytest.raises(ValueError, match="more than 50,000 parts"):
            pickles.read(pickle.dumps(value))


@pytest.mark.slow
def test_a_damaged_or_altered_file_is_imported_or_refused(members):
    generator = np.random.default_rng(0)
    whole = Path(write(members)).read_bytes()
    for damaged in (b"", b"text", whole[: len(whole) // 2]):
        Path("damaged.zip").write_bytes(damaged)
        with pytest.raises(rollick.InputError, match="is no model that Stable-Baselines3 saved"):
            rollick.import_model("damaged.zip", ENV)
    data = json.loads(members["data"])
    refused = 0
    for name in data:
        value = [None, "text", [1], -1, {":serialized:": "gAQu"}][generator.integers(5)]
        try:
            rollick.import_model(write(members | {"data": json.dumps(data | {name: value})}), ENV, quiet=True)
        except rollick.InputError:
            refused += 1
    assert 3 <= refused < len(data)
