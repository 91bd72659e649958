"""PPO on the kernels is held to PPO on torch, and both to a loss written out in float64."""

import itertools
import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy import special, stats

from rollick.algos.on_policy import Batch, Coefficients
from rollick.data.spaces import Inputs, Spaces
from support.learners import (
    assert_close,
    gradients_of,
    make_learner,
    network_results,
    played_segment,
    scramble,
    spaces_of,
)

ACTIVATIONS = {
    "tanh": np.tanh,
    "relu": lambda values: np.maximum(values, 0),
    "elu": lambda values: np.where(values > 0, values, np.expm1(np.minimum(values, 0))),
    "none": lambda values: values,
}
EVERYTHING = Coefficients(clip=0.2, value_clip=0.3, value=0.7, entropy=0.05, kl=0.4, bounds=0.6)
NOTHING = Coefficients(clip=math.inf, value_clip=math.inf, value=0.5, entropy=0.0, kl=0.0, bounds=0.0)
# inputs, hidden, outputs, rows
SHAPES = [
    (4, [64, 64], 2, 2048),
    (1, [], 1, 1),
    (3, [1], 3, 5),
    (5, [7, 33, 2], 17, 63),
    (67, [15, 16, 17, 129], 5, 65),
    (130, [128], 70, 333),
    (16, [], 31, 777),
]
ACTIONS = {
    "discrete": Discrete(4),
    "box": Box(-2, 2, (4,)),
    "multi": MultiDiscrete([3, 1, 5]),
    "mixed": Tuple([Box(-2, 2, (2,)), MultiBinary(2), Discrete(3)]),
}


def random_batch(learner, rows, *, masked=False):
    """Rows whose ratios and values fall on both sides of their clips."""
    random, played = np.random.default_rng(1), played_segment(learner, rows, seed=2, masked=masked).rows
    value = network_results(learner.policy, played.observation[0])[1]
    noise, moves = (random.normal(0.0, 0.4, (2, *shape)).astype(np.float32) for shape in ((rows,), value.shape))
    seen = played.observation[0], played.pixels[0], played.mask[0] if masked else played.mask[0, :, :0]
    old = value + moves[0]
    return Batch(Inputs(*seen), played.action[0], played.log_prob[0] + noise[0], 3 * noise[1], old, old + moves[1])


def naive_losses(weights, spec, batch, weight):
    net, actions = spec.net, spec.spaces.actions

    def dense(name, values):
        return values @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def activate(name, values):
        if net.layer_norm:
            standardised = (values - values.mean(1, keepdims=True)) / np.sqrt(values.var(1, keepdims=True) + 1e-5)
            values = standardised * weights[f"{name}.norm.weight"] + weights[f"{name}.norm.bias"]
        return ACTIVATIONS[net.activation](values)

    features = []
    for trunk in ["trunk"] if net.shared else ["actor", "critic"]:
        values = batch.inputs.observation.astype(np.float64)
        depth = len(net.critic_hidden if trunk == "critic" and net.critic_hidden else net.hidden)
        for index in range(depth):
            values = dense(f"{trunk}.{index}", values)
            for number in range(net.residual_blocks if index == depth - 1 else 0):
                block = f"{trunk}.residual.{number}"
                values = values + dense(f"{block}.1", activate(f"{block}.0", dense(f"{block}.0", values)))
            values = activate(f"{trunk}.{index}", values)
        features.append(values)
    outputs, value = dense("actor.head", features[0]), dense("critic.head", features[-1])
    means, noise = outputs[:, actions.choices :], stats.norm(scale=np.exp(weights.get("log_std", np.zeros(0))))
    log_prob, entropy = noise.logpdf(batch.action[:, actions.elements :] - means).sum(1), noise.entropy().sum()
    for element, (start, stop) in enumerate(itertools.pairwise(actions.edges)):
        probabilities = special.softmax(
            np.where(batch.inputs.mask[:, start:stop], outputs[:, start:stop], -np.inf), axis=1
        )
        log_prob += np.log(probabilities[np.arange(len(outputs)), batch.action[:, element].astype(int)])
        entropy += stats.entropy(probabilities, axis=1).mean()
    ratio = np.exp(log_prob - batch.log_prob)
    advantage, clipped = batch.advantage, np.clip(ratio, 1 - weight.clip, 1 + weight.clip)
    held = np.clip(value, batch.value - weight.value_clip, batch.value + weight.value_clip)
    losses = {
        "policy_loss": -np.minimum(ratio * advantage, clipped * advantage).mean(),
        "value_loss": np.maximum((value - batch.target) ** 2, (held - batch.target) ** 2).sum(1).mean(),
        "entropy": entropy,
        "kl": (ratio - 1 - np.log(ratio)).mean(),
        "bounds_loss": (np.maximum(np.abs(means) - 1.1, 0) ** 2).sum(1).mean(),
        "clip_fraction": (np.abs(ratio - 1) > weight.clip).mean(),
    }
    factors = 1.0, weight.value, -weight.entropy, weight.kl, weight.bounds, 0.0
    return losses | {"loss": np.dot(factors, list(losses.values()))}


def check_parity(spaces, rows, net, *, masked=False, **algo):
    pair = [
        make_learner(name, spaces, rows, net=net, rollout=1, minibatch=rows, **algo) for name in ("compiled", "torch")
    ]
    for learner in pair:
        scramble(learner, rows)
    batch = random_batch(pair[1], rows, masked=masked)
    # A smaller minibatch follows a larger one, so that anything left over from it would show.
    for coefficients, count in ((EVERYTHING, rows), (NOTHING, rows // 3 + 1)):
        picks = np.random.default_rng(rows).permutation(rows)[:count]
        for learner in pair:
            learner.objective.load(batch, coefficients)
        compiled, reference = (learner.fetch([learner.objective.compute_gradients(picks)])[0] for learner in pair)
        assert compiled == pytest.approx(reference, rel=2e-4, abs=2e-5)
        assert_close(*(gradients_of(learner.objective.updater) for learner in pair), 3e-4)
    return pair[0]


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.learning
def test_losses_and_gradients_equal_torchs(width, activation, shared, gaussian):
    for inputs, hidden, outputs, rows in SHAPES:
        net = {"hidden": hidden, "activation": activation, "shared": shared}
        assert width in check_parity(spaces_of(inputs, outputs, gaussian), rows, net).describe()["backend"]


@pytest.mark.parametrize("net", [{"shared": True}, {"critic_only": ["a"]}, {"critic_only": ["b"], "hidden": []}])
@pytest.mark.parametrize("action", ACTIONS)
def test_so_they_do_with_masks_any_action_space_two_value_heads_and_keys_for_the_critic(width, action, net):
    observation = Dict(a=Box(-9, 9, (3,)), b=Box(-9, 9, (18,)), c=Box(-9, 9, (2,)))
    check_parity(Spaces(observation, ACTIONS[action]), 150, net, masked=True, rnd=True)


DEEP = [
    {"hidden": [33, 70], "layer_norm": True, "critic_hidden": [5]},
    {"hidden": [128], "residual_blocks": 2, "activation": "relu", "critic_hidden": [9, 20, 17]},
    {"hidden": [7, 19], "residual_blocks": 3, "layer_norm": True, "activation": "elu", "shared": True},
]


@pytest.mark.parametrize("net", DEEP)
@pytest.mark.learning
def test_so_they_do_with_layer_norm_residual_blocks_and_a_critic_of_another_size(width, net):
    for rows in (3, 600):
        check_parity(Spaces(Box(-9, 9, (5,)), ACTIONS["mixed"]), rows, net)


@pytest.mark.parametrize(
    ("action", "net"),
    [
        *itertools.product(ACTIONS, [{}, {"activation": "elu", "shared": True}]),
        ("box", {"layer_norm": True, "residual_blocks": 1, "critic_hidden": [4]}),
        ("discrete", {"residual_blocks": 2}),
    ],
)
@pytest.mark.learning
def test_losses_and_gradients_equal_the_formula_and_its_finite_differences(backend, net, action):
    spaces = Spaces(Box(-9, 9, (3,)), ACTIONS[action])
    learner = make_learner(backend, spaces, 90, net={"hidden": [5, 3]} | net, rollout=1, rnd="shared" in net)
    scramble(learner, 0)
    network = learner.policy.network
    network.parameters["actor.head.bias"][-2:] = 1.1, -1.1
    learner.objective.load(batch := random_batch(learner, 90, masked=True), EVERYTHING)
    [losses] = learner.fetch([learner.objective.compute_gradients(np.arange(90))])

    weights = {name: array.astype(np.float64) for name, array in network.parameters.items()}
    expected = naive_losses(weights, network.spec, batch, EVERYTHING)
    assert 0.2 < expected["clip_fraction"] < 0.8 and (expected["bounds_loss"] > 0) == (spaces.actions.box_size > 0)
    slopes = {name: np.zeros(array.shape) for name, array in weights.items()}
    for name, array in weights.items():
        for place in np.ndindex(array.shape):
            for nudge, sign in ((1e-7, 1), (-2e-7, -1)):
                array[place] += nudge
                slopes[name][place] += sign * naive_losses(weights, network.spec, batch, EVERYTHING)["loss"] / 2e-7
            array[place] += 1e-7
    expected["grad_norm"] = math.sqrt(sum((slope**2).sum() for slope in slopes.values()))
    assert losses == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert_close(gradients_of(learner.objective.updater), slopes, 1e-4)


OPTIONS = {
    "defaults": {},
    "everything": {
        "lr": {"schedule": "adaptive", "start": 1e-3},
        "value_clip": 0.2,
        "weight_decay": 0.5,
        "entropy_coef": 0.01,
        "bounds_coef": 0.1,
        "kl_penalty": {"coef": 0.5},
        "reward": {"shift": 0.5, "scale": 2.0, "clip": 4.0},
    },
    "nothing": {"clip": None, "max_grad_norm": None}
    | dict.fromkeys(("normalize_observations", "normalize_advantages", "normalize_values"), False),
}


@pytest.mark.parametrize("gaussian", [False, True])
@pytest.mark.parametrize("options", OPTIONS)
def test_whole_updates_give_torchs_weights(width, options, gaussian):
    net = {"hidden": [19, 70], "shared": options == "everything"}
    sizes = {"rollout": 23, "minibatch": 100, "epochs": 3}
    spaces = spaces_of(5, 3, gaussian)
    pair = [make_learner(name, spaces, 13, net=net, **sizes, **OPTIONS[options]) for name in ("compiled", "torch")]
    start, warm_up = pair[1].policy.weights(), played_segment(pair[1], 13, seed=9)
    for learner in pair:
        learner.warm_up(warm_up)
    for seed in range(3):
        segment = played_segment(pair[1], 13, seed)
        compiled, reference = (learner.update(segment, 0) for learner in pair)
        assert compiled.gradient_steps == reference.gradient_steps == 9
        assert compiled.metrics == pytest.approx(reference.metrics, rel=1e-3, abs=1e-5)
    moved = [{name: array - start[name] for name, array in learner.policy.weights().items()} for learner in pair]
    assert all(moved[1][name].any() for name in pair[1].policy.network.parameters)
    assert_close(*moved, 2e-3)
    assert_close(pair[0].state_dict()["first_moments"], pair[1].state_dict()["first_moments"], 2e-3)
    assert_close(pair[0].state_dict()["second_moments"], pair[1].state_dict()["second_moments"], 2e-3)


@pytest.mark.parametrize(("gaussian", "net"), [(False, {}), (True, {"layer_norm": True, "residual_blocks": 1})])
def test_the_thread_count_does_not_change_one_bit(gaussian, net):
    results = []
    for threads in (1, 2, 5):
        options = {"rollout": 50, "minibatch": 1100, "epochs": 2, "net": {"hidden": [96, 80]} | net}
        learner = make_learner("compiled", spaces_of(9, 3, gaussian), 45, threads=threads, **options)
        metrics = [learner.update(played_segment(learner, 45, seed), 0) for seed in range(3)]
        results.append((metrics, {name: array.tobytes() for name, array in learner.policy.weights().items()}))
    assert results[0] == results[1] == results[2]


def test_the_kernel_refuses_rows_and_actions_that_are_out_of_range():
    learner = make_learner("compiled", spaces_of(3, 4, False), 8, rollout=1)
    batch = random_batch(learner, 8)
    with pytest.raises(ValueError, match="outside the action space"):
        learner.objective.load(batch._replace(action=batch.action + 4), NOTHING)
    with pytest.raises(ValueError, match="shapes"):
        learner.objective.load(batch._replace(target=batch.target[:7]), NOTHING)
    learner.objective.load(batch, NOTHING)
    for rows in ([8], [-1], []):
        with pytest.raises(IndexError):
            learner.objective.compute_gradients(np.array(rows, np.int64))
