"""Runs of the other algorithms and of self-play in format version 1, as its first release wrote them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rollick

FOLDER = Path(__file__).parent / "format_1/kinds"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())

pytestmark = pytest.mark.parametrize("name", EXPECTED)


def test_it_predicts_the_stored_actions_and_values(name):
    policy, expected = rollick.load(f"{FOLDER / name}@best", policy="default"), EXPECTED[name]
    given = np.array(expected["observations"])
    given = {"observation": given, "action_mask": np.ones((12, 9))} if name == "selfplay" else given
    np.testing.assert_allclose(policy.predict(given)[0], expected["actions"], rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(policy.value(given), expected["values"], rtol=1e-4, atol=1e-4)


def test_it_resumes_on_the_course_of_an_unbroken_run(name, tmp_path):
    expected = EXPECTED[name]["next_metrics"]
    with rollick.Trainer.restore(shutil.copytree(FOLDER / name, tmp_path / name), trust_code=True) as trainer:
        metrics = trainer.step()
        assert trainer.resume == "exact"
    # Other vector widths round differently.
    for key, value in expected.items():
        assert metrics[key] == (pytest.approx(value, rel=2e-3, abs=1e-4) if isinstance(value, float) else value), key
