"""An updater in PyTorch. Nothing in a step makes the host wait for a GPU."""

from typing import Any

from rollick.data.sequences import Packed
from rollick.data.spaces import Inputs
from rollick.kernels.adam import FIRST_DECAY, SECOND_DECAY
from rollick.networks.torch.network import TorchNetwork
from rollick.networks.torch.setup import Tensor, torch
from rollick.networks.updater import CLIP_EPSILON, AdamConfig, Loss, Metrics, Updater

# isort: split
from torch.optim.adam import adam


def _norms_in(network: TorchNetwork) -> list[Any]:
    return [part for module in network.modules.values() for part in module.modules() if "Norm" in type(part).__name__]


class TorchUpdater(Updater):
    network: TorchNetwork

    def __init__(self, network: Any, loss: Loss, optimizer: AdamConfig, output: str | None) -> None:
        super().__init__(network, loss, optimizer, output)
        trained = {name: tensor for name, tensor in network.tensors.items() if tensor.requires_grad}
        self._parameters = list(trained.values())
        self._decayed: dict[int, Tensor] = {}
        """As in AdamW, only the matrices that a gradient has reached in this step. A module may freeze others."""
        norms = {id(tensor) for norm in _norms_in(network) for tensor in norm.parameters(recurse=False)}
        for name in self._decaying if optimizer.weight_decay else ():
            if name in trained and id(trained[name]) not in norms:
                trained[name].register_post_accumulate_grad_hook(self._note_gradient)

        def zeros() -> dict[str, Tensor]:
            return {name: torch.zeros_like(tensor) for name, tensor in trained.items()}

        self.gradients = zeros()
        self.moments = {"first_moments": zeros(), "second_moments": zeros()}
        self._gradient_list = list(self.gradients.values())
        self._step_counts = torch.zeros(len(trained), device=network.device.name)
        captured = network.device.captured
        self._compute = (
            captured(self._gradients_of, self._gradient_list) if loss.can_be_captured else self._gradients_of
        )
        moments = [moment for kind in self.moments.values() for moment in kind.values()]
        self._apply = captured(self._adam_step, [*self._parameters, *self._gradient_list, *moments])

    def _note_gradient(self, matrix: Tensor) -> None:
        self._decayed[id(matrix)] = matrix

    def compute_gradients(
        self, inputs: Inputs, action: Any = None, /, *, sequences: Packed | None = None, **given: Any
    ) -> Metrics:
        """A recurrent network runs along `sequences`, whose rows `inputs` holds. The loss gets those that acted."""
        compute = self._compute if sequences is None else self._gradients_of
        metrics, skips_step = compute(inputs, action, sequences, given)
        if self.group.size > 1:  # between the two graphs, since none can hold a call to the other learners
            metrics, skips_step = self._pool(metrics, len(sequences.acted if sequences else inputs.observation))
        return self._note_result(metrics, skips_step)

    def _pool(self, metrics: Metrics, rows: int) -> tuple[Metrics, Tensor]:
        numbers = {name: value.float() for name, value in metrics.items() if not value.ndim}
        means = list(self.group.means([*self._gradient_list, *numbers.values()], rows))
        torch._foreach_copy_(self._gradient_list, means[: -len(numbers)])
        # Each is a copy, or the metrics of an iteration would keep all its gradients in memory.
        return self._with_norm(metrics | dict(zip(numbers, torch.stack(means[-len(numbers) :]), strict=True)))

    def _gradients_of(
        self, inputs: Inputs, action: Any, sequences: Packed | None, given: dict[str, Any]
    ) -> tuple[Metrics, Tensor]:
        network = self.network
        torch._foreach_zero_(self._gradient_list)
        self._decayed.clear()
        with torch.enable_grad():
            if sequences is None:
                outputs = network.forward(inputs, action, self.output)
            else:
                outputs = network.forward(inputs, action, self.output, network.along_sequences(sequences))
                outputs = outputs[network.device.put(sequences.acted)]
            return self._backward(self.loss, outputs, given)

    def add_gradients(self, loss: Loss, output: str, inputs: Inputs, /, **given: Any) -> Metrics:
        with torch.enable_grad():
            return self._note_result(*self._backward(loss, self.network.forward(inputs, None, output), given))

    def _backward(self, loss: Loss, results: Tensor, given: dict[str, Any]) -> tuple[Metrics, Tensor]:
        """Adds to the gradients, and no other network's. Returns the metrics, and 1 if the step must be skipped."""
        network = self.network
        outputs = (results,) if network.spec.log_std is None else (results, network.log_std)
        metrics = loss.function(*outputs, **{name: network.device.put(value) for name, value in given.items()})
        for parameter, gradient in zip(self._parameters, self._gradient_list, strict=True):
            parameter.grad = gradient  # another updater may train the same network
        metrics["loss"].backward(inputs=self._parameters)
        metrics = {name: value.detach() if isinstance(value, Tensor) else value for name, value in metrics.items()}
        return self._with_norm(metrics)

    def _with_norm(self, metrics: Metrics) -> tuple[Metrics, Tensor]:
        metrics["grad_norm"] = self._gradient_norm()
        return metrics, (~(metrics["loss"] + metrics["grad_norm"]).isfinite()).float()

    def _note_result(self, metrics: Metrics, skips_step: Tensor) -> Metrics:
        self._norm = metrics["grad_norm"]
        self._skips_step = skips_step
        if not self.is_checked_later and self._skips_step:
            raise self.divergence()
        self.has_diverged = self._skips_step if self.has_diverged is None else self.has_diverged + self._skips_step
        return metrics

    def _gradient_norm(self) -> Any:
        """In float32 the squares may overflow where the values do not. A CPU is slow in float64, and free to ask."""
        if self.network.device.is_cpu:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(self._gradient_list, 2)).double())
            if norm.isfinite():
                return norm
        return torch.linalg.vector_norm(torch.stack(torch._foreach_norm(self._gradient_list, 2, dtype=torch.float64)))

    def apply_gradients(self, lr: float) -> None:
        numbers = float(lr), self.decay_at(float(lr)), float(self.steps)
        self._apply(self._norm, self._skips_step, *numbers, frozenset(self._decayed))
        self.steps += 1

    def _adam_step(
        self, norm: Tensor, skips_step: Tensor, lr: Any, decay: Any, steps: Any, decayed: frozenset[int]
    ) -> None:
        """In a graph, the three numbers are tensors. Each set of `decayed` matrices has a graph of its own."""
        optimizer = self.optimizer
        with torch.no_grad():
            if optimizer.max_grad_norm:
                scale = (optimizer.max_grad_norm / (norm + CLIP_EPSILON)).clamp(max=1.0)
                torch._foreach_mul_(self._gradient_list, scale.float())
            if matrices := [self._decayed[key] for key in decayed]:
                torch._foreach_mul_(matrices, (1 - decay * (1 - skips_step)).float())
            adam(
                self._parameters,
                self._gradient_list,
                list(self.moments["first_moments"].values()),
                list(self.moments["second_moments"].values()),
                [],
                list(self._step_counts.fill_(steps).unbind()),
                fused=True,
                found_inf=skips_step,
                amsgrad=False,
                beta1=FIRST_DECAY,
                beta2=SECOND_DECAY,
                lr=lr.float() if isinstance(lr, Tensor) else lr,
                weight_decay=0.0,
                eps=optimizer.adam_epsilon,
                maximize=False,
            )
