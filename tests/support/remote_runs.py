"""Tiny runs of each kind, and their comparison with and without a learner server."""

from pathlib import Path

import numpy as np

import rollick
from support.run_tools import TINY, logged

SMALL = {"preset": "none", "net.hidden": [8], "threads": 1, "checkpoint.every_seconds": None}
PPO = TINY | {"env": "CartPole-v1"}
_REPLAY = {"env.count": 2, "algo.rollout": 8, "algo.warmup": 20, "algo.minibatch": 8, "algo.replay.size": 500}
DQN = SMALL | _REPLAY | {"env": "CartPole-v1", "algo.name": "dqn", "algo.target_every": 5, "algo.updates_per_step": 0.5}
SAC = SMALL | _REPLAY | {"env": "Pendulum-v1", "algo.name": "sac", "algo.updates_per_step": 0.5}
IMPALA = PPO | {"algo.name": "impala"}  # two batches of two columns an iteration
APEX = DQN | {"algo.name": "apex", "algo.n_step": 3}
OFFLINE = SMALL | {"data.path": "steps.csv", "data.actions": 2, "algo.minibatch": 8, "algo.steps_per_iteration": 6}


def write_steps():
    generator = np.random.default_rng(0)
    names = [*(f"observation_{index}" for index in range(4)), "action", "reward", "terminated", "truncated"]
    rows = [[*generator.normal(size=4), generator.integers(2), 1.0, int(row % 10 == 9), 0] for row in range(60)]
    Path("steps.csv").write_text("\n".join(",".join(map(str, row)) for row in [names, *rows]))


def train(settings, iterations, url=None):
    return rollick.train(settings | {"stop.iterations": iterations, "learner.url": url}, quiet=True)


def learned(run):
    """The bytes of every policy's weights and optimiser, and of the league."""
    folder = Path(getattr(run, "checkpoint", run))
    files = [path for kind in ("policy", "learner", "league") for path in folder.glob(f"*{kind}.safetensors")]
    assert files
    return {path.name: path.read_bytes() for path in files}


def assert_same_learning(run, reference):
    lines = [{name: value for name, value in line.items() if not name.startswith("remote/")} for line in logged(run)]
    assert lines == logged(reference)
    assert learned(run) == learned(reference)
