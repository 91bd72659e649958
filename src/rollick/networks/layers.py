"""The layers that a network is described with. The kernels, torch and the ONNX export each build from these.

A layer's tensors are stored as `{name}.weight` and so on, with torch's shapes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from rollick.base.config import CodeConfig
from rollick.base.errors import InputError, did_you_mean
from rollick.networks.config import ActivationName, EncoderConfig

Shape = tuple[int, ...]
"""Of one row: (features,), or inside a CNN (channels, height, width)."""


class Layer:
    gain = 1.0
    """How large its first weights are."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def tensors(self, shape: Shape) -> dict[str, Shape]:
        """Its own, by their stored names, for inputs of this shape."""
        return {}

    def kept_floats(self, shape: Shape) -> int:
        """About how many it keeps of each row for the backward pass."""
        return math.prod(self.output_shape(shape)) if self.tensors(shape) else 0

    def contents(self, shape: Shape) -> tuple[Sequence["Layer"], Shape]:
        """The layers inside it, and the shape that the first of them takes."""
        return (), shape


def shape_after(layers: Sequence[Layer], shape: Shape) -> Shape:
    for layer in layers:
        shape = layer.output_shape(shape)
    return shape


def with_shapes(layers: Sequence[Layer], shape: Shape) -> Iterator[tuple[Layer, Shape]]:
    """Each layer, nested ones too, with the shape of its inputs."""
    for layer in layers:
        yield layer, shape
        yield from with_shapes(*layer.contents(shape))
        shape = layer.output_shape(shape)


@dataclass(frozen=True)
class Linear(Layer):
    name: str
    outputs: int
    gain: float = 1.0

    def __post_init__(self) -> None:
        if self.outputs < 1:
            raise InputError(f"The layer {self.name} needs at least one output, not {self.outputs}.")

    def output_shape(self, shape: Shape) -> Shape:
        return (self.outputs,)

    def tensors(self, shape: Shape) -> dict[str, Shape]:
        return {f"{self.name}.weight": (self.outputs, shape[0]), f"{self.name}.bias": (self.outputs,)}


@dataclass(frozen=True)
class Activation(Layer):
    kind: str

    def __post_init__(self) -> None:
        known = get_args(ActivationName)
        if self.kind not in known:
            raise InputError(f"There is no activation {self.kind!r}.{did_you_mean(self.kind, known)}")


@dataclass(frozen=True)
class LayerNorm(Layer):
    name: str

    def tensors(self, shape: Shape) -> dict[str, Shape]:
        return {f"{self.name}.weight": shape, f"{self.name}.bias": shape}


@dataclass(frozen=True)
class Residual(Layer):
    """Adds the result of its layers to their inputs."""

    layers: Sequence[Layer]

    def output_shape(self, shape: Shape) -> Shape:
        result = shape_after(self.layers, shape)
        if result != shape:
            raise InputError(f"The layers of a Residual must keep the shape {shape}, but they give {result}.")
        return shape

    def contents(self, shape: Shape) -> tuple[Sequence[Layer], Shape]:
        return self.layers, shape

    def kept_floats(self, shape: Shape) -> int:
        return 2 * math.prod(shape)  # the sum, and an activation before its layers


@dataclass(frozen=True)
class RNN(Layer):
    """An LSTM or a GRU. Its state is the hidden vector, followed in an LSTM by the cell."""

    name: str
    kind: str
    size: int

    @property
    def state_size(self) -> int:
        return 2 * self.size if self.kind == "lstm" else self.size

    @property
    def _gates(self) -> int:
        return self.size * (4 if self.kind == "lstm" else 3)

    def output_shape(self, shape: Shape) -> Shape:
        return (self.size,)

    def tensors(self, shape: Shape) -> dict[str, Shape]:
        return {
            f"{self.name}.weight_ih_l0": (self._gates, shape[0]),
            f"{self.name}.weight_hh_l0": (self._gates, self.size),
            f"{self.name}.bias_ih_l0": (self._gates,),
            f"{self.name}.bias_hh_l0": (self._gates,),
        }

    def kept_floats(self, shape: Shape) -> int:
        return 2 * self._gates


class Grid(NamedTuple):
    """How an array is read as a picture: as [frame, channel, height, width], or with the channel last."""

    frames: int
    channels: int
    height: int
    width: int
    channels_last: bool


@dataclass(frozen=True)
class CNN(Layer):
    """Reads its block's one input as a picture. Its layers start with a Conv2d.

    Their result is flattened by row, column and channel.
    """

    grid: Grid
    layers: Sequence[Layer]

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape_after(*self.contents(shape))),)

    def kept_floats(self, shape: Shape) -> int:
        return shape[0]

    def contents(self, shape: Shape) -> tuple[Sequence[Layer], Shape]:
        return self.layers, (self.grid.frames * self.grid.channels, self.grid.height, self.grid.width)


@dataclass(frozen=True)
class Conv2d(Layer):
    name: str
    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1
    gain: float = 1.0

    def output_shape(self, shape: Shape) -> Shape:
        return (self.channels, *((side + 2 * self.padding - self.kernel) // self.stride + 1 for side in shape[1:]))

    def tensors(self, shape: Shape) -> dict[str, Shape]:
        weight = (self.channels, shape[0], self.kernel, self.kernel)
        return {f"{self.name}.weight": weight, f"{self.name}.bias": (self.channels,)}


@dataclass(frozen=True)
class MaxPool(Layer):
    """Over 3x3 pixels, with a stride of 2 and a padding of 1."""

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *((side + 1) // 2 for side in shape[1:]))

    def kept_floats(self, shape: Shape) -> int:
        return 2 * math.prod(self.output_shape(shape))


@dataclass(frozen=True)
class Custom(Layer):
    """A user's torch module, on its block's parts of the observation. Its size is known only once it is built.

    With `outputs`, it is a `net.module`, whose two results later blocks take with `Select`.
    """

    name: str
    config: CodeConfig | EncoderConfig
    key: str  # the config key that names it
    outputs: int | None = None


@dataclass(frozen=True)
class Select(Layer):
    """Of the results of a `net.module`: some of its outputs, or with no `span` the features for a critic."""

    span: range | None = None

    def output_shape(self, shape: Shape) -> Shape:
        return shape if self.span is None else (len(self.span),)
