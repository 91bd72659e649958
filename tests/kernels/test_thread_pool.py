import gc
import threading
import time

import numpy as np
import pytest

from rollick.kernels import thread_pool
from rollick.kernels.routines import Routine, uncached_routine

pytestmark = pytest.mark.learning  # count_visit is compiled anew each time


@uncached_routine
def count_visit(task, thread, visits, workers, failing):
    if task == failing:
        raise ValueError("this task fails")
    visits[task] += 1
    workers[thread] = 1


def run_jobs(threads, jobs, visits, workers, failing):
    job = Routine(count_visit, visits, workers, failing)
    for _ in range(jobs):
        threads.run(job, len(visits))


def visits_of(threads, jobs, tasks, failing=-1):
    visits = np.zeros(tasks, np.int64)
    run_jobs(threads, jobs, visits, np.zeros(threads.size, np.int64), failing)
    return visits.tolist()


def helpers():
    return {thread for thread in threading.enumerate() if thread.name.startswith("rollick-kernel")}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@pytest.mark.parametrize("size", [1, 2, 7])
@pytest.mark.parametrize("tasks", [1, 2, 5, thread_pool.MAX_TASKS])
def test_every_task_runs_exactly_once(size, tasks):
    assert visits_of(thread_pool.ThreadPool(size), 3000, tasks) == [3000] * tasks


def test_idle_helpers_sleep_instead_of_spinning_and_wake_for_work():
    threads, workers = thread_pool.ThreadPool(3), np.zeros(3, np.int64)
    visits_of(threads, 1, 3)
    wait_until(lambda: threads.sleeping() == 2)

    def helper_has_worked():
        run_jobs(threads, 2000, np.zeros(64, np.int64), workers, -1)
        return workers[1:].any()

    wait_until(helper_has_worked)
    wait_until(lambda: threads.sleeping() == 2)


@pytest.mark.parametrize("size", [1, 3])
def test_a_failing_task_is_reported_and_the_pool_goes_on(size):
    threads = thread_pool.ThreadPool(size)
    with pytest.raises(ValueError, match="this task fails"):
        visits_of(threads, 1, 8, failing=5)
    assert visits_of(threads, 2, 8) == [2] * 8


def test_closing_or_dropping_a_pool_ends_its_threads():
    gc.collect()
    before = helpers()
    closed, dropped = thread_pool.ThreadPool(3), thread_pool.ThreadPool(2)
    assert visits_of(closed, 1, 2) == visits_of(dropped, 1, 2)
    assert len(helpers() - before) == 3
    closed.close()
    del dropped
    assert helpers() <= before
    assert visits_of(closed, 2, 8) == [2] * 8
