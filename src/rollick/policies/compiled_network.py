"""An actor-critic MLP on Rollick's own kernels."""

import numpy as np

from rollick.base.arrays import Floats, NamedArrays
from rollick.kernels import mlp, simd
from rollick.kernels.compiler import bind
from rollick.kernels.team import Team
from rollick.policies.network import ACTOR_HEAD, CRITIC_HEAD, LOG_STD, Architecture, Network


class CompiledNetwork(Network):
    """The actor is the first tower and the critic the last. With a shared trunk, both heads are one layer."""

    backend = "compiled"

    def __init__(self, architecture: Architecture, threads: int = 1) -> None:
        super().__init__(architecture)
        self.team = Team(threads)
        trunk, outputs = [architecture.inputs, *architecture.hidden], architecture.outputs
        towers = [[*trunk, outputs + 1]] if architecture.shared else [[*trunk, outputs], [*trunk, 1]]
        log_std_size = outputs if architecture.gaussian else 0
        self.mlp = mlp.build_mlp(towers, architecture.activation, log_std_size, self.team, simd.chosen_width())
        self.value_output = towers[-1][-1] - 1
        self.parameters = self.views(self.mlp.parameters)
        example = np.zeros((2, 2), np.float32)
        self._actor = bind(mlp.infer, self.mlp, 0, 0, like=(example, example))
        self._critic = bind(mlp.infer, self.mlp, len(towers) - 1, self.value_output, like=(example, example))

    def views(self, flat: Floats) -> NamedArrays:
        """Named views of any buffer that is laid out as the parameters are."""
        architecture = self.architecture
        named: NamedArrays = {LOG_STD: flat[: architecture.outputs]} if architecture.gaussian else {}
        everything = slice(None)
        places = [
            (layer.name, tower, index, everything)
            for tower, trunk in enumerate(architecture.trunks())
            for index, layer in enumerate(trunk)
        ]
        places += [(ACTOR_HEAD, 0, -1, slice(architecture.outputs)), (CRITIC_HEAD, -1, -1, slice(-1, None))]
        for name, tower, index, outputs in places:
            weight, bias = mlp.layer_views(self.mlp, tower, index, flat)
            named[f"{name}.weight"], named[f"{name}.bias"] = weight[outputs], bias[outputs]
        return named

    def _checked(self, inputs: Floats) -> Floats:
        if inputs.shape[1:] != (self.architecture.inputs,):
            raise ValueError(f"inputs have shape {inputs.shape}, not [row, {self.architecture.inputs}]")
        return np.ascontiguousarray(inputs, np.float32)

    def actor(self, inputs: Floats) -> Floats:
        outputs = np.empty((len(inputs), self.architecture.outputs), np.float32)
        self._actor(self._checked(inputs), outputs)
        return outputs

    def critic(self, inputs: Floats) -> Floats:
        values = np.empty((len(inputs), 1), np.float32)
        self._critic(self._checked(inputs), values)
        return values.reshape(-1)
