"""The `net` section of the config. docs/reference/networks.md explains it."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from rollick.base.config import CodeConfig, Count, NotNegative, Number, Section, Total, by_id

MAX_LAYERS = 256
BUILT_IN_ENCODERS = ("auto", "flatten", "nature", "impala")
SHAPE_KEYS = (
    "hidden",
    "critic_hidden",
    "layer_norm",
    "residual_blocks",
    "activation",
    "shared",
    "shared_encoder",
    "encoder",
    "encoders",
    "critic_only",
    "ignore",
    "central_critic",
    "recurrent",
    "recurrent_size",
    "module",
    "preprocessor",
)
"""The keys that give weights their meaning. They are stored with a policy, and cannot change on resume."""

ActivationName = Literal["tanh", "relu", "elu", "none", "gelu", "swish", "selu", "leaky_relu", "sigmoid", "softplus"]
Widths = Annotated[list[Count], Field(max_length=MAX_LAYERS)]


class Convolution(Section):
    channels: Count
    kernel: Count = 3
    stride: Count = 1
    padding: Total = 0


class EncoderConfig(Section):
    """What turns a part of the observation into features. Keys left at None follow from `id`."""

    id: str = "auto"
    kwargs: dict[str, Any] = Field(default_factory=dict)
    conv: Annotated[list[Convolution], Field(min_length=1, max_length=MAX_LAYERS)] | None = None
    hidden: Widths | None = None
    activation: ActivationName | None = None
    channels: Literal["auto", "first", "last"] = "auto"

    @model_validator(mode="after")
    def _keys_suit_the_id(self) -> Self:
        if self.conv and self.id != "auto":
            raise ValueError(f"conv lists layers of its own, so it does not go with the id {self.id}")
        if self.kwargs and self.id in BUILT_IN_ENCODERS:
            raise ValueError(f"kwargs are for a module of your own, not for the id {self.id}")
        return self


Encoder = Annotated[EncoderConfig, BeforeValidator(by_id)]
_ObservationKey = Annotated[str, BeforeValidator(lambda key: str(key) if type(key) is int else key)]


class NetConfig(Section):
    hidden: Widths = Field(default_factory=lambda: [64, 64])
    critic_hidden: Widths | None = None
    activation: ActivationName = "tanh"
    layer_norm: bool = False
    residual_blocks: Annotated[Total, Field(le=MAX_LAYERS)] = 0
    shared: bool = False
    """One trunk for actor and critic."""
    shared_encoder: bool = True
    encoder: Encoder = EncoderConfig()
    encoders: dict[_ObservationKey, Encoder] = Field(default_factory=dict)
    critic_only: list[_ObservationKey] = Field(default_factory=list)
    ignore: list[_ObservationKey] = Field(default_factory=list)
    central_critic: bool = False
    recurrent: Literal["none", "lstm", "gru"] = "none"
    recurrent_size: Count = 128
    module: Annotated[CodeConfig | None, BeforeValidator(by_id)] = None
    preprocessor: Annotated[CodeConfig | None, BeforeValidator(by_id)] = None
    init: Literal["orthogonal", "xavier", "kaiming", "uniform", "normc"] = "orthogonal"
    actor_gain: NotNegative = 0.01
    """A small actor head starts the policy out nearly uniform (Andrychowicz et al., 2021)."""
    log_std_init: Annotated[Number, Field(ge=-20, le=5)] = 0.0
    """For Box actions: the log of the noise's first standard deviation, where the bounds are -1 and 1."""
    precision: Literal["auto", "float32", "bf16"] = "auto"
    backend: Literal["auto", "compiled", "torch"] = "auto"
    cuda_graphs: bool = True

    @model_validator(mode="after")
    def _keys_go_together(self) -> Self:
        if self.critic_only and self.shared:
            raise ValueError("with critic_only, actor and critic need trunks of their own; set net.shared=false")
        if self.critic_hidden is not None and self.shared:
            raise ValueError("with critic_hidden, actor and critic need trunks of their own; set net.shared=false")
        if self.residual_blocks and [] in (self.hidden, self.critic_hidden):
            raise ValueError("residual_blocks are as wide as the last hidden layer, so there must be one")
        if self.central_critic and (self.shared or self.module or self.preprocessor):
            raise ValueError("central_critic needs a critic of its own, so no shared trunk, module or preprocessor")
        others = self.encoder != EncoderConfig() or self.encoders or self.critic_only or self.recurrent != "none"
        if self.module and (others or self.ignore):
            raise ValueError(
                "module is the whole network, so it takes no encoder, encoders, critic_only, ignore or "
                "recurrent; to use those, name your class as net.encoder"
            )
        return self

    def shape(self) -> dict[str, Any]:
        return self.model_dump(include=set(SHAPE_KEYS))
