"""`params.network`."""

from rollick.workflows.convert import kinds
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rl_games import layers
from rollick.workflows.convert.rl_games.layers import Initialiser

_BUILT_IN = ("actor_critic", "resnet_actor_critic", "soft_actor_critic", "dqn")
_RESNET_DEPTHS = [16, 32, 32]


def built_in(params: Part) -> Part | None:
    """The network's section, unless it is for a class of the user's own."""
    if not isinstance(values := params.peek("network"), dict) or values.get("name", "actor_critic") in _BUILT_IN:
        network = params.part("network")
        network.read("name", "net", kinds.text, None)
        return network
    why = f"{str(values['name'])[:60]} is a class that is registered with rl_games, so its layers are not in the file"
    params.refuse("network", why, unless="net.module net.encoder net.hidden")
    return None


def body(network: Part) -> Initialiser:
    """The convolutions and dense layers. Returns the dense layers' initialiser, which the heads have too."""
    if network.find("mlp"):
        mlp = network.part("mlp")
        network.no_effect("units activation initializer", "rl_games reads these under mlp")
    else:
        mlp = network  # as in the earliest files
    mlp.copy("units", "net.hidden", kinds.widths, [64, 64], required=True)
    mlp.copy("activation", "net.activation", layers.ACTIVATION, "relu", required=True)
    dense = chosen = layers.initialiser(mlp.part("initializer"), "net.init")
    layers.no_regulariser(mlp)
    mlp.only("d2rl", (False,), "D2RL connections")
    if mlp is not network:
        mlp.no_effect("normalization", "rl_games reads this one level up")
    mlp.details("norm_only_first_layer", "normalization", is_on=not kinds.is_null(network.peek("normalization")))
    network.left_out("normalization", (), "the layers are not normalised")
    network.only("value_activation", (), "activation on the value")
    network.no_effect("value_shape", "the critic has a head for each kind of return")

    source = mlp
    if (cnn := network.part("cnn")) and cnn.peek("type") == "conv1d":
        network.approximated(
            "cnn", "there are no 1-D convolutions, so the dense layers see the stacked frames directly"
        )
    elif cnn:
        source, chosen = cnn, _convolutions(network, cnn) or dense
        if chosen.kind != dense.kind or not dense.is_rollicks():
            mlp.approximated("initializer", f"all layers start as net.init={chosen.kind} has it")
    else:
        network.put({"net.encoder.id": "flatten"})
    if not chosen.is_rollicks():
        source.approximated("initializer", f"the gain is net.init={chosen.kind}'s own, and not {chosen.gain:.3g}")
    network.put({"net.init": chosen.kind})
    return dense


def _convolutions(network: Part, cnn: Part) -> Initialiser | None:
    settings = network.ledger.settings
    cnn.read("type", "net.encoder", kinds.words("conv2d", "conv2d_flatten"), None)
    cnn.no_effect("permute_input", "Rollick finds the channels' axis itself")
    layers.no_regulariser(cnn)
    network.put({"net.encoder.hidden": []})
    if network.peek("name") == "resnet_actor_critic":
        network.put({"net.encoder.id": "impala", "net.encoder.activation": "relu"})
        cnn.no_effect("activation initializer", "rl_games' ResNet has its own")
        if cnn.read("conv_depths", "net.encoder.id", kinds.widths, _RESNET_DEPTHS) != _RESNET_DEPTHS:
            cnn.approximated("conv_depths", f"the stages have {_RESNET_DEPTHS} filters")
        return Initialiser("kaiming", 2**0.5)
    network.put({"net.encoder.conv": layers.convolutions(cnn, settings.get("env.atari.size")) or None})
    cnn.copy("activation", "net.encoder.activation", layers.ACTIVATION, "relu", required=True)
    return layers.initialiser(cnn.part("initializer"), "net.init") if cnn.find("initializer") else None


def actor_critic(params: Part, config: Part) -> bool:
    """PPO's network. Returns whether its actions are continuous."""
    if (network := built_in(params)) is None:
        config.copy("seq_length seq_len", "algo.sequence_length", kinds.count, None)
        return str(params.part("algo").peek("name")) == "a2c_continuous"
    head, is_resnet = body(network), network.peek("name") == "resnet_actor_critic"
    separate = network.read("separate", "net.shared", kinds.flag, False) and not is_resnet
    network.put({"net.shared": not separate} | ({"net.shared_encoder": False} if separate else {}))
    _memory(network, config)
    for name in ("require_rewards", "require_last_actions"):
        network.left_out(name, (False,), "the network does not see the last action and reward")

    space = network.part("space")
    for name in ("discrete", "multi_discrete"):
        space.no_effect(name, "the actions' space comes from the env")
    if is_continuous := space.find("continuous") is not None:
        head = _gaussian(space.part("continuous"), head)
    actor_gain(network, head)
    return is_continuous


def actor_gain(network: Part, head: Initialiser) -> None:
    kind = network.ledger.settings["net.init"]
    if (gain := head.gain_under(kind)) > 1 and kind not in ("orthogonal", "kaiming"):
        text = f"the actor's head starts {gain:.3g} times smaller, since net.init={kind} takes no gain above 1"
        network.ledger.remark("approximated", text)
        gain = 1.0
    network.put({"net.actor_gain": gain})


def _gaussian(space: Part, head: Initialiser) -> Initialiser:
    space.only("mu_activation", (), "activation on the mean action")
    space.only("sigma_activation", (), "activation on the noise")
    space.only("learn_sigma", (True,), "noise that is not learned")
    space.left_out("min_sigma", (0,), "the noise has no floor")
    if not space.read("fixed_sigma", "net.log_std_init", kinds.flag, True):
        space.approximated("fixed_sigma", "the noise is learned, but does not depend on the observation")
    sigma = space.part("sigma_init")
    sigma.read("name", "net.log_std_init", kinds.words("const_initializer"), None)
    sigma.copy("val value", "net.log_std_init", kinds.number, 0.0)
    own = layers.initialiser(space.part("mu_init"), "net.actor_gain")
    return head if own.kind == "uniform" else own  # `default` leaves the weights that the layer has by then


def _memory(network: Part, config: Part) -> None:
    if not (memory := network.part("rnn lstm")):
        config.no_effect("seq_length seq_len zero_rnn_on_done", "the network has no memory")
        return
    memory.copy("name", "net.recurrent", kinds.words("lstm", "gru"), "lstm")
    memory.copy("units", "net.recurrent_size", kinds.count, 128, required=True)
    config.copy("seq_length seq_len", "algo.sequence_length", kinds.count, 4)
    config.only("zero_rnn_on_done", (True,), "memory that outlasts an episode")
    memory.left_out("layers", (1,), "there is one recurrent layer")
    memory.left_out("layer_norm", (False,), "the recurrent layer's outputs are not normalised")
    for name in ("concat_input", "concat_output", "concated"):
        memory.left_out(name, (False,), "no connection goes around or across the layers")
    if not memory.read("before_mlp", "net.encoder.hidden", kinds.flag, False):
        own = network.ledger.settings
        if own.setdefault("net.encoder.activation", own["net.activation"]) != own["net.activation"]:
            memory.approximated("before_mlp", "the dense layers before the memory have the CNN's activation")
        network.put({"net.encoder.hidden": own["net.hidden"], "net.hidden": []})
