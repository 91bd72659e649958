"""Builds networks and updaters on the backend that suits them. torch is imported only if it is needed."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rollick.base.errors import InputError, require_extra
from rollick.base.seeds import derive_seed
from rollick.kernels.simd import has_bf16
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.compiled.layers import SUPPORTED
from rollick.networks.compiled.network import CompiledNetwork
from rollick.networks.compiled.updater import CompiledUpdater
from rollick.networks.initialisers import initial_matrix
from rollick.networks.layers import CNN, RNN, Custom, LayerNorm
from rollick.networks.network import Hardware, Network
from rollick.networks.spec import LOG_STD, NetworkSpec
from rollick.networks.updater import AdamConfig, Loss, Updater

_LEAST_LARGE_WORK = 10**6  # multiplications for each row
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # without one, torch need not be imported to ask


def torch_reason(specs: Sequence[NetworkSpec], device: str) -> str | None:
    """Why these networks run on torch. None if they run on Rollick's kernels."""
    for spec in specs:
        if spec.net.backend == "torch":
            return "net.backend=torch"
        if device.startswith("cuda"):
            return f"device={device}"
        for layer, _ in spec.layers():
            if not isinstance(layer, SUPPORTED):
                return layer.key if isinstance(layer, Custom) else f"the layer {type(layer).__name__}"
    return next(filter(None, (_faster_on_torch(spec, device) for spec in specs)), None)


def may_have_gpu(device: str) -> bool:
    """As far as can be told without importing torch."""
    if device != "auto":
        return device.startswith("cuda")
    return any(Path(file).exists() for file in _GPU_DRIVERS)


def has_gpu(device: str) -> bool:
    """Whether a large network would run on one."""
    if not may_have_gpu(device) or not importlib.util.find_spec("torch"):
        return False
    from rollick.networks.torch.setup import torch

    return bool(torch.cuda.is_available())


def _faster_on_torch(spec: NetworkSpec, device: str) -> str | None:
    """For `net.backend=auto`: why torch, if it is installed, would serve a large network better."""
    kinds = {type(layer) for layer, _ in spec.layers()}
    is_large = bool(kinds & {CNN, RNN}) and spec.cost().multiplications >= _LEAST_LARGE_WORK
    if spec.net.backend != "auto" or not is_large or not importlib.util.find_spec("torch"):
        return None
    if has_gpu(device):
        return "a large network and a GPU"
    if kinds >= {CNN, RNN}:  # a minibatch has too few sequences for the kernels' vectors and threads
        return "a large CNN under a recurrent layer"
    if CNN in kinds and spec.net.precision != "float32" and has_bf16():
        return "a large CNN and a processor with bf16"
    return None


def build_network(spec: NetworkSpec, hardware: Hardware, seed: int | None) -> Network:
    """With no seed, the weights are left to be loaded."""
    return build_networks([spec], hardware, seed)[0]


def build_networks(specs: Sequence[NetworkSpec], hardware: Hardware, seed: int | None) -> list[Network]:
    """As `build_network`, for networks that learn together: they get one backend, device and set of threads."""
    networks: list[Network]
    if reason := torch_reason(specs, hardware.device):
        if specs[0].net.backend == "compiled":
            raise InputError(f"net.backend is compiled, but {reason} needs torch. Use net.backend=auto.")
        require_extra("torch", "torch", reason)
        from rollick.networks.torch.network import build_on_torch

        networks = [*build_on_torch(specs, hardware, [_seeds(spec, seed or 0)[1] for spec in specs], reason)]
    else:
        threads = ThreadPool(hardware.threads or 1)
        networks = [CompiledNetwork(spec, threads, hardware.rows) for spec in specs]
    if seed is not None:
        for network in networks:
            _initialise(network, _seeds(network.spec, seed)[0])
    return networks


def _seeds(spec: NetworkSpec, seed: int) -> list[int]:
    """For the built-in layers, and for users' modules. Another label would change every seeded run."""
    return [derive_seed(seed, *labels) for labels in spec.seed_labels or [("towers", *spec.outputs)] * 2]


def _initialise(network: Network, seed: int) -> None:
    """Users' modules keep their own first weights."""
    spec = network.spec
    arrays = network.arrays
    generator = np.random.default_rng(seed)
    for layer, shape in spec.layers():
        for name in layer.tensors(shape):
            array = arrays[name]
            if array.ndim > 1:
                matrix = initial_matrix(generator, spec.net.init, array.shape, layer.gain)
                array[...] = network.device.put(matrix.reshape(array.shape).astype(np.float32))
            else:
                array[...] = float(isinstance(layer, LayerNorm) and name.endswith(".weight"))
    if spec.log_std:
        arrays[LOG_STD][...] = network.device.put(np.array(spec.log_std, np.float32))


def make_updater(
    network: Network, loss: Loss, optimizer: AdamConfig | None = None, output: str | None = None
) -> Updater:
    """With `output`, the loss gets only that one of the network's outputs."""
    optimizer = optimizer or AdamConfig()
    if isinstance(network, CompiledNetwork):
        return CompiledUpdater(network, prepare_loss(network, loss, output), optimizer, output)
    from rollick.networks.torch.updater import TorchUpdater

    return TorchUpdater(network, loss, optimizer, output)


def prepare_loss(network: Network, loss: Loss, output: str | None) -> Loss:
    """On the kernels, it compiles the backward pass, and gives a loss without a derivative that of autograd."""
    if not isinstance(network, CompiledNetwork):
        return loss
    network.backprop(output, "weights apart")
    if loss.derivative or loss.fused:
        return loss
    require_extra("torch", "torch", "A Loss without a derivative")
    from rollick.networks.torch.autograd import by_autograd

    return loss._replace(fused=by_autograd(loss.function))
