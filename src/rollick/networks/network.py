"""A network that has been built, on either backend. `build.py` makes one from a spec."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.base.device import Device, DeviceArray
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.networks.spec import NetworkSpec


class Hardware(NamedTuple):
    """What a network is given to compute on."""

    threads: int | None = 1
    """None leaves torch's as they are, for a policy that is loaded into the user's program."""
    device: str = "cpu"
    rows: int = 1
    """In a minibatch. With the network's size, it says whether more threads or a GPU would help."""
    may_use_fewer_threads: bool = False


class Network(ABC):
    """Its results are [row, column]: one `output` of the spec, or with None all of them side by side.

    It does not normalise its inputs. An `action` has its discrete elements one-hot. One that is built from a
    `RecurrentSpec` takes `RecurrentInputs` wherever others take `Inputs`, except in `step`.
    """

    spec: NetworkSpec
    backend: str
    device: Device
    log_std: DeviceArray
    state_size = 0

    @property
    @abstractmethod
    def arrays(self) -> dict[str, DeviceArray]:
        """Its weights by name, on its device. Writing to them changes it."""

    @abstractmethod
    def __call__(self, inputs: Inputs, action: DeviceArray = None, output: str | None = None) -> DeviceArray:
        """For targets and losses. The result stays on the device, and no gradient reaches the weights through it."""

    @abstractmethod
    def infer(self, inputs: Inputs, action: Floats | None = None, output: str | None = None) -> Floats:
        """For acting: the result is a new NumPy array."""

    def step(self, inputs: Inputs, first: Flags, state: Floats, output: str) -> tuple[Floats, Floats | None]:
        """As `infer`, with the next state if it is recurrent. It forgets the state in rows that are `first`."""
        return self.infer(inputs, None, output), None

    def along(self, inputs: Inputs, segment: Segment, output: str | None = None) -> Floats:
        """As `infer`, for all of a segment's inputs. A recurrent network starts from the stored states."""
        return self.infer(inputs, None, output)

    def burn_in(self, steps: Inputs, lengths: Integers, state: Floats) -> DeviceArray:
        """For a `RecurrentSpec`: its own part of the policy's state, after sequences laid out as in a `History`."""
        raise NotImplementedError

    @abstractmethod
    def copy(self) -> Self:
        """With the same weights, device and threads, to be a target network."""

    @abstractmethod
    def polyak_update(self, source: Self, tau: float) -> None:
        """Moves the weights by `tau` of the way to those of `source`."""

    @property
    def parameters(self) -> NamedArrays:
        """Its weights in NumPy. On the CPU these are live views."""
        return {name: self.device.to_numpy(array) for name, array in self.arrays.items()}

    def weights(self) -> NamedArrays:
        return {name: array.copy() for name, array in self.parameters.items()}

    def load_weights(self, weights: NamedArrays) -> None:
        """It takes its own from among `weights`."""
        copy_into(self.arrays, weights, self.device)

    @abstractmethod
    def describe_backend(self) -> str:
        """A phrase for the first lines of a run."""

    def close(self) -> None:  # noqa: B027 (only the kernels have threads of their own)
        """Ends any threads."""


def check_shapes(targets: dict[str, DeviceArray], sources: NamedArrays) -> None:
    for name, target in targets.items():
        if name not in sources or sources[name].shape != tuple(target.shape):
            raise ValueError(f"the array {name} is missing or does not have the shape {tuple(target.shape)}")


def copy_into(targets: dict[str, DeviceArray], sources: NamedArrays, device: Device | None = None) -> None:
    """Copies arrays by name, after checking that every one is there with its shape. The targets are on `device`."""
    check_shapes(targets, sources)
    for name, target in targets.items():
        target[...] = device.put(sources[name]) if device else sources[name]
