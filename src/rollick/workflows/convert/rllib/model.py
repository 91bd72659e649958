"""RLlib's `model` section."""

from typing import Any

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.draft import Reader
from rollick.workflows.convert.rllib.versions import Version

ACTIVATION = parse.one_of(shared.ACTIVATIONS | {"silu": "swish", "linear": "none"})
_LSTM_INPUTS = "lstm_use_prev_action lstm_use_prev_reward lstm_use_prev_action_reward"
_LSTM_KEYS = f"lstm_cell_size max_seq_len {_LSTM_INPUTS}"
_FILTERS = {84: [(16, 8, 4), (32, 4, 2), (256, 11, 1)], 42: [(16, 4, 2), (32, 4, 2), (256, 11, 1)]}


def _filters(value: Any) -> list[tuple[int, int, int]]:
    def side(size: Any) -> int:
        if isinstance(size, list) and (len(size) != 2 or size[0] != size[1]):
            raise ValueError("converts only with square kernels and strides")
        return parse.count(size[0] if isinstance(size, list) else size)

    if not (isinstance(value, list) and all(isinstance(layer, list) and len(layer) == 3 for layer in value)):
        raise ValueError("should be a list of [filters, kernel, stride]")
    return [(parse.count(channels), side(kernel), side(stride)) for channels, kernel, stride in value]


def section(config: Reader) -> Reader:
    """The `model` section, which the new API stack calls `model_config`."""
    name = next((name for name in ("model_config", "_model_config") if config.peek(name)), "model")
    if name != "model":
        config.no_effect("model", f"{name} takes its place")
    config.no_effect(" ".join({"model_config", "_model_config"} - {name}), "it is empty")
    return config.section(name)


def trunk(model: Reader, version: Version) -> tuple[list[int], str] | None:
    """The widths and activation of an MLP. For a CNN, it sets the encoder and returns None."""
    classes = "custom_model custom_preprocessor custom_action_dist"
    model.unsupported(classes, (), "access to classes registered with RLlib", unless="net.module net.encoder")
    model.no_effect("custom_model_config custom_options _time_major state_shape", "it is for a model of your own")
    model.unsupported("use_attention", (False,), "attention network", unless="net.recurrent net.module")
    attention_keys = " ".join(str(name) for name in model.values if str(name).startswith("attention_"))
    model.no_effect(attention_keys, "it belongs to use_attention")
    model.unsupported("no_final_linear", (False,), "network without a last linear layer")
    side = model.settings.get("env.atari.size")
    filters = model.read("conv_filters", "net.encoder.conv", _filters, None) or _FILTERS.get(side or 0)
    old_init = "xavier" if filters else "normc"
    model.put({"net.init": "uniform" if version is Version.NEW else old_init})
    if side and not filters:
        model.refuse("dim", "RLlib has filters only for 42 and 84. Add conv_filters", unless="net.encoder")
    if not filters:
        model.no_effect("conv_activation", "there are no convolutions")
        hidden = model.read("fcnet_hiddens", "net.hidden", parse.widths, [256, 256])
        return hidden, model.read("fcnet_activation", "net.activation", ACTIVATION, "tanh")
    model.no_effect("fcnet_hiddens fcnet_activation", "the network is a CNN")
    model.copy("conv_activation", "net.encoder.activation", ACTIVATION, "relu")
    layers = []
    dense = []
    for index, (channels, kernel, stride) in enumerate(filters, 1):
        padding, is_exact = (0, True) if index == len(filters) else shared.same_padding(kernel, stride, side)
        if not is_exact:
            model.approximated("conv_filters", f"layer {index} is padded by {padding} on both sides")
        if index == len(filters) > 1 and kernel == side:  # A kernel as large as its input is a dense layer.
            dense = [channels]
        else:
            layers.append({"channels": channels, "kernel": kernel, "stride": stride, "padding": padding})
            side = side and max((side + 2 * padding - kernel) // stride + 1, 1)
    model.put({"net.encoder.conv": layers, "net.encoder.hidden": dense})
    return None


def as_encoder(model: Reader, mlp: tuple[list[int], str] | None, hidden: list[int], activation: str) -> None:
    """Makes the trunk an encoder, so that other layers can follow it."""
    if mlp and mlp[0]:
        model.put({"net.encoder.hidden": mlp[0], "net.encoder.activation": mlp[1]})
    model.put({"net.hidden": hidden, "net.activation": activation})


def heads(model: Reader) -> tuple[list[int], str]:
    """The layers after the trunk, and their activation."""
    hidden: list[int] = model.read("post_fcnet_hiddens head_fcnet_hiddens", "net.hidden", parse.widths, [])
    return hidden, model.read("post_fcnet_activation head_fcnet_activation", "net.activation", ACTIVATION, "relu")


def as_mlp(model: Reader, mlp: tuple[list[int], str] | None, later: list[int], activation: str) -> None:
    """Joins the trunk and the later layers into one MLP if it can."""
    if later and (not mlp or mlp[1] != activation):
        as_encoder(model, mlp, later, activation)
    else:
        model.put({"net.hidden": mlp[0] + later, "net.activation": mlp[1]} if mlp else {"net.hidden": []})


def lstm(model: Reader) -> bool:
    """Returns whether there is one."""
    if not model.read("use_lstm", "net.recurrent", parse.flag, False):
        return False
    model.put({"net.recurrent": "lstm"})
    model.copy("lstm_cell_size", "net.recurrent_size", parse.count, 256)
    model.copy("max_seq_len", "algo.sequence_length", parse.count, 20)
    model.left_out(_LSTM_INPUTS, (False, -1), "the LSTM does not see the last action and reward")
    return True


def actor_critic(config: Reader, version: Version, *, shares_layers: bool) -> None:
    model = section(config)
    mlp = trunk(model, version)
    if isinstance(config.peek("vf_share_layers"), bool):
        model.no_effect("vf_share_layers", "the one beside `model` takes its place")
        shares_layers = config.copy("vf_share_layers", "net.shared", parse.flag, shares_layers)
    else:
        config.unsupported("vf_share_layers", (-1,), "such value", unless="net.shared")
        shares_layers = model.copy("vf_share_layers", "net.shared", parse.flag, shares_layers)
    model.put({"net.actor_gain": 0.01 if mlp and version is not Version.NEW else 1.0})
    later, activation = heads(model)
    if lstm(model):
        shares_layers = shares_layers or version is not Version.NEW
        model.put({"net.shared": shares_layers})
        as_encoder(model, mlp, later, activation)
    else:
        model.no_effect(_LSTM_KEYS, "the network is not recurrent")
        if later and shares_layers and version is Version.NEW:  # There, each head has its own copy of these layers.
            as_encoder(model, mlp, later, activation)
            model.put({"net.shared": False})
        else:
            as_mlp(model, mlp, later, activation)
    if not shares_layers:
        model.put({"net.shared_encoder": False})
    _layer_norm(model, has_heads=bool(later), normalises_heads=_is_set(model, "head_fcnet_use_layernorm"))
    _actions(config, model, version)


def _is_set(model: Reader, name: str) -> bool:
    return model.is_on(name, (False,)) and model.read(name, "net.layer_norm", parse.flag, False)


def _layer_norm(model: Reader, *, has_heads: bool, normalises_heads: bool = False) -> None:
    """RLlib has one switch for the trunk and one for the heads. Rollick's is for all the layers of `net.hidden`."""
    normalises_trunk = _is_set(model, "fcnet_use_layernorm")
    if "net.encoder.hidden" in model.settings:  # The trunk has become an encoder, so `net.hidden` is the heads.
        is_on = normalises_heads
        if normalises_trunk:
            model.approximated("fcnet_use_layernorm", "the layers of net.encoder are not normalised")
    else:
        is_on = normalises_trunk or (has_heads and normalises_heads)
        if has_heads and normalises_trunk != normalises_heads:
            model.approximated("fcnet_use_layernorm", "both the trunk and the heads are normalised")
    if is_on:
        model.put({"net.layer_norm": True})


def off_policy(model: Reader) -> None:
    """Converts the rest of the section for an off-policy algorithm, which uses few of its keys."""
    if "net.recurrent" not in model.settings:
        what = "conversion of this LSTM, only of DQN's on the new API stack"
        model.unsupported("use_lstm", (False,), what, unless="net.recurrent env.frame_stack")
        model.no_effect(_LSTM_KEYS, "the network is not recurrent")
    model.no_effect("vf_share_layers free_log_std", "it is for other networks")
    _layer_norm(model, has_heads=bool(model.peek("post_fcnet_hiddens head_fcnet_hiddens")))


def _actions(config: Reader, model: Reader, version: Version) -> None:
    if envs.is_discrete(config.settings["env.id"]):
        config.no_effect("normalize_actions clip_actions", "the actions are discrete")
        model.no_effect("free_log_std", "the actions are discrete")
        return
    if not model.read("free_log_std", "net.log_std_init", parse.flag, False):
        model.approximated("free_log_std", "the std of Box actions is learned, but does not depend on the observation")
    if config.read("normalize_actions", "net.log_std_init", parse.flag, version is not Version.OLD):
        config.no_effect("clip_actions", "normalised actions are clipped anyway")
    else:
        config.left_out("clip_actions", (True,), "actions are clipped to the env's bounds")
        config.put({"net.log_std_init": envs.unit_log_std(config, 0.0)})
