import copy

import numpy as np
import pytest

from rollick import RunError, Trainer
from rollick.networks.torch.setup import torch
from support.learners import make_learner, played_segment, scramble, spaces_of

SPACES = spaces_of(3, 2, gaussian=True)


def spy(owner, method):
    """A list that fills with the arguments of each call."""
    calls, original = [], getattr(owner, method)

    def recording(*arguments):
        calls.append([argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments])
        return original(*arguments)

    setattr(owner, method, recording)
    return calls


@pytest.mark.parametrize(
    ("rollout", "minibatch", "sizes"), [(4, 3, [2, 2]), (4, 100, [4]), (1, 1, [1]), (7, 3, [2, 2, 3])]
)
def test_every_row_is_used_once_an_epoch_whatever_the_minibatch(backend, rollout, minibatch, sizes):
    learner = make_learner(backend, SPACES, 1, rollout=rollout, minibatch=minibatch, epochs=1)
    calls = spy(learner.objective, "compute_gradients")
    update = learner.update(played_segment(learner, 1, 0, ending=0), 0)
    assert [len(rows) for [rows] in calls] == sizes and update.gradient_steps == len(sizes)
    assert sorted(np.concatenate([rows for [rows] in calls])) == list(range(rollout))
    assert all(np.isfinite(array).all() for array in learner.policy.weights().values())


def test_final_rows_and_the_overlap_are_in_no_loss_or_statistic(backend):
    learner = make_learner(backend, SPACES, 6, rollout=20, epochs=1)
    segment = played_segment(learner, 6, 0)
    learner.warm_up(segment)
    calls = spy(learner.objective, "compute_gradients")
    learner.update(segment, 0)
    wanted = ~segment.rows.last[:-1]
    assert not wanted.all() and sorted(calls[0][0]) == np.flatnonzero(wanted).tolist()
    normaliser = learner.policy.observation_normaliser
    assert normaliser.count[0] == learner.policy.value_normaliser.count[0] == 2 * wanted.sum()
    np.testing.assert_allclose(normaliser.mean, segment.rows.observation[:-1][wanted].mean(0), rtol=1e-5)


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_first_gradient_sees_the_log_probabilities_that_were_collected(backend, gaussian):
    learner = make_learner(backend, spaces_of(3, 4, gaussian), 8, rollout=16, epochs=1, minibatch=1000, lr=0.01)
    scramble(learner, 0)
    learner.warm_up(played_segment(learner, 8, 9))
    for seed in range(3):
        segment = played_segment(learner, 8, seed)
        assert learner.update(segment, 0).metrics["kl"] < 1e-6
    assert learner.update(segment, 0).metrics["kl"] > 1e-4, "rows from older weights do show a divergence"


def test_advantages_are_standardised_over_the_rows_that_are_learned_from(backend):
    learner = make_learner(backend, SPACES, 6, rollout=20)
    calls, segment = spy(learner.objective, "load"), played_segment(learner, 6, 0)
    learner.update(segment, 0)
    advantages = calls[0][0].advantage[segment.acted().ravel()]
    assert (advantages.mean(), advantages.std()) == pytest.approx((0, 1), abs=1e-5)


def test_gradients_are_scaled_down_to_the_largest_norm(backend):
    for limit, expected in ((0.01, 0.01), (None, None)):
        learner = make_learner(backend, SPACES, 4, rollout=8, epochs=1, max_grad_norm=limit)
        norm = learner.update(played_segment(learner, 4, 0), 0).metrics["grad_norm"]
        # After Adam's first step, its first moments are a tenth of the gradient.
        applied = 10 * np.sqrt(sum((array**2).sum() for array in learner.state_dict()["first_moments"].values()))
        assert norm > 0.1 and applied == pytest.approx(expected or norm, rel=1e-3)


def test_target_kl_ends_the_epochs_early(backend):
    steps = {}
    for target in (None, 1e-3):
        learner = make_learner(backend, SPACES, 8, rollout=32, epochs=20, minibatch=64, lr=1e-3, target_kl=target)
        steps[target] = learner.update(played_segment(learner, 8, 0), 0).gradient_steps
    assert 0 < steps[1e-3] < 40 and steps[None] == 80


def test_linear_schedules_go_by_steps_and_then_stay(backend):
    falling = {"schedule": "linear", "start": 0.3, "end": 0.1, "steps": 1000}
    learner = make_learner(backend, SPACES, 2, rollout=4, epochs=1, lr=falling, clip=falling, entropy_coef=falling)
    calls = spy(learner.objective, "load")
    for steps, expected in ((0, 0.3), (250, 0.25), (1000, 0.1), (5000, 0.1)):
        rate = learner.update(played_segment(learner, 2, 0), steps).metrics["lr"]
        assert (rate, calls[-1][1].clip, calls[-1][1].entropy) == pytest.approx((expected,) * 3)


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize(
    ("target", "rates", "penalties"),
    [(1e-9, [1e-3, 1e-3 / 1.5, 5e-4], [1, 1.5, 2.25]), (1e3, [1e-3, 1.5e-3, 2e-3], [1, 1 / 1.5, 1 / 2.25])],
)
def test_the_rate_and_the_penalty_follow_the_kl_within_bounds(backend, epochs, target, rates, penalties):
    lr = {"schedule": "adaptive", "start": 1e-3, "kl": target, "min": 5e-4, "max": 2e-3}
    learner = make_learner(
        backend, SPACES, 8, rollout=8, epochs=epochs, lr=lr, kl_penalty={"coef": 1, "target": target}
    )
    history = [learner.update(played_segment(learner, 8, seed), 0).metrics for seed in range(3)]
    assert [metrics["lr"] for metrics in history] == pytest.approx(rates)
    assert [metrics["kl_coef"] for metrics in history] == pytest.approx(penalties)


def test_a_gradient_that_is_not_finite_is_not_applied(backend):
    learner = make_learner(backend, SPACES, 4, rollout=8, normalize_values=False)
    segment, before = played_segment(learner, 4, 0), copy.deepcopy(learner.policy.parameters)
    segment.rows.log_prob[0, 0] = np.nan
    with pytest.raises(RunError, match="diverged"):
        learner.update(segment, 0)
    np.testing.assert_equal(learner.policy.parameters, before)


def test_returns_beyond_float32_are_named(backend):
    learner = make_learner(backend, SPACES, 4, rollout=8)
    segment = played_segment(learner, 4, 0)
    segment.rows.reward[:] = 3e38
    with pytest.raises(RunError, match=r"algo\.reward\.scale"):
        learner.update(segment, 0)


@pytest.mark.parametrize(("hidden", "threads", "expected"), [(8, "auto", 1), (8, 3, 3), (1024, "auto", 5)])
def test_torch_takes_one_thread_for_a_small_network_unless_told_otherwise(monkeypatch, hidden, threads, expected):
    monkeypatch.setattr("rollick.training.parts.usable_cores", lambda: 5)
    with Trainer("CartPole-v1", {"net": {"backend": "torch", "hidden": [hidden] * 2}, "threads": threads}) as trainer:
        assert trainer.parts.chosen["threads"] == torch.get_num_threads() == expected
    torch.set_num_threads(1)


def test_after_init_from_the_first_segments_of_several_workers_leave_the_policy_as_it_was():
    spaces = spaces_of(3, 2, gaussian=False)
    source = make_learner("compiled", spaces, 8, rollout=32, normalize_observations=False)
    source.warm_up(played_segment(source, 8, 0))
    inherited = source.policy.weights()
    learner = make_learner("compiled", spaces, 8, rollout=32, normalize_observations="auto")
    learner.start_from(inherited)
    learner.expect_another_task()
    for worker in range(2):
        learner.warm_up(played_segment(learner, 8, worker + 1))
    weights = learner.policy.weights()
    assert [name for name in inherited if (weights[name] != inherited[name]).any()] == ["rewards.histogram"]
