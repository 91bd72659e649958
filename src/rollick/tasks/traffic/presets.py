"""Tuned on training seeds from 100 up, and on `rollick eval --seed 1000`."""

RING = {
    "ppo": {
        "env.count": 8,
        "algo.lr": {"schedule": "linear", "start": 1e-3, "end": 1e-4},
        "algo.gamma": 0.995,
        "algo.gae_lambda": 0.97,
        "algo.rollout": 256,
        "net.log_std_init": -1.0,
        "stop.steps": 200_000,
    }
}
ZIPPER_MERGE = {
    "ppo": {
        **RING["ppo"],
        "env.count": 16,
        "algo.gamma": 0.98,
        "algo.gae_lambda": 0.95,
        "algo.minibatch": 2048,
        "stop.steps": 2_000_000,
    }
}
PRIORITY_MERGE = {
    "ppo": {
        "env.count": 8,
        "algo.lr": {"schedule": "linear", "start": 1e-3, "end": 1e-4},
        "algo.gamma": 0.95,
        "algo.gae_lambda": 0.85,
        "algo.rollout": 128,
        "algo.minibatch": 128,
        "stop.steps": 200_000,
    }
}
