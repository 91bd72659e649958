"""Runs and a sweep of format version 1, as its first release wrote them."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import rollick
from support.run_tools import manifest, record, sign

FOLDER = Path(__file__).parent / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
RUNS = ("discrete", "box", "recurrent", "impala", "dqn", "apex", "sac", "bc", "iql", "selfplay")
PLAIN = ("discrete", "box")


@pytest.mark.parametrize("name", [*RUNS, "sweep"])
def test_it_predicts_the_stored_actions_and_values(name):
    expected = EXPECTED[name]
    policy = rollick.load(f"{FOLDER / name / expected.get('best', '')}@best", policy="default")
    given = np.array(expected["observations"])
    given = {"observation": given, "action_mask": np.ones((12, 9))} if name == "selfplay" else given
    actions, state = policy.predict(given)
    assert name not in PLAIN or len(np.unique(expected["actions"])) > 1
    np.testing.assert_allclose(actions, expected["actions"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(policy.predict(given, state)[0], expected["next_actions"], rtol=1e-4, atol=1e-5)
    if expected["values"] is not None:
        np.testing.assert_allclose(policy.value(given), expected["values"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "backend"),
    [*((name, "auto") for name in RUNS), *(pytest.param(name, "torch", marks=pytest.mark.learning) for name in PLAIN)],
)
def test_it_resumes_on_the_course_of_an_unbroken_run(name, backend):
    shutil.copy(FOLDER / "episodes.parquet", ".")
    run = shutil.copytree(FOLDER / name, name)
    with rollick.Trainer.restore(run, {"net.backend": backend}, trust_code=True) as trainer:
        metrics = trainer.step()
        assert trainer.resume == "exact" and {change.name for change in trainer.changes} <= {"net.backend"}
        assert record(run)["format"] == 2  # which the first release refuses to resume
        assert rollick.load(trainer.save(), policy="default").version == trainer.policies["default"].version
    # Other vector widths round differently.
    for key, value in EXPECTED[name]["next_metrics"].items():
        assert metrics[key] == (pytest.approx(value, rel=2e-3, abs=1e-4) if isinstance(value, float) else value), key


def test_the_sweep_opens_and_goes_on_as_a_longer_one_would():
    folder, expected = shutil.copytree(FOLDER / "sweep", "sweep"), EXPECTED["sweep"]
    assert rollick.resume(folder, quiet=True).best.run.samefile(Path(folder, expected["best"]))
    trials = rollick.resume(folder, {"tune.trials": 3}, quiet=True).trials
    for trial, stored in zip(trials, expected["three_trials"], strict=True):
        assert trial.values == pytest.approx(stored["values"]) and trial.score == pytest.approx(stored["score"])


@pytest.mark.parametrize("name", RUNS)
def test_the_documented_checksums_hold(name, tmp_path):
    checkpoint = max((FOLDER / name / "checkpoints").iterdir())
    content = manifest(checkpoint)
    sign(tmp_path, content)
    assert manifest(tmp_path) == content
    for file, listed in (content["files"] | content["pieces"]).items():
        data = (checkpoint / file).read_bytes()
        assert listed == {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


@pytest.mark.parametrize("name", PLAIN)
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
