"""Every kind of policy, space and layer acts in ONNX Runtime as in `predict`, under the documented names."""

from pathlib import Path
from typing import get_args

import numpy as np
import onnx
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import rollick
from rollick.networks.config import ActivationName
from rollick.policies.q_policy import Head
from support.command import TESTS
from support.exported import SAC, TD3, Player, assert_exports, scrambled

VECTOR, CHOICE, TORQUES = Box(-2, 2, (5,)), Discrete(4), Box(np.float32([-1, 0]), np.float32([3, 0.5]))
NESTED = Dict(
    arm=Dict(angles=Box(-3, 3, (2, 2), np.float64), grip=MultiBinary(3)),
    count=Box(0, 9, (), np.int8),
    gear=Discrete(3, start=-1),
    nothing=Box(0, 1, (0,)),
    pair=Tuple([MultiDiscrete([[2, 5], [3, 2]], start=[[1, 0], [-4, 7]]), VECTOR]),
)
MIXED = Dict(
    dial=Box(-0.1, 0.3, (2,), np.float64),
    free=Box(np.float32([-np.inf, 0.2]), np.float32([np.inf, np.inf])),
    gear=MultiDiscrete([3, 2, 4], np.int32, start=[5, -1, 0]),
    half=Box(-1, 1, (), np.float16),
    rest=Tuple([MultiBinary([2, 2]), Discrete(3, start=2), Box(-3, 6, (2, 1), np.int16), Box(0, 1, (2,), bool)]),
    wide=Box(0, np.iinfo(np.int64).max, (1,), np.int64),
)


def image(*shape):
    return Box(0, 255, shape, np.uint8)


POLICIES = {
    "shared relu trunk": (VECTOR, CHOICE, None, {"shared": True, "activation": "relu", "hidden": [8, 6]}),
    "linear, not normalised": (VECTOR, TORQUES, None, {"hidden": [], "normalised": False}),
    "one Discrete observation": (Discrete(6, start=3), Discrete(3, start=-1), None, {"activation": "elu"}),
    **{name: (VECTOR, TORQUES, None, {"activation": name}) for name in get_args(ActivationName)},
    "layer norm": (VECTOR, CHOICE, None, {"layer_norm": True, "hidden": [8, 6], "critic_hidden": [3]}),
    "residual blocks": (VECTOR, CHOICE, Head(1, False), {"residual_blocks": 2, "activation": "relu"}),
    "td3 with both": (VECTOR, TORQUES, TD3, {"residual_blocks": 1, "layer_norm": True, "activation": "gelu"}),
    "dueling quantiles": (NESTED, MultiDiscrete([3, 5]), Head(4, True), {"masked": True}),
    "dueling in one tower": (VECTOR, CHOICE, Head(3, True), {"shared": True, "activation": "none"}),
    "dqn on frames": (image(4, 36, 40), CHOICE, Head(1, False), {"encoder": {"hidden": [8]}}),
    "sac": (Dict(a=VECTOR, b=CHOICE, c=image(16, 16)), TORQUES, SAC, {"critic_only": ["b"]}),
    "channels last": (image(18, 16, 3), TORQUES, None, {"shared_encoder": False}),
    "channels first": (image(3, 18, 16), TORQUES, None, {"encoder": {"activation": "tanh", "hidden": []}}),
    "stack of colour frames": (image(2, 17, 16, 3), TORQUES, None, {"encoder": {"id": "impala", "hidden": [8]}}),
    "board": (Box(0, 1, (6, 7, 2), np.int8), TORQUES, None, {"encoder": {"conv": [{"channels": 5, "padding": 1}]}}),
    "flat image": (Tuple([image(16, 16), VECTOR]), TORQUES, None, {"encoder": "flatten"}),
    "gru": (NESTED, TORQUES, None, {"recurrent": "gru", "recurrent_size": 5, "encoders": {"pair": {"hidden": [4]}}}),
    "shared lstm": (VECTOR, MIXED, None, {"recurrent": "lstm", "recurrent_size": 5, "shared": True, "masked": True}),
}


@pytest.mark.learning
@pytest.mark.parametrize("name", POLICIES)
def test_it_acts_as_predict_does(name):
    *arguments, options = POLICIES[name]
    assert_exports(scrambled(*arguments, **options))
    onnx.checker.check_model("policy.onnx", full_check=True)


def test_nested_spaces_have_the_documented_names_and_types():
    player = assert_exports(scrambled(NESTED, MIXED, masked=True))
    assert player.inputs == {
        "observation.arm.angles": ("float", 2, 2),
        "observation.arm.grip": ("float", 3),
        "observation.count": ("float",),
        "observation.gear": ("int64",),
        "observation.pair.0": ("int64", 2, 2),
        "observation.pair.1": ("float", 5),
        "action_mask": ("bool", 20),
    }
    assert player.outputs == {
        "action.dial": ("double", 2),
        "action.free": ("float", 2),
        "action.gear": ("int32", 3),
        "action.half": ("float16",),
        "action.rest.0": ("int8", 2, 2),
        "action.rest.1": ("int64",),
        "action.rest.2": ("int16", 2, 1),
        "action.rest.3": ("bool", 2),
        "action.wide": ("int64", 1),
    }


def test_nothing_of_the_critic_is_in_the_file():
    options = {"critic_only": ["a"], "central_critic": True, "recurrent": "lstm", "recurrent_size": 3}
    player = assert_exports(scrambled(Dict(a=CHOICE, b=VECTOR), CHOICE, env_state=7, **options))
    assert player.inputs == {"observation.b": ("float", 5), "state": ("float", 6), "episode_start": ("bool",)}
    assert player.outputs == {"action": ("int64",), "next_state": ("float", 6)}
    stored = Path("policy.onnx").read_bytes()
    assert b"actor.head" in stored and b"critic." not in stored


def test_a_value_that_hardly_varies_is_standardised_as_exactly_as_in_training():
    policy = scrambled(Box(0, 2000, (1,)), TORQUES)
    policy.observation_normaliser.mean[:], policy.observation_normaliser.variance[:] = 1000.00003, 1e-8
    rollick.export(policy, "policy.onnx")
    given = np.float32([[1000], [1000.0001], [0]])
    np.testing.assert_allclose(Player("policy.onnx")(given)["action"], policy.predict(given)[0], atol=1e-5)


def test_actions_at_a_bound_that_float32_lacks_stay_in_their_space():
    policy = scrambled(VECTOR, Box(-0.1, 0.1, (2,), np.float64))
    policy.parameters["actor.head.bias"][:] = 50, -50
    assert assert_exports(policy)(np.zeros((1, 5)))["action"].tolist() == [[0.1, -0.1]]


def test_a_policy_that_trains_in_bf16_is_exported_as_load_gives_it():
    policy = scrambled(VECTOR, TORQUES, precision="bf16")
    rollick.export(policy, "policy.onnx")
    given, loaded = np.ones((1, 5)), type(policy).from_description(policy.describe(), policy.weights())
    np.testing.assert_allclose(Player("policy.onnx")(given)["action"], loaded.predict(given)[0], atol=1e-5)


def test_keys_that_would_share_a_name_are_refused():
    with pytest.raises(rollick.InputError, match=r"would both be named observation\.a\.b"):
        rollick.export(scrambled(Dict({"a": Dict(b=VECTOR), "a.b": VECTOR}), CHOICE), "policy.onnx")


@pytest.mark.learning
@pytest.mark.xdist_group("torch's exporter")
class TestOwnModules:
    def test_an_encoder_joins_the_other_layers_and_brings_no_path_along(self):
        space = Dict(a=VECTOR, b=VECTOR, set=Dict(things=Box(-1, 1, (3, 4)), kind=Box(0, 4, (1,), np.int64)))
        net = {"encoders": {"set": f"{TESTS}/support/export_modules.py:Pooled"}, "critic_only": ["a"]}
        assert_exports(scrambled(space, TORQUES, recurrent="gru", recurrent_size=4, **net))
        stored = Path("policy.onnx").read_bytes()
        assert b".py" not in stored and bytes(TESTS) not in stored and b"Scan" not in stored
        onnx.checker.check_model("policy.onnx", full_check=True)

    def test_a_whole_network_that_takes_len_of_its_batch_serves_any_batch(self):
        policy = scrambled(Dict(a=VECTOR, b=CHOICE), CHOICE, Head(2, True), module="support.network_modules:Whole")
        assert_exports(policy)
        assert b".py" not in Path("policy.onnx").read_bytes()
        onnx.checker.check_model("policy.onnx", full_check=True)

    def test_one_that_branches_on_values_is_refused_by_name(self, capfd):
        with pytest.raises(rollick.InputError, match=r"net\.encoder \(support.export_modules:Branching\).*torch.where"):
            rollick.export(scrambled(VECTOR, CHOICE, encoder="support.export_modules:Branching"), "policy.onnx")
        assert not list(Path().iterdir()) and capfd.readouterr() == ("", "")
