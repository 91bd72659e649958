"""The share of a W1w iteration that runs on one thread. Use an idle machine."""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import rollick
from contestants import work
from rollick.kernels.thread_pool import ThreadPool

WARM_UP_ITERATIONS, ITERATIONS = 4, 20


def shares_of(threads: int) -> list[float]:
    """For each iteration, the share of its time outside the jobs that have several tasks."""
    task = work.TASKS["wide"]
    algo = {"rollout": task.rollout, "epochs": task.epochs, "minibatch": task.minibatch, "lr": work.RATE}
    algo |= {"normalize_observations": False, "normalize_values": False}
    settings = {"preset": "none", "env.count": task.envs, "algo": algo, "threads": threads}
    seconds = Counter[bool]()
    run = ThreadPool.run

    def timed_run(pool: ThreadPool, job: Any, count: int, **options: Any) -> None:
        started = time.perf_counter()
        run(pool, job, count, **options)
        seconds[count > 1] += time.perf_counter() - started

    shares = []
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(ThreadPool, "run", timed_run),
        rollick.Trainer(task.env, settings, out=Path(folder) / "run") as trainer,
    ):
        for _ in range(WARM_UP_ITERATIONS + ITERATIONS):
            seconds.clear()
            started = time.perf_counter()
            trainer.step()
            shares.append(1 - seconds[True] / (time.perf_counter() - started))
    return shares[WARM_UP_ITERATIONS:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("threads", type=int, nargs="*", default=[1, 2])
    for threads in parser.parse_args().threads:
        shares = shares_of(threads)
        print(f"threads={threads}: {median(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})")


if __name__ == "__main__":
    main()
