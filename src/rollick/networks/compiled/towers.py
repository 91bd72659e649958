"""Towers on Rollick's own kernels."""

import numpy as np

from rollick.base.arrays import Floats, NamedArrays
from rollick.data.spaces import Inputs
from rollick.kernels import mlp, passes, simd
from rollick.kernels.compiler import bind
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.compiled.network import OnKernels
from rollick.networks.initialisers import Weight, gain_before
from rollick.networks.towers import Layout, Towers


class CompiledTowers(OnKernels, Towers):
    """A row of its inputs is the observation, and then any action."""

    def __init__(self, layout: Layout, team: ThreadPool) -> None:
        self.layout, self.architecture, self.team, self.threads = layout, layout.architecture, team, team.size
        net, size = self.architecture.net, self.architecture.spaces.observation_size
        seen = self.architecture.columns("critic" if layout.takes_action else "actor")
        columns = [np.concatenate([seen, size + np.arange(layout.action_inputs)])] * len(layout.outputs)
        widths = [[*net.hidden, outputs] for outputs in layout.outputs.values()]
        self.mlp = mlp.build_mlp(columns, widths, net.activation, 0, team, simd.chosen_width())
        self._parameters, self._row_shape = self.views(self.mlp.parameters), (size + layout.action_inputs,)
        self.first_weights = [
            Weight(name, array.shape, layout.head_gain if ".head." in name else gain_before(net.activation))
            for name, array in self._parameters.items()
            if array.ndim == 2
        ]
        like = (np.zeros((2, 2), np.float32),) * 2
        self._infer = [
            (bind(mlp.infer, self.mlp, tower, 0, like=like), outputs)
            for tower, outputs in enumerate(layout.outputs.values())
        ]

    def views(self, flat: Floats) -> NamedArrays:
        named = {}
        for tower, name in enumerate(self.layout.outputs):
            for index, label in enumerate([*range(len(self.architecture.net.hidden)), "head"]):
                weight, bias = mlp.layer_views(self.mlp, tower, index, flat)
                named[f"{name}.{label}.weight"], named[f"{name}.{label}.bias"] = weight, bias
        return named

    def infer(self, inputs: Inputs, action: Floats | None = None) -> Floats:
        rows = inputs.observation if action is None else np.concatenate([inputs.observation, action], axis=1)
        if rows.shape[1:] != self._row_shape:
            raise ValueError(f"inputs have shape {rows.shape}, not [row, {self._row_shape[0]}]")
        rows, results = np.ascontiguousarray(rows, np.float32), []
        for infer, outputs in self._infer:
            results.append(np.empty((len(rows), outputs), np.float32))
            infer(rows, results[-1])
        return results[0] if len(results) == 1 else np.concatenate(results, axis=1)

    def follow(self, other: "CompiledTowers", share: float) -> None:
        if share == 1:
            self.mlp.parameters[:] = other.mlp.parameters
        else:
            passes.blend(self.team.board, self.mlp.parameters, other.mlp.parameters, share)
