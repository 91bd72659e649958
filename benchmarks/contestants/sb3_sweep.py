"""Stable-Baselines3's PPO over some of the rates, in a reused process for each core."""

import multiprocessing
import os
import time
from statistics import fmean

import torch
from stable_baselines3 import PPO

import work
from sb3_ppo import gradient_steps_of, make_envs, recent_reward


def trial(rate: float) -> tuple[float, int, int, float | None]:
    started, (task, options) = time.time(), work.request()
    torch.set_num_threads(options["threads"])
    settings = {"n_steps": task.rollout, "n_epochs": task.epochs, "batch_size": task.minibatch, "learning_rate": rate}
    model = PPO("MlpPolicy", make_envs(task, options), seed=options["seed"], device="cpu", **settings)
    model.learn(work.TRIAL_STEPS)
    return time.time() - started, model.num_timesteps, gradient_steps_of(model), recent_reward(model)


def main() -> None:
    import torch._dynamo  # noqa: F401 (Adam imports it on first use, which must not count for every trial)

    cores, (_, options) = len(os.sched_getaffinity(0)), work.request()
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        seconds, steps, gradient_steps, rewards = zip(*pool.map(trial, work.some_rates(options), 1), strict=True)
    work.report(min(steps), gradient_steps[0], fmean(rewards), more_seconds=work.the_rest(seconds, cores))


if __name__ == "__main__":
    main()
