"""`policy` and `policy_kwargs`."""

from typing import Any

from rollick.workflows.convert import envs, kinds
from rollick.workflows.convert.part import Part
from rollick.workflows.convert.zoo import wrappers

_ACTIVATIONS = {"Tanh": "tanh", "ReLU": "relu", "ELU": "elu", "Identity": "none", "GELU": "gelu", "SiLU": "swish"} | {
    "SELU": "selu",
    "LeakyReLU": "leaky_relu",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
}
_POLICIES = {f"{kind}{memory}Policy": kind for kind in ("Mlp", "Cnn", "MultiInput") for memory in ("", "Lstm")}


def _activation(value: Any) -> str:
    return kinds.one_of(_ACTIVATIONS)(value.rpartition(".")[2] if isinstance(value, str) else value)


def _architecture(value: Any) -> tuple[list[int], list[int]]:
    """The actor's widths and the critic's."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):  # as before version 1.8
        value = value[0]
    if not isinstance(value, dict):
        return kinds.widths(value), kinds.widths(value)
    if value.keys() - {"pi", "vf", "qf"}:
        raise ValueError("should have the keys pi, and vf or qf")
    return kinds.widths(value.get("pi", [])), kinds.widths(value.get("vf", value.get("qf", [])))


def convert(entry: Part, hidden: list[int], activation: str) -> Part:
    """What all algorithms' policies have, with these defaults. Returns `policy_kwargs`."""
    name = entry.ledger.settings["algo.name"]
    kind = entry.read("policy", "net.encoder.id net.module", kinds.one_of(_POLICIES), "Mlp", required=True)
    options = entry.part("policy_kwargs")
    wrappers.normalise(entry, has_images=kind == "Cnn", is_on_policy=name == "ppo")
    entry.put({"net.encoder.id": {"Mlp": "flatten", "Cnn": "nature", "MultiInput": "auto"}[kind]})
    extractor = options.part("features_extractor_kwargs")
    if kind != "Mlp":
        size = extractor.read("features_dim cnn_output_dim", "net.encoder.hidden", kinds.count, None)
        entry.put({"net.encoder.hidden": [size or 512]} if kind == "Cnn" or size else {})
    usual = [] if kind == "Cnn" and name != "sac" else hidden
    actor, critic = options.read("net_arch", "net.hidden", _architecture, None) or (usual, usual)
    entry.put({"net.hidden": actor})
    if actor != critic:
        options.approximated("net_arch", "the critic has the actor's widths")
    options.copy("activation_fn", "net.activation", _activation, activation)
    options.only("features_extractor_class", (), "access to the Zoo's classes", unless="net.encoder")
    options.only("normalize_images", (True,), "images that are not divided by 255")
    options.only("optimizer_class", ("th.optim.Adam", "torch.optim.Adam"), "optimiser but Adam")
    optimiser = options.part("optimizer_kwargs")
    # Stable-Baselines3 gives its own epsilon only to an optimiser that has no other arguments.
    optimiser.copy("eps", "algo.adam_epsilon", kinds.positive, 1e-5 if name == "ppo" and not optimiser else 1e-8)
    optimiser.only("weight_decay", (0,), "weight decay")
    optimiser.only("betas", ([0.9, 0.999],), "other decay rates for Adam")
    if name == "ppo" and options.read("ortho_init", "net.init", kinds.flag, True):
        entry.put({"net.init": "orthogonal"})
    else:
        entry.put({"net.init": "uniform"} | ({} if name == "dqn" else {"net.actor_gain": 1.0}))
    return options


def noise(entry: Part, options: Part) -> None:
    is_on = entry.read("use_sde", "net.log_std_init", kinds.flag, False)
    entry.details("sde_sample_freq use_sde_at_warmup", "use_sde", is_on=is_on)
    options.details("full_std use_expln clip_mean", "use_sde", is_on=is_on)
    if is_on:
        how = (
            "there is no state-dependent exploration: the noise is Gaussian, new at each step, and of the usual size. "
            "A task that needs long pushes one way may not be learned"
        )
        entry.approximated("use_sde", how)
        options.left_out("log_std_init", (), "it sizes the weights of state-dependent noise, so it is not carried over")
        options.left_out("squash_output", (False,), "actions are clipped, and not squashed")
        return
    options.no_effect("squash_output", "use_sde is off")
    if entry.ledger.settings["algo.name"] == "sac":
        options.no_effect("log_std_init", "use_sde is off")
    elif envs.is_discrete(entry.ledger.settings["env.id"]):
        options.no_effect("log_std_init", "the actions are discrete")
    else:
        log_std = options.read("log_std_init", "net.log_std_init", kinds.number, 0.0)
        entry.put({"net.log_std_init": envs.in_unit_bounds(entry, log_std)})
