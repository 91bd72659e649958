"""The speed at which a task would run if it were only its matmuls, at the best rate that these cores reach.

That is the better of two: NumPy's BLAS on large matrices, and Rollick's kernel on ones that stay in the cache.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numba
import numpy as np

import work
from rollick.base.arrays import aligned_zeros
from rollick.kernels import simd

SECONDS = 2.0
SMALL, LARGE, REPEATS = 64, 1024, 5000


def tower(inputs: int, hidden: list[int], outputs: int) -> int:
    """The operations of one pass over one row. A backward pass is two of them, or one if it skips the weights."""
    sizes = [inputs, *hidden, outputs]
    return 2 * sum(map(int.__mul__, sizes, sizes[1:]))


def operations_a_step(task: work.Task) -> int:
    env = gymnasium.make(task.env)
    seen, acted = map(gymnasium.spaces.flatdim, (env.observation_space, env.action_space))
    if task.algo == "dqn":  # the target's pass, and the network's three
        return (4 * task.minibatch + 1) * tower(seen, work.WIDE, acted)
    if task.algo == "sac":  # each critic: its target, its own three, and two for the actor's gradient
        actor, critic = tower(seen, work.WIDE, 2 * acted), tower(seen + acted, work.WIDE, 1)
        return task.minibatch * (4 * actor + 12 * critic) + actor
    return (3 * task.epochs + 1) * (tower(seen, [64, 64], acted) + tower(seen, [64, 64], 1))


@numba.njit(nogil=True)
def repeat_kernel(routine: int, matrices: np.ndarray) -> None:
    left, right = simd.address_of(matrices, 0), simd.address_of(matrices, SMALL**2)
    result = simd.address_of(matrices, 2 * SMALL**2)
    for _ in range(REPEATS):
        simd.matmul(routine, (SMALL, SMALL, SMALL, left, SMALL, 1, right, SMALL, result, SMALL, 0))


def rate_of(multiply: Callable[[], object], operations: int) -> float:
    multiply()
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < SECONDS:
        multiply()
        count += 1
    return count * operations / seconds


def best_rate() -> float:
    random, cores, routine = np.random.default_rng(0), os.cpu_count() or 1, simd.routines(simd.chosen_width()).matmul
    small, large = aligned_zeros((cores, 3, SMALL, SMALL)), random.random((3, LARGE, LARGE), np.float32)
    small[:] = random.random(small.shape)
    with ThreadPoolExecutor(cores) as pool:
        own = rate_of(lambda: list(pool.map(repeat_kernel, [routine] * cores, small)), cores * REPEATS * 2 * SMALL**3)
    return max(own, rate_of(lambda: np.matmul(large[0], large[1], out=large[2]), 2 * LARGE**3))


if __name__ == "__main__":
    work.report(0, 0, None, steps_per_second=best_rate() / operations_a_step(work.request()[0]))
