"""The pieces of rl_games' networks: activations, first weights and convolutions."""

import math
from typing import Any, NamedTuple

from rollick.workflows.convert import kinds, shared
from rollick.workflows.convert.part import Part

ACTIVATION = kinds.one_of(
    {name: name for name in ("relu", "tanh", "elu", "selu", "swish", "gelu", "sigmoid", "softplus")} | {"None": "none"}
)
_INITIALISERS = {
    "default": "uniform",
    "orthogonal_initializer": "orthogonal",
    "orthogonal": "orthogonal",
    "glorot_uniform_initializer": "xavier",
    "glorot_normal_initializer": "xavier",
    "variance_scaling_initializer": "kaiming",
    "kaiming_normal": "kaiming",
    "normc_initializer": "normc",
}
_SQRT_2 = math.sqrt(2)
_UNIT_SPREADS = {"uniform": 1 / math.sqrt(3), "xavier": _SQRT_2}
"""At a gain of 1, the deviation of a narrow head's weights times the root of its inputs. The others have 1."""


class Initialiser(NamedTuple):
    kind: str
    gain: float

    def is_rollicks(self) -> bool:
        return math.isclose(self.gain, _SQRT_2 if self.kind in ("orthogonal", "kaiming") else 1, rel_tol=0.02)

    def gain_under(self, kind: str) -> float:
        """The gain with which a head of that kind has this one's spread."""
        return round(self.gain * _UNIT_SPREADS.get(self.kind, 1) / _UNIT_SPREADS.get(kind, 1), 6)


def initialiser(part: Part, to: str) -> Initialiser:
    kind = part.read("name", to, kinds.one_of(_INITIALISERS), "uniform")
    if kind == "uniform":
        part.no_effect("scale gain std", "the default initialiser takes no arguments")
        return Initialiser(kind, 1.0)
    if kind == "kaiming":
        return Initialiser(kind, math.sqrt(part.read("scale", to, kinds.weight, 2.0)))
    return Initialiser(kind, part.read("std" if kind == "normc" else "gain", to, kinds.weight, 1.0))


def no_regulariser(part: Part) -> None:
    regulariser = part.part("regularizer")
    regulariser.only("name", (), "penalty on weights")
    regulariser.no_effect("scale", "it belongs to the regulariser")


def convolutions(holder: Part, side: int | None) -> list[dict[str, Any]]:
    """`side` is that of the picture, if it is known."""
    layers = []
    for layer in holder.parts("convs"):
        channels, kernel, stride = (
            layer.read(name, "net.encoder.conv", kinds.count, fallback, required=True)
            for name, fallback in (("filters", 32), ("kernel_size", 3), ("strides", 1))
        )
        padding = layer.read("padding", "net.encoder.conv", _padding, 0)
        if padding is None:
            padding, is_exact = shared.same_padding(kernel, stride, side)
            if not is_exact:
                layer.approximated("padding", f"both sides are padded by {padding}")
        side = side and max((side + 2 * padding - kernel) // stride + 1, 1)
        layers.append({"channels": channels, "kernel": kernel, "stride": stride, "padding": padding})
    return layers


def _padding(value: Any) -> int | None:
    named = {"valid": 0, "same": None}
    return named[word] if (word := str(value).lower()) in named else kinds.whole(value)
