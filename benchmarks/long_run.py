"""The resident memory of `rollick train` over 100 million steps of W1, after a warm-up of a twentieth of them."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

W1 = ["preset=none", "env.count=64", "algo.rollout=128", "algo.epochs=4", "algo.minibatch=2048"]
WARM_UP_SHARE, SAVES, TAIL_BYTES = 0.05, 100, 8192
MOST_GROWTH = 1.05


def steps_logged(run: Path) -> int:
    if not (log := run / "metrics.jsonl").exists():
        return 0
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - TAIL_BYTES, 0))
        lines = file.read().split(b"\n")
    return json.loads(lines[-2])["steps"] if len(lines) > 2 else 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", metavar="key=value")
    parser.add_argument("--steps", type=int, default=100_000_000)
    arguments, sizes = parser.parse_args(), []
    limits = [f"stop.steps={arguments.steps}", f"checkpoint.every_steps={arguments.steps // SAVES}"]
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        words = [sys.executable, "-m", "rollick", "train", "CartPole-v1", *W1, *limits, *arguments.settings]
        process = psutil.Popen([*words, "--out", run], stdout=subprocess.DEVNULL)
        while process.poll() is None:
            size = process.memory_info().rss / 1e6
            if WARM_UP_SHARE * arguments.steps <= steps_logged(run) < arguments.steps:
                sizes.append(size)
            time.sleep(0.5)
        if process.returncode or not sizes:
            sys.exit("The run failed, or was too short to be watched.")
        print(f"{steps_logged(run):,} steps. After the warm-up, {len(sizes)} readings: first {sizes[0]:.1f} MB,")
    print(
        f"last {sizes[-1]:.1f}, least {min(sizes):.1f}, most {max(sizes):.1f}: {max(sizes) / min(sizes) - 1:.1%} apart."
    )
    if max(sizes) > MOST_GROWTH * min(sizes):
        sys.exit("The memory was not flat.")


if __name__ == "__main__":
    main()
