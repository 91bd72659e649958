"""Decides which encoder each part of an observation goes through, and with what layers. It needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rollick.base.errors import InputError, did_you_mean
from rollick.data import nesting
from rollick.data.observations import LEAST_IMAGE_SIDE, Observations, Part
from rollick.networks.config import BUILT_IN_ENCODERS, Convolution, EncoderConfig
from rollick.networks.initialisers import gain_before
from rollick.networks.layers import CNN, Activation, Conv2d, Custom, Grid, Layer, Linear, MaxPool, Residual, with_shapes
from rollick.networks.spec import Block

_IMPALA_CHANNELS = (16, 32, 32)
# Mnih et al. (2015). Smaller images get two layers that each halve them.
_NATURE = tuple(Convolution(channels=c, kernel=k, stride=s) for c, k, s in ((32, 8, 4), (64, 4, 2), (64, 3, 1)))
_SMALL = tuple(Convolution(channels=channels, kernel=3, stride=2, padding=1) for channels in (32, 64))
_LEAST_NATURE_SIDE = 36
_MOST_CHANNELS = 4


@dataclass(frozen=True)
class EncoderPlan:
    """`parts` go through a user's module, or with a `grid` through a CNN, and then through any dense layers."""

    parts: tuple[Part, ...]
    config: EncoderConfig
    key: str
    """The config key that chose it."""
    hidden: tuple[int, ...] = ()
    activation: str = "none"
    grid: Grid | None = None
    convolutions: tuple[Convolution, ...] = ()  # none in the IMPALA ResNet
    critic_only: bool = False

    def block(self, name: str) -> Block:
        layers: list[Layer] = []
        if self.config.id not in BUILT_IN_ENCODERS:
            layers.append(Custom(f"{name}.body.module", self.config, self.key))
        elif self.grid and self.convolutions:
            layers.append(CNN(self.grid, _conv_layers(f"{name}.body.conv", self.convolutions, self.activation)))
        elif self.grid:
            layers.append(CNN(self.grid, _impala_layers(f"{name}.body.conv", self.activation)))
        return Block(name, self.parts, layers + dense_layers(f"{name}.dense", self.hidden, self.activation))

    def __str__(self) -> str:
        """It is empty if values are passed on as they are."""
        if self.config.id not in BUILT_IN_ENCODERS:
            body = self.config.id.rpartition(":")[2]
        elif self.convolutions:
            body = "Nature CNN" if self.convolutions == _NATURE else f"{len(self.convolutions)}-layer CNN"
        elif self.grid:
            body = "IMPALA ResNet"
        elif self.hidden or any(part.is_image for part in self.parts):
            body = "flat"
        else:
            return ""
        names = ", ".join(key_of(part) for part in self.parts if part.path)
        dense = f" to {'x'.join(map(str, self.hidden))}" if self.hidden else ""
        return f"{names + ': ' if names else ''}{body}{dense}"


def dense_layers(prefix: str, widths: Sequence[int], activation: str) -> list[Layer]:
    layers: list[Layer] = []
    for index, width in enumerate(widths):
        layers += [Linear(f"{prefix}.{index}", width, gain_before(activation)), Activation(activation)]
    return layers


def _conv_layers(prefix: str, convolutions: Sequence[Convolution], activation: str) -> list[Layer]:
    layers: list[Layer] = []
    for index, convolution in enumerate(convolutions):
        layers.append(Conv2d(f"{prefix}.{index}", gain=gain_before(activation), **convolution.model_dump()))
        layers.append(Activation(activation))
    return layers


def _impala_layers(prefix: str, activation: str) -> list[Layer]:
    """Espeholt et al. (2018): three stages of a convolution, a pooling and two residual blocks."""
    activate = Activation(activation)
    layers: list[Layer] = []
    for stage, channels in enumerate(_IMPALA_CHANNELS):
        layers += [Conv2d(f"{prefix}.{5 * stage}", channels), MaxPool()]
        for number in (5 * stage + 1, 5 * stage + 3):
            first = Conv2d(f"{prefix}.{number}", channels, gain=gain_before(activation))
            # It starts small, or six additions would each swell the signal.
            second = Conv2d(f"{prefix}.{number + 1}", channels, gain=0.25)
            layers.append(Residual([activate, first, activate, second]))
    return [*layers, activate]


def key_of(part: Part) -> str:
    return "/".join(map(str, part.path))


def parts_under(key: str, observations: Observations, setting: str) -> list[Part]:
    """The parts that a key such as "camera" or "sensors/left" names."""
    found = [part for part in observations.parts if part.path and f"{key_of(part)}/".startswith(f"{key}/")]
    if not found:
        keys = [key_of(part) for part in observations.parts if part.path]
        hint = did_you_mean(key, keys) or (f" Its keys are: {', '.join(keys)}." if keys else " It is a single array.")
        raise InputError(f"{setting}: the observation has no key {key!r}.{hint}")
    return found


def plan_encoders(
    observations: Observations,
    default: EncoderConfig,
    by_key: dict[str, EncoderConfig],
    activation: str,
    section: str,
    critic_only: Sequence[Part] = (),
    ignored: Sequence[Part] = (),
) -> list[EncoderPlan]:
    """In the order of their first parts. `section` is where the config holds `encoder` and `encoders`."""
    owners: dict[nesting.Path, str] = {}
    for key in sorted(by_key, key=len):  # the longer key is the more particular, and wins
        owners |= {part.path: key for part in parts_under(key, observations, f"{section}.encoders")}
    hidden_paths = {part.path for part in critic_only}
    ignored_paths = {part.path for part in ignored}
    seen = [part for part in observations.parts if part.path not in ignored_paths]
    plans = []
    for owner in (*by_key, None):
        config = default if owner is None else by_key[owner]
        key = f"{section}.encoder" if owner is None else f"{section}.encoders.{owner}"
        parts = [part for part in seen if owners.get(part.path) == owner]
        grids = _grids(parts, config, key)
        for is_hidden in (False, True):
            alike = [part for part in parts if (part.path in hidden_paths) == is_hidden]
            plans += [replace(plan, critic_only=is_hidden) for plan in _plan(alike, grids, config, key, activation)]
    order = [part.path for part in observations.parts]
    return sorted(plans, key=lambda plan: order.index(plan.parts[0].path))


def _grids(parts: list[Part], config: EncoderConfig, key: str) -> set[nesting.Path]:
    """The parts that get a CNN each: the images, or else, if a CNN was asked for, whatever has the axes for one."""
    asked = bool(config.conv) or config.id in ("nature", "impala")
    if not asked and config.id != "auto":
        return set()
    grids = [part for part in parts if part.is_image]
    if asked and not grids:
        grids = [part for part in parts if 2 <= len(part.space.shape) <= 4 and nesting.choices_of(part.space) is None]
        if not grids:
            raise InputError(f"{key} asks for a CNN, but what it is given holds no Box with two to four axes.")
    return {part.path for part in grids}


def _plan(
    parts: list[Part], grids: set[nesting.Path], config: EncoderConfig, key: str, activation: str
) -> list[EncoderPlan]:
    plans = [_plan_cnn(part, config, key) for part in parts if part.path in grids]
    if rest := tuple(part for part in parts if part.path not in grids and part.stop > part.start):
        hidden = () if grids else tuple(config.hidden or ())
        plans.append(EncoderPlan(rest, config, key, hidden, config.activation or activation))
    return plans


def cnn_for_floats(part: Part) -> EncoderConfig | None:
    """What an image of bytes would get, if this is a picture of floats: up to four channels, and two long axes."""
    shape = part.space.shape
    if part.is_image or len(shape) != 3 or min(shape[0], shape[2]) > _MOST_CHANNELS:
        return None
    grid = _grid(shape, "auto")
    side = min(grid.height, grid.width)
    if side < LEAST_IMAGE_SIDE:
        return None
    return EncoderConfig(conv=list(_SMALL)) if side < _LEAST_NATURE_SIDE else EncoderConfig(id="nature")


def _plan_cnn(part: Part, config: EncoderConfig, key: str) -> EncoderPlan:
    grid = _grid(part.space.shape, config.channels)
    is_small = config.id == "auto" and min(grid.height, grid.width) < _LEAST_NATURE_SIDE
    convolutions = () if config.id == "impala" else tuple(config.conv or (_SMALL if is_small else _NATURE))
    hidden = (512 if convolutions == _NATURE else 256,) if config.hidden is None else tuple(config.hidden)
    plan = EncoderPlan((part,), config, key, hidden, config.activation or "relu", grid, convolutions)
    shapes = [shape for _, shape in with_shapes(plan.block(key).layers, (1,))]
    if min(map(min, shapes)) < 1:
        raise InputError(
            f"{key}: {part.label} is read as {grid.height}x{grid.width}, which is too small for these layers. List "
            f"smaller ones in {key}.conv, or set {key}.channels if the wrong axis was taken for the channels."
        )
    return plan


def _grid(shape: tuple[int, ...], channels: str) -> Grid:
    if len(shape) == 2:
        return Grid(1, 1, shape[0], shape[1], channels_last=False)
    frames = math.prod(shape[:-3])
    first, middle, last = shape[-3:]
    # Pictures are usually square, and have fewer channels than rows.
    has_one_square = (first == middle) != (middle == last)
    seems_last = first == middle if has_one_square else last <= first
    if channels == "last" or (channels == "auto" and seems_last):
        return Grid(frames, last, first, middle, channels_last=True)
    return Grid(frames, first, middle, last, channels_last=False)
