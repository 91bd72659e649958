"""Tuned settings for known envs, by env id and algorithm. `stop.steps` is the preset's budget.

They are tuned on seeds from 100 up, and benchmarks/scores.py reports on seeds from 0. No rate falls to zero,
so a run that is extended goes on learning.
"""

import copy
import fnmatch
from typing import Any


def _falling(start: float) -> dict[str, Any]:
    return {"schedule": "linear", "start": start, "end": start / 10}


PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("Acrobot-v1", "ppo"): {"algo": {"lr": _falling(5e-4)}, "stop": {"steps": 1_000_000}},
    ("CartPole-v1", "ppo"): {"algo": {"lr": 1e-3, "rollout": 64, "epochs": 8}, "stop": {"steps": 100_000}},
    ("MountainCar-v0", "ppo"): {"stop": {"steps": 1_000_000}},
    ("MountainCarContinuous-v0", "ppo"): {
        "env": {"count": 32},
        "algo": {"lr": _falling(1e-3), "gamma": 0.999, "gae_lambda": 0.98, "epochs": 4, "minibatch": 512},
        # With less noise the car seldom finds the goal, and learns to stand still.
        "net": {"log_std_init": 1.0},
        "stop": {"steps": 400_000},
    },
    ("Pendulum-v1", "ppo"): {"algo": {"lr": _falling(5e-4)}, "stop": {"steps": 500_000}},
}


def find_preset(env_id: str, algorithm: str) -> tuple[str | None, dict[str, Any]]:
    """The name and the settings of the first preset that fits. A name may stand for many ids, as "ALE/*" does."""
    for (name, own_algorithm), settings in PRESETS.items():
        if own_algorithm == algorithm and fnmatch.fnmatchcase(env_id, name):
            return name, copy.deepcopy(settings)
    return None, {}
