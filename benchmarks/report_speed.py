"""Times `rollick report` on many runs, and the page's first drawing in Chromium.

The runs are copies of one short real run, with its lines repeated and noise added to their values.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import rollick

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def write_copies(folder: Path, runs: int, seeds: int, lines: int) -> None:
    source = rollick.train("CartPole-v1", {"stop.steps": 50_000}, out=folder / "source", quiet=True)
    config, random = (source.path / "config.yaml").read_text(), np.random.default_rng(0)
    for number in range(runs):
        run = folder / "runs" / f"run-{number}"
        (run / "checkpoints").mkdir(parents=True)
        shutil.copy(source.path / "run.json", run)
        own = config.replace("\nseed: 0", f"\nseed: {number % seeds}")
        (run / "config.yaml").write_text(own.replace("lr: 0.001", f"lr: {(number // seeds + 1) / 10_000}"))
        scale = random.uniform(0.4, 1)
        with (run / "metrics.jsonl").open("w") as file:
            for line, noise in enumerate(random.normal(scale, 0.01, lines).tolist()):
                row = source.history[line * len(source.history) // lines]
                row = {key: value * noise if isinstance(value, float) else value for key, value in row.items()}
                print(json.dumps(row | {"steps": 1000 * line, "iteration": line, "seconds": line / 30}), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5, help="runs in a group")
    parser.add_argument("--lines", type=int, default=1000, help="of metrics in each run")
    parser.add_argument("--keep", type=Path, help="copy the page to this file")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder, builds, loads = Path(name), [], []
        write_copies(folder, options.runs, options.seeds, options.lines)
        out = folder / "report.html"
        for _ in range(3):
            started, cpu = time.perf_counter(), sum(os.times()[2:4])
            command = [sys.executable, "-m", "rollick", "report", folder / "runs", "--out", out]
            subprocess.run(command, check=True, capture_output=True)
            builds.append((time.perf_counter() - started, sum(os.times()[2:4]) - cpu))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        for _ in range(3):
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(out.as_uri())
            page.wait_for_selector("#curves svg", state="attached")
            loads.append(time.perf_counter() - started)
            page.close()
        wall, cpu = map(statistics.median, zip(*builds, strict=True))
        print(f"build {wall:.2f} s ({cpu:.2f} s of CPU), load {statistics.median(loads):.2f} s; medians of 3")
        print(f"{out.stat().st_size / 1e6:.1f} MB")
        if options.keep:
            shutil.copy(out, options.keep)


if __name__ == "__main__":
    main()
