"""An actor-critic network, apart from how it is computed."""

import itertools
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Integers
from rollick.base.errors import InputError
from rollick.data.spaces import Spaces
from rollick.networks.config import KERNEL_ACTIVATIONS, EncoderConfig, NetConfig
from rollick.networks.encoders import Cost, EncoderPlan, parts_under, plan_encoders

ACTOR_HEAD, CRITIC_HEAD, LOG_STD = "actor.head", "critic.head", "log_std"
_GATES = {"none": 0, "gru": 3, "lstm": 4}


class Layer(NamedTuple):
    """Its arrays are `{name}.weight` [outputs, inputs] and `{name}.bias` [outputs]."""

    name: str
    inputs: int
    outputs: int


class Architecture:
    """Encoders, and then one or two towers: a recurrent layer if there is one, the hidden layers, and a head.

    The actor's tower is the first and the critic's the last. The critic has an output for each kind of return.
    """

    def __init__(self, net: NetConfig, spaces: Spaces, value_heads: int = 1) -> None:
        self.net, self.spaces, self.value_heads = net, spaces, value_heads
        self.outputs = spaces.actions.outputs
        self.towers = ["trunk"] if net.shared else ["actor", "critic"]
        observations = spaces.observations
        self.critic_only = [
            part for key in net.critic_only for part in parts_under(key, observations, "net.critic_only")
        ]
        options = {"activation": net.activation, "section": "net", "critic_only": self.critic_only}
        self.encoders = [] if net.module else plan_encoders(observations, net.encoder, net.encoders, **options)  # type: ignore[arg-type]
        if self.encoders and all(plan.critic_only for plan in self.encoders):
            raise InputError("net.critic_only names the whole observation, which leaves the actor nothing to see.")
        if state := observations.state:
            plain = EncoderConfig(), "net.central_critic", (), net.activation
            self.encoders.append(EncoderPlan("flatten", (state,), *plain, critic_only=True))

    def needs_torch(self) -> str | None:
        """What Rollick's kernels cannot serve, if anything."""
        net = self.net
        reasons = {
            "net.module": net.module is not None,
            "net.recurrent": net.recurrent != "none",
            "an image observation": self.spaces.pixel_size > 0,
            **{plan.key: True for plan in self.encoders if not plan.is_plain},
            f"net.activation={net.activation}": net.activation not in KERNEL_ACTIVATIONS,
            "net.precision=bf16": net.precision == "bf16",
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    @property
    def has_cnn(self) -> bool:
        return any(plan.grid for plan in self.encoders)

    def columns(self, tower: str) -> Integers:
        """The observation's values that a tower takes, when all its encoders are plain."""
        seen = [plan for plan in self.encoders if tower == "critic" or not plan.critic_only]
        return np.concatenate([plan.columns(images=False) for plan in seen])

    def raw_columns(self) -> Integers:
        """The observation's values that are never standardised: a module may use these as flags or as indices."""
        own = [part for plan in self.encoders if plan.kind == "custom" for part in plan.parts]
        parts = self.spaces.observations.parts if self.net.module else own
        whole = [part for part in parts if not part.is_image and part.space.dtype.kind != "f"]
        return np.array([column for part in whole for column in range(part.start, part.stop)], np.int64)

    def trunk(self, tower: str, inputs: int) -> list[Layer]:
        sizes = itertools.pairwise((inputs, *self.net.hidden))
        return [Layer(f"{tower}.{index}", *pair) for index, pair in enumerate(sizes)]

    def cost(self) -> Cost:
        """Exact for an MLP. It knows nothing of the user's own modules."""
        net, costs = self.net, [plan.cost() for plan in self.encoders]
        copies = [1 if net.shared or net.shared_encoder or plan.critic_only else 2 for plan in self.encoders]
        parameters = sum(count * cost.parameters for count, cost in zip(copies, costs, strict=True))
        activations = sum(count * cost.activations for count, cost in zip(copies, costs, strict=True))
        ends = []
        for tower in self.towers:
            seen = zip(self.encoders, costs, strict=True)
            features = sum(cost.features for plan, cost in seen if tower == "critic" or not plan.critic_only)
            if gates := _GATES[net.recurrent] * net.recurrent_size:
                parameters += gates * (features + net.recurrent_size + 2)
                activations, features = activations + 2 * gates, net.recurrent_size
            parameters += sum((layer.inputs + 1) * layer.outputs for layer in self.trunk(tower, features))
            activations += sum(net.hidden)
            ends.append((features, *net.hidden)[-1])
        parameters += (ends[0] + 1) * self.outputs + (ends[-1] + 1) * self.value_heads + self.spaces.actions.box_size
        return Cost(parameters, activations + self.outputs, ends[0])

    def __str__(self) -> str:
        trunks = "one shared trunk" if self.net.shared else "separate actor and critic"
        trunks += ", which also sees the env's state" if self.spaces.state_size else ""
        return self.stages() if self.net.module else f"{self.stages()}, {trunks}"

    def stages(self) -> str:
        net = self.net
        if net.module:
            return net.module.id.rpartition(":")[2]
        stages = ["; ".join(str(plan) for plan in self.encoders if not plan.is_plain)]
        stages += [f"{net.recurrent.upper()} {net.recurrent_size}"] if net.recurrent != "none" else []
        stages += [f"MLP {'x'.join(map(str, net.hidden))} {net.activation}" if net.hidden else "linear"]
        return ", then ".join(filter(None, stages))
