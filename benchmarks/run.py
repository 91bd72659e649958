"""Runs a workload beside its peers, in turns, and prints the tables of results. Use an idle machine."""

import argparse
import compileall
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from contestants import work
from workloads import WORKLOADS, Entry, Workload


class Result(NamedTuple):
    steps_per_second: float
    seconds: float
    steps: int
    gradient_steps: int
    reward: float | None
    peak_megabytes: float


def run_process(command: list[str], entry: Entry) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | entry.variables | ({"ROLLICK_CACHE_DIR": folder} if entry.empty_cache else {})
        output, messages = Path(folder, "stdout"), Path(folder, "stderr")
        with output.open("w") as stdout, messages.open("w") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=folder, env=variables)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{messages.read_text()}\nThis failed: {command}")
        told = json.loads(output.read_text().splitlines()[-1])
    gradient_steps, reward = (
        (told["updates"], told["reward_mean"]) if "run" in told else (told["gradient_steps"], told["reward"])
    )
    seconds += told.get("more_seconds", 0.0)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(
        told.get("steps_per_second", math.nan), seconds, told["steps"], gradient_steps, reward, peak_bytes / 1e6
    )


def run_entry(entry: Entry, seed: int, threads: int | str) -> Result:
    commands = [entry.command(seed, threads)] * entry.copies
    with ThreadPoolExecutor(entry.copies) as pool:
        results = list(pool.map(lambda command: run_process(command, entry), commands))
    return results[0]._replace(steps_per_second=fmean(result.steps_per_second for result in results))


def speed(workload: Workload, result: Result) -> float:
    """Higher is better. A run that ended unsolved would have needed longer, which the table's reward shows."""
    return 1 / result.seconds if workload.by_wall_time else result.steps_per_second


def measure(workload: Workload, rounds: int) -> dict[str, tuple[int | str, list[Result]]]:
    """Each entry's best thread count, and its results with that count, one a round."""
    compileall.compile_dir(Path(__file__).parent.parent / "src", quiet=1)  # as pip does for the peers
    for entry in workload.entries:  # installs the peers and fills Rollick's cache, before anything is timed
        command = entry.command(0, entry.threads[0])
        if entry.name.startswith("Rollick") and not entry.empty_cache:
            run_process(command, entry)
    results = {entry.name: {threads: [] for threads in entry.threads} for entry in workload.entries}
    for seed in range(rounds):
        for entry in workload.entries:
            for threads, earlier in results[entry.name].items():
                earlier.append(result := run_entry(entry, seed, threads))
                print(f"round {seed + 1}, {entry.name}, threads {threads}: {result}", file=sys.stderr)
                if entry.script is None and result.reward < work.SOLVED_REWARD:
                    sys.exit("Rollick did not solve the env, so there is no time to report.")
    return {
        name: max(by_threads.items(), key=lambda item: median(speed(workload, result) for result in item[1]))
        for name, by_threads in results.items()
    }


def spread(values: list[float], style: str) -> str:
    return f"{median(values):{style}} ({min(values):{style}} to {max(values):{style}})"


def print_tables(workload: Workload, measured: dict[str, tuple[int | str, list[Result]]]) -> None:
    unit, field, style = (
        ("Seconds", "seconds", ".2f") if workload.by_wall_time else ("Steps/s", "steps_per_second", ",.0f")
    )
    print(f"| | {unit} | Threads | Steps | Gradient steps | Reward | Peak MB |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, (threads, results) in measured.items():
        columns = Result(*map(list, zip(*results, strict=True)))
        reward = "" if None in columns.reward else spread(columns.reward, ".0f")
        counts = f"{median(columns.steps):,.0f} | {median(columns.gradient_steps):,.0f}"
        figure = spread(getattr(columns, field), style)
        print(f"| {name} | {figure} | {threads} | {counts} | {reward} | {max(columns.peak_megabytes):,.0f} |")
    print("\n| | Against | Times as fast |\n|---|---|--:|")
    for ours, theirs in workload.pairs:
        by_round = zip(measured[ours.name][1], measured[theirs.name][1], strict=True)
        ratios = [speed(workload, own) / speed(workload, other) for own, other in by_round]
        print(f"| {ours.name} | {theirs.name} | {spread(ratios, '.2f')} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=3, help="each round has its own seed (default: 3)")
    parser.add_argument("--without", action="append", default=[], metavar="TEXT", help="skip entries so named")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    workload = WORKLOADS[arguments.workload].without(arguments.without)
    with workload.servers():
        print_tables(workload, measure(workload, arguments.rounds))


if __name__ == "__main__":
    main()
