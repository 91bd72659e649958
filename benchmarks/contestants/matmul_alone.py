"""The speed at which a task would run if it were only its matmuls, at the best rate that these cores reach.

That is the better of two: NumPy's BLAS on large matrices, and Rollick's kernel on ones that stay in the cache.
"""

import os
import time
from collections.abc import Callable

import gymnasium
import numpy as np

import work
from rollick.base.arrays import aligned_zeros
from rollick.kernels.matmul import Matmul, emit_matmul
from rollick.kernels.program import Program, Runner, Slot
from rollick.kernels.routines import vector_routine
from rollick.kernels.thread_pool import ThreadPool

SECONDS = 2.0
SMALL, LARGE, REPEATS = 64, 1024, 5000


def tower(inputs: int, hidden: list[int], outputs: int) -> int:
    """The operations of one pass over one row. A backward pass is two of them, or one if it skips the weights."""
    sizes = [inputs, *hidden, outputs]
    return 2 * sum(map(int.__mul__, sizes, sizes[1:]))


def operations_a_step(task: work.Task) -> int:
    if task.network == "minatar":  # on 10x10x4 pixels, with three actions. The pixels need no gradient.
        convolution = 8 * 8 * tower(3 * 3 * 4, [], work.FILTERS)
        dense = tower(8 * 8 * work.FILTERS, [work.MINATAR_HIDDEN], 3 + 1)
        return (2 * task.epochs + 1) * convolution + (3 * task.epochs + 1) * dense
    env = gymnasium.make(task.env)
    seen, acted = map(gymnasium.spaces.flatdim, (env.observation_space, env.action_space))
    if task.algo == "dqn":  # the target's pass, and the network's three
        return (4 * task.minibatch + 1) * tower(seen, work.WIDE, acted)
    if task.algo == "sac":  # each critic: its target, its own three, and two for the actor's gradient
        actor, critic = tower(seen, work.WIDE, 2 * acted), tower(seen + acted, work.WIDE, 1)
        return task.minibatch * (4 * actor + 12 * critic) + actor
    hidden, memory = work.ROBOT_HIDDEN if task.network == "robot" else [64, 64], 0
    if task.network == "lstm":
        memory, seen = tower(seen + work.LSTM_SIZE, [], 4 * work.LSTM_SIZE), work.LSTM_SIZE
    return (3 * task.epochs + 1) * (2 * memory + tower(seen, hidden, acted) + tower(seen, hidden, 1))


def rate_of(multiply: Callable[[], object], operations: int) -> float:
    multiply()
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < SECONDS:
        multiply()
        count += 1
    return count * operations / seconds


def best_rate() -> float:
    random, cores = np.random.default_rng(0), os.cpu_count() or 1
    small, large = aligned_zeros((cores, 3, SMALL, SMALL)), random.random((3, LARGE, LARGE), np.float32)
    small[:] = random.random(small.shape)
    programs = [Program() for _ in range(cores)]
    for program, (left, right, result) in zip(programs, small, strict=True):
        program.add(
            vector_routine(emit_matmul), *Matmul(SMALL, SMALL, SMALL, left, SMALL, 1, right, SMALL, result, SMALL)
        )
    job = Runner(ThreadPool(cores)).job_of(programs)
    job.slots[Slot.STEPS] = REPEATS
    own = rate_of(job.run, cores * REPEATS * 2 * SMALL**3)
    return max(own, rate_of(lambda: np.matmul(large[0], large[1], out=large[2]), 2 * LARGE**3))


if __name__ == "__main__":
    work.report(0, 0, None, steps_per_second=best_rate() / operations_a_step(work.request()[0]))
