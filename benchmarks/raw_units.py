"""Trains the defaults on clean and on raw versions of the envs in tasks/plants.py, for the table of scores."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import fmean

import rollick
from tasks import plants

ENVS = ("Boiler", "Battery", "Probe", "BlindBoiler")
BUDGETS = {"ppo": 200_000, "dqn": 60_000, "sac": 20_000, "td3": 20_000}
EVALUATION = {"episodes": 200, "seed": 2024, "quiet": True}


def score(name: str, algo: str, raw: bool, seed: int | None) -> float:
    """The final policy's mean reward in clean units; with no seed, a random policy's."""
    plant = getattr(plants, name)
    continuous = algo in ("sac", "td3")
    if seed is None:
        return rollick.evaluate(lambda: plant(raw, continuous), **EVALUATION).reward_mean
    plants.Plant.steps_in_process = 0
    settings = {"algo": algo, "seed": seed, "threads": 1, "stop.steps": BUDGETS[algo]}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "run"
        run = rollick.train(lambda: plant(raw, continuous, BUDGETS[algo]), settings, out=out, quiet=True)
        result = rollick.evaluate(run, env=lambda: plant(raw, continuous), **EVALUATION)
    return result.reward_mean / (plant.reward_unit if raw else 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=ENVS, default=ENVS)
    parser.add_argument("--algos", nargs="+", choices=BUDGETS, default=BUDGETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    print("| Env | Algorithm | Steps | Random | Clean, by seed | Raw, by seed | Of the way, by seed |")
    print("|---|---|--:|--:|---|---|---|")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        started = {}
        for algo in arguments.algos:
            for name in arguments.envs:
                cases = [(False, None), *((raw, seed) for raw in (False, True) for seed in arguments.seeds)]
                started[name, algo] = [pool.submit(score, name, algo, *case) for case in cases]
        for (name, algo), futures in started.items():
            random, *scores = (future.result() for future in futures)
            clean, raw = scores[: len(arguments.seeds)], scores[len(arguments.seeds) :]
            shares = " / ".join(f"{(own - random) / (fmean(clean) - random):.0%}" for own in raw)
            by_seed = [" / ".join(f"{own:.1f}" for own in side) for side in (clean, raw)]
            cells = [name, algo.upper(), f"{BUDGETS[algo]:,}", f"{random:.1f}", *by_seed, shares]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
