"""Networks that are described by hand, as through `rollick.extend`."""

from typing import get_args

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict

from rollick import InputError
from rollick.data.spaces import Spaces
from rollick.extend import (
    Activation,
    Block,
    LayerNorm,
    Linear,
    Loss,
    NetworkSpec,
    Residual,
    build_network,
    make_updater,
)
from rollick.networks.config import ActivationName, NetConfig
from rollick.networks.network import Hardware
from support.learners import assert_close, gradients_of

SPACES = Spaces(Dict(a=Box(-9, 9, (3,)), b=Box(-9, 9, (2,))), Box(-1, 1, (2,)))
RELU, TANH = Activation("relu"), Activation("tanh")
BOTH = ["observation", "action"]
PRE_NORM = Residual([LayerNorm("inner"), Linear("up", 24), RELU, Linear("down", 6)])
TRUNK = Block("trunk", BOTH, [Linear("first", 6), TANH])


def single(*layers, inputs=BOTH):
    return [Block("out", inputs, layers)]


# Those blocks whose names start with "out" are the outputs.
NETWORKS = {
    "pre-norm": single(Linear("first", 6), PRE_NORM, LayerNorm("last"), Linear("head", 2)),
    "norm first and last": single(LayerNorm("first"), Linear("middle", 5), LayerNorm("last")),
    "skip from the inputs": single(Residual([Linear("a", 7), TANH, Linear("b", 7)]), RELU, Linear("c", 1)),
    "nested": single(Linear("first", 6), Residual([PRE_NORM, Residual([]), Linear("more", 6)])),
    "action first": single(Linear("head", 3), inputs=["action", "observation"]),
    "joined heads": [TRUNK, *(Block(f"out{n}", ["trunk"], [Linear(f"head{n}", n)]) for n in (1, 2, 3))],
    "bounded output": single(Linear("head", 2), TANH),
    "norm after activation": single(Linear("a", 5), TANH, LayerNorm("b")),
    "activations in a row": single(TANH, Linear("a", 4), RELU, TANH, Activation("swish"), Linear("head", 2)),
    "deep heads": [
        TRUNK,
        *(Block(f"out{n}", ["trunk"], [Linear(f"a{n}", 4), TANH, Linear(f"b{n}", 1)]) for n in (1, 2)),
    ],
    "late action": [TRUNK, Block("out", ["trunk", "action", "trunk"], [Linear("head", 1)])],
    "no layers at the end": [TRUNK, Block("out", ["action", "trunk"])],
    "an input as an output": [Block("out1", ["action"]), Block("out2", ["out1"], [Linear("b", 2)])],
    "an output on an output": [Block("out1", BOTH, [Linear("a", 3), TANH]), Block("out2", ["out1"], [Linear("b", 2)])],
    "a branch without the action": [Block("out1", ["observation"], [Linear("a", 3)]), TRUNK._replace(name="out2")],
    **{name: single(Linear("a", 9), Activation(name), Linear("head", 2)) for name in get_args(ActivationName)},
}


def built(blocks, backend="auto", threads=1):
    outputs = [block.name for block in blocks if block.name.startswith("out")]
    network = build_network(NetworkSpec(SPACES, blocks, outputs, NetConfig(backend=backend)), Hardware(threads), 0)
    random = np.random.default_rng(0)
    for _, array in sorted(network.parameters.items()):
        array += np.float32(random.normal(0, 0.2, array.shape))
    return network


def batch(rows):
    random = np.random.default_rng(rows)
    inputs = SPACES.blank_inputs(rows)._replace(observation=np.float32(random.normal(size=(rows, 5))))
    return inputs, np.float32(random.uniform(-1, 1, (rows, 2)))


CUBES = Loss(lambda outputs: {"loss": (outputs**3).mean()}, lambda outputs: 3 * outputs**2 / outputs.size)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.learning
def test_auto_takes_the_kernels_and_they_give_torchs_outputs_and_gradients(name):
    network, reference = built(NETWORKS[name], threads=2), built(NETWORKS[name], "torch")
    assert network.backend == "compiled"
    for output in (None, *network.spec.outputs):
        updaters = [make_updater(each, CUBES, output=output) for each in (network, reference)]
        for rows in (2, 150, 33):  # a batch may be larger or smaller than the last
            inputs, action = batch(rows)
            expected = reference.infer(inputs, action, output)
            np.testing.assert_allclose(network.infer(inputs, action, output), expected, atol=2e-5)
            for updater in updaters if (name, output) != ("an input as an output", "out1") else ():  # it has no weights
                updater.compute_gradients(inputs, action)
            assert_close(*map(gradients_of, updaters), 2e-4)

            values, to_action = network.vjp(inputs, action, output)
            leaf = reference.device.put(action).requires_grad_()
            (reference(inputs, leaf, output).square().sum() + 0 * leaf.sum()).backward(inputs=[leaf])
            assert_close({"action": to_action(2 * values)}, {"action": leaf.grad.numpy()}, 2e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: built(single(Linear("a", 2), inputs=["state"])), r"takes \['state'\]"),
        (lambda: built(single(Linear("a", 2), inputs="observation")), "must be a list"),
        (lambda: built([TRUNK]), "outputs must be a list of its blocks' names"),
        (lambda: built([TRUNK, TRUNK]), "two blocks or inputs called 'trunk'"),
        (lambda: built(single(Linear("a", 2), Linear("a", 2))), "both store a.weight"),
        (lambda: built(single(Residual([Linear("a", 2)]))), r"keep the shape \(7,\)"),
        (lambda: built(single(Linear("a", 0))), "at least one output"),
        (lambda: Activation("rellu"), "no activation 'rellu'.*relu"),
    ],
)
def test_a_faulty_description_is_refused_with_its_cause(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_the_kernels_refuse_what_would_read_out_of_bounds():
    network = built(single(Linear("head", 3)))
    inputs, action = batch(4)
    with pytest.raises(ValueError, match=r"None, not \(4, 2\)"):
        network(inputs)
    with pytest.raises(InputError, match=r"has the shape \(4,\), but the outputs have \(4, 3\)"):
        make_updater(network, CUBES._replace(derivative=lambda outputs: outputs[:, 0])).step(inputs, action, lr=0.1)
    values, to_action = network.vjp(inputs, action)
    to_action(values)
    with pytest.raises(ValueError, match="forward pass of its own"):
        to_action(values)
