"""Each layer of `networks/layers.py` in PyTorch."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from rollick.kernels.norm import NORM_EPSILON
from rollick.kernels.pixels import PLANES, interleaved, interleaved_bf16
from rollick.networks import layers
from rollick.networks.layers import Grid, Layer, Shape
from rollick.networks.torch.setup import Tensor, nn, torch

_LEAST_VALUES_FOR_SIGMOID = 16_384


class _TanhBySigmoid(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        outputs = (inputs + inputs).sigmoid_().mul_(2.0).sub_(1.0)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def _tanh(inputs: Tensor) -> Any:
    """For large batches it is 2 sigmoid(2x) - 1, since on many processors torch's own is several times slower."""
    if inputs.numel() < _LEAST_VALUES_FOR_SIGMOID or not inputs.is_cpu:
        return inputs.tanh()
    return _TanhBySigmoid.apply(inputs)  # type: ignore[no-untyped-call]


Function = Callable[..., Any]
ACTIVATIONS: dict[str, Function] = {
    "tanh": _tanh,
    "relu": torch.relu,
    "elu": nn.functional.elu,
    "none": lambda inputs: inputs,
    "gelu": nn.functional.gelu,
    "swish": nn.functional.silu,
    "selu": nn.functional.selu,
    "leaky_relu": nn.functional.leaky_relu,
    "sigmoid": torch.sigmoid,
    "softplus": nn.functional.softplus,
}


def build_layer(layer: Layer, shape: Shape, modules: dict[str, nn.Module]) -> Function:
    """What computes the layer, for inputs of this shape. One with weights is added to `modules` under its name."""
    match layer:
        case layers.Linear():
            modules[layer.name] = nn.Linear(shape[0], layer.outputs)
        case layers.LayerNorm():
            modules[layer.name] = nn.LayerNorm(list(shape), NORM_EPSILON)
        case layers.Conv2d():
            convolution = nn.Conv2d(shape[0], layer.channels, layer.kernel, layer.stride, layer.padding)
            modules[layer.name] = convolution.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        case layers.RNN():
            modules[layer.name] = (nn.LSTM if layer.kind == "lstm" else nn.GRU)(shape[0], layer.size)
            return TorchRNN(modules[layer.name], layer)
        case layers.Activation():
            return ACTIVATIONS[layer.kind]
        case layers.MaxPool():
            return nn.MaxPool2d(3, 2, 1).forward
        case layers.Residual():
            inner = build_layers(layer.layers, shape, modules)
            return lambda inputs: inputs + _run(inner, inputs)
        case layers.CNN():
            return _CNN(layer, build_layers(*layer.contents(shape), modules), modules)
        case layers.Select(span=None):
            return lambda results: results[1].reshape(len(results[1]), -1)
        case layers.Select(span=range(start=start, stop=stop)):
            return lambda results: results[0][:, start:stop]
        case _:
            raise TypeError(f"torch cannot build {layer!r} at this place in a block")
    return modules[layer.name].forward


def build_layers(sequence: Sequence[Layer], shape: Shape, modules: dict[str, nn.Module]) -> list[Function]:
    functions = []
    for previous, layer in zip([None, *sequence], sequence, strict=False):
        is_in_place = isinstance(previous, layers.Conv2d) and layer == layers.Activation("relu")
        functions.append(torch.relu_ if is_in_place else build_layer(layer, shape, modules))
        shape = layer.output_shape(shape)
    return functions


def _run(functions: Sequence[Function], features: Tensor) -> Tensor:
    for function in functions:
        features = function(features)
    return features


def in_float32(features: Tensor) -> AbstractContextManager[Any]:
    """Suspends bf16, for heads and recurrent layers."""
    kind = features.device.type
    return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()


class Recurrence(NamedTuple):
    """What the recurrent layers of one forward pass work on."""

    states: list[Tensor]
    """One for each layer, in order. A layer takes the first, and after a single step appends its next."""
    batch_sizes: Tensor | None = None
    """If the rows are those of `Sequences.pack`, and not one step of each."""


class TorchRNN:
    def __init__(self, module: Any, layer: layers.RNN) -> None:
        self._module = module
        self._layer = layer

    def __call__(self, features: Tensor, recurrence: Recurrence | None) -> Tensor:
        if recurrence is None:
            raise ValueError("a recurrent network needs its state, so use `step` or `along`")
        is_lstm = self._layer.kind == "lstm"
        state = recurrence.states.pop(0).split(self._layer.size, 1)  # type: ignore[no-untyped-call]
        with in_float32(features):
            if recurrence.batch_sizes is not None:
                starts = tuple(part.contiguous()[None] for part in state)
                packed = nn.utils.rnn.PackedSequence(features.float(), recurrence.batch_sizes)
                outputs: Tensor = self._module(packed, starts if is_lstm else starts[0])[0].data
            elif is_lstm:
                outputs, cell = torch.lstm_cell(features.float(), state, *self._module.all_weights[0])
                recurrence.states.append(torch.cat([outputs, cell], 1))
            else:
                outputs = torch.gru_cell(features.float(), state[0], *self._module.all_weights[0])
                recurrence.states.append(outputs)
        return outputs


class _CNN:
    """Takes rows of bytes or floats, and works in the channels-last layout."""

    def __init__(self, layer: layers.CNN, functions: list[Function], modules: dict[str, nn.Module]) -> None:
        self._grid = layer.grid
        self._functions = functions
        self._first: Any = modules[layer.layers[0].name]  # type: ignore[attr-defined]

    def __call__(self, rows: Tensor) -> Tensor:
        first = self._first
        # Scaling the first weights costs less than scaling the pixels, and bf16 holds a byte exactly.
        weight = first.weight if rows.is_floating_point() else first.weight / 255
        kind = rows.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        picture = _read_picture(rows, self._grid, dtype).permute(0, 3, 1, 2)
        picture = nn.functional.conv2d(picture, weight, first.bias, first.stride, first.padding)
        return _run(self._functions[1:], picture).permute(0, 2, 3, 1).flatten(1)


def _read_picture(rows: Tensor, grid: Grid, dtype: torch.dtype) -> Tensor:
    """As [row, height, width, channel]."""
    frames, channels, height, width, channels_last = grid
    is_stack = frames * channels == PLANES and (channels == 1 or not channels_last)
    if is_stack and rows.is_cpu and rows.dtype == torch.uint8:
        # torch takes a seventh of a Nature CNN's whole gradient step for this.
        if dtype == torch.bfloat16:
            return torch.from_numpy(interleaved_bf16(rows.numpy())).view(dtype).view(-1, height, width, PLANES)
        return torch.from_numpy(interleaved(rows.numpy())).to(dtype).view(-1, height, width, PLANES)
    if channels_last:
        picture = rows.reshape(-1, frames, height, width, channels).permute(0, 2, 3, 1, 4)
    else:
        picture = rows.reshape(-1, frames, channels, height, width).permute(0, 3, 4, 1, 2)
    return picture.to(dtype, memory_format=torch.contiguous_format).flatten(3)
