import numpy as np
import pytest

from rollick.policies.moments import initial_moments, robust_moments
from rollick.policies.normaliser import ObservationNormaliser, ValueNormaliser
from support.learners import make_learner, scramble, spaces_of


def take_in(normaliser, values, episodes=0):
    values = np.asarray(values, np.float32).reshape(len(values), -1)
    first = np.arange(len(values)) < episodes
    normaliser.update(values, np.arange(len(values)), first)


def fitted(*batches, keeps=False, episodes=0):
    normaliser = ObservationNormaliser(np.asarray(batches[0])[0].size)
    normaliser.keeps_fit_columns = keeps
    for batch in batches:
        take_in(normaliser, batch, episodes)
    return normaliser


def seen(normaliser, *values):
    return normaliser.standardise(np.float32(values).reshape(len(values), -1)).squeeze()


def scales(normaliser):
    return tuple(own.item() for own in normaliser.shift_and_scale())


@pytest.mark.parametrize("kind", [ObservationNormaliser, ValueNormaliser])
@pytest.mark.parametrize(("centre", "spread"), [(0.0, 1.0), (1800.0, 0.01), (1e20, 1e19), (0.0, 1e-10)])
def test_on_clean_values_the_statistics_equal_those_of_all_rows_at_once(kind, centre, spread):
    random, normaliser, taken = np.random.default_rng(0), kind(3), []
    for count in (30, 0, 7, 500, 1):
        values = random.normal(centre, spread, (2 * count + 1, 3)).astype(np.float32)
        rows = random.permutation(len(values))[:count]
        normaliser.update(values, rows)
        taken.append(values[rows].astype(np.float64))
    everything = np.concatenate(taken)
    assert normaliser.count[0] == 538
    np.testing.assert_allclose(normaliser.mean, everything.mean(0), rtol=1e-10, atol=1e-10 * spread)
    np.testing.assert_allclose(normaliser.variance, everything.var(0), rtol=1e-8)


def test_the_moments_of_parts_merge_into_those_of_the_whole():
    values = np.random.default_rng(0).standard_t(3, (900, 4)).astype(np.float32)
    values[::97] = 1e6
    earlier = initial_moments(values[:300])
    whole = robust_moments(earlier, values, np.arange(300, 900))
    first, second = (robust_moments(earlier, values, rows) for rows in (np.arange(300, 450), np.arange(450, 900)))
    np.testing.assert_allclose(first.merged(second), whole, rtol=1e-10)


GLITCHES = {
    "one in the first batch": (1, lambda random, count: 1e6),
    "a sentinel in 3%": (300, lambda random, count: -9999.0),
    "spikes of every size in 0.3%": (30, lambda random, count: 50 + 10 ** random.uniform(2, 30, count)),
}


@pytest.mark.parametrize(("count", "glitch"), GLITCHES.values(), ids=GLITCHES)
def test_wild_readings_hardly_move_the_statistics(count, glitch):
    random = np.random.default_rng(0)
    values = random.normal(50, 5, 10_000)
    values[:: 10_000 // count][:count] = glitch(random, count)
    normaliser = fitted(*np.split(values, 10))
    assert scales(normaliser) == pytest.approx((50, 5), rel=0.1)
    assert seen(normaliser, 1e30, -1e30).tolist() == [10, -10]


@pytest.mark.parametrize(("start", "stop"), [(0, 400), (0, 2500), (5000, 7500)])
def test_a_sensor_that_is_out_for_a_long_time_does_no_lasting_harm(start, stop):
    values = np.random.default_rng(0).normal(50, 5, 20_000)
    values[start:stop] = -9999
    assert scales(fitted(*np.split(values, 20), episodes=5)) == pytest.approx((50, 5), rel=0.05)


def test_a_very_rare_signal_keeps_its_deviation():
    random = np.random.default_rng(0)
    values = random.random(100_000) * (random.random(100_000) < 0.005)
    assert scales(fitted(*np.split(values, 100)))[1] == pytest.approx(values.std(), rel=0.05)


@pytest.mark.parametrize("size", [1e-6, 1.0, 1e6])
def test_a_signal_that_is_mostly_zero_is_not_taken_for_a_glitch(size):
    random = np.random.default_rng(0)
    values = size * random.uniform(1, 2, 5000) * (random.random(5000) < 0.04)
    small, large = seen(fitted(np.zeros(1000), *np.split(values, 5)), size, 2 * size)
    assert 2 < small < large - 2 < 8


def test_values_that_spread_out_are_followed():
    random = np.random.default_rng(0)
    normaliser = fitted(*random.normal(0, 1, (5, 500)), *random.normal(0, 1e4, (45, 500)))
    assert scales(normaliser)[1] == pytest.approx(1e4, rel=0.2)


@pytest.mark.parametrize("level", [12_000, 10, 1e9])
def test_a_jump_that_outlasts_episodes_starts_the_statistics_again(level):
    random = np.random.default_rng(0)
    normaliser = fitted(*random.normal(10_000, 80, (50, 500)), episodes=4)
    for share in (0.2, 0.4, 0.6, 0.8):  # it reaches the envs one after another
        take_in(normaliser, random.normal(np.where(random.random(500) < share, level, 10_000), 80), episodes=4)
    for batch in random.normal(level, level / 150, (7, 500)):
        take_in(normaliser, batch, episodes=4)
    assert scales(normaliser) == pytest.approx((level, level / 150), rel=0.1)


@pytest.mark.parametrize("noise", [0, 1, 10])
def test_a_steady_drift_does_not(noise):
    values = np.linspace(0, 100, 50_000) + np.random.default_rng(0).normal(0, noise, 50_000)
    assert scales(fitted(*np.split(values, 100), episodes=10)) == pytest.approx((50, values.std()), rel=0.01)


def test_a_jump_within_each_episode_does_not_either():
    random = np.random.default_rng(0)
    normaliser = ObservationNormaliser(1)
    for _ in range(3):
        for step in range(20):
            take_in(normaliser, random.normal(0 if step < 10 else 30, 1, 500), episodes=16 * (step == 0))
    assert seen(normaliser, 0, 30) == pytest.approx([-1, 1], abs=0.1)


def test_nor_does_better_play_that_stays_near_the_start():
    random = np.random.default_rng(0)
    poor, good = random.normal(100, 20, (100, 500)), random.normal(0, 1, (8, 500))
    poor[:, :4] = 0
    assert scales(fitted(*poor, *good, episodes=4))[0] > 90


def test_a_flag_that_holds_for_many_episodes_keeps_its_two_values_apart():
    normaliser = fitted(*(np.full(500, batch // 5 % 2) for batch in range(20)), episodes=5)
    assert np.diff(seen(normaliser, 0, 1)) > 1.9


def test_a_constant_is_scaled_by_its_own_size_and_a_later_move_stays_small():
    jitter = np.where(np.arange(500) % 2, np.float32(9.81), np.nextafter(np.float32(9.81), np.float32(10)))
    normaliser = fitted(*[np.column_stack([jitter, np.zeros(500)])] * 100)
    assert seen(normaliser, [9.81 * 1.001, 0.001]) == pytest.approx([0.001, 0.001], rel=0.01)
    take_in(normaliser, [[9.81 * 1.001, 0.001]] * 500)
    assert seen(normaliser, [9.81 * 1.001, 0.001]) == pytest.approx([1, 1], rel=0.01)


def test_auto_leaves_the_values_that_suit_a_network_and_standardises_the_others():
    random = np.random.default_rng(0)
    noise = random.normal(size=1000)
    values = np.column_stack([2 * noise, random.random(1000) < 0.02, np.ones(1000), noise / 10, 1 + noise / 10])
    normaliser = fitted(values, keeps=True)
    assert seen(normaliser, [3, 1, 1, 0.1, 1.1]) == pytest.approx([3, 1, 1, 1, 1], abs=0.08)
    take_in(normaliser, values * [5, 1, 1, 1, 1])
    assert seen(normaliser, [15, 1, 1, 0.1, 1.1])[0] < 10


def test_auto_leaves_a_cosine_of_which_early_play_shows_little():
    angles = np.random.default_rng(0).normal(0, 0.3, 1000)
    assert seen(fitted(np.cos(angles), keeps=True), -1, 1).tolist() == [-1, 1]


def test_only_the_columns_that_do_not_fit_a_new_task_are_fitted_again():
    random = np.random.default_rng(0)
    normaliser = fitted(*random.normal(size=(20, 500, 6)), episodes=16)
    before = normaliser.variance.copy()
    values = random.normal([0, 0.5, 3, 30, 0, 0], [0.5, 1, 1, 1, 100, 0.01], (500, 6))
    normaliser.refit(np.float32(values), np.arange(500) < 16, whole_episodes=False)
    assert normaliser.variance[:2].tolist() == before[:2].tolist()
    assert seen(normaliser, [0, 0, 4, 31, 100, 0.01])[2:] == pytest.approx([1, 1, 1, 1], abs=0.15)


@pytest.mark.parametrize("episodes", [0, 1], ids=["from data", "from play"])
def test_the_beginnings_of_long_episodes_are_not_taken_for_another_task(episodes):
    normaliser = fitted(*[np.arange(2000)] * 3, episodes=episodes)
    before = scales(normaliser)
    clock = np.repeat(np.arange(32, dtype=np.float32), 16)
    normaliser.refit(clock[:, None], clock == 0, whole_episodes=False)
    assert scales(normaliser) == before


def test_statistics_that_know_no_starts_are_judged_by_whole_episodes():
    random = np.random.default_rng(0)
    normaliser = fitted(random.normal(100, 7, 5000))
    normaliser.refit(np.float32(random.normal(120, 8, (500, 1))), np.arange(500) < 20, whole_episodes=True)
    assert scales(normaliser) == pytest.approx((120, 8), abs=1)


def test_statistics_that_another_learner_has_moved_are_continued_from():
    random = np.random.default_rng(0)
    normaliser = fitted(random.normal(size=500))
    normaliser.count[:], normaliser.mean[:], normaliser.variance[:] = 50_000, 7.0, 4.0
    take_in(normaliser, random.normal(7, 2, 500))
    assert scales(normaliser) == pytest.approx((7, 2), rel=0.01)


@pytest.mark.parametrize("shared", [False, True])
def test_new_return_statistics_leave_values_and_actions_where_they_were(backend, shared):
    learner = make_learner(backend, spaces_of(3, 2, gaussian=True), 1, net={"shared": shared})
    scramble(learner, 0)
    policy, random = learner.policy, np.random.default_rng(0)
    observations = random.normal(size=(20, 3))
    values, actions = policy.value(observations), policy.predict(observations)[0]
    for centre, spread in ((50, 10), (-300, 100)):
        policy.update_popart(random.normal(centre, spread, (100, 1)).astype(np.float32), np.arange(100))
        np.testing.assert_allclose(policy.value(observations), values, atol=1e-3)
    assert policy.value_normaliser.shift_and_scale()[1][0] > 100
    assert policy.predict(observations)[0].tolist() == actions.tolist()
