"""Trains on five seeds, evaluates on Gymnasium's own envs, and prints the table for docs/performance.md."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import median

import rollick
from rollick.training.presets import PRESETS

EPISODES, EVALUATION_SEED = 100, 2024


def row(env: str, seeds: int) -> str:
    rewards, runs = [], []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(run := rollick.train(env, {"seed": seed}, out=Path(folder) / "run", quiet=True))
            result = rollick.evaluate(run.path, {"env.backend": "gymnasium"}, episodes=EPISODES, seed=EVALUATION_SEED)
        rewards.append(f"{result.reward_mean:,.2f}" if abs(result.reward_mean) < 10 else f"{result.reward_mean:,.0f}")
        print(f"{env}, seed {seed}: {result}", file=sys.stderr)
    seconds = median(run.metrics["seconds"] for run in runs)
    return f"| {env} | {runs[0].config.stop.steps:,} | {seconds:.1f} | {' / '.join(rewards)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=[env for env, _ in PRESETS], help="default: those with a preset")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    rows = [row(env, arguments.seeds) for env in arguments.envs]
    print("| Env | Steps | Seconds | Mean reward, by seed |", "|---|--:|--:|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
