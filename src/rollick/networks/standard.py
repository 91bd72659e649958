"""Turns the `net` section into specs: encoders, perhaps a recurrent layer, the hidden layers, and linear heads."""

import math
from collections.abc import Mapping, Sequence

from rollick.base.errors import InputError, count_of
from rollick.data.observations import Part
from rollick.data.spaces import Spaces
from rollick.networks.config import EncoderConfig, NetConfig
from rollick.networks.encoders import EncoderPlan, parts_under, plan_encoders
from rollick.networks.initialisers import gain_before
from rollick.networks.layers import RNN, Activation, Custom, Layer, LayerNorm, Linear, Residual, Select
from rollick.networks.recurrent_spec import RecurrentSpec
from rollick.networks.spec import ACTION, Block, NetworkSpec


def actor_critic_spec(net: NetConfig, spaces: Spaces, value_heads: int = 1) -> NetworkSpec:
    """Its outputs are "actor", the logits and means, and "critic", a value for each kind of return."""
    outputs = spaces.actions.outputs
    critic_head = Linear("critic.head", value_heads)
    description = describe(net, spaces, has_critic=True)
    if net.module:
        blocks = [
            _module_block("module", net, spaces, outputs),
            Block("actor", ["module"], [Select(range(outputs))]),
            Block("critic", ["module"], [Select(), critic_head]),
        ]
    else:
        trunks = ["trunk"] if net.shared else ["actor", "critic"]
        blocks = []
        for trunk in trunks:
            prefix = "encoder" if net.shared or net.shared_encoder else f"{trunk}.encoder"
            encoders = _encoder_blocks(prefix, net, spaces, for_critic=trunk == "critic")
            built = {block.name for block in blocks}
            blocks += [block for block in encoders if block.name not in built]
            features = [block.name for block in encoders]
            if net.recurrent != "none":
                memory = RNN(f"{trunk}.memory", net.recurrent, net.recurrent_size)
                blocks.append(Block(memory.name, features, [memory]))
                features = [memory.name]
            blocks.append(Block(f"{trunk}.hidden", features, _hidden_layers(trunk, net, trunk == "critic")))
        blocks.append(Block("actor", [f"{trunks[0]}.hidden"], [Linear("actor.head", outputs, net.actor_gain)]))
        blocks.append(Block("critic", [f"{trunks[-1]}.hidden"], [critic_head]))
        description += ", one shared trunk" if net.shared else ", separate actor and critic"
        if spaces.state_size:
            description += ", which also sees the env's state"
    log_std = [net.log_std_init] * spaces.actions.box_size
    return NetworkSpec(spaces, blocks, ["actor", "critic"], net, log_std, description, (["weights"], ["modules"]))


def standard_spec(
    net: NetConfig, spaces: Spaces, outputs: Mapping[str, int], *, takes_action: bool = False, head_gain: float = 1.0
) -> NetworkSpec:
    """One set of encoders, and on it hidden layers and a head for each of `outputs`, which gives their sizes.

    A network that takes the action is a critic: it has `net.critic_hidden`, and sees the keys of `net.critic_only`.
    """
    refuse_rnn(net, "this algorithm")
    return replay_spec(net, spaces, outputs, takes_action=takes_action, head_gain=head_gain)


def replay_spec(
    net: NetConfig, spaces: Spaces, outputs: Mapping[str, int], *, takes_action: bool = False, head_gain: float = 1.0
) -> NetworkSpec:
    """As `standard_spec`, with `net.recurrent` after the encoders. An `OffPolicyAlgorithm` can train that."""
    prefix = next(iter(outputs))
    blocks = []
    if not net.module:
        blocks += _encoder_blocks(f"{prefix}.encoder", net, spaces, for_critic=takes_action)
        features = [block.name for block in blocks]
    elif takes_action:
        blocks.append(_module_block(f"{prefix}.module", net, spaces, spaces.actions.outputs))
        blocks.append(Block(f"{prefix}.features", [f"{prefix}.module"], [Select()]))
        features = [f"{prefix}.features"]
    else:
        blocks.append(_module_block(f"{prefix}.module", net, spaces, sum(outputs.values())))
        start = 0
        for name, size in outputs.items():
            blocks.append(Block(name, [f"{prefix}.module"], [Select(range(start, start + size))]))
            start += size
        return NetworkSpec(spaces, blocks, list(outputs), net, description=describe(net, spaces))
    memory = None if net.recurrent == "none" else RNN(f"{prefix}.memory", net.recurrent, net.recurrent_size)
    if memory:
        blocks.append(Block(memory.name, features, [memory]))
        features = [memory.name]
    inputs = [*features, ACTION] if takes_action else features
    for name, size in outputs.items():
        layers = [*_hidden_layers(name, net, takes_action), Linear(f"{name}.head", size, head_gain)]
        blocks.append(Block(name, inputs, layers))
    description = "" if takes_action else describe(net, spaces)
    if memory:
        return RecurrentSpec(spaces, blocks, list(outputs), net, description=description, memory=memory)
    return NetworkSpec(spaces, blocks, list(outputs), net, description=description)


def critics_spec(net: NetConfig, spaces: Spaces, count: int = 2) -> NetworkSpec:
    """Critics of an observation and an action. The outputs are "q1", "q2" and so on."""
    return standard_spec(net, spaces, {f"q{number + 1}": 1 for number in range(count)}, takes_action=True)


def _hidden_layers(prefix: str, net: NetConfig, for_critic: bool) -> list[Layer]:
    """Residual blocks stand between the last layer's Linear and its norm and activation."""
    widths = net.critic_hidden if for_critic and net.critic_hidden is not None else net.hidden
    gain = gain_before(net.activation)

    def activate(name: str) -> list[Layer]:
        norm = [LayerNorm(f"{name}.norm")] if net.layer_norm else []
        return [*norm, Activation(net.activation)]

    layers: list[Layer] = []
    for index, width in enumerate(widths):
        layers.append(Linear(f"{prefix}.{index}", width, gain))
        if index == len(widths) - 1:
            for number in range(net.residual_blocks):
                name = f"{prefix}.residual.{number}"
                # However many blocks there are, together they start by adding a quarter to the variance.
                last = Linear(f"{name}.1", width, 0.5 / math.sqrt(net.residual_blocks))
                layers.append(Residual([Linear(f"{name}.0", width, gain), *activate(f"{name}.0"), last]))
        layers += activate(f"{prefix}.{index}")
    return layers


def _module_block(name: str, net: NetConfig, spaces: Spaces, outputs: int) -> Block:
    assert net.module is not None
    return Block(name, spaces.observations.parts, [Custom(name, net.module, "net.module", outputs)])


def _parts_of(net: NetConfig, setting: str, spaces: Spaces) -> list[Part]:
    return [part for key in getattr(net, setting) for part in parts_under(key, spaces.observations, f"net.{setting}")]


def unseen_by_actor(net: NetConfig, spaces: Spaces) -> list[Part]:
    return _parts_of(net, "critic_only", spaces) + _parts_of(net, "ignore", spaces)


def _encoder_plans(net: NetConfig, spaces: Spaces) -> list[EncoderPlan]:
    hidden, ignored = (_parts_of(net, setting, spaces) for setting in ("critic_only", "ignore"))
    plans = plan_encoders(spaces.observations, net.encoder, net.encoders, net.activation, "net", hidden, ignored)
    if all(plan.critic_only for plan in plans):
        key = "critic_only" if hidden else "ignore"
        raise InputError(f"net.{key} names the whole observation, which leaves the actor nothing to see.")
    if isinstance(state := spaces.observations.state, Part):
        plans.append(EncoderPlan((state,), EncoderConfig(), "net.central_critic", critic_only=True))
    return plans


def _encoder_blocks(prefix: str, net: NetConfig, spaces: Spaces, *, for_critic: bool) -> list[Block]:
    plans = enumerate(_encoder_plans(net, spaces))
    return [plan.block(f"{prefix}.{index}") for index, plan in plans if for_critic or not plan.critic_only]


def refuse_rnn(net: NetConfig, learner: str) -> None:
    if net.recurrent != "none":
        raise InputError(
            f"net.recurrent is {net.recurrent}, but {learner} learns from single transitions, so it cannot train a "
            "recurrent network. Set net.recurrent=none, and give it a history with env.frame_stack."
        )


def describe(net: NetConfig, spaces: Spaces, *, has_critic: bool = False) -> str:
    """As in "Nature CNN to 512, then LSTM 128, then MLP 64x64 tanh"."""
    if net.module:
        return net.module.id.rpartition(":")[2]
    encoders = "; ".join(filter(None, map(str, _encoder_plans(net, spaces))))
    rnn = "" if net.recurrent == "none" else f"{net.recurrent.upper()} {net.recurrent_size}"
    mlp = _describe_mlp(net.hidden, net)
    if has_critic and net.critic_hidden is not None:
        mlp += f" (critic: {_describe_mlp(net.critic_hidden, net)})"
    return ", then ".join(filter(None, (encoders, rnn, mlp)))


def _describe_mlp(widths: Sequence[int], net: NetConfig) -> str:
    if not widths:
        return "linear"
    phrase = f"MLP {'x'.join(map(str, widths))} {net.activation}"
    if net.residual_blocks:
        phrase += f" + {count_of(net.residual_blocks, 'residual block')}"
    return phrase + " with layer norm" * net.layer_norm
