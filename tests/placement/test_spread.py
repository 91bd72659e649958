import os

import pytest

from rollick import InputError, RunError
from rollick.extend import spread


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.process)])
def test_results_come_in_order_from_so_many_processes(workers):
    squares, processes = zip(*spread(lambda item: (item**2, os.getpid()), range(9), workers), strict=True)
    assert list(squares) == [item**2 for item in range(9)]
    assert len(set(processes) - {os.getpid()}) == workers


@pytest.mark.process
def test_an_error_in_a_worker_is_raised_with_its_cause():
    with pytest.raises(RunError, match="ZeroDivisionError"):
        list(spread(lambda item: 1 / item, [1, 0], 1))


@pytest.mark.parametrize("workers", [-1, 1.5, "all", True])
def test_a_bad_count_is_refused(workers):
    with pytest.raises(InputError, match="workers must be"):
        list(spread(abs, [1], workers))
