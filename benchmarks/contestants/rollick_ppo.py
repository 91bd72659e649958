"""Rollick, through its ordinary `train`, with logging, checks and the last checkpoint."""

import tempfile
from pathlib import Path

import rollick
import work


def main() -> None:
    options = work.options()
    algo = {"rollout": work.ROLLOUT, "epochs": work.EPOCHS, "minibatch": work.MINIBATCH, "lr": work.RATE}
    settings = {
        "preset": "none",
        "env.count": work.ENVS,
        # The peers normalise advantages only.
        "algo": algo | {"normalize_observations": False, "normalize_values": False},
        "stop.iterations": work.ITERATIONS,
    }
    with tempfile.TemporaryDirectory() as folder:
        run = rollick.train(work.ENV, settings | options, out=Path(folder) / "run")
        warm, last = run.history[work.WARM_UP_ITERATIONS - 1], run.history[-1]
    speed = (last["steps"] - warm["steps"]) / (last["seconds"] - warm["seconds"])
    work.report(last["steps"], last["updates"], last["reward_mean"], steps_per_second=speed)


if __name__ == "__main__":
    main()
