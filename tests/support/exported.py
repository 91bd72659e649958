"""Policies with random weights, and an exported file as a program without Rollick uses it."""

import json
import os

import numpy as np
from gymnasium.vector.utils import batch_space

import rollick
from rollick.data.spaces import Spaces
from rollick.networks.build import build_networks
from rollick.networks.config import NetConfig
from rollick.networks.network import Hardware
from rollick.networks.standard import actor_critic_spec
from rollick.policies.actor_critic import ActorCritic
from rollick.policies.deterministic import Deterministic
from rollick.policies.q_policy import QPolicy, q_spec
from rollick.policies.squashed import SquashedGaussian

SAC, TD3 = "sac", "td3"


def built(specs):
    return build_networks(specs, Hardware(threads=None), seed=None)


def scrambled(observation, action, head=None, *, env_state=0, masked=False, normalised=True, **net):
    """An actor-critic; with a `Head`, DQN's policy; with SAC or TD3, that one's. Every weight and statistic matters."""
    spaces = Spaces(observation, action, env_state)
    net = NetConfig.model_validate({"hidden": [8], "precision": "float32", **net})
    if head is None:
        policy = ActorCritic(built([actor_critic_spec(net, spaces)]))
    elif head == SAC:
        policy = SquashedGaussian(built(SquashedGaussian.specs(net, spaces)))
    elif head == TD3:
        policy = Deterministic(built(Deterministic.specs(net, spaces, twin_critics=True)))
    else:
        policy = QPolicy(built([q_spec(net, spaces, head)]), head)
    random, weights = np.random.default_rng(0), policy.weights()
    for name, array in weights.items():
        if name.endswith(("variance", "running_var")):
            array[...] = random.uniform(0.2, 2, array.shape)
        elif array.dtype.kind == "f":
            array[...] = random.normal(0, 1.2 / np.sqrt(array[0].size or 1) if array.ndim > 1 else 0.2, array.shape)
    weights["observation_normaliser.count"][0], weights["masked"][0] = normalised, masked
    policy.load_weights(weights)
    return policy


def at(nested, keys):
    return at(nested[keys[0]], keys[1:]) if keys else nested


class Player:
    """It knows only what the file says of itself."""

    def __init__(self, file):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(str(file), options)
        stored = self.session.get_modelmeta().custom_metadata_map
        self.metadata = {key.removeprefix("rollick."): json.loads(text) for key, text in stored.items()}
        self.inputs = {port.name: (port.type[7:-1], *port.shape[1:]) for port in self.session.get_inputs()}
        self.outputs = {port.name: (port.type[7:-1], *port.shape[1:]) for port in self.session.get_outputs()}

    def __call__(self, observations, **others):
        feed = {
            port["name"]: np.asarray(at(observations, port["keys"]) if "keys" in port else others[port["name"]]).astype(
                port["dtype"]
            )
            for port in self.metadata["inputs"]
        }
        return dict(zip(self.outputs, self.session.run(None, feed), strict=True))


def assert_exports(policy, file="policy.onnx", rows=23):
    """Compares with `predict` on samples of the space, apart from export's own check. Returns the `Player`."""
    rollick.export(policy, file)
    player, random = Player(file), np.random.default_rng(1)
    space, actions = batch_space(policy.spaces.observation, rows), policy.spaces.actions
    space.seed(1)
    live_state, state = None, np.full((rows, *player.inputs.get("state", (0, 0))[1:]), np.nan)
    for step in range(3):
        observations, first = space.sample(), random.random(rows) < (0.3 if step else 1)
        masks = None
        if "action_mask" in player.inputs:
            masks = random.random((rows, actions.choices)) < 0.5
            masks[:, actions.edges[1:] - 1] = True
        expected, live_state = policy.predict(observations, live_state, first, action_masks=masks)
        outputs = player(observations, action_mask=masks, state=state, episode_start=first)
        state = outputs.get("next_state")
        for port in (port for port in player.metadata["outputs"] if "keys" in port):
            own, found = at(expected, port["keys"]), outputs[port["name"]]
            assert (found.dtype, found.shape) == (own.dtype, own.shape)
            tolerance = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-4}.get(own.dtype.name, 0)
            np.testing.assert_allclose(found.astype(float), own.astype(float), atol=tolerance, rtol=0)
    return player
