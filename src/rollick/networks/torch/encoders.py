"""The encoders of `encoders.py`, as torch modules. Each takes rows of values and rows of pixels."""

import itertools
from collections.abc import Callable
from typing import Any

from gymnasium import spaces as gym

from rollick.base.errors import InputError, brief
from rollick.data import nesting
from rollick.data.observations import Observations, Part
from rollick.kernels.pixels import PLANES, interleaved, interleaved_bf16
from rollick.networks.architecture import Architecture
from rollick.networks.custom_modules import NEW_RUN, build_module
from rollick.networks.encoders import IMPALA_CHANNELS, EncoderPlan
from rollick.networks.initialisers import gain_before
from rollick.networks.torch.convolution import can_convolve, convolve
from rollick.networks.torch.setup import Tanh, Tensor, nn, torch
from rollick.networks.torch.training_mode import refuse_training_mode, to_eval_mode

ACTIVATIONS: dict[str, Any] = {
    "tanh": Tanh,
    "relu": nn.ReLU,
    "elu": nn.ELU,
    "none": nn.Identity,
    "gelu": nn.GELU,
    "swish": nn.SiLU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
}
PROBE_ROWS = 3


def with_gain(layer: Any, gain: float) -> Any:
    """Marks a layer as built in, so that its first weights come from `initialisers.py`."""
    layer.rollick_gain = gain
    return layer


class Dense(nn.ModuleList):
    """Linear layers, each followed by the activation."""

    def __init__(self, sizes: tuple[int, ...], activation: str) -> None:
        super().__init__(with_gain(nn.Linear(*pair), gain_before(activation)) for pair in itertools.pairwise(sizes))
        self._activate = ACTIVATIONS[activation]().forward
        self.size = sizes[-1]

    def forward(self, features: Tensor) -> Tensor:
        for layer in self._modules.values():
            features = self._activate(layer(features))
        return features


def _as_floats(pixels: Tensor) -> Tensor:
    """Bytes become 0 to 1. Pixels that are floats have been standardised already."""
    return pixels if pixels.is_floating_point() else pixels / 255.0


class _Flatten(nn.Module):
    def __init__(self, plan: EncoderPlan) -> None:
        super().__init__()
        self._spans: list[tuple[bool, int, int]] = []
        for part in plan.parts:
            if self._spans and self._spans[-1][::2] == (part.is_image, part.start):
                self._spans[-1] = part.is_image, self._spans[-1][1], part.stop
            else:
                self._spans.append((part.is_image, part.start, part.stop))

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        pieces = [_as_floats(pixels[:, a:b]) if image else values[:, a:b] for image, a, b in self._spans]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, 1)


class _Picture(nn.Module):
    """Runs layers over one part, in the channels-last layout. Features are ordered by row, column and channel."""

    def __init__(self, plan: EncoderPlan) -> None:
        super().__init__()
        assert plan.grid is not None
        self._part, self._grid = plan.parts[0], plan.grid
        self._activate = (
            nn.ReLU(inplace=True) if plan.activation == "relu" else ACTIVATIONS[plan.activation]()
        ).forward

    def _rows(self, layer: Any, values: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """With the first layer's weights: scaling those costs less than scaling pixels, and bf16 holds a byte."""
        rows = (pixels if self._part.is_image else values)[:, self._part.start : self._part.stop]
        return rows, layer.weight if rows.is_floating_point() else layer.weight / 255

    def _read(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        """The picture as [row, height, width, channel]."""
        frames, channels, height, width, channels_last = self._grid
        is_stack = frames * channels == PLANES and (channels == 1 or not channels_last)
        if is_stack and (rows.device.type, rows.dtype) == ("cpu", torch.uint8):
            # torch takes a seventh of a Nature CNN's whole gradient step for this.
            if dtype == torch.bfloat16:
                return torch.from_numpy(interleaved_bf16(rows.numpy())).view(dtype).view(-1, height, width, PLANES)
            return torch.from_numpy(interleaved(rows.numpy())).to(dtype).view(-1, height, width, PLANES)
        if channels_last:
            picture = rows.reshape(-1, frames, height, width, channels).permute(0, 2, 3, 1, 4)
        else:
            picture = rows.reshape(-1, frames, channels, height, width).permute(0, 3, 4, 1, 2)
        return picture.to(dtype, memory_format=torch.contiguous_format).flatten(3)

    def _first(self, layer: Any, values: Tensor, pixels: Tensor) -> Tensor:
        """The first layer, on torch's convolution."""
        rows, weight = self._rows(layer, values, pixels)
        device = rows.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
        picture = self._read(rows, dtype).permute(0, 3, 1, 2)
        return nn.functional.conv2d(picture, weight, layer.bias, layer.stride, layer.padding)


class _Convolutions(_Picture):
    def __init__(self, plan: EncoderPlan) -> None:
        super().__init__(plan)
        self.conv = nn.ModuleList(
            with_gain(
                nn.Conv2d(shape[0], layer.channels, layer.kernel, layer.stride, layer.padding),
                gain_before(plan.activation),
            )
            for shape, layer in zip(plan.shapes(), plan.convolutions, strict=False)
        )
        self._is_relu = plan.activation == "relu"

    def _on_own_kernels(self, values: Tensor, pixels: Tensor) -> Tensor:
        rows, first_weight = self._rows(self.conv[0], values, pixels)
        picture = self._read(rows, rows.dtype)
        layer: Any
        for index, layer in enumerate(self.conv):
            picture = convolve(picture, layer.weight if index else first_weight, layer, relu=self._is_relu)
            picture = picture if self._is_relu else self._activate(picture)
        return picture.flatten(1)

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        if len(values) and not torch.is_autocast_enabled("cpu") and all(map(can_convolve, self.conv)):
            return self._on_own_kernels(values, pixels)
        first, *others = self.conv
        picture = self._activate(self._first(first, values, pixels))
        for layer in others:
            picture = self._activate(layer(picture))
        return picture.permute(0, 2, 3, 1).flatten(1)


class _Impala(_Picture):
    """Espeholt et al. (2018): three stages of a convolution, a pooling and two residual blocks."""

    def __init__(self, plan: EncoderPlan) -> None:
        super().__init__(plan)
        self._activate = ACTIVATIONS[plan.activation]().forward  # not in place: the input is added back
        self.conv = nn.ModuleList()
        for inputs, channels in itertools.pairwise((plan.shapes()[0][0], *IMPALA_CHANNELS)):
            # A block's second layer starts small, or six additions would each swell the signal.
            for gain in (1.0, *[gain_before(plan.activation), 0.25] * 2):
                self.conv.append(with_gain(nn.Conv2d(inputs, channels, 3, padding=1), gain))
                inputs = channels

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        layers, activate = list(self.conv), self._activate
        picture = self._first(layers[0], values, pixels)
        for start in range(0, len(layers), 5):
            picture = nn.functional.max_pool2d(layers[start](picture) if start else picture, 3, 2, 1)
            for inner in (start + 1, start + 3):
                picture = picture + layers[inner + 1](activate(layers[inner](activate(picture))))
        return activate(picture).permute(0, 2, 3, 1).flatten(1)


class Custom(nn.Module):
    """Calls a user's module with tensors that are nested and shaped as its part of the observation is."""

    def __init__(self, observations: Observations, parts: tuple[Part, ...], config: Any, key: str, *more: Any) -> None:
        super().__init__()
        self._parts = {part.path: part for part in parts}
        # Under `encoders`, the module gets what lies at its key rather than a Dict around that.
        self._root = key.partition(".encoders.")[2]
        self._space, self._path = _pruned(observations.space, (), set(self._parts)), ()
        while "/".join(map(str, self._path)) != self._root:
            [(step, self._space)] = [child for child in nesting.children(self._space) or () if _holds_values(child[1])]
            self._path = (*self._path, step)  # type: ignore[assignment]
        self.module = build_module(config.id, key, (self._space, *more), config.kwargs)
        if NEW_RUN.get():
            rows = _random_rows(observations)
            refuse_training_mode(self.module, f"{key}: {config.id}", lambda: self.forward(*rows))
        to_eval_mode(self.module)

    def forward(self, values: Tensor, pixels: Tensor) -> Any:
        def tensor(path: nesting.Path) -> Tensor:
            part = self._parts[path]
            flat = _as_floats(pixels[:, part.start : part.stop]) if part.is_image else values[:, part.start : part.stop]
            shape = part.space.shape if nesting.choices_of(part.space) is None else (part.stop - part.start,)
            return flat.reshape(len(flat), *shape).clone()  # a copy, since a module may work in place

        return self.call(tensor)

    def call(self, tensor: Callable[[nesting.Path], Tensor]) -> Any:
        """The module's result, where `tensor(path)` is each part as the module takes it."""
        return self.module(nesting.assemble(self._space, tensor, self._path))


def _pruned(space: Any, path: nesting.Path, kept: set[nesting.Path]) -> Any:
    """Without the other parts. A Tuple keeps its positions, with an empty Tuple for each part that is gone."""
    if (children := nesting.children(space)) is None:
        return space if path in kept else gym.Tuple(())
    parts = [(key, _pruned(part, (*path, key), kept)) for key, part in children]
    if isinstance(space, gym.Tuple):
        return gym.Tuple(part for _, part in parts)
    return gym.Dict([(key, part) for key, part in parts if _holds_values(part)])


def _holds_values(space: Any) -> bool:
    return any(True for _ in nesting.leaves(space, "observation"))


def blank_rows(observations: Observations) -> tuple[Tensor, Tensor]:
    return torch.zeros(PROBE_ROWS, observations.size), torch.zeros(
        PROBE_ROWS, observations.pixel_size, dtype=torch.uint8
    )


def _random_rows(observations: Observations) -> tuple[Tensor, Tensor]:
    values, pixels = blank_rows(observations)
    generator = torch.Generator().manual_seed(0)
    return values.uniform_(generator=generator), pixels.random_(generator=generator)


def describe_result(result: Any) -> str:
    if isinstance(result, tuple | list):
        return f"({', '.join(map(describe_result, result[:4]))})"
    return f"a tensor of shape {list(result.shape)}" if isinstance(result, Tensor) else brief(result)


def build_whole(architecture: Architecture, outputs: int) -> tuple[Custom, int]:
    """`net.module`, which gives the outputs itself and then a critic's features; and the count of those."""
    observations = architecture.spaces.observations
    whole = Custom(observations, tuple(observations.parts), architecture.net.module, "net.module", outputs)
    with torch.no_grad():
        result = whole(*blank_rows(observations))
    pair = isinstance(result, tuple | list) and [isinstance(part, Tensor) for part in result] == [True, True]
    if not pair or result[0].shape != (PROBE_ROWS, outputs) or result[1].shape[:1] != (PROBE_ROWS,):
        raise InputError(
            f"net.module: for {PROBE_ROWS} observations it returned {describe_result(result)}. It must return "
            f"the actor's outputs [batch, {outputs}] and the critic's features [batch, features]."
        )
    return whole, result[1][0].numel()


class Encoder(nn.Module):
    def __init__(self, plan: EncoderPlan, observations: Observations) -> None:
        super().__init__()
        built_in = {"flatten": _Flatten, "conv": _Convolutions, "impala": _Impala}.get(plan.kind)
        self.body = built_in(plan) if built_in else Custom(observations, plan.parts, plan.config, plan.key)
        with torch.no_grad():
            features = self.body(*blank_rows(observations))
        if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != PROBE_ROWS:
            raise InputError(
                f"{plan.key}: for {PROBE_ROWS} observations, {plan.config.id} returned {describe_result(features)}. "
                "An encoder returns one tensor of shape [batch, features]."
            )
        self.dense = Dense((features.shape[1], *plan.hidden), plan.activation)

    def forward(self, values: Tensor, pixels: Tensor) -> Tensor:
        return self.dense.forward(self.body.forward(values, pixels)).float()


def joined(features: list[Tensor]) -> Tensor:
    return features[0] if len(features) == 1 else torch.cat(features, 1)
