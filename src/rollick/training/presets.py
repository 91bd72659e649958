"""Tuned settings for known envs, by env id and algorithm. `stop.steps` is the preset's budget."""

from typing import Any

_RAW = {"normalize_observations": False, "normalize_values": False}

PRESETS: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "ppo"): {
        "env": {"count": 16},
        "algo": {"lr": 1e-3, "gamma": 0.99, "rollout": 64, "epochs": 8, "minibatch": 256},
        "stop": {"steps": 200_000},
    },
    ("Acrobot-v1", "ppo"): {"stop": {"steps": 1_000_000}},
    ("MountainCar-v0", "ppo"): {"stop": {"steps": 1_000_000}},
    ("MountainCarContinuous-v0", "ppo"): {"stop": {"steps": 1_000_000}},
    ("Pendulum-v1", "ppo"): {"stop": {"steps": 1_000_000}},
}
