import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from torch.nn import functional

from rollick import InputError, extend
from rollick.data.spaces import Spaces
from rollick.kernels.pixels import interleaved_bf16
from rollick.networks.torch.setup import torch
from rollick.networks.updater import Loss
from support.learners import assert_close, make_learner, played_segment, scramble
from support.network_modules import Features

MODULES = "support.network_modules"
NESTED = Dict(
    camera=Box(0, 255, (20, 20, 3), np.uint8), board=Box(0, 1, (5, 5)), body=Tuple([Box(-1, 1, (3,)), Discrete(4)])
)


def picture(*shape):
    return Box(0, 255, shape, np.uint8)


def learner_for(observation, backend="auto", **net):
    return make_learner(backend, Spaces(observation, Discrete(3)), 4, net=net, rollout=6, epochs=1)


def noisy_segment(learner):
    segment = played_segment(learner, 4, 0)
    segment.rows.pixels[:] = np.random.default_rng(0).integers(256, size=segment.rows.pixels.shape)
    return segment


@pytest.mark.parametrize(
    ("shape", "channels", "to_channels_first"),
    [
        ((4, 20, 24), "auto", lambda x: x),
        ((20, 24, 4), "auto", lambda x: x.transpose(2, 0, 1)),
        ((20, 24), "auto", lambda x: x[None]),
        ((32, 16, 16), "auto", lambda x: x),
        ((16, 18, 17), "last", lambda x: x.transpose(2, 0, 1)),
        ((2, 20, 24, 3), "auto", lambda x: x.transpose(0, 3, 1, 2).reshape(6, 20, 24)),
        ((4, 20, 24, 1), "auto", lambda x: x[..., 0]),
    ],
)
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bf16", 0.03)])
def test_a_cnn_computes_what_its_stored_weights_say(shape, channels, to_channels_first, precision, tolerance):
    encoder = {"conv": [{"channels": 5, "kernel": 4, "stride": 2}, {"channels": 3, "padding": 1}], "hidden": [7]}
    policy = learner_for(
        picture(*shape), encoder=encoder | {"channels": channels}, hidden=[], precision=precision
    ).policy
    weights = {name: torch.tensor(array, dtype=torch.float64) for name, array in policy.weights().items()}
    observations = np.random.default_rng(0).integers(256, size=(6, *shape), dtype=np.uint8)

    def layer(name):
        return weights[f"{name}.weight"], weights[f"{name}.bias"]

    values = torch.tensor(np.array([to_channels_first(observation) / 255 for observation in observations]))
    values = functional.conv2d(values, *layer("encoder.0.body.conv.0"), stride=2).relu()
    values = functional.conv2d(values, *layer("encoder.0.body.conv.1"), padding=1).relu()
    values = functional.linear(values.permute(0, 2, 3, 1).flatten(1), *layer("encoder.0.dense.0")).relu()
    np.testing.assert_allclose(
        policy.value(observations), functional.linear(values, *layer("critic.head"))[:, 0], atol=tolerance
    )


def test_every_byte_becomes_the_same_bf16_number():
    rows = np.random.default_rng(0).permutation(np.arange(3 * 1028) % 256).astype(np.uint8).reshape(3, 4, 257)
    found = torch.from_numpy(interleaved_bf16(rows.reshape(3, -1))).view(torch.bfloat16).float().numpy()
    np.testing.assert_array_equal(found.reshape(3, 257, 4), rows.transpose(0, 2, 1))


@pytest.mark.parametrize(
    ("observation", "net", "text"),
    [
        (
            picture(4, 84, 84),
            {"hidden": [], "shared": True},
            "Nature CNN to 512, then linear, one shared trunk, 1,686,180",
        ),
        (picture(64, 64, 3), {"encoder": "impala"}, "IMPALA ResNet to 256, then MLP 64x64"),
        (NESTED, {"recurrent": "gru"}, "camera: 2-layer CNN to 256, then GRU 128, then MLP"),
        (NESTED, {"encoder": {"id": "flatten", "hidden": [9]}}, "camera, board, body/0, body/1: flat to 9, then"),
        (
            NESTED,
            {"encoders": {"board": {"conv": [{"channels": 2}]}, "body": {"hidden": [6]}, "body/1": {"hidden": [2]}}},
            "camera: 2-layer CNN to 256; board: 1-layer CNN to 256; body/0: flat to 6; body/1: flat to 2, then",
        ),
        (NESTED, {"shared_encoder": False, "critic_only": ["board"], "recurrent": "lstm"}, "LSTM 128"),
    ],
)
def test_each_part_gets_its_encoder_and_every_weight_learns(observation, net, text):
    learner = learner_for(observation, **net)
    network, before = learner.policy.network, learner.policy.weights()
    assert text in learner.describe()["network"]
    size, estimate = sum(array.size for array in network.parameters.values()), network.spec.cost().parameters
    assert estimate == size
    learner.update(noisy_segment(learner), 0)
    assert [name for name, array in network.parameters.items() if (array == before[name]).all()] == []


@pytest.mark.learning
def test_the_fused_optimiser_steps_as_torchs_plain_one_on_channels_last_weights():
    learner = learner_for(picture(3, 20, 20), precision="float32", backend="torch")
    parameters = learner.policy.network.parameters
    assert not parameters["encoder.0.body.conv.1.weight"].flags.c_contiguous
    plain = {name: torch.tensor(np.ascontiguousarray(array)) for name, array in parameters.items()}
    optimiser, random = torch.optim.Adam(plain.values(), lr=0.01, eps=1e-5), np.random.default_rng(0)
    updater = learner.updaters["policy"]
    directions = {name: torch.tensor(np.float32(random.normal(size=array.shape))) for name, array in plain.items()}

    def loss(*_, scale):
        return {"loss": scale * sum((updater.network.tensors[name] * directions[name]).sum() for name in plain)}

    updater.loss = Loss(loss)
    for scale in (1.0, -0.3, 2.0):
        updater.step(learner.policy.spaces.blank_inputs(1), lr=0.01, scale=scale)
        for name, tensor in plain.items():
            tensor.grad = scale * directions[name]
        torch.nn.utils.clip_grad_norm_(plain.values(), 0.5)
        optimiser.step()
    assert_close(parameters, {name: tensor.numpy() for name, tensor in plain.items()}, 1e-5)


@pytest.mark.parametrize("net", [{"recurrent": "lstm"}, {"module": f"{MODULES}:Whole"}])
def test_under_bf16_layers_are_rounded_but_returns_and_log_probabilities_stay_float32(net):
    found = {}
    for precision in ("float32", "bf16"):
        learner, batches = learner_for(NESTED, precision=precision, **net), []
        segment = noisy_segment(learner)
        segment.rows.reward[:], segment.rows.last[:], segment.rows.terminal[:] = 1000.25, False, False
        learner.objective.load = lambda batch, *_, batches=batches: batches.append(batch) or 1 / 0
        with pytest.raises(ZeroDivisionError):
            learner.update(segment, 0)
        [found[precision]] = batches
        assert all(array.dtype == np.float32 for array in batches[0][1:]) and batches[0].inputs.pixels.dtype == np.uint8
    exact, reduced = found.values()
    assert 0 < np.abs(exact.value - reduced.value).max() < 1e-3
    np.testing.assert_allclose(reduced.target, exact.target, atol=1e-3)  # bf16 discounts would move them by 1e-2
    assert (reduced.log_prob.view(np.uint32) & 0xFFFF).mean() > 10_000, "the low half of the bits is in use"


def test_a_users_encoder_gets_its_own_part_as_tensors_and_acts_alike_when_it_learns():
    extend.register_network("features", Features)
    encoders = {"body": {"id": "features", "kwargs": {"width": 5}}, "board": "features"}
    learner = learner_for(NESTED, encoder=f"{MODULES}:Features", encoders=encoders)
    modules = [module for own in learner.policy.network.modules.values() for module in own.modules()]
    camera, board, body = (module for module in modules if isinstance(module, Features))
    assert (camera.space, board.space, body.space) == (Dict(camera=NESTED["camera"]), NESTED["board"], NESTED["body"])
    learner.policy.predict({"camera": np.full((20, 20, 3), 51), "board": np.eye(5), "body": ([1, 2, 3], 2)})
    assert camera.seen["camera"].shape == (1, 20, 20, 3) and (camera.seen["camera"] == 0.2).all()
    assert board.seen.tolist() == [np.eye(5).tolist()]
    assert [part.tolist() for part in body.seen] == [[[1, 2, 3]], [[0, 0, 1, 0]]]
    segment = played_segment(learner, 4, 1)
    learner.warm_up(segment)
    learner.policy.predict({"camera": np.full((20, 20, 3), 51), "board": np.eye(5), "body": ([1, 2, 3], 2)})
    assert body.seen[0].tolist() != [[1, 2, 3]] and body.seen[1].tolist() == [[0, 0, 1, 0]]
    frozen = body.frozen.clone()
    learner.policy.network.parameters["actor.head.weight"] *= 100
    assert learner.update(played_segment(learner, 4, 0), 0).metrics["kl"] < 1e-6
    assert torch.equal(body.frozen, frozen) and frozen.shape == (5,)


def test_a_users_module_starts_from_the_runs_seed():
    first, second = (learner_for(NESTED, module=f"{MODULES}:Whole").policy.weights() for _ in range(2))
    np.testing.assert_equal(first, second)
    assert first["module.actor.bias"].any()


@pytest.mark.parametrize(
    ("kind", "deviation"),
    [
        ("orthogonal", (2 / 400) ** 0.5),
        ("kaiming", (2 / 400) ** 0.5),
        ("xavier", (2 / 500) ** 0.5),
        ("uniform", (1 / 1200) ** 0.5),
    ],
)
def test_initialisers_have_their_spread_on_both_backends(kind, deviation):
    pair = [
        learner_for(Box(0, 1, (400,)), name, hidden=[100], init=kind).policy.weights() for name in ("compiled", "torch")
    ]
    np.testing.assert_equal(*pair)
    assert pair[0]["actor.0.weight"].std() == pytest.approx(deviation, rel=0.02)
    assert np.abs(pair[0]["actor.head.weight"]).max() < 0.01


@pytest.mark.parametrize(
    ("observation", "net", "message"),
    [
        (NESTED, {"encoders": {"camra": "impala"}}, "no key 'camra'. Did you mean camera?"),
        (picture(20, 20), {"critic_only": ["state"]}, "net.critic_only: .* It is a single array"),
        (NESTED, {"critic_only": ["camera", "board", "body"]}, "leaves the actor nothing"),
        (NESTED, {"encoders": {"body": "nature"}}, "net.encoders.body asks for a CNN"),
        (picture(20, 20), {"encoder": "nature"}, "read as 20x20, which is too small"),
        (picture(20, 20), {"encoder": "natur"}, "no network 'natur'. Did you mean nature?"),
        (Discrete(2), {"encoder": f"{MODULES}:Unflattened", "backend": "compiled"}, "net.encoder needs torch"),
        (Discrete(2), {"encoder": f"{MODULES}:Unflattened"}, r"returned a tensor of shape \[3, 1, 2\]"),
        (Discrete(2), {"module": f"{MODULES}:Unflattened"}, r"actor's outputs \[batch, 3\]"),
        (Discrete(2), {"encoder": {"id": f"{MODULES}:Features", "kwargs": {"depth": 2}}}, "does not fit.*depth"),
        (Discrete(2), {"encoder": "builtins:repr"}, "not a torch.nn.Module"),
    ],
)
def test_a_network_that_cannot_be_built_is_refused_with_the_key(observation, net, message):
    with pytest.raises(InputError, match=message):
        learner_for(observation, **net)


def test_a_recurrent_policy_refuses_a_state_of_another_shape():
    learner = learner_for(Discrete(2), recurrent="lstm")
    scramble(learner, 0)
    _, state = learner.policy.predict([0, 1])
    with pytest.raises(InputError, match=r"shape \(1, 512\)"):
        learner.policy.predict(0, state)
