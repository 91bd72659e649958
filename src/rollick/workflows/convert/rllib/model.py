"""RLlib's `model` section."""

from typing import Any

from rollick.workflows.convert import envs, kinds, shared
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.rllib.versions import Version

ACTIVATION = kinds.one_of(
    {name: name for name in ("tanh", "relu", "elu", "swish", "selu", "gelu", "sigmoid", "softplus")}
    | {"silu": "swish", "linear": "none", "None": "none"}
)
_FILTERS = {84: [(16, 8, 4), (32, 4, 2), (256, 11, 1)], 42: [(16, 4, 2), (32, 4, 2), (256, 11, 1)]}


def _filters(value: Any) -> list[tuple[int, int, int]]:
    def side(size: Any) -> int:
        if isinstance(size, list) and (len(size) != 2 or size[0] != size[1]):
            raise ValueError("can carry over only with square kernels and strides")
        return kinds.count(size[0] if isinstance(size, list) else size)

    if not (isinstance(value, list) and all(isinstance(own, list) and len(own) == 3 for own in value)):
        raise ValueError("should be a list of [filters, kernel, stride]")
    return [(kinds.count(channels), side(kernel), side(stride)) for channels, kernel, stride in value]


def section(config: Part) -> Part:
    """The new API stack has its own name for it."""
    name = next((name for name in ("model_config", "_model_config") if config.peek(name)), "model")
    if name != "model":
        config.no_effect("model", f"{name} takes its place")
    config.no_effect(" ".join({"model_config", "_model_config"} - {name}), "it is empty")
    return config.part(name)


def trunk(model: Part, version: Version) -> tuple[list[int], str] | None:
    """The widths and activation of an MLP. For a CNN, it sets the encoder and returns None."""
    for name in ("custom_model", "custom_preprocessor", "custom_action_dist"):
        model.only(name, (), "access to classes that are registered with RLlib", unless="net.module net.encoder")
    model.no_effect("custom_model_config custom_options _time_major state_shape", "it is for a model of your own")
    model.only("use_attention", (False,), "attention network", unless="net.recurrent net.module")
    model.no_effect(
        " ".join(str(name) for name in model.values if str(name).startswith("attention_")),
        "it belongs to use_attention",
    )
    model.only("no_final_linear", (False,), "network without a last linear layer")
    side = model.ledger.settings.get("env.atari.size")
    filters = model.read("conv_filters", "net.encoder.conv", _filters, None) or _FILTERS.get(side or 0)
    is_new = version is Version.NEW
    model.put({"net.init": "uniform" if is_new else "xavier" if filters else "normc"})
    if side and not filters:
        model.refuse("dim", "RLlib has filters only for 42 and 84. Add conv_filters", unless="net.encoder")
    if not filters:
        model.no_effect("conv_activation", "there are no convolutions")
        hidden = model.read("fcnet_hiddens", "net.hidden", kinds.widths, [256, 256])
        return hidden, model.read("fcnet_activation", "net.activation", ACTIVATION, "tanh")
    model.no_effect("fcnet_hiddens fcnet_activation", "the network is a CNN")
    model.copy("conv_activation", "net.encoder.activation", ACTIVATION, "relu")
    layers, dense = [], []
    for index, (channels, kernel, stride) in enumerate(filters, 1):
        padding, is_exact = (0, True) if index == len(filters) else shared.same_padding(kernel, stride, side)
        if not is_exact:
            model.approximated("conv_filters", f"layer {index} is padded by {padding} on both sides")
        if index == len(filters) > 1 and kernel == side:  # it covers the whole picture
            dense = [channels]
        else:
            layers.append({"channels": channels, "kernel": kernel, "stride": stride, "padding": padding})
            side = side and max((side + 2 * padding - kernel) // stride + 1, 1)
    model.put({"net.encoder.conv": layers, "net.encoder.hidden": dense})
    return None


def under_more_layers(model: Part, found: tuple[list[int], str] | None, hidden: list[int], activation: str) -> None:
    """Makes the trunk an encoder, so that other layers can follow it."""
    if found and found[0]:
        model.put({"net.encoder.hidden": found[0], "net.encoder.activation": found[1]})
    model.put({"net.hidden": hidden, "net.activation": activation})


def heads(model: Part) -> tuple[list[int], str]:
    """The layers after the trunk, and their activation."""
    hidden: list[int] = model.read("post_fcnet_hiddens head_fcnet_hiddens", "net.hidden", kinds.widths, [])
    return hidden, model.read("post_fcnet_activation head_fcnet_activation", "net.activation", ACTIVATION, "relu")


def in_one_tower(model: Part, found: tuple[list[int], str] | None, later: list[int], activation: str) -> None:
    """With no encoder where none is needed, so that the network can run on the kernels."""
    if later and (not found or found[1] != activation):
        under_more_layers(model, found, later, activation)
    else:
        model.put({"net.hidden": found[0] + later, "net.activation": found[1]} if found else {"net.hidden": []})


def actor_critic(config: Part, version: Version, *, shares_layers: bool) -> None:
    model = section(config)
    found = trunk(model, version)
    if isinstance(config.peek("vf_share_layers"), bool):
        model.no_effect("vf_share_layers", "the one beside `model` takes its place")
        shares_layers = config.copy("vf_share_layers", "net.shared", kinds.flag, shares_layers)
    else:
        config.only("vf_share_layers", (-1,), "such value", unless="net.shared")
        shares_layers = model.copy("vf_share_layers", "net.shared", kinds.flag, shares_layers)
    model.put({"net.actor_gain": 0.01 if found and version is not Version.NEW else 1.0})
    later, activation = heads(model)
    if model.read("use_lstm", "net.recurrent", kinds.flag, False):
        model.copy("lstm_cell_size", "net.recurrent_size", kinds.count, 256)
        model.copy("max_seq_len", "algo.sequence_length", kinds.count, 20)
        model.put(
            {"net.recurrent": "lstm", "net.shared": (shares_layers := shares_layers or version is not Version.NEW)}
        )
        for name in ("lstm_use_prev_action", "lstm_use_prev_reward", "lstm_use_prev_action_reward"):
            model.left_out(name, (False, -1), "the memory does not see the last action and reward")
        under_more_layers(model, found, later, activation)
    else:
        no_memory(model)
        if later and shares_layers and version is Version.NEW:  # there, each head has these layers to itself
            under_more_layers(model, found, later, activation)
            model.put({"net.shared": False})
        else:
            in_one_tower(model, found, later, activation)
    model.put({} if shares_layers else {"net.shared_encoder": False})
    _actions(config, model, version)


def no_memory(model: Part) -> None:
    names = "lstm_cell_size max_seq_len lstm_use_prev_action lstm_use_prev_reward lstm_use_prev_action_reward"
    model.no_effect(names, "the network has no memory")


def for_replay(model: Part) -> None:
    """The keys that DQN and SAC have no use for."""
    model.only("use_lstm", (False,), "memory in DQN or SAC", unless="env.frame_stack")
    model.no_effect("vf_share_layers free_log_std", "it is for other networks")
    no_memory(model)


def _actions(config: Part, model: Part, version: Version) -> None:
    if envs.is_discrete(config.ledger.settings["env.id"]):
        config.no_effect("normalize_actions clip_actions", "the actions are discrete")
        model.no_effect("free_log_std", "the actions are discrete")
        return
    if not model.read("free_log_std", "net.log_std_init", kinds.flag, False):
        model.approximated(
            "free_log_std", "for Box actions the noise is learned, but does not depend on the observation"
        )
    if config.read("normalize_actions", "net.log_std_init", kinds.flag, version is not Version.OLD):
        config.no_effect("clip_actions", "normalised actions are clipped anyway")
    else:
        config.left_out("clip_actions", (True,), "actions are clipped to the env's bounds")
        config.put({"net.log_std_init": envs.in_unit_bounds(config, 0.0)})
