"""`rollick.tune` over all the rates, with a run folder, a log and a checkpoint for each trial."""

import tempfile
from pathlib import Path
from statistics import fmean

import rollick
import work
from rollick.runs.metrics_log import read_history


def main() -> None:
    task, options = work.request()
    algo = {"rollout": task.rollout, "epochs": task.epochs, "minibatch": task.minibatch, "lr": {"grid": work.RATES}}
    settings = {
        "preset": "none",
        "env.count": task.envs,
        "algo": algo | {"normalize_observations": False, "normalize_values": False},
        "stop.steps": work.TRIAL_STEPS,
        "tune": {"fresh_seeds": 0, "fresh_episodes": 0},  # the peers do not judge their winner again
    }
    with tempfile.TemporaryDirectory() as folder:
        sweep = rollick.tune(task.env, settings | options, out=Path(folder) / "sweep")
        trials, updates = sweep.trials, read_history(sweep.best.run)[-1]["updates"]
    work.report(min(trial.steps for trial in trials), updates, fmean(trial.score for trial in trials))


if __name__ == "__main__":
    main()
