"""Gymnasium's Python env with random actions and no learning, on one core: the most that a library could reach."""

import time

import gymnasium
import numpy as np

import work


def main() -> None:
    task, options = work.request()
    seed = options["seed"]
    envs = [gymnasium.make(task.env) for _ in range(task.envs)]
    for index, env in enumerate(envs):
        env.reset(seed=seed + index)
    actions = np.random.default_rng(seed).integers(2, size=(task.iterations * task.rollout, task.envs))
    started = time.perf_counter()
    for tick in actions.tolist():
        for env, action in zip(envs, tick, strict=True):
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
    work.report(actions.size, 0, None, steps_per_second=actions.size / (time.perf_counter() - started))


if __name__ == "__main__":
    main()
