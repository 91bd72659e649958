"""IMPALA's update on rows that another policy chose, and its learning on envs with known answers."""

import numpy as np
import pytest
from scipy import special

import rollick
from rollick.data.buffer import ColumnRolloutBuffer
from rollick.data.returns import v_trace
from rollick.networks.torch.setup import torch
from support.learners import assert_close, gradients_of, network_results, played_segment, scramble, spaces_of
from support.network_envs import Recall
from support.transitions import learner_of
from support.value_probes import ONE, Aim, FiveSteps, LateReward

RAW = {"normalize_observations": False, "normalize_values": False, "normalize_advantages": False}


def learner_and_stale_rows(backend, spaces, **algo):
    learner = learner_of("impala", backend, spaces, net={"hidden": [6]}, rollout=12, **algo)
    scramble(learner, 1)
    segment = played_segment(learner, 4, seed=2)
    scramble(learner, 3)
    return learner, segment


@pytest.mark.parametrize("gaussian", [False, True])
def test_the_gradient_is_that_of_the_papers_loss(backend, gaussian):
    options = {"gamma": 0.9, "gae_lambda": 1.0, "max_weight": 1.3, "max_trace_weight": 0.8, "entropy_coef": 0.05}
    learner, segment = learner_and_stale_rows(backend, spaces_of(3, 4, gaussian), max_grad_norm=None, **RAW, **options)
    rows, acted, parameters = segment.rows, segment.acted(), learner.policy.network.parameters
    weights = {name: torch.tensor(np.float64(array), requires_grad=True) for name, array in parameters.items()}

    def through(tower):
        hidden = torch.tensor(np.float64(rows.observation)) @ weights[f"{tower}.0.weight"].T
        return (hidden + weights[f"{tower}.0.bias"]).tanh() @ weights[f"{tower}.head.weight"].T + weights[
            f"{tower}.head.bias"
        ]

    outputs, values, action = through("actor"), through("critic")[..., 0], torch.tensor(rows.action)
    if gaussian:
        policy = torch.distributions.Independent(torch.distributions.Normal(outputs, weights["log_std"].exp()), 1)
    else:
        policy, action = torch.distributions.Categorical(logits=outputs), action[..., 0]
    ratio, known = np.float32(np.exp(policy.log_prob(action).detach().numpy() - rows.log_prob)), values.detach().numpy()
    assert (ratio[acted] > 1.3).any() and (ratio[acted] < 0.8).any()
    weight = np.minimum(ratio, 1.3)
    errors, advantages = v_trace(segment, rows.reward, np.float32(known), weight, np.minimum(ratio, 0.8), 0.9, 1.0)
    losses = -torch.tensor(weight * advantages) * policy.log_prob(action) - 0.05 * policy.entropy()
    (losses + 0.5 * (values - torch.tensor(known + errors)) ** 2)[torch.tensor(acted)].mean().backward()
    learner.update(segment, 0)
    assert_close(
        gradients_of(learner.updaters["policy"]), {name: own.grad.numpy() for name, own in weights.items()}, 1e-4
    )


@pytest.mark.parametrize("algo", [{}, {"clip": 0.2, "epochs": 3}], ids=["plain", "clipped"])
def test_both_backends_reach_the_same_weights(algo):
    def updated(backend):
        learner, segment = learner_and_stale_rows(backend, spaces_of(5, 3, gaussian=True), lr=0.01, **algo)
        learner.warm_up(segment)
        metrics = [learner.update(segment, 0).metrics for _ in range(3)]
        assert [own["policy_lag"] for own in metrics] == [0, 1, 2]
        assert (metrics[0]["clip_fraction"] > 0) == bool(algo)
        return learner.policy.weights()

    assert_close(updated("compiled"), updated("torch"), 1e-3)


@pytest.mark.parametrize(("max_weight", "expected"), [(100.0, 0.9), (1.0, 0.5 / 0.6)])
@pytest.mark.learning
def test_the_critic_learns_the_value_of_the_policy_that_theory_names(max_weight, expected):
    """Action 1 pays 1. The rows take it half of the time, and the learner's policy nine times in ten."""
    spaces, options = spaces_of(1, 2, gaussian=False), {"entropy_coef": 0.0, "lr": 0.01, "gamma": 0.0}
    learner = learner_of("impala", "compiled", spaces, net={"hidden": []}, max_weight=max_weight, **RAW, **options)
    segment, parameters = played_segment(learner, 4, seed=0, ending=0), learner.policy.network.parameters
    rows = segment.rows
    rows.observation[:], rows.log_prob[:], rows.action[:, ::2], rows.action[:, 1::2] = 1, np.log(0.5), 0, 1
    rows.reward[:] = rows.action[..., 0]
    for _ in range(500):
        parameters["actor.head.weight"][...], parameters["actor.head.bias"][...] = 0, np.log([0.1, 0.9])
        learner.policy.load_weights(learner.policy.weights())
        assert special.softmax(network_results(learner.policy, ONE[None])[0][0])[1] == pytest.approx(0.9)
        learner.update(segment, 0)
    assert learner.policy.value(ONE) == pytest.approx(expected, abs=0.01)


def test_batches_hold_every_column_once_whatever_pieces_they_came_in():
    _, whole = learner_and_stale_rows("compiled", spaces_of(3, 4, gaussian=False))
    queue, batches = ColumnRolloutBuffer(rows=30), []
    for span in (slice(0, 1), slice(1, 4)):
        queue.add(whole.columns(span))
    while queue.ready():
        batches.append(queue.sample().rows.reward)
    assert [batch.shape[1] for batch in batches] == [2, 2] and (np.hstack(batches) == whole.rows.reward).all()


def trained(env, iterations, settings=None, **algo):
    falling = {"schedule": "linear", "start": 1e-2, "end": 2e-4, "steps": 200 * iterations}
    algo = {"name": "impala", "rollout": 20, "minibatch": 80, "gamma": 0.9, "lr": falling} | algo
    config = {"env.count": 16, "algo": algo, "net.hidden": [16], "stop.iterations": iterations, "threads": 1}
    run = rollick.train(env, config | (settings or {}), quiet=True)
    return rollick.load(run), run


@pytest.mark.learning
def test_a_time_limit_does_not_end_the_value_but_termination_does():
    def value(terminated):
        kwargs = {"terminated": terminated, "truncated": True}
        return trained(FiveSteps, 80, {"env.kwargs": kwargs}, normalize_observations=False, lr=0.02)[0].value(ONE)

    assert value(False) == pytest.approx(10, abs=0.2) and value(True) == pytest.approx(2.6, abs=0.2)


@pytest.mark.learning
def test_a_late_reward_is_credited_to_the_action_that_earned_it():
    policy, run = trained(LateReward, 40)
    assert run.metrics["reward_mean"] > 0.95 and run.metrics["learn/policy_lag"] > 0
    assert policy.value([[0, 0], [0, 1], [0, 2]]) == pytest.approx([0.81, 0.9, 1.0], abs=0.06)


@pytest.mark.learning
def test_box_actions_find_their_optimum_with_the_clipped_objective():
    policy, _ = trained(Aim, 40, clip=0.3, epochs=2, entropy_coef=0.0)
    assert policy.predict([[0], [1]])[0].ravel() == pytest.approx([12, 18], abs=0.25)


@pytest.mark.process
@pytest.mark.slow
def test_a_memory_is_learned_from_workers_that_lag():
    settings = {"net.recurrent": "gru", "net.recurrent_size": 24, "workers.count": 2, "stop.reward": 0.95}
    _, run = trained(Recall, 300, settings, lr=5e-3, minibatch=160, sequence_length=7)
    assert run.stopped_by == "reward"
    assert max(line["learn/policy_lag"] for line in run.history) >= 2


def test_self_play_saves_after_an_update_that_diverged():
    settings = {"selfplay": True, "algo": {"name": "impala", "lr": 1e20, "max_grad_norm": None, "minibatch": 32}}
    settings |= {"env.count": 8, "checkpoint.every_iterations": 1}
    assert rollick.train("pettingzoo.classic.tictactoe_v3:env", settings, quiet=True).stopped_by == "gate"
