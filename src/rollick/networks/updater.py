"""An updater trains one network: it takes a loss's gradient, clips it, and steps with Adam, on either backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from rollick.base.arrays import State
from rollick.base.config import NotNegative, Positive, Section
from rollick.base.device import DeviceArray, is_tensor, namespace
from rollick.base.errors import Diverged, InputError
from rollick.base.group import ALONE, Group
from rollick.data.spaces import Inputs
from rollick.networks.network import Network, copy_into

Metrics = dict[str, Any]
"""Numbers, which on torch are tensors until `fetch_metrics`."""
CLIP_EPSILON = 1e-6
"""It is added to a gradient's norm before clipping divides by that."""


class AdamConfig(Section):
    """The optimizer's keys. An algorithm's config inherits them."""

    max_grad_norm: Positive | None = None
    adam_epsilon: Positive = 1e-8
    weight_decay: NotNegative = 0.0
    """Decoupled, as in AdamW (Loshchilov and Hutter, 2019). It spares biases, norms and `log_std`."""


class Loss(NamedTuple):
    """Each of these takes the network's outputs, and then by name whatever else `Updater.step` was given."""

    function: Callable[..., Metrics]
    """Returns "loss" and any other metrics. It gets tensors, and beside a `derivative` also NumPy's arrays."""
    derivative: Callable[..., Any] | None = None
    """The gradient of "loss" by the outputs, in NumPy. Without it or `fused`, the kernels ask torch's autograd."""
    fused: Callable[..., tuple[Any, Metrics]] | None = None
    """That gradient and the metrics from one call, for speed. It may overwrite the outputs."""
    can_be_captured: bool = False
    """Whether `function` may run as a CUDA graph: it reads no tensor's value, and takes floats as tensors too."""


class Updater(ABC):
    """A step whose loss or gradient is not finite changes no weight, and raises `Diverged`.

    On torch that would make the host wait at each step. So once `fetch_metrics` has been called with an updater,
    it is left to the next such call to raise.
    """

    advice = "Lower algo.lr, or scale large rewards down with algo.reward.scale."
    gradients: dict[str, DeviceArray]
    moments: dict[str, dict[str, DeviceArray]]
    """Adam's `first_moments` and `second_moments`. Like the gradients, they are named and shaped as the weights."""
    has_diverged: DeviceArray = None
    """On torch, a flag on the device for the steps that nobody has checked yet."""
    is_checked_later = False
    group: Group = ALONE
    """With several learners, `compute_gradients` gives the gradients and the metrics of all their rows."""

    def __init__(self, network: Network, loss: Loss, optimizer: AdamConfig, output: str | None) -> None:
        self.network = network
        self.loss = loss
        self.optimizer = optimizer
        self.output = output
        self.steps = 0
        # The layers that the loss does not depend on would only fade away, as the critic's would in cloning.
        spec = network.spec
        trained = spec.blocks_for(spec.output_names(output))
        idle = [block for block in spec.blocks if block not in trained]
        spared = {name for layer, shape in spec.layers(idle) for name in layer.tensors(shape)}
        self._decaying = [name for name, array in network.arrays.items() if array.ndim > 1 and name not in spared]

    def step(self, inputs: Inputs, action: DeviceArray = None, /, *, lr: float, **given: Any) -> Metrics:
        """One optimizer step on the network's outputs for these inputs. Returns the loss's metrics and "grad_norm"."""
        metrics = self.compute_gradients(inputs, action, **given)
        self.apply_gradients(lr)
        return metrics

    @abstractmethod
    def compute_gradients(self, inputs: Inputs, action: DeviceArray = None, /, **given: Any) -> Metrics:
        """The first half of `step`."""

    @abstractmethod
    def add_gradients(self, loss: Loss, output: str, inputs: Inputs, /, **given: Any) -> Metrics:
        """After `compute_gradients`, adds those of a second loss. Its "grad_norm" is that of the sum."""

    @abstractmethod
    def apply_gradients(self, lr: float) -> None:
        """The second half of `step`."""

    def decay_at(self, lr: float) -> float:
        """The share of each weight that a step takes away."""
        share = lr * self.optimizer.weight_decay
        if share >= 1:
            raise InputError(f"algo.weight_decay times the learning rate is {share:g}, which would erase the weights.")
        return share

    def divergence(self) -> Diverged:
        names = " and ".join(self.network.spec.output_names(self.output))
        return Diverged(
            f"Learning diverged: the loss of {names} or its gradient is not finite, and no step was taken. "
            + self.advice
        )

    def state_dict(self) -> State:
        to_numpy = self.network.device.to_numpy
        state: State = {"steps": self.steps}
        for kind, arrays in self.moments.items():
            state[kind] = {name: to_numpy(array) for name, array in arrays.items()}
        return state

    def load_state_dict(self, state: State) -> None:
        for kind, arrays in self.moments.items():
            copy_into(arrays, state[kind], self.network.device)
        self.steps = int(state["steps"])
        self.has_diverged = None  # a rollback also undoes any step that was skipped


def fetch_metrics(history: list[Metrics], updaters: Iterable[Updater]) -> list[Metrics]:
    """Turns tensors into floats, with one wait for the device, and raises `Diverged` if a step was skipped."""
    unchecked = [updater for updater in updaters if updater.has_diverged is not None]
    tensors = [updater.has_diverged for updater in unchecked]
    if not tensors:
        return history
    tensors += [value for metrics in history for value in metrics.values() if is_tensor(value)]
    numbers = iter(namespace(tensors[0]).stack(tensors).tolist())
    diverged = [updater for updater in unchecked if next(numbers)]
    for updater in unchecked:
        updater.has_diverged = None
        updater.is_checked_later = True
    if diverged:
        raise diverged[0].divergence()
    return [{name: next(numbers) if is_tensor(value) else value for name, value in each.items()} for each in history]
