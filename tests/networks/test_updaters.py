"""Adam with weight decay, derivatives by autograd, and how often the host waits for torch's device."""

import contextlib
import copy

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import rollick
from rollick.algos import td3
from rollick.base.errors import Diverged
from rollick.data.replay.buffer import ReplayBuffer
from rollick.data.spaces import Spaces
from rollick.extend import AdamConfig, Loss, build_network, make_updater, standard_spec
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware
from rollick.networks.torch.setup import TorchDevice, torch
from support.learners import assert_close, gradients_of, make_learner, played_segment
from support.transitions import learner_of, random_batch, scramble_all

CONTINUOUS = Spaces(Box(-9, 9, (3,)), Box(-1, 1, (2,)))
DISCRETE = Spaces(Box(-9, 9, (3,)), Discrete(3))
SQUARES = Loss(lambda outputs: {"loss": ((outputs - 1) ** 2).sum()}, lambda outputs: 2 * (outputs - 1))


def test_weight_decay_is_adamws_on_the_matrices_alone(backend):
    spec = standard_spec(NetConfig(backend=backend, hidden=[5], layer_norm=True), CONTINUOUS, {"q": 2})
    network = build_network(spec, Hardware(), seed=0)
    updater = make_updater(network, SQUARES, AdamConfig(weight_decay=0.7))
    plain = {name: torch.tensor(array) for name, array in network.weights().items()}
    matrices = [plain["q.0.weight"], plain["q.head.weight"]]
    others = [tensor for tensor in plain.values() if tensor.ndim == 1]
    optimizer = torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0}], 0.1, weight_decay=0.7)
    for seed in range(4):
        updater.step(random_batch(CONTINUOUS, 9, seed).inputs, lr=0.1)
        for name, gradient in gradients_of(updater).items():
            plain[name].grad = torch.tensor(gradient)
        optimizer.step()
    assert_close(network.parameters, {name: tensor.numpy() for name, tensor in plain.items()}, 1e-5)


def test_weight_decay_in_cloning_spares_the_critic_that_ppo_will_start_from(backend):
    learner = learner_of("bc", backend, CONTINUOUS, minibatch=8, weight_decay=100)
    before = learner.policy.weights()
    learner.update(random_batch(CONTINUOUS, 8, 0), 0)
    after = learner.policy.weights()
    np.testing.assert_array_equal(after["critic.0.weight"], before["critic.0.weight"])
    assert_close({"decayed": after["actor.0.weight"]}, {"decayed": 0.9 * before["actor.0.weight"]}, 0.01)


def test_no_gradient_is_left_over_from_a_second_loss_or_an_earlier_batch(backend):
    spec = standard_spec(NetConfig(backend=backend, hidden=[5]), CONTINUOUS, {"a": 2, "b": 1})
    updater = make_updater(build_network(spec, Hardware(), seed=0), SQUARES, output="a")
    inputs = random_batch(CONTINUOUS, 9, 0).inputs
    first = updater.compute_gradients(inputs)["grad_norm"]
    assert updater.add_gradients(SQUARES, "b", inputs)["grad_norm"] > first
    assert updater.compute_gradients(inputs)["grad_norm"] == first
    assert updater.compute_gradients(inputs.take(slice(0)))["grad_norm"] == 0


class Frozen(torch.nn.Module):
    def __init__(self, space):
        super().__init__()
        self.backbone, self.norm, self.top = torch.nn.Linear(3, 4), torch.nn.LayerNorm([2, 2]), torch.nn.Linear(4, 4)

    def forward(self, observation):
        with torch.no_grad():
            features = self.backbone(observation)
        return self.top(self.norm(features.unflatten(1, (2, 2))).flatten(1))


def test_weight_decay_spares_a_modules_norms_and_what_it_freezes():
    learner = learner_of("bc", "torch", CONTINUOUS, net={"encoder": f"{__file__}:Frozen"}, lr=1e-4, weight_decay=1e3)
    before = learner.policy.weights()
    learner.update(random_batch(CONTINUOUS, 8, 0), 0)
    for layer, kept in {"backbone": 1, "norm": 1, "top": 0.9}.items():
        name = f"encoder.0.body.module.{layer}.weight"
        np.testing.assert_allclose(learner.policy.weights()[name], kept * before[name], atol=2e-4)


def test_a_weight_decay_that_would_erase_the_weights_is_refused(backend):
    with pytest.raises(rollick.InputError, match=r"weight_decay times the learning rate is 1\.5"):
        learner_of("bc", backend, CONTINUOUS, lr=1e-3, weight_decay=1500).update(random_batch(CONTINUOUS, 8, 0), 0)


def through_tanh(outputs):
    return {"loss": ((np.tanh(outputs) - 0.9) ** 2).mean()}


@pytest.mark.parametrize(
    ("function", "derivative", "message"),
    [
        (through_tanh, lambda x: 2 * (np.tanh(x) - 0.9) * (1 - np.tanh(x) ** 2) / x.size, None),
        (lambda x: {"loss": abs(x - 1).mean()}, lambda x: np.sign(x - 1) / x.size, None),
        (through_tanh, lambda x: -2 * (np.tanh(x) - 0.9) * (1 - np.tanh(x) ** 2) / x.size, "not the derivative"),
        (through_tanh, lambda x: 2 * (np.tanh(x) - 0.9) / x.size, "not the derivative of through_tanh"),
        (through_tanh, np.zeros_like, "zeros_like is not the derivative"),
        (lambda x: (x**2).mean(), lambda x: 2 * x / x.size, "must return a dict"),
        (lambda x: {"loss": x**2}, lambda x: 2 * x, "must return a dict"),
    ],
)
def test_a_users_derivative_is_held_to_a_finite_difference(function, derivative, message):
    network = build_network(standard_spec(NetConfig(hidden=[8]), CONTINUOUS, {"q": 2}), Hardware(), seed=0)
    updater = make_updater(network, Loss(function, derivative))
    with pytest.raises(rollick.InputError, match=message) if message else contextlib.nullcontext():
        for step in range(301):
            updater.step(random_batch(CONTINUOUS, 32, step % 5).inputs, lr=3e-3)


class MaxNorm(torch.nn.Module):
    """Gives its weight new memory at each call, as an LSTM's `flatten_parameters` does on a GPU."""

    def __init__(self, space):
        super().__init__()
        self.layer = torch.nn.Linear(3, 4)

    def forward(self, observation):
        with torch.inference_mode(False):
            self.layer.weight.data = self.layer.weight.data.renorm(2, 0, 10)
        return self.layer(observation)


def test_weights_are_saved_from_a_module_that_moves_its_tensors():
    learner = learner_of("bc", "torch", CONTINUOUS, net={"encoder": f"{__file__}:MaxNorm"}, minibatch=8)
    before = learner.policy.weights()
    learner.update(random_batch(CONTINUOUS, 8, 0), 0)
    name = "encoder.0.body.module.layer.weight"
    assert (learner.policy.weights()[name] != before[name]).all()


def test_without_a_derivative_the_kernels_get_that_of_autograd_even_through_another_network():
    results = []
    for has_derivatives in (True, False):
        learner = learner_of("td3", "compiled", CONTINUOUS, minibatch=16, policy_delay=1, adam_epsilon=1e-4)
        scramble_all(learner, 0)
        if not has_derivatives:
            learner.updaters["actor"] = make_updater(learner.policy.actor, Loss(td3.actor_loss), learner.config)
            learner.updaters["critics"] = make_updater(learner.critics, Loss(td3.critic_loss), learner.config)
        metrics = learner.update(random_batch(CONTINUOUS, 16, 0), 0).metrics
        results.append((metrics, gradients_of(learner.updaters["actor"]) | gradients_of(learner.updaters["critics"])))
    assert results[1][0] == pytest.approx(results[0][0], rel=1e-5)
    assert_close(results[1][1], results[0][1], 1e-5)


class Waits(torch.overrides.TorchFunctionMode):
    """Lists the calls at which the host would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__float__"):
            self.calls.append(function.__name__)
        return function(*args, **(kwargs or {}))


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(TorchDevice, "is_cpu", False)


@pytest.mark.parametrize("name", ["dqn", "sac", "td3", "bc", "iql"])
def test_an_iteration_of_updates_on_transitions_waits_once(name, as_on_a_gpu):
    spaces = DISCRETE if name == "dqn" else CONTINUOUS
    learner = learner_of(name, "torch", spaces, minibatch=8, max_grad_norm=1, weight_decay=0.1)
    for _ in range(2):  # until its metrics have first been read, an updater checks each step
        with Waits() as waits:
            updates = learner.read_metrics([learner.update(random_batch(spaces, 8, seed), 0) for seed in range(6)])
    assert waits.calls == ["tolist"]
    assert all(type(value) is float for update in updates for value in update.metrics.values())


@pytest.mark.parametrize("net", [{}, {"recurrent": "gru"}])
def test_a_ppo_update_waits_for_its_values_and_for_its_metrics(net, as_on_a_gpu):
    learner = make_learner("torch", CONTINUOUS, 40, net=net, rollout=16, minibatch=100, epochs=3, sequence_length=1)
    for seed in range(2):
        segment = played_segment(learner, 40, seed)
        with Waits() as waits:
            [update] = learner.read_metrics([learner.update(segment, 0)])
    assert update.gradient_steps > 10 and waits.calls == ["numpy", "tolist"]


@pytest.mark.parametrize("name", ["dqn", "sac", "td3"])
def test_a_step_that_is_not_finite_is_skipped_and_then_raises_when_the_metrics_are_read(name):
    spaces = DISCRETE if name == "dqn" else CONTINUOUS
    learner = learner_of(name, "torch", spaces, minibatch=8, weight_decay=0.1, max_grad_norm=1)
    learner.read_metrics([learner.update(random_batch(spaces, 8, seed), 0) for seed in range(2)])
    critics = list(learner.updaters.values())[-1]
    before = copy.deepcopy([learner.critics.parameters, critics.state_dict()["first_moments"]])
    batch = random_batch(spaces, 8, 2)
    batch.inputs.observation[3] = np.nan
    updates = [learner.update(batch, 0)]
    np.testing.assert_equal([learner.critics.parameters, critics.state_dict()["first_moments"]], before)
    updates.append(learner.update(random_batch(spaces, 8, 3), 0))
    with pytest.raises(Diverged, match="no step was taken"):
        learner.read_metrics(updates)
    assert all(np.isfinite(array).all() for array in learner.policy.weights().values())


def test_a_rollback_forgets_a_skipped_step_that_nobody_has_read_of():
    learner = learner_of("dqn", "torch", DISCRETE, minibatch=8)
    learner.read_metrics([learner.update(random_batch(DISCRETE, 8, 0), 0)])
    saved = copy.deepcopy(learner.state_dict())
    batch = random_batch(DISCRETE, 8, 1)
    batch.inputs.observation[3] = np.nan
    learner.update(batch, 0)
    learner.load_state_dict(saved)
    [update] = learner.read_metrics([learner.update(random_batch(DISCRETE, 8, 2), 0)])
    assert np.isfinite(update.metrics["loss"])


@pytest.mark.learning
def test_batches_from_a_buffer_on_the_device_stay_there_and_give_the_same_weights(monkeypatch):
    settings = {"algo": {"name": "sac", "warmup": 64, "minibatch": 16, "normalize_observations": True}}
    settings |= {"net": {"backend": "torch", "hidden": [8]}, "stop.iterations": 4}
    expected = rollick.load(rollick.train("Pendulum-v1", settings, quiet=True)).weights()

    sample = ReplayBuffer.sample
    monkeypatch.setattr(ReplayBuffer, "sample", lambda self: TorchDevice("cpu", 1, "float32").put(sample(self)))
    with rollick.Trainer("Pendulum-v1", settings) as trainer:
        while not trainer.stopped_by:
            trainer.step()
        assert trainer.metrics["updates"] > 50
        assert_close(trainer.policy.weights(), expected, 1e-5)
        batch = sample(trainer.parts.learners.trainers["default"].buffer)
        monkeypatch.setattr(TorchDevice, "is_cpu", False)
        with Waits() as waits:
            trainer.parts.learner.update(trainer.policy.actor.device.put(batch), 0)
    assert waits.calls == []
