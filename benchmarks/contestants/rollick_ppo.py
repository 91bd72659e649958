"""Rollick, through its ordinary `train`, with logging, checks and the last checkpoint."""

import tempfile
from pathlib import Path

import rollick
import work

ATARI = {"env": {"atari": True, "frame_stack": 4}, "net": {"hidden": [], "shared": True}, "algo.reward.clip": 1}


def main() -> None:
    task, options = work.request()
    algo = {"rollout": task.rollout, "epochs": task.epochs, "minibatch": task.minibatch, "lr": work.RATE}
    settings = {
        "preset": "none",
        "env.count": task.envs,
        # The peers normalise advantages only.
        "algo": algo | {"normalize_observations": False, "normalize_values": False},
        "stop.iterations": task.iterations,
        **(ATARI if task.env.startswith("ALE/") else {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        run = rollick.train(task.env, settings | options, out=Path(folder) / "run")
        warm, last = run.history[task.warm_up_iterations - 1], run.history[-1]
    speed = (last["steps"] - warm["steps"]) / (last["seconds"] - warm["seconds"])
    work.report(last["steps"], last["updates"], last["reward_mean"], steps_per_second=speed)


if __name__ == "__main__":
    main()
