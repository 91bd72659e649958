import numpy as np
import pytest

from rollick.policies.normaliser import Normaliser
from support.learners import make_learner, scramble, spaces_of


@pytest.mark.parametrize(("centre", "spread"), [(0.0, 1.0), (1800.0, 0.01), (-5.0, 0.0), (1e20, 1e19)])
def test_running_statistics_equal_those_of_all_rows_at_once(centre, spread):
    random, normaliser, seen = np.random.default_rng(0), Normaliser(3), []
    for count in (1, 0, 7, 500, 2):
        values = random.normal(centre, spread, (2 * count + 1, 3)).astype(np.float32)
        rows = random.permutation(len(values))[:count]
        normaliser.update(values, rows)
        seen.append(values[rows].astype(np.float64))
    everything = np.concatenate(seen)
    assert normaliser.count[0] == 510 and (normaliser.variance >= 0).all()
    np.testing.assert_allclose(normaliser.mean, everything.mean(0), rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(normaliser.variance, everything.var(0), rtol=1e-8, atol=1e-20)


def test_standardising_clips_outliers_and_survives_a_constant_value():
    normaliser, values = Normaliser(2), np.array([[1, 7], [5, 7]], np.float32)
    assert normaliser.standardise(values).tolist() == values.tolist()
    normaliser.update(values, np.arange(2))
    result = normaliser.standardise(np.array([[5, 7], [-1e9, 8]], np.float32))
    np.testing.assert_allclose(result, [[1, 0], [-10, 10]], rtol=1e-6)


@pytest.mark.parametrize("shared", [False, True])
def test_new_return_statistics_leave_values_and_actions_where_they_were(backend, shared):
    learner = make_learner(backend, spaces_of(3, 2, gaussian=True), 1, net={"shared": shared})
    scramble(learner, 0)
    policy, random = learner.policy, np.random.default_rng(0)
    observations = random.normal(size=(20, 3))
    values, actions = policy.value(observations), policy.predict(observations)[0]
    for centre, spread in ((50, 10), (-300, 100)):
        policy.track_returns(random.normal(centre, spread, (100, 1)).astype(np.float32), np.arange(100))
        np.testing.assert_allclose(policy.value(observations), values, atol=1e-3)
    assert policy.value_normaliser.shift_and_scale()[1][0] > 100
    assert policy.predict(observations)[0].tolist() == actions.tolist()
