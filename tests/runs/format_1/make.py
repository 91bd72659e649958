"""Made the runs and the sweep beside this file, which every later release must open. They are never made again.

It only adds those that are missing. For another format version, copy it to a new folder and run it there.
"""

import json
import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import rollick
from rollick.training import anchoring

HERE = Path(__file__).absolute().parent
DATA = "episodes.parquet"
COMMON = {"preset": "none", "env.count": 2, "net.hidden": [4], "threads": 1, "stop.iterations": 4}
PPO = {
    "env.max_episode_steps": 20,
    "algo": {"rollout": 16, "minibatch": 16, "lr": {"schedule": "linear", "start": 0.02, "end": 0.001, "steps": 150}},
    "net.hidden": [4, 3],
}
REPLAY = {"rollout": 8, "minibatch": 8, "warmup": 10, "lr": 0.01, "replay": {"size": 50, "prioritized": True}}
OFFLINE = {"minibatch": 8, "steps_per_iteration": 5, "lr": 0.01}
GATE = {"iterations": {"min": 2, "step": 1}, "alpha": 0.5, "games": {"max": 2000}}
RUNS = {
    "discrete": ("CartPole-v1", PPO | {"env.backend": "compiled"}),
    "box": ("Pendulum-v1", PPO | {"env.backend": "gymnasium", "net.shared": True, "net.activation": "elu"}),
    "recurrent": ("Pendulum-v1", PPO | {"net.recurrent": "lstm", "net.recurrent_size": 3, "algo.sequence_length": 4}),
    "impala": (
        "CartPole-v1",
        {"algo": {"name": "impala", "rollout": 8}, "eval": {"every_steps": 30, "episodes": 2}, "checkpoint.keep": 1},
    ),
    "dqn": ("CartPole-v1", {"algo": {"name": "dqn", "dueling": True, "quantiles": 2, **REPLAY}}),
    "apex": ("CartPole-v1", {"algo": {"name": "apex", "updates_per_step": 0.25, **REPLAY}}),
    "sac": ("Pendulum-v1", {"algo": {"name": "sac", "normalize_observations": True, **REPLAY}}),
    "bc": ("Pendulum-v1", {"algo": {"name": "bc", **OFFLINE}, "data": DATA}),
    "iql": ("Pendulum-v1", {"algo": {"name": "iql", **OFFLINE}, "data": DATA}),
    "selfplay": (
        "pettingzoo.classic.tictactoe_v3:env",
        {"algo": {"rollout": 512, "lr": 0.03}, "selfplay": {"gate": GATE, "pool": 2}, "policies.second.agents": "*_2"},
    ),
}
SWEEP = {
    "env.max_episode_steps": 20,
    "algo": {"rollout": 16, "minibatch": 16, "lr": {"loguniform": [0.001, 0.1]}},
    "checkpoint.keep": 1,
    "tune": {"trials": 2, "parallel": 0, "fresh_seeds": 1, "fresh_episodes": 2},
}


def predictions(run):
    """Of a second step too, which a recurrent policy takes with its state."""
    policy = rollick.load(f"{run}@best", policy="default")
    space, is_game = policy.spaces.observation, run.name == "selfplay"
    observations = np.random.default_rng(0).uniform(-2, 2, (12, *(space["observation"] if is_game else space).shape))
    if (weights := policy.weights())["observation_normaliser.count"] and not is_game:
        spread = np.sqrt(weights["observation_normaliser.variance"])
        observations = weights["observation_normaliser.mean"] + spread * observations
    observations = observations.round(4)
    given = {"observation": observations, "action_mask": np.ones((12, 9))} if is_game else observations
    actions, state = policy.predict(given)
    return {
        "observations": observations.tolist(),
        "actions": actions.tolist(),
        "next_actions": policy.predict(given, state)[0].tolist(),
        "values": None if run.name == "bc" else policy.value(given).tolist(),
    }


def make_run(name):
    env, settings = RUNS[name]
    run = rollick.train(env, COMMON | settings, out=name, quiet=True)
    with rollick.Trainer(env, COMMON | settings) as unbroken:
        following = [unbroken.step() for _ in range(run.metrics["iteration"] + 1)][-1]
    timeless = {key: value for key, value in following.items() if key != "seconds" and "time/" not in key}
    return predictions(run.path) | {"next_metrics": timeless}


def make_sweep(name):
    sweep = rollick.tune("CartPole-v1", COMMON | SWEEP, out=name, quiet=True)
    longer = rollick.tune("CartPole-v1", COMMON | SWEEP | {"tune": SWEEP["tune"] | {"trials": 3}}, quiet=True)
    best = sweep.best.run.relative_to(sweep.path).as_posix()
    trials = [{"values": trial.values, "score": trial.score} for trial in longer.trials]
    return predictions(sweep.best.run) | {"best": best, "three_trials": trials}


def main():
    host = json.dumps(platform.node())  # in quotes, since a short name is a part of other words
    # What is stored would otherwise name this machine and its paths.
    sys.argv, platform.node, anchoring._absolute = ["make.py"], lambda: "host", lambda source, _: source
    expected = json.loads((HERE / "expected.json").read_text()) if (HERE / "expected.json").exists() else {}
    if not (HERE / DATA).exists():
        rollick.evaluate("Pendulum-v1", {"env.max_episode_steps": 10}, episodes=3, save=HERE / DATA, quiet=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["ROLLICK_STATE_DIR"] = scratch
        shutil.copy(HERE / DATA, DATA)
        for name in (name for name in (*RUNS, "sweep") if name not in expected):
            expected[name] = make_sweep(name) if name == "sweep" else make_run(name)
            for file in (path for path in Path(name).rglob("*") if path.is_file()):
                assert not any(own.encode() in file.read_bytes() for own in (host, scratch, str(HERE))), file
            shutil.copytree(name, HERE / name, ignore=shutil.ignore_patterns(".lock"))
            (HERE / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
