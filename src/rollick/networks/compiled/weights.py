"""How a network's weights lie in one flat buffer. Its gradients and Adam's moments are laid out alike."""

from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Array, Floats, NamedArrays, aligned_zeros, round_up
from rollick.kernels.simd import MAX_LANES
from rollick.networks.layers import RNN, Conv2d, LayerNorm, Linear, Shape
from rollick.networks.spec import LOG_STD, NetworkSpec

_MOST_FLOAT32_LINES = 32  # so short a sum would not repay the rounding


def padded(count: int) -> int:
    """Room for `count` floats in whole cache lines. An odd count of those spreads a column over the whole cache."""
    room = round_up(count, MAX_LANES)
    return room + MAX_LANES if room % 64 == 0 else room


class Matrix(NamedTuple):
    """A line for each input, and one for each bias, which is the weight of an input that is always 1."""

    offset: int
    lines: int
    outputs: int
    line_stride: int
    output_stride: int
    in_bf16: bool
    """Whether it is multiplied so."""

    @property
    def size(self) -> int:
        return max(self.lines * self.line_stride, self.outputs * self.output_stride)

    def view(self, flat: Floats) -> Array:
        """As [output, line]."""
        strides = self.output_stride * flat.itemsize, self.line_stride * flat.itemsize
        return np.lib.stride_tricks.as_strided(flat[self.offset :], (self.outputs, self.lines), strides)


class Weights:
    """The buffer starts with `log_std`."""

    def __init__(self, spec: NetworkSpec) -> None:
        self._spec = spec
        self._size = round_up(len(spec.log_std or ()), MAX_LANES)
        heads = [layer for block in spec.blocks if block.name in spec.outputs for layer in block.layers[-1:]]
        self.matrices: dict[str, list[Matrix]] = {}
        for layer, shape in spec.layers():
            match layer:
                case Linear():
                    self._add(layer.name, shape[0] + 1, layer.outputs, may_turn=True, may_round=layer not in heads)
                case LayerNorm():
                    self._add(layer.name, 2, shape[0])
                case Conv2d():
                    self._add(layer.name, layer.kernel**2 * shape[0] + 1, layer.channels, may_round=True)
                case RNN(kind="lstm"):
                    self._add(layer.name, shape[0] + layer.size + 2, 4 * layer.size)
                case RNN():
                    self._add(layer.name, shape[0] + 1, 3 * layer.size)
                    self._add(layer.name, layer.size + 1, 3 * layer.size)
        self.flat: Floats = aligned_zeros((self._size,))

    def _add(self, name: str, lines: int, outputs: int, *, may_turn: bool = False, may_round: bool = False) -> None:
        # The weight gradient is computed in vectors along the side that wastes less on padding.
        is_turned = may_turn and lines * round_up(outputs, MAX_LANES) > outputs * round_up(lines, MAX_LANES)
        strides = (1, padded(lines)) if is_turned else (padded(outputs), 1)
        in_bf16 = may_round and self._spec.net.precision == "bf16" and lines > _MOST_FLOAT32_LINES
        matrix = Matrix(self._size, lines, outputs, *strides, in_bf16)
        self.matrices.setdefault(name, []).append(matrix)
        self._size += matrix.size

    def views(self, flat: Floats) -> NamedArrays:
        """By their stored names and in torch's shapes, of any buffer that is laid out as the weights are."""
        spec = self._spec
        named = {LOG_STD: flat[: len(spec.log_std)]} if spec.log_std else {}
        for layer, shape in spec.layers():
            if names := layer.tensors(shape):
                views = [matrix.view(flat) for matrix in self.matrices[layer.name]]  # type: ignore[attr-defined]
                named |= zip(names, _tensors_in(views, layer, shape), strict=True)
        return named


def _tensors_in(views: list[Array], layer: object, shape: Shape) -> list[Array]:
    first = views[0]
    match layer:
        case LayerNorm():
            return [first[:, 0], first[:, 1]]
        case Conv2d():
            by_tap = first[:, :-1].reshape(layer.channels, layer.kernel, layer.kernel, shape[0])
            return [by_tap.transpose(0, 3, 1, 2), first[:, -1]]
        case RNN():
            of_inputs, of_state = np.hsplit(first, [shape[0] + 1]) if layer.kind == "lstm" else views
            return [of_inputs[:, :-1], of_state[:, :-1], of_inputs[:, -1], of_state[:, -1]]
    return [first[:, :-1], first[:, -1]]
