"""The tuned settings of rollick/MapfOrder-v0."""

PRESETS = {
    "ppo": {
        "env.count": 16,
        "net.module": "mapf-order",
        "algo.lr": {"schedule": "linear", "start": 3e-3, "end": 3e-4},
        # A pick that dooms another agent shows in the next observation, so advantages need not look far.
        "algo.gamma": 1.0,
        "algo.gae_lambda": 0.8,
        "algo.rollout": 128,
        "algo.epochs": 3,
        "algo.minibatch": 256,
        "algo.normalize_observations": False,
        "stop.steps": 500_000,
    }
}
