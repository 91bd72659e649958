"""The pieces of rl_games' networks: activations, initialisers and convolutions."""

import math
from typing import Any, NamedTuple

from rollick.workflows.convert import parse, shared
from rollick.workflows.convert.reader import Reader

ACTIVATION = parse.one_of(shared.ACTIVATIONS)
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
"""For an output layer at a gain of 1: its weights' std times sqrt(fan-in). It is 1 for the other initialisers."""


class Initialiser(NamedTuple):
    kind: str
    gain: float

    def has_rollicks_gain(self) -> bool:
        return math.isclose(self.gain, _SQRT_2 if self.kind in ("orthogonal", "kaiming") else 1, rel_tol=0.02)

    def gain_under(self, kind: str) -> float:
        """The gain at which an output layer of that kind gets the same std as under this initialiser."""
        return round(self.gain * _UNIT_SPREADS.get(self.kind, 1) / _UNIT_SPREADS.get(kind, 1), 6)


def initialiser(reader: Reader, to: str) -> Initialiser:
    kind = reader.read("name", to, parse.one_of(_INITIALISERS), "uniform")
    if kind == "uniform":
        reader.no_effect("scale gain std", "the default initialiser takes no arguments")
        return Initialiser(kind, 1.0)
    if kind == "kaiming":
        return Initialiser(kind, math.sqrt(reader.read("scale", to, parse.nonnegative, 2.0)))
    return Initialiser(kind, reader.read("std" if kind == "normc" else "gain", to, parse.nonnegative, 1.0))


def no_regulariser(reader: Reader) -> None:
    regulariser = reader.section("regularizer")
    regulariser.unsupported("name", (), "penalty on weights")
    regulariser.no_effect("scale", "it belongs to the regulariser")


def convolutions(holder: Reader, side: int | None) -> list[dict[str, Any]]:
    """Converts `convs`. `side` is the image's width, if it is known."""
    layers = []
    for layer in holder.sections("convs"):
        channels, kernel, stride = (
            layer.read(name, "net.encoder.conv", parse.count, fallback, required=True)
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
    """None stands for "same"."""
    word = str(value).lower()
    return {"valid": 0}.get(word) if word in ("valid", "same") else parse.whole(value)
