"""Settings for `rollick/Cabs-v0`, chosen on world seeds from 10 up. The discounts are for an hour."""

from typing import Any

_NET = {"hidden": [256, 128], "activation": "relu", "shared": True}
_Q_LEARNING: dict[str, Any] = {
    "env.count": 64,
    "algo.gamma": 0.97,
    # Every action's outcome must be learned, so much is explored, and longer returns would count those detours.
    "algo.n_step": 1,
    "algo.lr": {"schedule": "linear", "start": 2e-3, "end": 2e-4},
    "algo.reward.scale": 0.05,
    "algo.minibatch": 256,
    "algo.updates_per_step": 1 / 64,
    "algo.warmup": 10_000,
    "algo.replay.size": 200_000,
    "algo.dueling": True,
    "net": _NET,
    "stop.steps": 1_000_000,
}

PRESETS: dict[str, dict[str, Any]] = {
    "apex": _Q_LEARNING | {"algo.epsilon": 0.6, "algo.epsilon_spread": 1.0},
    "dqn": _Q_LEARNING,
    "ppo": {
        "env.count": 256,
        "algo.gamma": 0.98,
        "algo.gae_lambda": 0.3,
        "algo.lr": {"schedule": "linear", "start": 3e-3, "end": 3e-4},
        "algo.rollout": 32,
        "algo.epochs": 2,
        "algo.minibatch": 1024,
        "algo.entropy_coef": 0.05,
        "algo.normalize_observations": False,
        "net": _NET,
        "stop.steps": 2_000_000,
    },
}
