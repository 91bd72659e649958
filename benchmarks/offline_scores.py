"""Records two datasets, learns from them alone, and prints the table for docs/reference/scores.md."""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean

import rollick
from scores import EVALUATION_SEED

# For each dataset: the env, and its parts as (the recorded policy's settings, episodes, whether its actions are drawn).
DATASETS = {
    "An expert's 20 episodes": ("CartPole-v1", [({}, 20, False)]),
    "An untrained policy's 180 episodes, and an expert's 20": (
        "Pendulum-v1",
        [({"stop.steps": 0}, 180, True), ({}, 20, True)],
    ),
}
ALGORITHMS = {"CartPole-v1": ["bc"], "Pendulum-v1": ["bc", "iql"]}


def record(env: str, parts: list[tuple[dict[str, int], int, bool]], folder: Path, seed: int) -> float:
    """Returns the mean reward of the recorded episodes."""
    returns = []
    for number, (settings, episodes, stochastic) in enumerate(parts):
        run = rollick.train(env, settings | {"seed": seed}, out=folder / f"teacher-{number}", quiet=True)
        options = {"episodes": episodes, "stochastic": stochastic, "seed": seed + number}
        returns += rollick.evaluate(run, save=folder / f"{number}.parquet", **options).returns
    return fmean(returns)


def score(env: str, algorithm: str, folder: Path, seed: int) -> float:
    run = rollick.train(
        {"algo": algorithm, "data": folder, "seed": seed}, out=folder / f"{algorithm}-{seed}", quiet=True
    )
    result = rollick.evaluate(run, {"env.backend": "gymnasium"}, env=env, episodes=100, seed=EVALUATION_SEED)
    print(f"{env}, {algorithm}, seed {seed}: {result}", file=sys.stderr)
    return result.reward_mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    for name, (env, parts) in DATASETS.items():
        with tempfile.TemporaryDirectory() as folder:
            recorded = record(env, parts, Path(folder), seeds[0])
            for algorithm in ALGORITHMS[env]:
                rewards = " / ".join(f"{score(env, algorithm, Path(folder), seed):,.0f}" for seed in seeds)
                rows.append(f"| {env} | {name} | {recorded:,.0f} | `{algorithm}` | {rewards} |")
    print(
        "| Env | Data | Its mean reward | Algorithm | Mean reward, by seed |", "|---|---|--:|---|---|", *rows, sep="\n"
    )


if __name__ == "__main__":
    main()
