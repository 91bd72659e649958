"""Made the runs beside this file, which every later release must open. It only adds those that are missing."""

import json
import platform
import sys
from pathlib import Path

import numpy as np

import rollick

HERE = Path(__file__).parent
COMMON = {"preset": "none", "env.count": 2, "net.hidden": [4], "threads": 1, "stop.iterations": 4}
REPLAY = {"rollout": 8, "minibatch": 8, "warmup": 10, "lr": 0.01, "replay": {"size": 50, "prioritized": True}}
GATE = {"iterations": {"min": 2, "step": 1}, "alpha": 0.5, "games": {"max": 2000}}
RUNS = {
    "dqn": ("CartPole-v1", {"algo": {"name": "dqn", "dueling": True, "quantiles": 2, **REPLAY}}),
    "sac": ("Pendulum-v1", {"algo": {"name": "sac", "normalize_observations": True, **REPLAY}}),
    "apex": ("CartPole-v1", {"algo": {"name": "apex", "updates_per_step": 0.25, **REPLAY}}),
    "impala": (
        "CartPole-v1",
        {"algo": {"name": "impala", "rollout": 8}, "eval": {"every_steps": 30, "episodes": 2}, "checkpoint.keep": 1},
    ),
    "selfplay": (
        "pettingzoo.classic.tictactoe_v3:env",
        {"algo": {"rollout": 512, "lr": 0.03}, "selfplay": {"gate": GATE, "pool": 2}, "policies.second.agents": "*_2"},
    ),
}


def make(name, env, settings):
    run = rollick.train(env, COMMON | settings, out=HERE / name, quiet=True)
    (run.path / ".lock").unlink(missing_ok=True)
    policy = rollick.load(f"{run.path}@best", policy="default")
    space = policy.spaces.observation["observation"] if name == "selfplay" else policy.spaces.observation
    observations = np.random.default_rng(0).uniform(-2, 2, (12, *space.shape)).round(3)
    given = {"observation": observations, "action_mask": np.ones((12, 9))} if name == "selfplay" else observations
    with rollick.Trainer(env, COMMON | settings) as unbroken:
        following = [unbroken.step() for _ in range(run.metrics["iteration"] + 1)][-1]
    return {
        "observations": observations.tolist(),
        "actions": policy.predict(given)[0].tolist(),
        "values": policy.value(given).tolist(),
        "next_metrics": {key: value for key, value in following.items() if key != "seconds" and "time/" not in key},
    }


if __name__ == "__main__":
    sys.argv, platform.node = ["make.py"], lambda: "host"  # run.json would name this machine and its paths
    expected = json.loads((HERE / "expected.json").read_text())
    expected |= {name: make(name, *recipe) for name, recipe in RUNS.items() if name not in expected}
    (HERE / "expected.json").write_text(json.dumps(expected) + "\n")
