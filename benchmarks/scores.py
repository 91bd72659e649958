"""Trains on several seeds, evaluates the final policies, and prints the tables of docs/reference/scores.md.

Runs go side by side, each on one core. When the command is given again, an interrupted run goes on, and a finished
one in benchmarks/.runs is replaced by a new one.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from statistics import fmean

import curves
import rollick
from curves import Curve, Point
from rollick.config import reading
from rollick.envs.make import has_compiled_version
from score_cases import CASES, REPORTED_SEED, TABLES, Case

TASKS = Path(__file__).parent / "tasks"
RUNS = Path(__file__).parent / ".runs"
CURVE = "curve.json"
EVALUATION_SEED = 2024


def opened(case: Case, seed: int, folder: Path) -> tuple[rollick.Trainer, Curve]:
    """A new run, or an unfinished one at the last point of its curve."""
    if (folder / CURVE).exists():
        curve = [Point(*point) for point in json.loads((folder / CURVE).read_text())]
        return rollick.Trainer.restore(f"{folder}@{curve[-1].steps}", trust_code=True), curve
    shutil.rmtree(folder, ignore_errors=True)
    source, *settings = case.command.split()
    overrides = reading.from_arguments(["threads=1", "workers.count=0", *settings, f"seed={seed}"])
    return rollick.Trainer(TASKS / source if (TASKS / source).is_file() else source, overrides, out=folder), []


def train(case: Case, seed: int) -> Curve:
    if case.command.startswith("sb3 "):
        import sb3_curves

        return sb3_curves.train(case, seed, EVALUATION_SEED)
    folder = RUNS / f"{curves.file_name(case.command)}-{seed}"
    trainer, curve = opened(case, seed, folder)
    env = trainer.config.env.model_dump(exclude_defaults=True)
    if has_compiled_version(trainer.config.env, None):
        env["backend"] = "gymnasium"

    def evaluate(episodes: int) -> float:
        options = {"episodes": episodes, "seed": EVALUATION_SEED, "quiet": True, "trust_code": True}
        result = rollick.evaluate(trainer.save(), {"env": env}, **options)
        return result.reward_mean if case.metric == "reward_mean" else result.info[case.metric]

    with trainer:
        recorder = curves.Recorder(evaluate, case, trainer.config.stop.steps or sys.maxsize, curve)
        while not trainer.stopped_by and not recorder.is_out_of_time:
            if recorder.reached(trainer.step()["steps"]):
                (folder / CURVE).write_text(json.dumps(recorder.curve))
        curve = recorder.finish()
    (folder / CURVE).unlink(missing_ok=True)
    return curve


def text(score: float) -> str:
    decimals = 2 if abs(score) < 10 else 1 if abs(score) < 100 else 0
    return f"{score:,.{decimals}f}"


def row(case: Case, runs: dict[int, Curve]) -> str:
    steps, seconds, _, scores = zip(*(curve[-1] for _, curve in sorted(runs.items())), strict=True)
    cells = [f"`{case.command}`", f"{round(fmean(steps), -3):,.0f}", text(fmean(seconds))]
    cells += [" / ".join(map(text, scores)), text(fmean(scores))]
    reference = "" if case.reference is None else text(case.reference)
    if case.reference_steps:
        reference += f" at {case.reference_steps:,}"
    return f"| {' | '.join([*cells, reference])} |"


def cases_named(words: list[str]) -> list[Case]:
    if all(word in TABLES for word in words):
        return [case for word in words for case in TABLES[word]]
    command = " ".join(words)
    return [CASES.get(command, Case(command))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="+", help=f"tables ({', '.join(TABLES)}), or an env or a file with key=value")
    parser.add_argument("--seeds", type=int, help="how many; the default is the row's")
    parser.add_argument("--first-seed", type=int, help="the default is the row's; tune on others, such as 100")
    parser.add_argument("--missing", action="store_true", help="train only the runs that have no curve on file")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    arguments = parser.parse_args()
    results: dict[Case, dict[int, Curve]] = {}
    failed = []
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        started = {}
        for case in cases_named(arguments.words):
            first = case.first_seed if arguments.first_seed is None else arguments.first_seed
            seeds = range(first, first + (arguments.seeds or case.seeds))
            stored = curves.read(case.command) if arguments.missing else {}
            results[case] = {seed: stored[seed] for seed in seeds if seed in stored}
            started |= {pool.submit(train, case, seed): (case, seed) for seed in seeds if seed not in stored}
        for future in as_completed(started):
            case, seed = started[future]
            if error := future.exception():
                traceback.print_exception(error)
                failed.append(f"{case.command} seed={seed}")
                continue
            results[case][seed] = curve = future.result()
            print(f"{case.command} seed={seed}: {text(curve[-1].score)}", file=sys.stderr)
            if case.command in CASES and seed >= REPORTED_SEED:
                curves.write(case.command, curves.read(case.command) | {seed: curve})
    print("| Run | Steps | Seconds | Score, by seed | Mean | Reference |")
    print("|---|--:|--:|---|--:|--:|")
    for case, runs in results.items():
        if runs:
            print(row(case, runs))
    if failed:
        sys.exit(f"These failed, and are not in the table: {', '.join(failed)}")


if __name__ == "__main__":
    main()
