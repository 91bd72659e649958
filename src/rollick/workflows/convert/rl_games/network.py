"""`params.network`: its layers, their initialisers, and the heads."""

import math
from typing import Any, NamedTuple

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.draft import Reader

_BUILT_IN = ("actor_critic", "resnet_actor_critic", "soft_actor_critic", "dqn")
_RESNET_DEPTHS = [16, 32, 32]
ACTIVATION = parse.one_of(shared.ACTIVATIONS)
_INITIALISERS = {
    "default": "uniform",
    "orthogonal_initializer": "orthogonal",
    "orthogonal": "orthogonal",
    "glorot_uniform_initializer": "xavier",
    "glorot_normal_initializer": "xavier",
    "variance_scaling_initializer": "kaiming",
    "kaiming_normal": "kaiming",
    "normc_initializer": "normc",
}
_SQRT_2 = math.sqrt(2)
_UNIT_SPREADS = {"uniform": 1 / math.sqrt(3), "xavier": _SQRT_2}
"""For an output layer at a gain of 1: its weights' std times sqrt(fan-in). It is 1 for the other initialisers."""


class Initialiser(NamedTuple):
    kind: str
    gain: float

    def has_rollicks_gain(self) -> bool:
        return math.isclose(self.gain, _SQRT_2 if self.kind in ("orthogonal", "kaiming") else 1, rel_tol=0.02)

    def gain_under(self, kind: str) -> float:
        """The gain at which an output layer of that kind gets the same std as under this initialiser."""
        return round(self.gain * _UNIT_SPREADS.get(self.kind, 1) / _UNIT_SPREADS.get(kind, 1), 6)


def built_in(params: Reader) -> Reader | None:
    """The network's section, unless it is for a class of the user's own."""
    if not isinstance(values := params.peek("network"), dict) or values.get("name", "actor_critic") in _BUILT_IN:
        network = params.section("network")
        network.read("name", "net", parse.text, None)
        return network
    why = f"{str(values['name'])[:60]} is a class that is registered with rl_games, so its layers are not in the file"
    params.refuse("network", why, unless="net.module net.encoder net.hidden")
    return None


def body(network: Reader) -> Initialiser:
    """The convolutions and dense layers. Returns the dense layers' initialiser, which the heads have too."""
    mlp = network.section("mlp") if network.find("mlp") else network  # The earliest files have no such section.
    if mlp is not network:
        mlp.no_effect("normalization", "rl_games reads this one level up")
        network.no_effect("units activation initializer", "rl_games reads these under mlp")
    mlp.copy("units", "net.hidden", parse.widths, [64, 64], required=True)
    mlp.copy("activation", "net.activation", ACTIVATION, "relu", required=True)
    dense = chosen = _initialiser(mlp.section("initializer"), "net.init")
    no_regulariser(mlp)
    mlp.unsupported("d2rl", (False,), "D2RL connections")
    mlp.details("norm_only_first_layer", "normalization", is_on=not parse.is_null(network.peek("normalization")))
    if network.peek("normalization") == "layer_norm":
        network.put({"net.layer_norm": True})
        network.approximated("normalization", "only the layers of net.hidden are normalised, before their activation")
    else:
        network.left_out("normalization", (), "the layers are not normalised")
    network.unsupported("value_activation", (), "activation on the value")
    network.no_effect("value_shape", "the critic has a head for each kind of return")

    source = mlp
    if (cnn := network.section("cnn")) and cnn.peek("type") == "conv1d":
        network.approximated("cnn", "there are no 1-D convolutions, so the dense layers see the stacked frames")
    elif cnn:
        source = cnn
        chosen = _convolutions(network, cnn) or dense
        if chosen.kind != dense.kind or not dense.has_rollicks_gain():
            mlp.approximated("initializer", f"all layers are initialised by net.init={chosen.kind}")
    else:
        network.put({"net.encoder.id": "flatten"})
    if not chosen.has_rollicks_gain():
        source.approximated("initializer", f"the gain is net.init={chosen.kind}'s own, and not {chosen.gain:.3g}")
    network.put({"net.init": chosen.kind})
    return dense


def _convolutions(network: Reader, cnn: Reader) -> Initialiser | None:
    cnn.read("type", "net.encoder", parse.words("conv2d", "conv2d_flatten"), None)
    cnn.no_effect("permute_input", "Rollick finds the channel axis itself")
    no_regulariser(cnn)
    network.put({"net.encoder.hidden": []})
    if network.peek("name") == "resnet_actor_critic":
        network.put({"net.encoder.id": "impala", "net.encoder.activation": "relu"})
        cnn.no_effect("activation initializer", "rl_games' ResNet has its own")
        if cnn.read("conv_depths", "net.encoder.id", parse.widths, _RESNET_DEPTHS) != _RESNET_DEPTHS:
            cnn.approximated("conv_depths", f"the stages have {_RESNET_DEPTHS} filters")
        return Initialiser("kaiming", 2**0.5)
    network.put({"net.encoder.conv": convolutions(cnn, cnn.settings.get("env.atari.size")) or None})
    cnn.copy("activation", "net.encoder.activation", ACTIVATION, "relu", required=True)
    return _initialiser(cnn.section("initializer"), "net.init") if cnn.find("initializer") else None


def actor_critic(params: Reader, config: Reader) -> bool:
    """PPO's network. Returns whether its actions are continuous."""
    if (network := built_in(params)) is None:
        config.copy("seq_length seq_len", "algo.sequence_length", parse.count, None)
        return str(params.section("algo").peek("name")) == "a2c_continuous"
    head = body(network)
    is_resnet = network.peek("name") == "resnet_actor_critic"
    separate = network.read("separate", "net.shared", parse.flag, False) and not is_resnet
    network.put({"net.shared": not separate} | ({"net.shared_encoder": False} if separate else {}))
    _recurrent(network, config)
    network.left_out("require_rewards require_last_actions", (False,), shared.NO_LAST_ACTION)

    space = network.section("space")
    space.no_effect("discrete multi_discrete", "the action space comes from the env")
    is_continuous = space.find("continuous") is not None
    if is_continuous:
        head = _gaussian(space.section("continuous"), head)
    actor_gain(network, head)
    return is_continuous


def actor_gain(network: Reader, head: Initialiser) -> None:
    kind = network.settings["net.init"]
    if (gain := head.gain_under(kind)) > 1 and kind not in ("orthogonal", "kaiming"):
        text = f"the actor's head starts {gain:.3g} times smaller, since net.init={kind} takes no gain above 1"
        network.draft.remark("approximated", text)
        gain = 1.0
    network.put({"net.actor_gain": gain})


def _gaussian(space: Reader, head: Initialiser) -> Initialiser:
    space.unsupported("mu_activation", (), "activation on the mean action")
    space.unsupported("sigma_activation", (), "activation on the noise")
    space.unsupported("learn_sigma", (True,), "noise that is not learned")
    space.left_out("min_sigma", (0,), "the std has no lower limit")
    if not space.read("fixed_sigma", "net.log_std_init", parse.flag, True):
        space.approximated("fixed_sigma", "the noise is learned, but does not depend on the observation")
    sigma = space.section("sigma_init")
    sigma.read("name", "net.log_std_init", parse.words("const_initializer"), None)
    sigma.copy("val value", "net.log_std_init", parse.number, 0.0)
    mean = _initialiser(space.section("mu_init"), "net.actor_gain")
    return head if mean.kind == "uniform" else mean  # `default` keeps the weights that the layer already has.


def _recurrent(network: Reader, config: Reader) -> None:
    if not (rnn := network.section("rnn lstm")):
        config.no_effect("seq_length seq_len zero_rnn_on_done", "the network is not recurrent")
        return
    rnn.copy("name", "net.recurrent", parse.words("lstm", "gru"), "lstm")
    rnn.copy("units", "net.recurrent_size", parse.count, 128, required=True)
    config.copy("seq_length seq_len", "algo.sequence_length", parse.count, 4)
    config.unsupported("zero_rnn_on_done", (True,), "recurrent state that outlasts an episode")
    rnn.left_out("layers", (1,), "there is one recurrent layer")
    rnn.left_out("layer_norm", (False,), "the recurrent layer's outputs are not normalised")
    rnn.left_out("concat_input concat_output concated", (False,), "there are no skip connections")
    if not rnn.read("before_mlp", "net.encoder.hidden", parse.flag, False):
        settings = network.settings
        if settings.setdefault("net.encoder.activation", settings["net.activation"]) != settings["net.activation"]:
            rnn.approximated("before_mlp", "the dense layers before the RNN have the CNN's activation")
        network.put({"net.encoder.hidden": settings["net.hidden"], "net.hidden": []})


def _initialiser(reader: Reader, to: str) -> Initialiser:
    kind = reader.read("name", to, parse.one_of(_INITIALISERS), "uniform")
    if kind == "uniform":
        reader.no_effect("scale gain std", "the default initialiser takes no arguments")
        return Initialiser(kind, 1.0)
    if kind == "kaiming":
        return Initialiser(kind, math.sqrt(reader.read("scale", to, parse.nonnegative, 2.0)))
    return Initialiser(kind, reader.read("std" if kind == "normc" else "gain", to, parse.nonnegative, 1.0))


def no_regulariser(reader: Reader) -> None:
    regulariser = reader.section("regularizer")
    regulariser.unsupported("name", (), "penalty on weights")
    regulariser.no_effect("scale", "it belongs to the regulariser")


def convolutions(holder: Reader, side: int | None) -> list[dict[str, Any]]:
    """Converts `convs`. `side` is the image's width, if it is known."""
    layers = []
    for layer in holder.sections("convs"):
        channels, kernel, stride = (
            layer.read(name, "net.encoder.conv", parse.count, fallback, required=True)
            for name, fallback in (("filters", 32), ("kernel_size", 3), ("strides", 1))
        )
        padding = layer.read("padding", "net.encoder.conv", _padding, 0)
        if padding is None:
            padding, is_exact = shared.same_padding(kernel, stride, side)
            if not is_exact:
                layer.approximated("padding", f"both sides are padded by {padding}")
        side = side and max((side + 2 * padding - kernel) // stride + 1, 1)
        layers.append({"channels": channels, "kernel": kernel, "stride": stride, "padding": padding})
    return layers


def _padding(value: Any) -> int | None:
    """None stands for "same"."""
    word = str(value).lower()
    return {"valid": 0}.get(word) if word in ("valid", "same") else parse.whole(value)
