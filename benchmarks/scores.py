"""Trains on several seeds, evaluates on Gymnasium's own envs, and prints the table for docs/performance.md."""

import argparse
import sys
import tempfile
from pathlib import Path

import rollick
from rollick.envs.classic import CLASSIC
from rollick.training import reading
from rollick.training.presets import PRESETS

EVALUATION_SEED = 2024


def row(source: str, settings: list[str], seeds: range, episodes: int) -> str:
    rewards = []
    for seed in seeds:
        overrides = reading.from_arguments([*settings, f"seed={seed}"])
        with tempfile.TemporaryDirectory() as folder:
            run = rollick.train(source, overrides, out=Path(folder) / "run", quiet=True)
            result = rollick.evaluate(run, {"env.backend": "gymnasium"}, episodes=episodes, seed=EVALUATION_SEED)
        rewards.append(f"{result.reward_mean:,.2f}" if abs(result.reward_mean) < 10 else f"{result.reward_mean:,.0f}")
        print(f"{source}, seed {seed}: {result}", file=sys.stderr)
    return f"| {' '.join([source, *settings])} | {run.config.stop.steps:,} | {' / '.join(rewards)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="envs or config files, and key=value; default: the compiled envs")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, default=100)
    arguments = parser.parse_args()
    settings = list(filter(reading.is_setting, arguments.words))
    algorithm = reading.from_arguments(settings).get("algo", "name") or "ppo"
    with_presets = [env for env, own in PRESETS if env in CLASSIC and own == algorithm]
    sources = [word for word in arguments.words if word not in settings] or with_presets
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    rows = [row(source, settings, seeds, arguments.episodes) for source in sources]
    print("| Env | Steps | Mean reward, by seed |", "|---|--:|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
