"""Times a gradient step on both backends, over widths and minibatches. It prints how many times faster the kernels are.

Each figure is the median of three turns, against torch with the better of one thread and all. Use an idle machine.
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import rollick

WIDTHS, MINIBATCHES = (32, 64, 128, 256, 512, 1024), (32, 256, 2048, 8192)
ENVS, TURNS, TURN_MULTIPLICATIONS = 32, 3, 3e8


def settings_for(algo: str, width: int, minibatch: int) -> dict[str, object]:
    """An iteration has enough gradient steps to be timed, and no more."""
    steps = min(max(int(TURN_MULTIPLICATIONS / (width**2 * minibatch)), 1), 16)
    own = {
        "ppo": {"rollout": max(minibatch // ENVS, 1), "epochs": steps},
        "sac": {"rollout": 1, "warmup": 0, "updates_per_step": steps / ENVS},
    }
    algorithm = {"name": algo, "minibatch": minibatch, **own.get(algo, own["sac"])}
    net = {"hidden": [width, width], "activation": "tanh" if algo == "ppo" else "relu"}
    return {"preset": "none", "env.count": ENVS, "algo": algorithm, "net": net}


def seconds_a_step(trainer: rollick.Trainer) -> float:
    before = trainer.metrics["updates"]
    while (metrics := trainer.step())["updates"] == before:
        pass
    return metrics["time/learn"] / (metrics["updates"] - before)


def times_as_fast(algo: str, width: int, minibatch: int) -> float:
    import torch

    env, settings = "Acrobot-v1" if algo == "dqn" else "Pendulum-v1", settings_for(algo, width, minibatch)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        ours, theirs = (
            closing.enter_context(rollick.Trainer(env, settings | {"net.backend": name}, out=Path(folder, name)))
            for name in ("compiled", "torch")
        )
        ratios = []
        for _ in range(TURNS + 1):
            on_torch = []
            for threads in (1, os.cpu_count() or 1):
                torch.set_num_threads(threads)
                on_torch.append(seconds_a_step(theirs))
            ratios.append(min(on_torch) / seconds_a_step(ours))
    return median(ratios[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--algos", nargs="+", default=["ppo", "dqn", "sac"], choices=["ppo", "dqn", "sac"])
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS)
    parser.add_argument("--minibatches", nargs="+", type=int, default=MINIBATCHES)
    arguments = parser.parse_args()
    print("| Algorithm | Minibatch |", *(f"Width {width:,} |" for width in arguments.widths))
    print("|---|--:|" + "--:|" * len(arguments.widths))
    for algo in arguments.algos:
        for minibatch in arguments.minibatches:
            ratios = [f"{times_as_fast(algo, width, minibatch):.2f} |" for width in arguments.widths]
            print(f"| {algo} | {minibatch:,} |", *ratios, flush=True)


if __name__ == "__main__":
    main()
