"""The seam between a policy and the backend that computes its network."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats, NamedArrays
from rollick.base.errors import InputError, require_extra
from rollick.base.seeds import derive_seed
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.networks.architecture import LOG_STD, Architecture
from rollick.networks.initialisers import Weight, initial_weights


class Hardware(NamedTuple):
    """What a network is given to compute on."""

    threads: int | None = 1
    """None leaves torch's as they are, for a policy that is a guest in the user's program."""
    device: str = "cpu"
    rows: int = 1
    """In a minibatch. With the network's size, it says whether more threads or a GPU would help."""
    may_use_fewer_threads: bool = False


class Module(ABC):
    """Some layers on one backend. The `observation` of its inputs is already standardised."""

    architecture: Architecture
    backend: str
    reason: str | None = None
    """Why it runs on torch."""
    threads: int
    device, precision = "cpu", "float32"
    first_weights: list[Weight]
    """The matrices of the built-in layers. Their biases start at zero."""

    @property
    @abstractmethod
    def parameters(self) -> NamedArrays:
        """By name. On the CPU these are live views."""

    def write(self, arrays: NamedArrays) -> None:
        """Sets these parameters, whose names and shapes are known to be right."""
        parameters = self.parameters
        for name, array in arrays.items():
            parameters[name][...] = array

    @abstractmethod
    def computes_with(self) -> str:
        """A phrase for the start of a run."""

    def close(self) -> None:  # noqa: B027 (only one backend has threads of its own)
        """Ends any threads."""


class Network(Module):
    """An actor and a critic of the state."""

    state_size = 0

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture

    @abstractmethod
    def log_std(self) -> Floats:
        """One for each Box value of the action."""

    @abstractmethod
    def actor(self, inputs: Inputs, first: Flags, state: Floats) -> tuple[Floats, Floats | None]:
        """Logits and means [row, output], and the next state if it is recurrent."""

    @abstractmethod
    def critic(self, inputs: Inputs, first: Flags, state: Floats) -> Floats:
        """Normalised values [row, head]."""

    def along(self, inputs: Inputs, segment: Segment, *, actor: bool = True) -> tuple[Floats, Floats]:
        """The outputs of `actor`, or else no columns, and of `critic` for a whole segment, from its stored states."""
        first, nothing = segment.rows.first.reshape(-1), np.zeros((len(inputs.mask), 0), np.float32)
        return self.actor(inputs, first, nothing)[0] if actor else nothing, self.critic(inputs, first, nothing)


def make_network(architecture: Architecture, hardware: Hardware, seed: int | None) -> Network:
    """On the backend that suits it. With no seed the weights are left to be loaded."""
    net, reason = architecture.net, checked_torch_reason(architecture, hardware.device)
    network: Network
    if reason:
        from rollick.networks.torch.network import TorchNetwork

        network = TorchNetwork(architecture, hardware, derive_seed(seed or 0, "modules"))
    else:
        from rollick.networks.compiled.network import CompiledNetwork

        network = CompiledNetwork(architecture, hardware.threads or 1)
    network.reason = reason
    if seed is not None:
        network.write(initial_weights(network.first_weights, net.init, derive_seed(seed, "weights")))
        if box_size := architecture.spaces.actions.box_size:
            network.write({LOG_STD: np.full(box_size, net.log_std_init, np.float32)})
    return network


def torch_reason(architecture: Architecture, device: str) -> str | None:
    """Why the network runs on torch; None if it runs on Rollick's kernels."""
    if architecture.net.backend == "torch":
        return "net.backend=torch"
    return f"device={device}" if device.startswith("cuda") else architecture.needs_torch()


def checked_torch_reason(architecture: Architecture, device: str) -> str | None:
    """As `torch_reason`, but it refuses what needs torch and cannot have it."""
    if reason := torch_reason(architecture, device):
        if architecture.net.backend == "compiled":
            raise InputError(f"net.backend is compiled, but {reason} needs torch. Use net.backend=auto.")
        require_extra("torch", "torch", reason)
    return reason


def check_shapes(targets: NamedArrays, sources: NamedArrays) -> None:
    for name, target in targets.items():
        if name not in sources or sources[name].shape != target.shape:
            raise ValueError(f"the array {name} is missing or does not have the shape {target.shape}")


def copy_into(targets: NamedArrays, sources: NamedArrays) -> None:
    """Copies arrays by name, after checking that every one is there with its shape."""
    check_shapes(targets, sources)
    for name in targets:
        targets[name][...] = sources[name]
