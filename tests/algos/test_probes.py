"""PPO on envs whose values and best actions are known. Torch is held equal to the kernels in test_backend_parity."""

import pytest

import rollick
from support.learners import network_results
from support.value_probes import ONE, Aim, FiveSteps, LateReward, MoreIsBetter, OneGoodArm

pytestmark = pytest.mark.learning


def trained(env, iterations=40, kwargs=None, net=None, **algo):
    falling = {"schedule": "linear", "start": 5e-3, "end": 2e-4, "steps": 150 * iterations}
    settings = {
        "env": {"count": 8, "kwargs": kwargs or {}},
        "algo": {"rollout": 36, "epochs": 4, "minibatch": 128, "gamma": 0.9, "lr": falling} | algo,
        "net": {"hidden": [16]} | (net or {}),
        "stop.iterations": iterations,
        "threads": 1,
    }
    run = rollick.train(env, settings, quiet=True)
    return rollick.load(run.path), run


@pytest.mark.parametrize("normalize", [True, False])
def test_a_time_limit_does_not_end_the_value_but_termination_does(normalize):
    def value(terminated, truncated):
        kwargs = {"terminated": terminated, "truncated": truncated}
        options = {"normalize_values": normalize, "normalize_observations": False}
        return trained(FiveSteps, 60, kwargs, lr=0.02, **options)[0].value(ONE)

    assert value(False, True) == pytest.approx(10, abs=0.1)
    # One observation stands for all five steps, whose returns average 2.6.
    assert value(True, False) == value(True, True) == pytest.approx(2.6, abs=0.2)


@pytest.mark.parametrize(
    ("duration", "shaping", "expected"),
    [(2, {}, 1 / 0.19), (1, {"shift": 1.0, "scale": -3.0}, -60), (1, {"scale": 5.0, "clip": 2.0}, 20)],
)
def test_values_count_durations_and_shaped_rewards_while_scores_stay_raw(duration, shaping, expected):
    kwargs = {"terminated": False, "truncated": True, "duration": duration}
    policy, run = trained(FiveSteps, 60, kwargs, reward=shaping, lr=0.02)
    assert policy.value(ONE) == pytest.approx(expected, rel=0.02)
    assert run.metrics["reward_mean"] == 5


@pytest.mark.parametrize("net", [{}, {"shared": True}, {"backend": "torch"}], ids=str)
def test_a_late_reward_is_credited_to_the_action_that_earned_it(net):
    policy, run = trained(LateReward, net=net)
    assert policy.predict([[0, 0], [1, 0]])[0].tolist() == [0, 1]
    assert run.metrics["reward_mean"] > 0.95
    assert policy.value([[0, 0], [0, 1], [0, 2]]) == pytest.approx([0.81, 0.9, 1.0], abs=0.06)


def test_with_no_discounted_future_the_late_reward_teaches_nothing():
    assert trained(LateReward, gamma=0.0, normalize_advantages=False)[1].metrics["reward_mean"] < 0.7


def test_normalising_learns_from_observations_and_rewards_that_are_huge():
    kwargs = {"offset": 1800.0, "pay": 1e6}
    policy, run = trained(LateReward, kwargs=kwargs)
    assert run.metrics["reward_mean"] > 0.95e6
    assert policy.value([1800, 1802]) == pytest.approx(1e6, rel=0.06)
    raw = trained(LateReward, kwargs=kwargs, normalize_observations=False, normalize_values=False)[1]
    assert raw.metrics["reward_mean"] < 0.7e6


def test_box_actions_find_their_optimum_within_the_bounds():
    policy, _ = trained(Aim, 60)
    assert policy.predict([[0], [1]])[0].ravel() == pytest.approx([12, 18], abs=0.25)


def test_the_bounds_loss_keeps_the_mean_near_the_bound():
    def mean(bounds_coef):
        policy, _ = trained(MoreIsBetter, bounds_coef=bounds_coef, normalize_observations=False)
        return float(network_results(policy, ONE[None])[0][0, 0])

    assert 1.0 < mean(10.0) < 1.2 < mean(0.0)


def test_the_entropy_bonus_settles_where_theory_says():
    # The optimum of reward + c * entropy is the softmax of reward / c.
    policy, _ = trained(OneGoodArm, entropy_coef=1.0, normalize_advantages=False, normalize_observations=False)
    logits = network_results(policy, ONE[None])[0][0]
    assert logits[1] - logits[0] == pytest.approx(1.0, abs=0.1)
