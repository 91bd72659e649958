"""Runs each script in benchmarks/ported, and prints the table for docs/guides/from_sb3.md."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from score_cases import REPORTED_SEED

HERE = Path(__file__).resolve().parent
SCRIPTS = ["normalised", "curriculum", "extractor"]
VARIABLES = {"PYTHONPATH": str(HERE), "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}


def lines_of_code(script: Path) -> int:
    return sum(bool(line) and not line.startswith('"""') for line in script.read_text().splitlines())


def run(script: Path, seed: int) -> tuple[float, float]:
    """The seconds of the whole command, and the score that it prints last."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, script, str(seed)], cwd=folder, env=os.environ | VARIABLES)
        return time.perf_counter() - start, float(output.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=SCRIPTS, help=", ".join(SCRIPTS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Script | Lines | Seconds | Reward, by seed |\n|---|--:|--:|---|")
    for name in arguments.scripts:
        for library in ("sb3", "rollick"):
            script = HERE / "ported" / f"{name}_{library}.py"
            results = [run(script, REPORTED_SEED + number) for number in range(arguments.seeds)]
            seconds = median(seconds for seconds, _ in results)
            scores = " / ".join(f"{score:.3g}" for _, score in results)
            print(f"| `{script.name}` | {lines_of_code(script)} | {seconds:.1f} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
