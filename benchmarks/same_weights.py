"""Checks that a change leaves seeded runs as they were. Run it with each version's Python, on one machine.

python benchmarks/same_weights.py save FOLDER       # before the change
python benchmarks/same_weights.py compare FOLDER    # after it
"""

import argparse
import sys
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from safetensors.numpy import load_file, save_file

import rollick

HERE = Path(__file__).resolve()
MODULES = HERE.parents[1] / "tests/support/network_modules.py"
ACTIONS = {"discrete": Discrete(3), "box": Box(-2, 2, (2,)), "mixed": Tuple([Discrete(3), Box(-2, 2, (2,))])}


class Noise(gymnasium.Env):
    """Shows random vectors, and perhaps a picture. Its large rewards make the learners rescale their values."""

    def __init__(self, action, picture=False):
        parts = {"near": Box(-9, 9, (3,)), "far": Box(-9, 9, (2,))}
        if picture:
            parts["picture"] = Box(0, 255, (4, 16, 16), np.uint8)
        self.observation_space = Dict(parts)
        self.action_space = ACTIONS[action]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        reward = 100 * gymnasium.spaces.flatten(self.action_space, action)[0] + self.np_random.normal()
        return self.observation_space.sample(), reward, bool(self.np_random.random() < 0.1), False, {}


def case(algo, action, settings=None, *, picture=False):
    replay = {"algo.warmup": 100, "algo.rollout": 8, "algo.minibatch": 32, "algo.updates_per_step": 0.5}
    rollouts = {"algo.rollout": 32, "algo.minibatch": 50, "algo.epochs": 2, "stop.iterations": 4}
    offline = {"data.path": f"{action}.parquet", "algo.minibatch": 32, "stop.iterations": 1}
    by_algo = {"ppo": rollouts, "impala": rollouts, "bc": offline, "iql": offline}
    env = {"id": f"{HERE}:Noise", "count": 4, "kwargs": {"action": action, "picture": picture}}
    common = {"env": env, "algo.name": algo, "net.hidden": [24, 17], "net.precision": "float32", "threads": 1}
    return common | by_algo.get(algo, replay | {"stop.iterations": 10}) | (settings or {})


ADAPTIVE = {"algo.lr": {"schedule": "adaptive", "start": 1e-3, "per": "epoch"}, "algo.kl_penalty.coef": 0.3}
ON_BOTH_BACKENDS = {
    "ppo": case("ppo", "mixed", {"net.critic_only": ["far"]}),
    "ppo shared": case("ppo", "box", {"net.shared": True, "algo.target_kl": 1e-4, **ADAPTIVE}),
    "ppo cloning": case("ppo", "mixed", {"data.path": "mixed.parquet"}),
    "ppo rnd": case("ppo", "discrete", {"algo.rnd": True}),
    "impala": case("impala", "mixed"),
    "dqn": case("dqn", "discrete"),
    "dqn quantiles": case("dqn", "discrete", {"algo.quantiles": 5, "algo.dueling": True}),
    "apex": case("apex", "discrete"),
    "sac": case("sac", "box"),
    "sac prioritized": case("sac", "box", {"algo.replay.prioritized": True, "net.critic_only": ["far"]}),
    "bc": case("bc", "mixed"),
    "iql": case("iql", "mixed"),
    "iql shared": case("iql", "box", {"net.shared": True}),
}
CASES = {
    **ON_BOTH_BACKENDS,
    **{f"{name} on torch": settings | {"net.backend": "torch"} for name, settings in ON_BOTH_BACKENDS.items()},
    "ppo lstm": case("ppo", "mixed", {"net.recurrent": "lstm", "algo.sequence_length": 8}),
    "impala gru": case("impala", "discrete", {"net.recurrent": "gru", "net.shared": True}),
    "ppo cnn": case("ppo", "discrete", {"net.shared_encoder": False}, picture=True),
    "ppo bf16": case("ppo", "discrete", {"net.precision": "bf16"}, picture=True),
    "dqn resnet": case("dqn", "discrete", {"net.encoder": "impala", "stop.iterations": 5}, picture=True),
    "ppo module": case("ppo", "box", {"net.module": f"{MODULES}:Whole"}),
    "sac module": case("sac", "box", {"net.module": f"{MODULES}:Whole"}),
    "sac encoder": case("sac", "box", {"net.encoder": f"{MODULES}:Features"}),
}


def trained_weights(settings, folder):
    """Datasets are recorded from random play, which no change to learning touches."""
    if "data.path" in settings:
        data = folder / settings["data.path"]
        if not data.exists():
            rollick.evaluate(
                settings["env"]["id"],
                {"env.kwargs": settings["env"]["kwargs"]},
                policy="random",
                episodes=30,
                save=data,
            )
        settings = settings | {"data.path": str(data)}
    with tempfile.TemporaryDirectory() as run, rollick.Trainer(settings, out=Path(run, "run")) as trainer:
        while not trainer.stopped_by:
            metrics = trainer.step()
        return trainer.policy.weights(), metrics["updates"]


def relative_error(array, expected):
    """As a share of the array's largest value."""
    expected = expected.astype(float)
    return np.abs(array - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["save", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="text in the names of the cases to run")
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)
    differing = 0
    for name, settings in CASES.items():
        if arguments.only not in name:
            continue
        weights, updates = trained_weights(settings, arguments.folder)
        file = arguments.folder / f"{name}.safetensors"
        if arguments.action == "save":
            save_file({key: np.ascontiguousarray(array) for key, array in weights.items()}, file)
            continue
        before = load_file(file)
        assert before.keys() == weights.keys(), before.keys() ^ weights.keys()
        error = np.max([relative_error(weights[key], before[key]) for key in before])
        differing += error != 0
        print(f"{name:26} {updates:4} updates  {f'differs by {error:.1e}' if error else 'identical'}", flush=True)
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
