"""Checks a GPU against the CPU, and then measures Rollick on it beside those peers that are installed here.

It installs nothing, and starts no further round that would take it past eight minutes.
The exit status is 1 if a check fails.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

import rollick
import run
from rollick.base.errors import RollickWarning
from rollick.training.gpu_check import compare_with_cpu
from workloads import Workload, on_a_gpu

CARTPOLES = f"{Path(__file__).resolve().parent}/tasks/tensor_cartpole.py:CartPoles"
MODULES = {"sb3": "stable_baselines3", "rsl_rl": "rsl_rl", "rejax": "rejax"}
MOST_SECONDS = 450
OFF_POLICY = {"rollout": 4, "minibatch": 64, "warmup": 256, "updates_per_step": 0.05, "replay": {"size": 10_000}}
ALGORITHMS = {
    "ppo": {"rollout": 16, "minibatch": 256, "epochs": 4},
    **{name: OFF_POLICY | {"name": name} for name in ("sac", "td3", "dqn")},
}


class Probe:
    """An episode times out after one step, which earns 1 less the action's distance from half the observed sign.

    The final observation is lost, so with a discount of 0.5 the best policy's value is 2.
    """

    def __init__(self, device: str, discrete: bool) -> None:
        self.num_envs, self.device = 64, device
        self.single_action_space = gymnasium.spaces.Discrete(2) if discrete else gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed: int | None = None) -> tuple[torch.Tensor, dict]:
        self.signs = torch.randn(self.num_envs, 1, device=self.device).sign()
        return self.signs, {}

    def step(self, action: torch.Tensor) -> tuple[Any, ...]:
        guess = action[:, 0] if action.is_floating_point() else action - 0.5
        reward = 1 - (guess - 0.5 * self.signs[:, 0]).abs()
        never = torch.zeros_like(reward, dtype=torch.bool)
        return self.reset()[0], reward, never, ~never, {}


def settings_for(algo: str, device: str, **more: Any) -> dict[str, Any]:
    kwargs = {"count": 64, "device": device, "discrete": algo == "dqn"}
    return {"algo": ALGORITHMS[algo], "env.kwargs": kwargs, "net": {"backend": "torch"}, **more}


def check_gradients(algo: str, device: str) -> tuple[bool, str]:
    with rollick.Trainer(CARTPOLES, settings_for(algo, device)) as trainer:
        for _ in range(3):
            trainer.step()
        part = trainer.parts.policy_trainer
        batch = trainer.parts.placement.wait(bool)[0].segments[part.name] if algo == "ppo" else part.buffer.sample()
        error = compare_with_cpu(part.algorithm, part.setup, part.learner, batch, 0)
    return error < 1e-3, f"{error:.1e} from the CPU's"


def check_learning(algo: str, device: str) -> tuple[bool, str]:
    lr = {"schedule": "linear", "start": 5e-3, "end": 2e-4, "steps": 60 * 64 * ALGORITHMS[algo]["rollout"]}
    changes = {"gamma": 0.5, "lr": lr} | ({} if algo == "ppo" else {"tau": 0.1, "reward": {"scale": 1}})
    changes |= {"temperature": 1e-3, "temperature_lr": 0} if algo == "sac" else {}
    settings = {"algo": ALGORITHMS[algo] | changes, "net": {"hidden": [32], "backend": "torch"}}
    settings["stop.iterations"] = 60
    settings |= {"net.log_std_init": -2} if algo == "ppo" else {}
    trained = rollick.train(lambda: Probe(device, algo == "dqn"), settings, quiet=True)
    value = float(rollick.load(trained).value(np.array([[-1.0], [1.0]], np.float32)).mean())
    return abs(value - 2) < 0.2, f"value {value:.2f}, of 2"


def check_resume(algo: str, device: str) -> tuple[bool, str]:
    whole, half = (
        rollick.train(CARTPOLES, settings_for(algo, device, stop={"iterations": count}), quiet=True)
        for count in (10, 5)
    )
    resumed = rollick.resume(half, {"stop.iterations": 10}, quiet=True)
    ours, theirs = rollick.load(resumed).weights(), rollick.load(whole).weights()
    difference = max(np.abs(ours[name].astype(float) - theirs[name]).max() for name in theirs)
    return difference == 0, f"{resumed.resume}, weights differ by {difference:.1e}"


def check_export(algo: str, device: str) -> tuple[bool, str]:
    import onnxruntime

    observation = np.random.default_rng(0).normal(0, 0.1, (64, 4)).astype(np.float32)
    with rollick.Trainer(CARTPOLES, settings_for(algo, device)) as trainer:
        for _ in range(3):
            trainer.step()
        expected = trainer.policy.predict({"policy": observation})[0]
    rollick.export(trainer.path, f"{algo}.onnx")
    session = onnxruntime.InferenceSession(f"{algo}.onnx", providers=["CPUExecutionProvider"])
    difference = np.abs(session.run(None, {session.get_inputs()[0].name: observation})[0] - expected).max()
    return difference < 1e-4, f"actions differ by {difference:.1e}"


def checks() -> Iterator[Callable[[str, str], tuple[bool, str]]]:
    yield from (check_gradients, check_learning, check_resume)
    if all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        yield check_export
    else:
        print("The export is not checked, since it needs rollick[export].", file=sys.stderr)


def run_checks(device: str, folder: str) -> bool:
    """A warning counts as a failure, since that is how a run reports a graph that it cannot use."""
    os.chdir(folder)
    print(f"{'CPU' if device == 'cpu' else torch.cuda.get_device_name(device)}, torch {torch.__version__}\n")
    print(f"| Check | {' | '.join(ALGORITHMS)} |\n|---|{'---|' * len(ALGORITHMS)}")
    have_passed = True
    for check in checks():
        cells = []
        for algo in ALGORITHMS:
            try:
                with warnings.catch_warnings(action="error", category=RollickWarning):
                    has_passed, text = check(algo, device)
            except Exception:
                traceback.print_exc()
                has_passed, text = False, "an error"
            have_passed &= has_passed
            cells.append(text if has_passed else f"FAILED: {text}")
        print(f"| {check.__name__.removeprefix('check_')} | {' | '.join(cells)} |", flush=True)
    return have_passed


def installed_part(workload: Workload) -> Workload:
    """Without the peers that this interpreter lacks. The others run in it."""
    lacking = [one.name for one in workload.entries if one.peer and not importlib.util.find_spec(MODULES[one.peer])]
    if lacking:
        print(f"Not installed: {', '.join(lacking)}", file=sys.stderr)
    kept = workload.without(lacking)
    return replace(kept, entries=[replace(entry, peer=None) for entry in kept.entries])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these: checks, W10, W1w, W3, Atari")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--rounds", type=int, default=3, help="at most so many, while there is time (default: 3)")
    arguments = parser.parse_args()
    device, started = arguments.device, time.monotonic()
    if device != "cpu" and not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no GPU.")
    have_passed = True
    if "checks" in (arguments.names or ["checks"]):
        # A process's peak memory starts from its parent's, so this one must stay small for the measurements.
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            have_passed = pool.submit(run_checks, device, folder).result()

    workloads = {
        name: installed_part(one) for name, one in on_a_gpu(device).items() if name in (arguments.names or [name])
    }
    if not importlib.util.find_spec("ale_py") and workloads.pop("Atari", None):
        print("Atari is not measured, since it needs rollick[atari].", file=sys.stderr)
    results = {name: {entry.name: ("auto", []) for entry in one.entries} for name, one in workloads.items()}
    for seed in range(arguments.rounds):
        round_started = time.monotonic()
        for name, workload in workloads.items():
            for entry in workload.entries:
                results[name][entry.name][1].append(result := run.run_entry(entry, seed, "auto"))
                print(f"round {seed + 1}, {name}, {entry.name}: {result}", file=sys.stderr)
        if 2 * time.monotonic() - round_started - started > MOST_SECONDS:
            break
    for name, workload in workloads.items():
        print(f"\n## {name}\n")
        run.print_tables(workload, results[name])
    sys.exit(not have_passed)


if __name__ == "__main__":
    main()
