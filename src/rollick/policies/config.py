"""The `net` section of the config."""

from typing import Annotated, Literal

from pydantic import Field

from rollick.base.config import Count, Number, Section

MAX_LAYERS = 256


class NetConfig(Section):
    hidden: Annotated[list[Count], Field(max_length=MAX_LAYERS)] = Field(default_factory=lambda: [64, 64])
    activation: Literal["tanh", "relu", "elu", "none"] = "tanh"
    shared: bool = False
    """One trunk for actor and critic."""
    log_std_init: Annotated[Number, Field(ge=-20, le=5)] = 0.0
    """For Box actions: the log of the noise's first standard deviation, where the bounds are -1 and 1."""
    recurrent: Literal["none"] = "none"
    backend: Literal["auto", "compiled", "torch"] = "auto"
