"""An actor-critic MLP on Rollick's own kernels."""

from abc import abstractmethod

import numpy as np

from rollick.base.arrays import Flags, Floats, NamedArrays
from rollick.base.errors import count_of
from rollick.data.spaces import Inputs
from rollick.kernels import mlp, simd
from rollick.kernels.compiler import bind
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.architecture import ACTOR_HEAD, CRITIC_HEAD, LOG_STD, Architecture
from rollick.networks.initialisers import Weight, gain_before
from rollick.networks.network import Module, Network


class OnKernels(Module):
    backend = "compiled"
    mlp: mlp.Mlp
    team: ThreadPool
    _parameters: NamedArrays

    @property
    def parameters(self) -> NamedArrays:
        return self._parameters

    @abstractmethod
    def views(self, flat: Floats) -> NamedArrays:
        """Named views of any buffer that is laid out as the parameters are."""

    def computes_with(self) -> str:
        reason = "it serves MLPs on the CPU" if self.architecture.net.backend == "auto" else "net.backend asks for it"
        return f"compiled, {simd.chosen_width()} vectors, {count_of(self.threads, 'thread')} ({reason})"

    def close(self) -> None:
        self.team.close()


class CompiledNetwork(OnKernels, Network):
    """With a shared trunk, both heads are one layer. The flat buffer starts with `log_std`."""

    def __init__(self, architecture: Architecture, threads: int = 1) -> None:
        super().__init__(architecture)
        net, outputs, heads = architecture.net, architecture.outputs, architecture.value_heads
        self.team = ThreadPool(threads)
        self.threads, self._box_size = self.team.size, architecture.spaces.actions.box_size
        self._input_shape = (architecture.spaces.observation_size,)
        columns = [architecture.columns(tower) for tower in architecture.towers]
        towers = [[*net.hidden, size] for size in ([outputs + heads] if net.shared else [outputs, heads])]
        self.mlp = mlp.build_mlp(columns, towers, net.activation, self._box_size, self.team, simd.chosen_width())
        self.value_output = towers[-1][-1] - heads
        self._parameters, self._log_std = self.views(self.mlp.parameters), self.mlp.parameters[: self._box_size]
        gains = {f"{ACTOR_HEAD}.weight": net.actor_gain, f"{CRITIC_HEAD}.weight": 1.0}
        matrices = {name: array.shape for name, array in self._parameters.items() if array.ndim == 2}
        self.first_weights = [
            Weight(name, shape, gains.get(name, gain_before(net.activation))) for name, shape in matrices.items()
        ]
        example = np.zeros((2, 2), np.float32)
        self._actor = bind(mlp.infer, self.mlp, 0, 0, like=(example, example))
        self._critic = bind(mlp.infer, self.mlp, len(towers) - 1, self.value_output, like=(example, example))

    def views(self, flat: Floats) -> NamedArrays:
        architecture = self.architecture
        named: NamedArrays = {LOG_STD: flat[: self._box_size]} if self._box_size else {}
        places = [
            (f"{name}.{index}", tower, index, slice(None))
            for tower, name in enumerate(architecture.towers)
            for index in range(len(architecture.net.hidden))
        ]
        places += [
            (ACTOR_HEAD, 0, -1, slice(architecture.outputs)),
            (CRITIC_HEAD, -1, -1, slice(self.value_output, None)),
        ]
        for name, tower, index, outputs in places:
            weight, bias = mlp.layer_views(self.mlp, tower, index, flat)
            named[f"{name}.weight"], named[f"{name}.bias"] = weight[outputs], bias[outputs]
        return named

    def _checked(self, inputs: Inputs) -> Floats:
        if inputs.observation.shape[1:] != self._input_shape:
            raise ValueError(f"observations have shape {inputs.observation.shape}, not [row, {self._input_shape[0]}]")
        return np.ascontiguousarray(inputs.observation, np.float32)

    def log_std(self) -> Floats:
        return self._log_std

    def actor(self, inputs: Inputs, first: Flags, state: Floats) -> tuple[Floats, None]:
        outputs = np.empty((len(inputs.observation), self.architecture.outputs), np.float32)
        self._actor(self._checked(inputs), outputs)
        return outputs, None

    def critic(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        values = np.empty((len(inputs.observation), self.architecture.value_heads), np.float32)
        self._critic(self._checked(inputs), values)
        return values
