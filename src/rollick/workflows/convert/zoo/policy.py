"""`policy` and `policy_kwargs`."""

from typing import Any

from rollick.workflows.convert import envs, parse, shared
from rollick.workflows.convert.reader import Reader
from rollick.workflows.convert.zoo import wrappers

_ACTIVATIONS = {name: name.lower() for name in ("Tanh", "ReLU", "ELU", "GELU", "SELU", "Sigmoid", "Softplus")}
_ACTIVATIONS |= {"Identity": "none", "SiLU": "swish", "LeakyReLU": "leaky_relu"}
_POLICIES = {f"{kind}{memory}Policy": kind for kind in ("Mlp", "Cnn", "MultiInput") for memory in ("", "Lstm")}


def _activation(value: Any) -> str:
    return parse.one_of(_ACTIVATIONS)(value.rpartition(".")[2] if isinstance(value, str) else value)


def _architecture(value: Any) -> tuple[list[int], list[int]]:
    """The actor's widths and the critic's."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):  # SB3 wrote this before version 1.8.
        value = value[0]
    if not isinstance(value, dict):
        return parse.widths(value), parse.widths(value)
    if value.keys() - {"pi", "vf", "qf"}:
        raise ValueError("should have the keys pi, and vf or qf")
    return parse.widths(value.get("pi", [])), parse.widths(value.get("vf", value.get("qf", [])))


def convert(entry: Reader, hidden: list[int], activation: str) -> Reader:
    """Converts the network and the optimizer, given the algorithm's defaults. Returns `policy_kwargs`."""
    name = entry.settings["algo.name"]
    kind = entry.read("policy", "net.encoder.id net.module", parse.one_of(_POLICIES), "Mlp", required=True)
    options = entry.section("policy_kwargs")
    wrappers.normalise(entry, has_images=kind == "Cnn", is_on_policy=name == "ppo")
    entry.put({"net.encoder.id": {"Mlp": "flatten", "Cnn": "nature", "MultiInput": "auto"}[kind]})
    extractor = options.section("features_extractor_kwargs")
    if kind != "Mlp":
        size = extractor.read("features_dim cnn_output_dim", "net.encoder.hidden", parse.count, None)
        entry.put({"net.encoder.hidden": [size or 512]} if kind == "Cnn" or size else {})
    after_cnn = [256, 256] if name in ("sac", "td3") else []
    default = after_cnn if kind == "Cnn" else hidden
    actor, critic = options.read("net_arch", "net.hidden", _architecture, None) or (default, default)
    shared.hidden_layers(entry, actor, critic)
    options.copy("activation_fn", "net.activation", _activation, activation)
    options.unsupported("features_extractor_class", (), "access to the Zoo's classes", unless="net.encoder")
    options.unsupported("normalize_images", (True,), "way to leave images unscaled")
    _optimizer(options, default_epsilon=1e-5 if name == "ppo" else 1e-8)
    if name == "ppo" and options.read("ortho_init", "net.init", parse.flag, True):
        entry.put({"net.init": "orthogonal"})
    else:
        entry.put({"net.init": "uniform"} | ({} if name == "dqn" else {"net.actor_gain": 1.0}))
    return options


def _optimizer(options: Reader, default_epsilon: float) -> None:
    is_adamw = options.peek("optimizer_class") in ("th.optim.AdamW", "torch.optim.AdamW")
    if is_adamw:
        options.read("optimizer_class", "algo.weight_decay", parse.text, None)
    else:
        options.unsupported("optimizer_class", ("th.optim.Adam", "torch.optim.Adam"), "optimizer but Adam and AdamW")
    kwargs = options.section("optimizer_kwargs")
    # Stable-Baselines3 sets its own epsilon only for Adam, and only if there are no optimizer_kwargs.
    kwargs.copy("eps", "algo.adam_epsilon", parse.positive, 1e-8 if kwargs or is_adamw else default_epsilon)
    kwargs.unsupported("betas", ([0.9, 0.999],), "setting for Adam's betas")
    if not is_adamw:
        shared.l2_penalty(kwargs, "weight_decay")
    elif kwargs.copy("weight_decay", "algo.weight_decay", parse.nonnegative, 0.01):
        options.approximated("optimizer_class", "weights decay as in AdamW, but biases do not")


def noise(entry: Reader, options: Reader) -> None:
    """Converts the exploration noise of a stochastic policy."""
    is_on = entry.read("use_sde", "net.log_std_init", parse.flag, False)
    entry.details("sde_sample_freq use_sde_at_warmup", "use_sde", is_on=is_on)
    options.details("full_std use_expln clip_mean", "use_sde", is_on=is_on)
    if is_on:
        how = "the noise is plain Gaussian and not state-dependent, which may fail on a task that needs long pushes"
        entry.approximated("use_sde", how)
        options.left_out("log_std_init", (), "it is for state-dependent noise, so the default is used instead")
        options.left_out("squash_output", (False,), "actions are clipped, and not squashed")
        return
    options.no_effect("squash_output", "use_sde is off")
    if entry.settings["algo.name"] == "sac":
        options.no_effect("log_std_init", "use_sde is off")
    elif envs.is_discrete(entry.settings["env.id"]):
        options.no_effect("log_std_init", "the actions are discrete")
    else:
        log_std = options.read("log_std_init", "net.log_std_init", parse.number, 0.0)
        entry.put({"net.log_std_init": envs.unit_log_std(entry, log_std)})
