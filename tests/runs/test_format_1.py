"""Runs of format version 1, as its first release wrote them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rollick
from support.run_tools import manifest, sign

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", ["discrete", "box"])


def test_it_predicts_the_stored_actions_and_values(name):
    policy, expected = rollick.load(FOLDER / name), EXPECTED[name]
    observations = np.array(expected["observations"])
    assert len(np.unique(expected["actions"])) > 1
    np.testing.assert_allclose(policy.predict(observations)[0], expected["actions"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(policy.value(observations), expected["values"], rtol=1e-4, atol=1e-4)


def test_it_resumes_on_the_course_of_an_unbroken_run(name, backend, tmp_path):
    expected = EXPECTED[name]["next_metrics"]
    with rollick.Trainer.restore(shutil.copytree(FOLDER / name, tmp_path / name), {"net.backend": backend}) as trainer:
        metrics = trainer.step()
        assert trainer.resume == "exact" and {change.name for change in trainer.changes} == {"net.backend"}
        assert rollick.load(trainer.save()).version == expected["iteration"]
    # Other vector widths round differently.
    assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-3, abs=1e-5)


def test_the_documented_checksums_hold(name, tmp_path):
    (checkpoint,) = (FOLDER / name / "checkpoints").iterdir()
    content = manifest(checkpoint)
    sign(tmp_path, content)
    assert manifest(tmp_path) == content
    for file, listed in content["files"].items():
        data = (checkpoint / file).read_bytes()
        assert listed == {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def test_the_documented_arithmetic_gives_the_same_policy_without_rollick(name):
    (checkpoint,) = (FOLDER / name / "checkpoints").iterdir()
    entry, expected = manifest(checkpoint)["policies"]["default"], EXPECTED[name]
    weights, net = load_file(checkpoint / entry["files"]["weights"]), entry["description"]["net"]
    activation = {"tanh": np.tanh, "elu": lambda x: np.where(x > 0, x, np.expm1(x))}[net["activation"]]

    def scale(normaliser):
        return np.sqrt(weights[f"{normaliser}_normaliser.variance"] + 1e-14)

    def output(role):
        x = ((expected["observations"] - weights["observation_normaliser.mean"]) / scale("observation")).clip(-10, 10)
        for index in range(len(net["hidden"])):
            layer = f"{'trunk' if net['shared'] else role}.{index}"
            x = activation(x @ weights[f"{layer}.weight"].T + weights[f"{layer}.bias"])
        return x @ weights[f"{role}.head.weight"].T + weights[f"{role}.head.bias"]

    space, actions = entry["description"]["spaces"]["action"], output("actor")
    if space["type"] == "Discrete":
        actions = space["start"] + actions.argmax(axis=1)
    else:
        low, high = np.array(space["low"]), np.array(space["high"])
        actions = ((low + high) / 2 + (high - low) / 2 * actions).clip(low, high)
    values = output("critic")[:, 0] * scale("value") + weights["value_normaliser.mean"]
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(values, expected["values"], rtol=1e-4, atol=1e-4)
