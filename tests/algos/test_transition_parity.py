"""DQN, SAC, Simba, TD3, cloning and IQL: the kernels are held to torch, and that to losses written out."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy import special, stats

from rollick.data.spaces import Spaces
from rollick.kernels.simd import WIDTHS
from support.learners import assert_close, played_segment, scramble
from support.transitions import Listed, learner_of, random_batch, scramble_all

MIXED = Tuple([Box(-2, 2, (2,)), MultiBinary(2), Discrete(3)])
SECRET = Dict(open=Box(-9, 9, (3,)), secret=Box(-9, 9, (2,)))
WIDE = {"hidden": [128, 67], "activation": "relu"}
ODD = {"hidden": [7, 33, 2], "activation": "elu"}
NORMED = {"hidden": [40, 70], "layer_norm": True, "residual_blocks": 2, "activation": "relu"}
# algorithm, observations, actions, rows, net, algo
CASES = [
    ("dqn", 4, Discrete(2), 64, WIDE, {}),
    ("dqn", 1, Discrete(1), 1, {"hidden": []}, {"double": False}),
    ("dqn", 5, Discrete(17), 63, ODD, {"dueling": True, "huber": None, "double": False, "tau": 0.3}),
    ("dqn", 67, MultiDiscrete([3, 1, 5]), 333, {"shared": True}, {"dueling": True, "quantiles": 7, "target_every": 2}),
    ("dqn", 3, MultiBinary(2), 5, {}, {"quantiles": 33, "huber": 0.3, "max_grad_norm": 0.01}),
    ("sac", 3, Box(-2, 2, (1,)), 256, WIDE, {"tau": 0.2}),
    ("sac", 17, Box(0, 5, (6,)), 65, ODD, {"temperature": 0.2, "critic_lr": 3e-3, "max_grad_norm": 0.1}),
    ("sac", SECRET, Box(-1, 1, (19,)), 3, {"hidden": [], "critic_only": ["secret"]}, {"temperature_lr": 0.1}),
    ("bc", 5, MIXED, 63, ODD, {}),
    ("bc", 130, Box(-1, 1, (17,)), 129, {"shared": True}, {"min_log_std": 0}),
    ("iql", SECRET, MIXED, 65, ODD | {"critic_only": ["secret"]}, {"tau": 0.2, "max_weight": 2}),
    ("iql", 4, Discrete(3), 200, {"shared": True}, {"expectile": 0.9, "beta": 0.5}),
    ("dqn", 9, Discrete(70), 131, {"hidden": [401, 200]}, {}),
    ("td3", 3, Box(-2, 2, (1,)), 256, WIDE, {"tau": 0.2}),
    ("td3", SECRET, Box(0, 5, (6,)), 65, NORMED | {"critic_only": ["secret"], "critic_hidden": [130]}, {"tau": 0.2}),
    ("td3", 7, Box(-1, 1, (2,)), 3, ODD, {"twin_critics": False, "policy_delay": 1, "weight_decay": 3}),
    ("sac", 5, Box(-1, 1, (3,)), 129, {"residual_blocks": 1, "critic_hidden": [9, 8, 17]}, {"weight_decay": 3}),
    ("dqn", 5, Discrete(3), 70, NORMED, {"dueling": True}),
    ("iql", 4, MIXED, 30, {"layer_norm": True, "critic_hidden": [11]}, {"weight_decay": 3}),
    ("simba", SECRET, Box(0, 5, (6,)), 65, NORMED | {"critic_only": ["secret"]}, {"tau": 0.2, "temperature": 0.5}),
]


def built(backend, case, threads=1):
    name, observation, action, rows, net, algo = case
    spaces = Spaces(Box(-9, 9, (observation,)) if isinstance(observation, int) else observation, action)
    # A larger epsilon keeps Adam from magnifying the rounding of gradients that are nearly zero.
    options = {"minibatch": rows, "lr": 1e-3, "adam_epsilon": 1e-4} | algo
    if name not in ("bc", "iql"):
        options["replay"] = {"prioritized": True}  # so that the updates have priorities
    learner = learner_of(name, backend, spaces, net=net, threads=threads, **options)
    scramble_all(learner, 1)
    return learner


def after_updates(learner, count=4):
    spaces, rows = learner.policy.spaces, learner.config.minibatch
    updates = learner.read_metrics([learner.update(random_batch(spaces, rows, seed), 0) for seed in range(count)])
    state = learner.state_dict()
    groups = {"policy": learner.policy.weights(), **state["networks"]}
    for name, optimizer in state["optimisers"].items():
        groups |= {f"{name} {kind}": optimizer[kind] for kind in ("first_moments", "second_moments")}
    learner.close()
    return updates, groups


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[3]}")
def test_both_backends_give_the_same_losses_moments_and_weights_at_every_width(case, monkeypatch):
    before = built("torch", case).policy.weights()
    expected_updates, expected = after_updates(built("torch", case))
    assert any((before[name] != own).any() for name, own in expected["policy"].items())
    for width in WIDTHS:
        monkeypatch.setenv("ROLLICK_SIMD", width)
        updates, found = after_updates(built("compiled", case))
        for ours, theirs in zip(updates, expected_updates, strict=True):
            assert ours.metrics == pytest.approx(theirs.metrics, rel=2e-4, abs=2e-5)
            if theirs.priorities is not None:
                np.testing.assert_allclose(ours.priorities, theirs.priorities, rtol=1e-4, atol=1e-4)
        assert found.keys() == expected.keys()
        for name, arrays in expected.items():  # the first moments are the gradients, summed
            assert_close(found[name], arrays, 5e-4 if "moments" in name else 5e-5)


@pytest.mark.parametrize("case", [CASES[0], CASES[6], CASES[10], CASES[14]], ids=lambda case: case[0])
def test_threads_do_not_change_a_bit(case):
    (_, one), (_, three) = (after_updates(built("compiled", case, threads)) for threads in (1, 3))
    assert all(np.array_equal(own, three[group][name]) for group in one for name, own in one[group].items())


def linear(weights, tower, *inputs):
    return np.hstack(inputs).astype(float) @ weights[f"{tower}.head.weight"].T + weights[f"{tower}.head.bias"]


def linear_learner(name, action, **algo):
    learner = built("torch", (name, 3, action, 40, {"hidden": []}, algo))
    learner.adjust_rate = lambda _: 0.0  # so that a later loss of the update sees the same weights
    kept = {
        name: {key: own.copy() for key, own in arrays.items()}
        for name, arrays in learner.state_dict()["networks"].items()
    }
    return learner, random_batch(learner.policy.spaces, 40, 0), learner.policy.weights(), kept


@pytest.mark.parametrize("double", [True, False])
def test_the_dqn_loss_is_the_papers(double):
    learner, batch, online, kept = linear_learner("dqn", Discrete(4), double=double, dueling=True, quantiles=3)

    def quantiles(weights, observation):
        advantages = linear(weights, "q", observation).reshape(4, 3)
        return linear(weights, "value", observation) + advantages - advantages.mean(axis=0)

    total = 0.0
    for row, (now, later) in enumerate(zip(batch.inputs.observation, batch.following.observation, strict=True)):
        means = quantiles(online if double else kept["target"], later).mean(axis=1)
        best = max(np.flatnonzero(batch.following.mask[row]), key=means.__getitem__)
        for target in batch.reward[row] + batch.discount[row] * quantiles(kept["target"], later)[best]:
            for level, value in zip(
                (1 / 6, 3 / 6, 5 / 6), quantiles(online, now)[int(batch.action[row, 0])], strict=True
            ):
                total += batch.weight[row] * 2 * abs(level - (target < value)) * special.huber(1, target - value) / 9
    assert learner.update(batch, 0).metrics["loss"] == pytest.approx(total / 40, rel=1e-5)
    assert learner.policy.value(now) == pytest.approx(
        quantiles(learner.policy.weights(), now).mean(axis=1).max(), abs=1e-5
    )


def test_the_sac_losses_are_the_papers():
    learner, batch, weights, kept = linear_learner("sac", Box(-1, 1, (2,)), temperature=0.3)
    metrics = learner.update(batch, 0).metrics

    def soft_value(critics, observation, noise):
        mean, log_std = np.hsplit(linear(weights, "actor", observation), 2)
        deviation = np.exp(log_std.clip(-20, 2))
        free = mean + deviation * noise
        log_prob = (stats.norm.logpdf(free, mean, deviation) + 2 * np.log(np.cosh(free))).sum(axis=1)
        return (
            np.minimum(*(linear(critics, own, observation, np.tanh(free))[:, 0] for own in ("q1", "q2")))
            - 0.3 * log_prob
        )

    target = batch.reward + batch.discount * soft_value(
        kept["target"], batch.following.observation, learner._noise._values[0]
    )
    squares = sum(
        (linear(weights, own, batch.inputs.observation, batch.action)[:, 0] - target) ** 2 for own in ("q1", "q2")
    )
    assert metrics["critic_loss"] == pytest.approx(np.mean(batch.weight * squares) / 2, rel=1e-4)
    expected = -soft_value(weights, batch.inputs.observation, learner._noise._values[1]).mean()
    assert metrics["actor_loss"] == pytest.approx(expected, rel=1e-4)


def test_the_simba_losses_are_a_projected_cross_entropy_and_sacs_on_the_means():
    learner, batch, weights, kept = linear_learner("simba", Box(-1, 1, (2,)), temperature=0.3, policy_delay=1)
    metrics = learner.update(batch, 0).metrics
    bins = np.linspace(-5, 5, 64)

    def distributions(critics, observation, action):
        return [special.softmax(linear(critics, name, observation, action)) for name in ("q1", "q2")]

    def act(observation, noise):
        mean, log_std = np.split(linear(weights, "actor", observation), 2)
        free = mean + np.exp(log_std.clip(-20, 2)) * noise
        return np.tanh(free), (stats.norm.logpdf(free, mean, np.exp(log_std.clip(-20, 2))) + 2 * np.log(np.cosh(free)))

    critic_loss = actor_loss = 0.0
    for row, (now, later) in enumerate(zip(batch.inputs.observation, batch.following.observation, strict=True)):
        action, log_prob = act(later, learner._noise._values[0, row])
        lower = min(distributions(kept["target"], later, action), key=bins.dot)
        returns = batch.reward[row] + batch.discount[row] * (bins - 0.3 * log_prob.sum())
        target = [lower @ np.interp(returns, bins, one_bin) for one_bin in np.eye(64)]
        for own in distributions(weights, now, batch.action[row]):
            critic_loss -= batch.weight[row] * np.dot(target, np.log(own))
        action, log_prob = act(now, learner._noise._values[1, row])
        actor_loss += 0.3 * log_prob.sum() - min(map(bins.dot, distributions(weights, now, action)))
    assert metrics["critic_loss"] == pytest.approx(critic_loss / 40, rel=1e-4)
    assert metrics["actor_loss"] == pytest.approx(actor_loss / 40, rel=1e-4)


@pytest.mark.parametrize("critics", [("q1", "q2"), ("q1",)])
def test_the_td3_losses_are_the_papers(critics):
    options = {"target_noise": 0.8, "target_noise_clip": 0.6, "policy_delay": 1, "twin_critics": len(critics) == 2}
    learner, batch, weights, kept = linear_learner("td3", Box(-1, 1, (2,)), **options)
    metrics = learner.update(batch, 0).metrics
    now, later = batch.inputs.observation, batch.following.observation
    noise = np.clip(0.8 * learner._noise._values, -0.6, 0.6)
    next_action = np.clip(np.tanh(linear(kept["target_actor"], "actor", later)) + noise, -1, 1)
    assert (np.abs(noise) == np.float32(0.6)).any() and (np.abs(next_action) == 1).any()
    next_value = np.min([linear(kept["target"], name, later, next_action)[:, 0] for name in critics], axis=0)
    target = batch.reward + batch.discount * next_value
    squares = sum((linear(weights, name, now, batch.action)[:, 0] - target) ** 2 for name in critics)
    assert metrics["critic_loss"] == pytest.approx(np.mean(batch.weight * squares) / 2, rel=1e-4)
    expected = -linear(weights, "q1", now, np.tanh(linear(weights, "actor", now))).mean()
    assert metrics["actor_loss"] == pytest.approx(expected, rel=1e-4)


def test_td3_moves_its_actor_and_both_targets_only_at_every_policy_delay():
    learner = built("compiled", ("td3", 3, Box(-1, 1, (2,)), 8, {"hidden": [4]}, {"policy_delay": 3}))
    networks = learner.critics, learner.policy.actor, learner.target_critics, learner.target_actor
    for update in range(1, 7):
        before = [network.model.weights.flat.copy() for network in networks]
        learner.update(random_batch(learner.policy.spaces, 8, update), 0)
        moved = [(network.model.weights.flat != old).any() for network, old in zip(networks, before, strict=True)]
        assert moved == [True, *[update % 3 == 0] * 3]
    assert [updater.steps for updater in learner.updaters.values()] == [2, 6]


def test_the_iql_losses_are_the_papers():
    learner, batch, weights, kept = linear_learner("iql", Box(-1, 1, (2,)), max_weight=5)
    now, later = batch.inputs.observation, batch.following.observation
    values, worth = (
        [linear(kept[name], own, now, batch.action)[:, 0] for own in ("q1", "q2")] for name in ("critics", "target")
    )
    advantage = np.minimum(*worth) - linear(weights, "critic", now)[:, 0]
    log_prob = stats.norm.logpdf(batch.action, linear(weights, "actor", now), np.exp(weights["log_std"])).sum(axis=1)
    target = batch.reward + batch.discount * linear(weights, "critic", later)[:, 0]
    expected = {
        "value_loss": np.mean(np.where(advantage > 0, 0.7, 0.3) * advantage**2),
        "actor_loss": -np.mean(np.minimum(np.exp(3 * advantage), 5) * log_prob),
        "critic_loss": sum(np.mean((own - target) ** 2) for own in values) / 2,
    }
    [(metrics, *_)] = learner.read_metrics([learner.update(batch, 0)])
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("shared", [False, True])
def test_ppo_with_a_cloning_loss_is_the_same_on_both_backends(shared):
    spaces, found = Spaces(Box(-9, 9, (3,)), MIXED), {}
    for backend, coef in (("torch", 0.7), ("compiled", 0.7), ("torch", 0.0)):
        options = {"rollout": 8, "epochs": 2, "cloning_coef": coef, "cloning_minibatch": 21, "lr": 1e-2}
        learner = learner_of("ppo", backend, spaces, net={"shared": shared}, source=Listed(spaces, 9), **options)
        scramble(learner, 0)
        found[backend, coef] = learner.update(played_segment(learner, 4, 0), 0).metrics, learner.state_dict()
    assert found["compiled", 0.7][0] == pytest.approx(found["torch", 0.7][0], rel=1e-3, abs=1e-5)
    assert_close(found["compiled", 0.7][1]["first_moments"], found["torch", 0.7][1]["first_moments"], 1e-3)
    assert found["torch", 0.7][0]["grad_norm"] != pytest.approx(found["torch", 0.0][0]["grad_norm"], rel=0.05)
