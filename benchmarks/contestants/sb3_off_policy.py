"""DQN and SAC of Stable-Baselines3, or of SBX, its port to JAX, at a steady rate."""

import importlib
import time

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

import work


class Clock(BaseCallback):
    """Notes when each iteration starts."""

    def __init__(self) -> None:
        super().__init__()
        self.starts: list[float] = []

    def _on_rollout_start(self) -> None:
        self.starts.append(time.perf_counter())

    def _on_step(self) -> bool:
        return True


def main() -> None:
    task, options = work.request()
    if options["threads"] != "auto":  # JAX chooses its own
        torch.set_num_threads(options["threads"])
    algorithm = getattr(importlib.import_module(options["library"]), task.algo.upper())
    settings = {"train_freq": task.rollout, "gradient_steps": task.rollout, "batch_size": task.minibatch}
    settings |= {"learning_rate": work.RATE, "learning_starts": work.WARMUP_STEPS, "seed": options["seed"]}
    if task.algo == "dqn":
        settings |= {"target_update_interval": work.TARGET_EVERY, "exploration_fraction": 0.2}
    settings |= {"policy_kwargs": {"net_arch": work.WIDE}, "device": options.get("device", "cpu")}
    model = algorithm("MlpPolicy", task.env, **settings)
    model.learn(task.iterations * task.rollout, clock := Clock())
    model.predict(model.observation_space.sample())  # JAX may still be working
    seconds = time.perf_counter() - clock.starts[task.warm_up_iterations]
    reward = float(np.mean([episode["r"] for episode in model.ep_info_buffer]))
    timed_updates = (task.iterations - task.warm_up_iterations) * task.rollout
    work.report(model.num_timesteps, model._n_updates, reward, steps_per_second=timed_updates / seconds)


if __name__ == "__main__":
    main()
