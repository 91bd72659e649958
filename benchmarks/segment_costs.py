"""What one segment costs a worker, the network and the learner, with IMPALA on Ray. Use an idle machine.

A learner is saturated when its workers make segments as fast as it takes them in.
"""

import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import rollick
from rollick.placement.ipc import flat_arrays, sharding

SECONDS = 4.0
CASES = {
    "CartPole-v1, compiled": ("CartPole-v1", {"env.count": 16}),
    "CartPole-v1, Gymnasium's": ("CartPole-v1", {"env.count": 16, "env.backend": "gymnasium"}),
    "HalfCheetah-v5": ("HalfCheetah-v5", {"env.count": 16}),
    "ALE/Pong-v5, Nature CNN": ("ALE/Pong-v5", {"env.count": 16, "env.threads": 1}),
}
COMMON = {"algo": "impala", "algo.rollout": 32, "algo.minibatch": 512, "threads": 1}


def steady(trainer: rollick.Trainer) -> tuple[list[dict[str, Any]], float]:
    """The metrics of some iterations after the first, and this process's CPU seconds for each."""
    trainer.step()
    lines, until, started = [], time.perf_counter() + SECONDS, time.process_time()
    while time.perf_counter() < until:
        lines.append(trainer.step())
    return lines, (time.process_time() - started) / len(lines)


def row(name: str, env: str, settings: dict[str, Any], folder: Path) -> str:
    with rollick.Trainer(env, COMMON | settings | {"workers.count": 0}, out=folder / "inline") as trainer:
        collecting = fmean(line["time/collect"] for line in steady(trainer)[0])
        (placement := trainer.parts.placement).submit(trainer.policies)
        segment_bytes = flat_arrays.flatten(sharding.to_arrays(*placement.wait(lambda: False)))[1].nbytes
        weight_bytes = sum(array.nbytes for array in trainer.policy.weights().values())
    on_ray = {"workers.count": 1, "workers.backend": "ray"}
    with rollick.Trainer(env, COMMON | settings | on_ray, out=folder / "ray") as trainer:
        lines, in_all = steady(trainer)
    learning = fmean(line["time/learn"] for line in lines)
    sizes = f"{segment_bytes / 1e3:,.0f} | {weight_bytes / 1e3:,.0f}"
    times = " | ".join(f"{seconds * 1e3:,.1f}" for seconds in (collecting, learning, in_all))
    return f"| {name} | {sizes} | {times} | {collecting / in_all:.1f} | {512 / in_all:,.0f} |"


def main() -> None:
    print("| Env | Segment, kB | Weights, kB | Worker, ms | Update, ms | Learner in all, ms | Workers | Steps/s |")
    print("|---" + "|--:" * 7 + "|")
    for name, (env, settings) in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print(row(name, env, settings, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
