"""Made the runs beside this file, which every later release must open. They are never made again.

To add runs for another format version, copy this file to a new folder and run it there.
"""

import json
import platform
import sys
from pathlib import Path

import numpy as np

import rollick

HERE = Path(__file__).parent
SETTINGS = {
    "preset": "none",
    "env": {"count": 2, "max_episode_steps": 20},
    "algo": {"rollout": 16, "minibatch": 16, "lr": {"schedule": "linear", "start": 0.02, "end": 0.001}},
    "net": {"hidden": [4, 3]},
    "stop": {"steps": 150},
    "threads": 1,
}
RUNS = {
    "discrete": ("CartPole-v1", {"env.backend": "compiled"}),
    "box": ("Pendulum-v1", {"env.backend": "gymnasium", "net.shared": True, "net.activation": "elu"}),
}


def make(name, env, settings):
    run = rollick.train(env, SETTINGS | settings, out=HERE / name, quiet=True)
    (run.path / ".lock").unlink(missing_ok=True)
    policy = rollick.load(run)
    weights = policy.weights()
    spread = np.sqrt(weights["observation_normaliser.variance"])
    observations = np.random.default_rng(0).normal(weights["observation_normaliser.mean"], spread, (12, len(spread)))
    observations = observations.round(4)
    with rollick.Trainer(env, SETTINGS | settings) as unbroken:
        following = [unbroken.step() for _ in range(run.metrics["iteration"] + 1)][-1]
    return {
        "observations": observations.tolist(),
        "actions": policy.predict(observations)[0].tolist(),
        "values": policy.value(observations).tolist(),
        "next_metrics": {key: value for key, value in following.items() if key != "seconds" and "time/" not in key},
    }


if __name__ == "__main__":
    sys.argv, platform.node = ["make.py"], lambda: "host"  # run.json would name this machine and its paths
    expected = {name: make(name, *recipe) for name, recipe in RUNS.items()}
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
