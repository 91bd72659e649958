"""A task's Gymnasium envs with random actions and no learning, shared among a process for each core."""

import multiprocessing
import os
import time
from typing import Any

import gymnasium

import work
from rollick.envs.adapters.wrappers import without_needless_wrappers


def play(task: work.Task, seeds: range, start: Any, rates: Any) -> None:
    envs = [gymnasium.make(task.env) for _ in seeds]
    for env, seed in zip(envs, seeds, strict=True):
        env.reset(seed=seed)
        env.action_space.seed(seed)
        for _ in range(2):
            env.step(env.action_space.sample())
    envs = list(map(without_needless_wrappers, envs))  # as Rollick steps them
    rollout = [[env.action_space.sample() for env in envs] for _ in range(task.rollout)]
    start.wait()
    started = time.perf_counter()
    for tick in rollout * task.iterations:
        for env, action in zip(envs, tick, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
    rates.put(len(envs) * task.rollout * task.iterations / (time.perf_counter() - started))


def main() -> None:
    task, options = work.request()
    cores, first = os.cpu_count() or 1, options["seed"] * task.envs
    start, rates = multiprocessing.Barrier(cores), multiprocessing.Queue()
    shares = [range(first + core, first + task.envs, cores) for core in range(cores)]
    for seeds in shares:
        multiprocessing.Process(target=play, args=(task, seeds, start, rates)).start()
    speed = sum(rates.get() for _ in shares)
    work.report(task.envs * task.rollout * task.iterations, 0, None, steps_per_second=speed)


if __name__ == "__main__":
    main()
