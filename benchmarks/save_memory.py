"""The peak memory of `rollick eval --save`, for some steps and for ten times as many."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = {"Pendulum-v1": 500_000, "ALE/Pong-v5": 5_000}


def measure(env: str, steps: int) -> tuple[float, float]:
    """The peak and the file's size, in MB."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "steps.parquet")
        words = [sys.executable, "-m", "rollick", "eval", env, "--steps", str(steps), "--save", path]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"This failed: {words}")
        return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, path.stat().st_size / 1e6


def main() -> None:
    print("| Env | Steps | Peak MB | File, MB |\n|---|--:|--:|--:|")
    for env, steps in CASES.items():
        measure(env, 1)  # compiling takes more memory than all else
        for count in (steps, 10 * steps):
            print("| {} | {:,} | {:,.0f} | {:,.0f} |".format(env, count, *measure(env, count)), flush=True)


if __name__ == "__main__":
    main()
