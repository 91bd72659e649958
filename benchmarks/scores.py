"""Trains on several seeds, evaluates on Gymnasium's own envs, and prints the score table of docs/reference/scores.md.

With no env it makes the whole table. Runs go side by side, each on one core.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import rollick
from rollick.config import reading

EVALUATION_SEED = 2024
ROBOTS = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")


class Case(NamedTuple):
    source: str
    settings: tuple[str, ...] = ()
    reference: float | None = None
    reference_steps: int | None = None


DQN, SAC, TD3 = ("algo=dqn",), ("algo=sac",), ("algo=td3",)
TWO_WORKERS = "workers.count=2"
# The references are those that RL Baselines3 Zoo publishes: one tuned run each, on older versions of the envs.
TABLE = [
    Case("CartPole-v1", (), 500, 100_000),
    Case("Acrobot-v1", (), -74, 1_000_000),
    Case("MountainCar-v0", (), -110, 1_000_000),
    Case("MountainCarContinuous-v0"),
    Case("Pendulum-v1", (), -172, 100_000),
    Case("CartPole-v1", DQN, 500, 50_000),
    Case("Acrobot-v1", DQN, -77, 100_000),
    Case("MountainCar-v0", DQN, -101, 120_000),
    Case("Pendulum-v1", SAC, -157, 20_000),
    Case("Pendulum-v1", TD3),
    Case("CartPole-v1", ("algo=impala", TWO_WORKERS)),
    Case("CartPole-v1", ("algo=apex", TWO_WORKERS)),
    Case("LunarLander-v3", (), 242, 1_000_000),
    Case("LunarLanderContinuous-v3", (), 271, 1_000_000),
    Case("LunarLander-v3", DQN, 154, 100_000),
    Case("LunarLanderContinuous-v3", SAC, 260, 500_000),
    Case("HalfCheetah-v5", (), 5_819, 1_000_000),
    Case("Hopper-v5", (), 2_410, 1_000_000),
    Case("Walker2d-v5", (), 3_479, 1_000_000),
]
TAKING_DAYS = [
    Case("HalfCheetah-v5", SAC, 9_535, 1_000_000),
    Case("Hopper-v5", SAC, 2_326, 1_000_000),
    Case("Walker2d-v5", SAC, 3_863, 1_000_000),
    Case("HalfCheetah-v5", TD3),
    Case("Hopper-v5", TD3),
    Case("Walker2d-v5", TD3),
    Case("PongNoFrameskip-v4", (), 21, 10_000_000),
    Case("PongNoFrameskip-v4", DQN, 20.6, 10_000_000),
]


def score(case: Case, seed: int, episodes: int) -> tuple[int, float]:
    """The run's budget, and its final policy's mean reward."""
    overrides = reading.from_arguments(["threads=1", "workers.count=0", *case.settings, f"seed={seed}"])
    with tempfile.TemporaryDirectory() as folder:
        run = rollick.train(case.source, overrides, out=Path(folder) / "run", quiet=True)
        result = rollick.evaluate(run, {"env.backend": "gymnasium"}, episodes=episodes, seed=EVALUATION_SEED)
    print(*case.source.split(), *case.settings, f"seed={seed}: {result}", file=sys.stderr)
    return run.config.stop.steps, result.reward_mean


def random_score(env: str, episodes: int) -> float:
    return rollick.evaluate(env, {"env.backend": "gymnasium"}, episodes=episodes, seed=EVALUATION_SEED).reward_mean


def submit(pool: Executor, case: Case, arguments: argparse.Namespace) -> tuple[list[Future], Future | None]:
    is_robot, first = case.source in ROBOTS, arguments.first_seed
    seeds, episodes = arguments.seeds or (3 if is_robot else 5), arguments.episodes or (30 if is_robot else 100)
    runs = [pool.submit(score, case, seed, episodes) for seed in range(first, first + seeds)]
    return runs, None if case.reference is None else pool.submit(random_score, case.source, episodes)


def text(reward: float) -> str:
    return f"{reward:,.2f}" if abs(reward) < 10 else f"{reward:,.0f}"


def row(case: Case, runs: list[Future], random: Future | None) -> str:
    (steps, *_), rewards = zip(*(run.result() for run in runs), strict=True)
    cells = [f"`{' '.join([case.source, *case.settings])}`", f"{steps:,}", " / ".join(map(text, rewards))]
    beside = ["", "", ""]
    if random:
        share = (fmean(rewards) - random.result()) / (case.reference - random.result())
        verdict = f"{share:.0%}" if steps <= case.reference_steps else "more steps"
        beside = [text(random.result()), f"{text(case.reference)} at {case.reference_steps:,}", verdict]
    return f"| {' | '.join([*cells, text(fmean(rewards)), *beside])} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="envs or config files, and key=value")
    parser.add_argument("--all", action="store_true", help="also SAC on robots, and Pong, which take days")
    parser.add_argument("--seeds", type=int, help="default: 5, or 3 for a MuJoCo robot")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--episodes", type=int, help="default: 100, or 30 for a MuJoCo robot")
    arguments = parser.parse_args()
    settings, known = tuple(filter(reading.is_setting, arguments.words)), {one[:2]: one for one in TABLE + TAKING_DAYS}
    cases = [known.get((word, settings), Case(word, settings)) for word in arguments.words if word not in settings]
    if settings and not cases:
        parser.error("name the env that these settings are for")
    print("| Preset | Steps | Mean reward, by seed | Mean | Random | Reference | Score |")
    print("|---|--:|---|--:|--:|--:|--:|")
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        started = [(case, *submit(pool, case, arguments)) for case in cases or TABLE + TAKING_DAYS * arguments.all]
        for each in started:
            print(row(*each), flush=True)


if __name__ == "__main__":
    main()
