"""Kills runs with SIGKILL at random moments. After each kill the newest checkpoint must restore, whole.

At the end each run must equal one that was never killed. The runs save at every iteration, so many kills cut a write.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import rollick

COMMON = {"preset": "none", "env.count": 4, "algo.rollout": 32, "threads": 1, "checkpoint.every_iterations": 1}
ALGORITHMS = {"ppo": {"algo.epochs": 2}, "dqn": {"algo.warmup": 100, "algo.replay.size": 20_000}}
EARLY_SHARE, TRAINING_SECONDS = 0.15, 0.15


def newest_step(run: Path) -> int:
    return max((int(path.name) for path in run.glob("checkpoints/*") if path.name.isdigit()), default=-1)


def kill_once(run: Path, chance: random.Random, start_seconds: float) -> tuple[str, float]:
    """Returns where the kill fell, and how long a resume takes to save again."""
    before, started = newest_step(run), time.perf_counter()
    words = [sys.executable, "-m", "rollick", "resume", run, "stop.steps=null"]
    is_early = start_seconds > 0 and chance.random() < EARLY_SHARE
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while not is_early and newest_step(run) == before and process.poll() is None:
            time.sleep(0.002)
            start_seconds = time.perf_counter() - started
        time.sleep(chance.uniform(0.8, 1) * start_seconds if is_early else chance.uniform(0, TRAINING_SECONDS))
        seen, has_ended = newest_step(run), process.poll() is not None
        process.kill()
        messages = process.communicate()[1]
    if has_ended or "warning" in messages.lower() or newest_step(run) < max(before, seen):
        sys.exit(f"A checkpoint was lost, or the resume failed:\n{messages}")
    if newest_step(run) == before:
        return "before its first save", start_seconds
    return "inside a save" if any(run.glob("checkpoints/.*")) else "between saves", start_seconds


def check_restores(run: Path) -> int:
    """On a copy, so that the next resume meets what the kill left. Returns the iteration."""
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(run, Path(folder, "run"))
        with rollick.Trainer.restore(copy) as trainer:
            if (trainer.resume, trainer.metrics["steps"]) != ("exact", newest_step(run)):
                sys.exit(f"The checkpoint at step {newest_step(run)} did not restore exactly.")
            return trainer.metrics["iteration"]


def course(run: rollick.Run) -> tuple[object, ...]:
    lines = [{key: line[key] for key in line if not key.startswith(("time/", "seconds"))} for line in run.history]
    return lines, rollick.load(run.path).weights()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="shared between PPO and DQN (default: 100)")
    kills, chance = parser.parse_args().kills // len(ALGORITHMS), random.Random(0)
    warnings.simplefilter("error", rollick.RollickWarning)
    for algo, own in ALGORITHMS.items():
        with tempfile.TemporaryDirectory() as folder:
            run, settings, places, seconds = Path(folder, "killed"), COMMON | own | {"algo": algo}, Counter(), 0.0
            rollick.train("CartPole-v1", settings | {"stop.iterations": 1}, out=run, quiet=True)
            for _ in range(kills):
                place, seconds = kill_once(run, chance, seconds)
                places[place] += 1
                end = {"stop.iterations": check_restores(run) + 3}
            settings |= end | {"checkpoint.every_iterations": None}
            unbroken = rollick.train("CartPole-v1", settings, out=Path(folder, "unbroken"), quiet=True)
            np.testing.assert_equal(course(rollick.resume(run, end, quiet=True)), course(unbroken))
            print(f"{algo}: {dict(places)}. No checkpoint was lost, and {end['stop.iterations']} iterations are equal.")


if __name__ == "__main__":
    main()
