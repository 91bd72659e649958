"""CNNs and encoders on the kernels are held to torch's."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from rollick.data.spaces import Spaces
from rollick.extend import Loss, build_network, make_updater, standard_spec
from rollick.kernels import pixels
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware
from support.learners import assert_close, gradients_of

CUBES = Loss(lambda outputs: {"loss": (outputs**3).mean()}, lambda outputs: 3 * outputs**2 / outputs.size)


def built(spaces, net, backend, threads=1):
    config = NetConfig(backend=backend, init="kaiming", **{"precision": "float32"} | net)
    spec = standard_spec(config, spaces, {"a": 3, "b": 1})
    network = build_network(spec, Hardware(threads), 0)
    random = np.random.default_rng(0)
    for _, array in sorted(network.parameters.items()):
        array += np.float32(random.normal(0, 0.05, array.shape))
    return network


def inputs_for(spaces, rows):
    random = np.random.default_rng(rows)
    inputs = spaces.blank_inputs(rows)
    inputs.observation[:] = random.normal(size=inputs.observation.shape)
    inputs.pixels[:] = random.integers(0, 256, inputs.pixels.shape)
    return inputs


def check_parity(spaces, net, sizes):
    network, reference = built(spaces, net, "compiled", threads=2), built(spaces, net, "torch")
    updaters = [make_updater(each, CUBES) for each in (network, reference)]
    for rows in sizes:
        inputs = inputs_for(spaces, rows)
        assert_close({"outputs": network.infer(inputs)}, {"outputs": reference.infer(inputs)}, 2e-5)
        for updater in updaters:
            updater.compute_gradients(inputs)
        assert_close(*map(gradients_of, updaters), 3e-4)


@pytest.mark.learning
def test_odd_convolutions_give_torchs_outputs_and_gradients(width):
    for seed in range(25):
        random = np.random.default_rng(seed)
        spans = {"channels": (1, 40), "kernel": (1, 5), "stride": (1, 4), "padding": (0, 4)}
        layers = [{key: int(random.integers(*span)) for key, span in spans.items()} for _ in range(2)]
        height, side = random.integers(13, 17, 2).tolist()
        channels, frames = random.integers(1, 4, 2).tolist()
        shape = (frames, height, side, channels) if seed % 2 else (frames, channels, height, side)
        space = Box(0, 255, shape, np.uint8) if seed % 3 else Box(-9, 9, shape)
        encoder = {"conv": layers, "hidden": [7], "channels": "last" if seed % 2 else "first"}
        encoder["activation"] = ["tanh", "elu", "gelu", "none", "softplus"][seed % 5]
        check_parity(Spaces(space, Discrete(2)), {"encoder": encoder, "hidden": [5]}, (37, 3))


@pytest.mark.learning
@pytest.mark.parametrize("encoder", ["impala", "nature", "auto"])
def test_the_standard_encoders_give_torchs_outputs_and_gradients(width, encoder):
    shape = (4, 37, 41) if encoder == "nature" else (11, 14, 3)
    spaces = Spaces(Dict(camera=Box(0, 255, shape, np.uint8), joints=Box(-9, 9, (5,)), goal=Discrete(3)), Discrete(2))
    encoders = {"camera": {"id": encoder, "hidden": [9]}, "joints": {"hidden": [6]}}
    check_parity(spaces, {"encoders": encoders, "hidden": [5], "layer_norm": True}, (1, 19))


def test_threads_do_not_change_a_bit():
    spaces = Spaces(Box(0, 255, (9, 9, 16), np.uint8), Discrete(2))
    net = {"encoder": {"conv": [{"channels": 20, "kernel": 4}], "channels": "last"}}
    found = []
    for threads in (1, 3):
        updater = make_updater(built(spaces, net, "compiled", threads), CUBES)
        updater.compute_gradients(inputs_for(spaces, 150))
        found.append(gradients_of(updater))
    np.testing.assert_equal(*found)


@pytest.mark.learning
def test_bf16_gives_float32s_outputs_and_gradients_to_within_its_rounding():
    spaces = Spaces(Box(0, 255, (11, 14, 3), np.uint8), Discrete(2))
    net = {"encoder": {"activation": "elu"}, "hidden": [70, 45]}
    rounded, exact = (built(spaces, net | {"precision": name}, "compiled") for name in ("bf16", "float32"))
    assert "bf16" in rounded.describe_backend()
    inputs = inputs_for(spaces, 70)
    assert 1e-5 < np.abs(rounded.infer(inputs) - exact.infer(inputs)).max() < 0.03
    updaters = [make_updater(each, CUBES) for each in (rounded, exact)]
    for updater in updaters:
        updater.compute_gradients(inputs)
    assert_close(*map(gradients_of, updaters), 0.04)


@pytest.mark.learning
@pytest.mark.parametrize("precision", ["float32", "bf16"])
def test_a_row_gives_the_same_bits_in_any_batch(precision):
    """So acting and learning agree on probabilities."""
    spaces = Spaces(Dict(camera=Box(0, 255, (11, 14, 3), np.uint8), joints=Box(-9, 9, (5,))), Discrete(2))
    network = built(spaces, {"encoder": "impala", "layer_norm": True, "precision": precision}, "compiled")
    inputs = inputs_for(spaces, 130)
    together = network.infer(inputs)
    for rows in (1, 4, 9, 40):
        np.testing.assert_array_equal(network.infer(inputs.take(slice(rows))), together[:rows])


def test_planes_are_interleaved():
    rows = np.random.default_rng(0).integers(0, 256, (3, 4 * 35), np.uint8)
    np.testing.assert_array_equal(pixels.interleaved(rows), rows.reshape(3, 4, 35).transpose(0, 2, 1).reshape(3, -1))
