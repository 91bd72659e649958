"""Run folders with chosen settings and scores, for the tests of the report."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rollick.base import yaml_text

GIF = bytes.fromhex("47494638396101000100800000000000ffffff2c00000000010001000002024401003b")


def write_run(path, score=100.0, *, seed=0, status="finished", lines=5, more=None, record=None, **sections):
    """Its reward rises in equal parts to `score`. `more` is logged in every line."""
    path = Path(path)
    (path / "checkpoints").mkdir(parents=True)
    config = {"env": {"id": "CartPole-v1"}, "algo": {"name": "ppo", "lr": 0.001}, "seed": seed} | sections
    (path / "config.yaml").write_text(yaml_text.dump(config))
    (path / "run.json").write_text(json.dumps({"format": 1, "status": status, **(record or {})}))
    with (path / "metrics.jsonl").open("w") as file:
        for line in range(1, lines + 1):
            row = {"steps": 1000 * line, "iteration": line, "seconds": 2.0 * line, "reward_mean": score * line / lines}
            print(json.dumps(row | {"time/collect": 0.5, "time/learn": 1.0} | (more or {})), file=file)
    return path


def write_seeds(folder, scores, **options):
    return [write_run(f"{folder}-{seed}", score, seed=seed, **options) for seed, score in enumerate(scores)]


def write_rollouts(path, **columns):
    """Two episodes, of three steps and of two."""
    steps = {"episode": [0, 0, 0, 1, 1], "step": [0, 1, 2, 0, 1], "reward": [1.0, 2.0, 3.0, 4.0, 5.0]}
    steps |= {"action": [0, 1, 1, 1, 1], "observation": [[0.5 * row, 1.0] for row in range(5)]}
    parquet.write_table(pa.table(steps | columns), path)
    return path


def data_in(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(page).read_text(encoding="utf-8"))[1])


def unpack(text, kind="<f4"):
    return np.frombuffer(base64.b64decode(text), kind).tolist()
