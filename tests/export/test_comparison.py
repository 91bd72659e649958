"""The check before a file is written catches a wrong graph, and lets rounding through."""

from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from onnx import numpy_helper

import rollick
from rollick.workflows.export import actor
from support.exported import scrambled

VECTOR, CHOICE, TORQUES, WHOLE = Box(-50, 50, (5,)), Discrete(4), Box(1, 3, (2,)), Box(-9, 9, (2,), np.int64)
LSTM = {"recurrent": "lstm", "recurrent_size": 4}


def spoil(monkeypatch, change):
    def build(*arguments):
        built = original(*arguments)
        change(built.model.graph)
        return built

    original = actor.build
    monkeypatch.setattr(actor, "build", build)


def node_of(graph, operator, place):
    return [node for node in graph.node if node.op_type == operator][place]


def skipping(operator, place=0, kept=0):
    def change(graph):
        node = node_of(graph, operator, place)
        node.op_type, node.input[:] = "Identity", [node.input[kept]]

    return change


def swapping(operator, other, place=0):
    return lambda graph: setattr(node_of(graph, operator, place), "op_type", other)


def changing(name, function):
    def change(graph):
        [tensor] = [tensor for tensor in graph.initializer if tensor.name.endswith(name)]
        tensor.CopyFrom(numpy_helper.from_array(function(numpy_helper.to_array(tensor)), tensor.name))

    return change


FAULTS = {
    "no mean": (CHOICE, {}, skipping("Sub"), "outputs"),
    "no clipping of outliers": (CHOICE, {}, skipping("Clip"), "outputs"),
    "weights 1% off, with the same choices": (CHOICE, {}, changing("head.weight", lambda own: own * 1.01), "outputs"),
    "no mask": (CHOICE, {"masked": True}, skipping("Where", kept=1), "in action for"),
    "worst choice": (CHOICE, {}, swapping("ArgMax", "ArgMin"), "in action for"),
    "no scaling": (TORQUES, {}, skipping("Add"), "in action for"),
    "rounding down": (WHOLE, {}, swapping("Round", "Floor"), "in action for"),
    "no reset": (CHOICE, LSTM, skipping("Where", kept=2), "next_state"),
    "no memory": (CHOICE, LSTM, changing("weight_hh_l0", np.zeros_like), "next_state"),
    "NaN": (TORQUES, {}, changing("head.bias", lambda own: own * np.nan), "outputs"),
    "no such operator": (CHOICE, {}, swapping("Tanh", "Tan h"), "cannot load"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_graph_is_caught_and_leaves_no_file(name, monkeypatch):
    action, options, change, words = FAULTS[name]
    spoil(monkeypatch, change)
    with pytest.raises(rollick.RunError, match=words):
        rollick.export(scrambled(VECTOR, action, **options), "policy.onnx")
    assert not list(Path().iterdir())


def tied():
    policy = scrambled(VECTOR, Discrete(2))
    policy.parameters["actor.head.weight"][:] = 0
    policy.parameters["actor.head.bias"][:] = 1
    return policy


def test_an_exact_tie_goes_to_the_same_choice():
    assert rollick.export(tied(), "policy.onnx").near_ties == 0


def test_a_tie_that_rounding_breaks_is_let_through_and_counted(monkeypatch):
    spoil(monkeypatch, changing("head.bias", lambda own: own + np.float32([0, 2e-7])))
    result = rollick.export(tied(), "policy.onnx")
    assert result.near_ties == result.checked_observations == 256


def test_a_small_lead_that_rounding_does_not_explain_is_no_tie(monkeypatch):
    policy = tied()
    policy.parameters["actor.head.bias"][0] = 1.00002
    spoil(monkeypatch, swapping("ArgMax", "ArgMin"))
    with pytest.raises(rollick.RunError, match="256 of 256"):
        rollick.export(policy, "policy.onnx")


def test_large_raw_observations_are_no_false_alarm():
    policy = scrambled(Box(1e4, 1.2e4, (60,)), TORQUES, normalised=False, hidden=[64])
    weight = policy.parameters["actor.0.weight"]
    weight[:] = (weight - weight.mean(axis=1, keepdims=True)) / 10  # sums cancel
    assert rollick.export(policy, "policy.onnx").largest_action_error < 0.01


def test_noise_in_the_live_policy_does_not_pass_for_rounding(monkeypatch):
    policy, random = scrambled(VECTOR, CHOICE), np.random.default_rng(0)
    act = policy.network.step
    monkeypatch.setattr(policy.network, "step", lambda *given: (act(*given)[0] + random.normal(0, 1e-3), None))
    with pytest.raises(rollick.InputError, match="other outputs each time"):
        rollick.export(policy, "policy.onnx")


def test_a_diverged_policy_is_refused():
    policy = scrambled(VECTOR, CHOICE)
    policy.parameters["actor.head.bias"][:] = np.nan
    with pytest.raises(rollick.InputError, match="NaN"):
        rollick.export(policy, "policy.onnx")
