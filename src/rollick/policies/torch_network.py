"""An actor-critic MLP in PyTorch."""

from rollick.base.arrays import Floats
from rollick.policies.network import LOG_STD, Architecture, Network
from rollick.policies.torch_setup import Tanh, prepare, torch

_ACTIVATIONS = {"tanh": Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU, "none": torch.nn.Identity}


class TorchNetwork(Network):
    backend = "torch"

    def __init__(self, architecture: Architecture, threads: int = 1) -> None:
        super().__init__(architecture)
        prepare(threads)
        with torch.random.fork_rng(devices=[]):  # the weights are set later; the user's generator is not ours
            dense = {layer.name: torch.nn.Linear(layer.inputs, layer.outputs) for layer in architecture.layers()}
        activation = _ACTIVATIONS[architecture.activation]
        self._trunks = [
            torch.nn.Sequential(*(module for layer in trunk for module in (dense[layer.name], activation())))
            for trunk in architecture.trunks()
        ]
        self._actor_head, self._critic_head = (dense[layer.name] for layer in architecture.heads())
        self.tensors = {
            f"{name}.{part}": tensor for name, module in dense.items() for part, tensor in module.named_parameters()
        }
        if architecture.gaussian:
            self.tensors[LOG_STD] = torch.nn.Parameter(torch.zeros(architecture.outputs))
        self.parameters = {name: tensor.detach().numpy() for name, tensor in self.tensors.items()}

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The actor's outputs and the critic's values, for autograd."""
        features = [trunk(inputs) for trunk in self._trunks]
        return self._actor_head(features[0]), self._critic_head(features[-1]).squeeze(1)

    def actor(self, inputs: Floats) -> Floats:
        with torch.inference_mode():
            outputs: torch.Tensor = self._actor_head(self._trunks[0](torch.from_numpy(inputs)))
        return outputs.numpy()

    def critic(self, inputs: Floats) -> Floats:
        with torch.inference_mode():
            values: torch.Tensor = self._critic_head(self._trunks[-1](torch.from_numpy(inputs)))
        return values.numpy().reshape(-1)
