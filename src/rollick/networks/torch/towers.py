"""Towers in PyTorch, with any encoders."""

from typing import Any

import numpy as np

from rollick.base.arrays import Array, Floats
from rollick.data.spaces import Inputs
from rollick.networks.network import Hardware
from rollick.networks.torch.encoders import Dense, Encoder, build_whole, joined, with_gain
from rollick.networks.torch.network import OnTorch
from rollick.networks.torch.setup import Placed, Tensor, nn, seeded, torch
from rollick.networks.torch.weights import Weights
from rollick.networks.towers import Layout, Towers

_ROWS_AT_ONCE = 256


class TorchTowers(OnTorch, Towers):
    """`net.module` gives all the outputs itself, but in a critic only the features that the towers take.

    `place` is where it computes, or else the hardware and the count of parameters to choose that by.
    """

    def __init__(self, layout: Layout, place: Placed | tuple[Hardware, int], seed: int) -> None:
        self.layout, self.architecture = layout, layout.architecture
        architecture, net, owner = self.architecture, self.architecture.net, next(iter(layout.outputs))
        named: dict[str, nn.Module] = {}
        self._towers: list[tuple[Dense, nn.Linear]] = []
        with seeded(seed):
            self._whole, self._encoders = None, []
            if net.module:
                outputs = architecture.outputs if layout.takes_action else sum(layout.outputs.values())
                self._whole, features = build_whole(architecture, outputs)
                named[f"{owner}.module"] = self._whole.module
            else:
                for index, plan in enumerate(architecture.encoders):
                    if layout.takes_action or not plan.critic_only:
                        self._encoders.append(Encoder(plan, architecture.spaces.observations))
                        named[f"{owner}.encoder.{index}"] = self._encoders[-1]
                features = sum(encoder.dense.size for encoder in self._encoders)
            for name, outputs in layout.outputs.items() if layout.takes_action or not net.module else ():
                trunk = named[name] = Dense((features + layout.action_inputs, *net.hidden), net.activation)
                head = named[f"{name}.head"] = with_gain(nn.Linear(trunk.size, outputs), layout.head_gain)
                self._towers.append((trunk, head))
        if not isinstance(place, Placed):
            place = Placed.choose(*place, net.precision, has_pictures=architecture.has_cnn)
        self._settle(place, Weights(named, {}, place.device))

    def bodies(self) -> list[Any]:
        return [self._whole] if self._whole else [encoder.body for encoder in self._encoders]

    def encode(self, values: Tensor, pixels: Tensor) -> Tensor:
        with self.placed.reduced():
            if self._whole:
                return self._whole(values, pixels)[self.layout.takes_action].float().reshape(len(values), -1)  # type: ignore[no-any-return]
            return joined([encoder.forward(values, pixels) for encoder in self._encoders])

    def finish(self, features: Tensor, action: Tensor | None = None) -> Tensor:
        features, outputs = features if action is None else torch.cat([features, action], 1), []
        for trunk, head in self._towers:
            with self.placed.reduced():
                hidden = trunk.forward(features).float()
            outputs.append(head(hidden))
        return joined(outputs) if outputs else features

    def forward(self, values: Tensor, pixels: Tensor, action: Tensor | None = None) -> Tensor:
        return self.finish(self.encode(values, pixels), action)

    def infer(self, inputs: Inputs, action: Floats | None = None) -> Floats:
        arrays: list[Array] = [inputs.observation, inputs.pixels, *([] if action is None else [action])]
        results = np.empty((len(inputs.mask), sum(self.layout.outputs.values())), np.float32)
        with torch.inference_mode():
            for start in range(0, len(results), _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                results[rows] = self.forward(*(self.placed.tensor(own[rows]) for own in arrays)).numpy(force=True)
        return results

    def follow(self, other: "TorchTowers", share: float) -> None:
        with torch.no_grad():
            for own, theirs in zip(self.weights.tensors.values(), other.weights.tensors.values(), strict=True):
                if share < 1 and own.is_floating_point():
                    own.lerp_(theirs, share)
                else:
                    own.copy_(theirs)
