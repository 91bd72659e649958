"""The `algo.rnd` section. docs/reference/networks.md explains it."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from rollick.base.config import Count, Fraction, NotNegative, Section, by_flag
from rollick.networks.config import Activation, Encoder, EncoderConfig, Widths


class NoveltyNet(Section):
    encoder: Encoder = EncoderConfig()
    hidden: Widths = Field(default_factory=lambda: [128])
    activation: Activation = "relu"


class PredictorNet(NoveltyNet):
    hidden: Widths = Field(default_factory=lambda: [128, 128])


class NoveltyConfig(Section):
    scale: NotNegative = 0.5
    gamma: Fraction = 0.99
    episodic: bool = False
    lr: NotNegative = 3e-4
    epochs: Count = 1
    outputs: Count = 64
    target: NoveltyNet = NoveltyNet()
    predictor: PredictorNet = PredictorNet()


Novelty = Annotated[NoveltyConfig | None, BeforeValidator(by_flag)]
