import numba
import numpy as np

from rollick.kernels import functions


@numba.njit
def exp_and_log(values):
    results = np.empty((2, len(values)), np.float32)
    for index, value in enumerate(values):
        results[0, index], results[1, index] = functions.exp(value), functions.log(value)
    return results


def test_exp_is_accurate_to_float32():
    values = np.linspace(-60, 60, 100_001, dtype=np.float32)
    np.testing.assert_allclose(exp_and_log(values)[0], np.exp(values.astype(np.float64)), rtol=3e-7)


def test_exp_stays_finite_and_normal_far_out_and_keeps_nan():
    low, high, missing = exp_and_log(np.array([-np.inf, 1e30, np.nan], np.float32))[0]
    assert np.finfo(np.float32).tiny < low < 1e-25 and 1e25 < high < np.inf and np.isnan(missing)


def test_log_is_accurate_to_float32():
    values = np.concatenate([np.geomspace(1e-35, 1e35, 100_001), np.linspace(0.5, 2, 10_001)], dtype=np.float32)
    np.testing.assert_allclose(exp_and_log(values)[1], np.log(values.astype(np.float64)), rtol=3e-7, atol=1e-7)
