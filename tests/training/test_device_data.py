"""Learning whose data stays on a device: it equals the host's, waits once an iteration, and runs as graphs."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import rollick
from rollick.base.errors import RollickWarning, RunError
from rollick.data.device.random import DeviceRandom
from rollick.data.device.replay import DeviceReplayBuffer
from rollick.data.device.rollout import Rollout
from rollick.data.replay.config import ReplayConfig
from rollick.data.spaces import Inputs, Spaces
from rollick.kernels.random import make_streams, uniform_each
from rollick.networks.torch.graphs import Captured
from rollick.networks.torch.setup import TorchDevice
from rollick.policies.device_sampling import SAMPLERS
from rollick.policies.distributions import new_draws
from rollick.training.gpu_check import compare_with_cpu
from support import tensor_envs as envs
from support.devices import DEVICES, RecordedGraph, Trace, as_on_a_gpu
from support.run_tools import saved_iterations

FALLING = {"schedule": "linear", "start": 0.01, "end": 0.001, "steps": 300}
OFF_POLICY = {"rollout": 4, "minibatch": 16, "warmup": 40, "updates_per_step": 0.125, "lr": FALLING, "n_step": 2}
ALGORITHMS = {
    "ppo": {"rollout": 4, "minibatch": 16, "epochs": 2, "lr": FALLING, "entropy_coef": FALLING, "weight_decay": 0.1},
    **{name: {"name": name, **OFF_POLICY, "replay": {"size": 150}} for name in ("sac", "simba", "td3", "dqn")},
}


def trainer_for(algo, settings=None, device="cpu", env="support.tensor_envs:homing"):
    values = {"algo": ALGORITHMS[algo], "net.hidden": [8], "net.backend": "torch", "preset": "none"}
    if "tensor_envs" in env:
        values["env.kwargs"] = {"count": 8, "discrete": algo == "dqn", "device": device}
    return rollick.Trainer(env, values | {"device": device} | (settings or {}))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_host_waits_once_an_iteration_and_no_shape_changes(algo, monkeypatch):
    """Simba also waits at every 32nd update, which these iterations do not reach."""
    as_on_a_gpu(monkeypatch)
    traces = []
    with trainer_for(algo, {"net.cuda_graphs": False}) as trainer:
        for _ in range(8):
            with Trace() as trace:
                trainer.step()
            traces.append(trace)
    assert [trace.waits for trace in traces[3:]] == [1] * 5
    assert all(trace.operations == traces[3].operations for trace in traces[4:])


def test_a_trace_sees_a_read_and_a_change_of_shape():
    with Trace() as trace:
        values = torch.arange(3.0)
        float(values.sum())
        values[values > 0]
        (values + 1).tolist()
    assert trace.waits == 3 and trace.operations[-1][1] == [(3,), None]


@pytest.mark.learning
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("is_tensor_env", [True, False])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_graphs_change_no_result(algo, is_tensor_env, device, monkeypatch):
    if device == "cpu":
        as_on_a_gpu(monkeypatch)
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    env = "support.tensor_envs:homing" if is_tensor_env else "CartPole-v1" if algo == "dqn" else "Pendulum-v1"
    weights = []
    for has_graphs in (False, True):
        with trainer_for(algo, {"net.cuda_graphs": has_graphs, "env.count": 8}, device, env) as trainer:
            for _ in range(7):
                trainer.step()
            weights.append(trainer.policy.weights())
    assert device == "cuda" or RecordedGraph.replays > 50
    for name, array in weights[0].items():
        np.testing.assert_allclose(weights[1][name], array, rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("device", DEVICES)
def test_a_graph_that_differs_from_its_function_is_dropped(device, monkeypatch):
    if device == "cpu":
        as_on_a_gpu(monkeypatch)
    total, calls = torch.zeros((), device=device), []

    def add(value):
        calls.append(None)
        total.add_(value)
        return total * 0 + len(calls)

    captured = Captured(add, device, [total])
    with pytest.warns(RollickWarning, match="gave other results"):
        for value in range(8):
            captured(float(value))
    assert float(total) == 28


def test_a_function_that_cannot_be_captured_names_the_key(monkeypatch):
    as_on_a_gpu(monkeypatch)
    captured = Captured(lambda value: value * float(value), "cpu", [])
    with pytest.raises(RunError, match=r"net\.cuda_graphs=false"):
        for value in range(3):
            captured(float(value))


@pytest.mark.parametrize("device", DEVICES)
def test_the_device_draws_the_hosts_stream(device):
    streams = make_streams([3], "test")
    random = DeviceRandom(streams.copy(), TorchDevice(device, 1, "float32"))
    drawn = [*random.uniform(2, 3).flatten().tolist(), *random.uniform(4).tolist()]
    assert drawn == [uniform_each(streams)[0] for _ in range(10)] and random.streams == streams
    orders = [order.tolist() for order in random.shuffles(torch.arange(5, 25, device=device), 2)]
    assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1]) == [*range(5, 25)]


@pytest.mark.parametrize(
    ("algo", "action", "exploration"),
    [
        ("ppo", spaces.MultiDiscrete([2, 3]), 0.0),
        ("ppo", spaces.Box(-1, 1, (2,)), 0.0),
        ("sac", spaces.Box(-1, 1, (2,)), 0.0),
        ("sac", spaces.Box(-1, 1, (2,)), 1.0),
        ("td3", spaces.Box(-1, 1, (2,)), 0.3),
        ("td3", spaces.Box(-1, 1, (2,)), 1e9),
        ("dqn", spaces.MultiDiscrete([2, 3]), 0.4),
    ],
)
def test_each_sampler_has_the_distribution_of_the_hosts(algo, action, exploration):
    core = envs.Homing(8)
    core.action_space = action
    settings = {"algo": ALGORITHMS[algo], "net.backend": "torch"}
    settings |= {"net.log_std_init": -0.7} if algo == "ppo" else {}
    with rollick.Trainer(lambda: envs.IsaacLab(core), settings) as trainer:
        policy, rows = trainer.policy, 20_000
        width = policy.networks[0].spec.widths[policy.acting_output]
        outputs = np.tile(np.array([0.3, -0.6, -1.0, -0.2, 0.9][:width], np.float32), (rows, 1))
        streams = np.random.default_rng(0).integers(0, 2**64, rows, np.uint64)
        draws = new_draws(
            policy.spaces.actions, outputs, policy.spaces.blank_inputs(rows).mask, np.ones(rows, bool), streams
        )
        draws.exploration[0] = exploration
        policy.sampler(draws).run(0, rows)
        noise = torch.rand(rows, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            sample, log_prob = SAMPLERS[type(policy)](policy, torch.tensor(outputs), noise, torch.tensor(exploration))
    for statistic in (np.mean, np.std):
        np.testing.assert_allclose(statistic(sample.numpy(), 0), statistic(draws.sample, 0), atol=0.025)
    assert algo != "ppo" or float(log_prob.mean()) == pytest.approx(draws.log_prob.mean(), abs=0.03)


def numbered_rollout(start, steps, first, last, terminal, is_finite=True):
    """An observation is (env, step), a final one has 0.5 added, and the action and the reward are the step."""
    step, env = torch.meshgrid(torch.arange(start, start + steps).float(), torch.arange(3.0), indexing="ij")
    empty = torch.zeros(steps, 3, 0)

    def inputs(time):
        return Inputs(torch.stack([env, time], 2), empty.byte(), empty.bool())

    following = inputs(step + 1 - 0.5 * last)
    return Rollout(
        inputs(step), first, step[..., None], step, step, following, last, terminal, torch.tensor(is_finite), None
    )


@pytest.mark.parametrize("size", [6, 17, 60, 500])
def test_the_replay_buffer_gives_every_n_step_return_that_it_still_holds(size):
    generator = torch.Generator().manual_seed(size)
    last = torch.rand(40, 3, generator=generator) < 0.3
    terminal = last & (torch.rand(40, 3, generator=generator) < 0.5)
    first = torch.cat([torch.ones(1, 3, dtype=torch.bool), last[:-1]])
    both = Spaces(spaces.Box(-99, 99, (2,)), spaces.Box(-1, 1, (1,)))
    setup = SimpleNamespace(spaces=both, columns=3, frames=1, seed=0)
    options = {"replay": ReplayConfig(size=size), "minibatch": 4000, "gamma": 0.5, "n_step": 3}
    buffer = DeviceReplayBuffer(setup, TorchDevice("cpu", 1, "float32"), **options)
    for start in range(0, 40, 8):
        buffer.add(numbered_rollout(start, 8, *(flags[start : start + 8] for flags in (first, last, terminal))))
    buffer.add(numbered_rollout(40, 8, first[:8], last[:8], terminal[:8], is_finite=False))
    batch = buffer.sample()
    columns = (
        batch.inputs.observation,
        batch.action,
        batch.reward[:, None],
        batch.discount[:, None],
        batch.following.observation,
    )
    rows, counts = torch.cat(columns, 1)[batch.weight > 0].unique(dim=0, return_counts=True)
    for env, step, *sampled in rows.tolist():
        env, end, reward, discount = int(env), int(step), 0.0, 1.0
        while end < min(step + 3, 40) and (end == step or not last[end - 1, env]):
            reward, discount, end = reward + discount * end, discount / 2, end + 1
        following = end - 0.5 * bool(last[end - 1, env])
        assert sampled == [step, reward, discount * (not terminal[end - 1, env]), env, following]
    assert len(rows) == 120 if size == 500 else size / 3 - 2 <= len(rows) < size
    assert counts.max() < 2.2 * counts.float().mean() and batch.weight.mean() > 0.99


@pytest.mark.parametrize("discrete", [False, True])
def test_ppo_on_the_device_takes_the_update_of_the_host(discrete):
    lr = {"schedule": "adaptive", "start": 0.003, "kl": 1e-5, "per": "epoch"}
    settings = {
        "algo": {"epochs": 4, "minibatch": 999, "rollout": 12, "lr": lr},
        "env.kwargs": {"count": 8, "discrete": discrete},
    }
    with (
        trainer_for("ppo", settings) as on_device,
        trainer_for("ppo", settings | {"net.backend": "compiled"}) as on_host,
    ):
        on_device.step()
        rollout = on_device.parts.placement.wait(bool)[0].segments["default"]
        learners = on_device.parts.learner, on_host.parts.learner
        learners[1].start_from(learners[0].policy.weights())
        learners[1].load_state_dict(learners[0].state_dict())
        ours, theirs = learners[0].update(rollout, 0), learners[1].update(as_segment(rollout), 0)
        assert learners[0].lr_at(0) == learners[1].lr_at(0) != ours.metrics["lr"]
        assert ours.metrics == pytest.approx(theirs.metrics, rel=1e-3, abs=1e-5)
        for name, array in learners[1].policy.weights().items():
            np.testing.assert_allclose(learners[0].policy.weights()[name], array, rtol=1e-4, atol=1e-5, err_msg=name)


def as_segment(rollout):
    from rollick.data.segment import Rows, Segment, SegmentShape

    steps, count = rollout.last.shape
    action_space = spaces.Box(-1, 1, (1,)) if not rollout.inputs.mask.shape[2] else spaces.Discrete(2)
    rows = Rows.zeros(2 * steps + 1, count, Spaces(spaces.Box(-9, 9, (2,)), action_space))
    rows.duration[:], length = 1, np.zeros(count, np.int64)
    for env in range(count):
        row = 0
        for step in range(steps):
            at = step, env
            rows.observation[row, env], rows.first[row, env] = rollout.inputs.observation[at], rollout.first[at]
            rows.action[row, env], rows.log_prob[row, env] = rollout.action[at], rollout.log_prob[at]
            row += 1
            rows.observation[row, env], rows.reward[row, env] = rollout.following.observation[at], rollout.reward[at]
            rows.last[row, env], rows.terminal[row, env] = rollout.last[at], rollout.terminal[at]
            length[env] = row + 1
            row += bool(rollout.last[at])
    return Segment(rows, length, np.zeros((1, count, 0), np.float32), SegmentShape(2 * steps))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_first_update_is_compared_with_the_cpus(algo, device, monkeypatch, request):
    if hasattr(torch.backends.cudnn, "conv"):
        request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
        torch.backends.cuda.matmul.fp32_precision = "tf32"
    with trainer_for(algo, device=device) as trainer:
        for _ in range(3):
            trainer.step()
        part, weights = trainer.parts.policy_trainer, trainer.policy.weights()
        batch = trainer.parts.placement.wait(bool)[0].segments["default"] if algo == "ppo" else part.buffer.sample()
        assert compare_with_cpu(part.algorithm, part.setup, part.learner, batch, 0) < 1e-3
        np.testing.assert_equal(trainer.policy.weights(), weights)

        make, made = part.algorithm.make_learner, []

        def make_faulty_first(setup):
            made.append(make(setup))
            for parameter in made[-1].policy.networks[-1].tensors.values() if len(made) == 1 else ():
                parameter.register_hook(lambda gradient: -gradient)
            return made[-1]

        monkeypatch.setattr(part.algorithm, "make_learner", make_faulty_first)
        with pytest.raises(RunError, match="differ from those on the CPU"):
            compare_with_cpu(part.algorithm, part.setup, part.learner, batch, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algo", ["ppo", "sac"])
def test_running_out_of_memory_names_the_keys_and_keeps_what_was_learned(algo, device, monkeypatch):
    def allocate(*_):
        torch.empty(2**40 if device == "cuda" else 0, device=device)
        raise torch.OutOfMemoryError("CUDA out of memory.")

    with (
        pytest.raises(RunError, match=r"Lower algo\.minibatch.*out of memory"),
        trainer_for(algo, device=device) as trainer,
    ):
        for _ in range(3):
            trainer.step()
        part = trainer.parts.policy_trainer
        monkeypatch.setattr(*((part.learner, "update") if algo == "ppo" else (part.buffer, "_gather")), allocate)
        trainer.step()
    assert saved_iterations(trainer.path) == [3]
    assert (
        rollick.resume(trainer.path, {"algo.minibatch": 8, "stop.iterations": 5}, quiet=True).metrics["iteration"] == 5
    )
