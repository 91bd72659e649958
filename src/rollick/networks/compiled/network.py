"""A network on Rollick's own kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from rollick.base.arrays import Flags, Floats, Integers, NamedArrays
from rollick.base.device import Device
from rollick.base.errors import count_of
from rollick.data.histories import RecurrentInputs
from rollick.data.segment import Segment
from rollick.data.spaces import Inputs
from rollick.kernels import bf16, simd
from rollick.kernels.adam import Polyak
from rollick.kernels.program import Slot
from rollick.kernels.thread_pool import ThreadPool
from rollick.networks.compiled.dense import FEW_ROWS
from rollick.networks.compiled.passes import Backprop, Inference, Model, checked_inputs
from rollick.networks.compiled.sequences import SequencePasses
from rollick.networks.compiled.tape import Gradients
from rollick.networks.compiled.weights import Weights
from rollick.networks.layers import RNN
from rollick.networks.network import Network
from rollick.networks.recurrent_spec import RecurrentSpec
from rollick.networks.spec import ACTION, NetworkSpec


class CompiledNetwork(Network):
    backend = "compiled"

    def __init__(self, spec: NetworkSpec, threads: ThreadPool, minibatch: int, weights: Weights | None = None) -> None:
        self.spec = spec
        self.device = Device("cpu", threads.size, "bf16" if spec.net.precision == "bf16" else "float32")
        self.model = Model(spec, weights or Weights(spec), threads)
        self.log_std = self.model.weights.flat[: len(spec.log_std or ())]
        self.state_size = sum(layer.state_size for layer, _ in spec.layers() if isinstance(layer, RNN))
        self._minibatch = minibatch
        self._action_size = spec.widths[ACTION] if any(ACTION in block.inputs for block in spec.blocks) else None
        self._inferences: dict[tuple[object, ...], Inference] = {}
        self._backprops: dict[tuple[object, ...], Backprop] = {}
        self._polyak: tuple[Network, Polyak] | None = None
        self._inference(None, minibatch, np.uint8)  # so that its kernels are compiled at the start

    @cached_property
    def arrays(self) -> NamedArrays:
        return self.model.weights.views(self.model.weights.flat)

    @cached_property
    def _sequences(self) -> SequencePasses:
        assert isinstance(self.spec, RecurrentSpec)
        return SequencePasses(self.model, self.spec)

    @cached_property
    def _head(self) -> "CompiledNetwork":
        """What follows the recurrent layer needs no sequences. It has the same weights, not a copy."""
        assert isinstance(self.spec, RecurrentSpec)
        return CompiledNetwork(self.spec.head(), self.model.threads, self._minibatch, self.model.weights)

    def _for_head(self, inputs: RecurrentInputs) -> Inputs:
        with self.model.threads.lock:
            return Inputs(self._sequences.features(inputs.history), inputs.pixels[:, :0], inputs.mask)

    def checked(self, inputs: Inputs, action: Floats | None = None) -> tuple[Inputs, Floats | None]:
        """As the kernels take them, since those check no bounds."""
        shape = None if action is None else action.shape
        wanted = self._action_size and (len(inputs.observation), self._action_size)
        if shape != wanted:
            raise ValueError(f"the action has the shape {shape}, not {wanted}")
        return checked_inputs(self.spec, inputs), None if action is None else np.ascontiguousarray(action, np.float32)

    def _inference(self, output: str | None, picks: int, pixel_type: type, steps: int = 0) -> Inference:
        """With no `steps`, a recurrent network takes one and gives its state."""
        size = FEW_ROWS if picks <= FEW_ROWS else 16 if picks <= 16 else 64 if picks < 128 else 128
        key = output, size, pixel_type, steps
        if key not in self._inferences:
            names = self.spec.output_names(output)
            self._inferences[key] = Inference(
                self.model, names, size, steps=steps or 1, gives_state=not steps, pixel_type=pixel_type
            )
        return self._inferences[key]

    def infer(self, inputs: Inputs, action: Floats | None = None, output: str | None = None) -> Floats:
        if isinstance(inputs, RecurrentInputs):
            return self._head.infer(self._for_head(inputs), action, output)
        if self.state_size:
            raise ValueError("a recurrent network needs its state, so use `step` or `along`")
        inputs, action = self.checked(inputs, action)
        rows = len(inputs.observation)
        with self.model.threads.lock:
            return self._inference(output, rows, inputs.pixels.dtype.type).results_for(inputs, action, rows)

    __call__ = infer

    def step(self, inputs: Inputs, first: Flags, state: Floats, output: str) -> tuple[Floats, Floats | None]:
        if not self.state_size:
            return self.infer(inputs, None, output), None
        inputs, _ = self.checked(inputs)
        rows = len(inputs.observation)
        next_state = np.empty((rows, self.state_size), np.float32)
        with self.model.threads.lock:
            chosen = self._inference(output, rows, inputs.pixels.dtype.type)
            chosen.point_to_sequences(first[None], state[None], rows)
            chosen.point(Slot.NEXT_STATE, next_state)
            return chosen.results_for(inputs, None, rows), next_state

    def along(self, inputs: Inputs, segment: Segment, output: str | None = None) -> Floats:
        if not self.state_size:
            return self.infer(inputs, None, output)
        inputs, _ = self.checked(inputs)
        first = segment.rows.first
        steps = segment.shape.sequence_length
        sequences = -(-len(first) // steps) * first.shape[1]
        chosen = self._inference(output, sequences, inputs.pixels.dtype.type, steps)
        chosen.point_to_sequences(first, segment.state, len(inputs.observation))
        return chosen.results_for(inputs, None, sequences)

    def burn_in(self, steps: Inputs, lengths: Integers, state: Floats) -> Floats:
        with self.model.threads.lock:
            return self._sequences.burn_in(steps, lengths, state)

    def backprop(
        self, output: str | None, gradients: Gradients, rows: int = 0, pixel_type: type = np.uint8
    ) -> Backprop:
        key = output, gradients, pixel_type
        if key not in self._backprops or self._backprops[key].capacity < rows:
            names = self.spec.output_names(output)
            self._backprops[key] = Backprop(self.model, names, max(rows, self._minibatch), gradients, pixel_type)
        return self._backprops[key]

    def forward(
        self, inputs: Inputs, action: Floats | None, output: str | None, gradients: Gradients
    ) -> tuple[Floats, Backprop]:
        """The outputs, and the pass that has kept their activations."""
        if isinstance(inputs, RecurrentInputs):
            if gradients == "action":
                return self._head.forward(self._for_head(inputs), action, output, gradients)
            return self._sequences.forward(inputs.history, self.checked(inputs, action)[1], output)
        if self.state_size:
            raise ValueError("a recurrent network learns along sequences")
        inputs, action = self.checked(inputs, action)
        rows = len(inputs.observation)
        chosen = self.backprop(output, gradients, rows, inputs.pixels.dtype.type)
        return chosen.results_for(inputs, action, rows), chosen

    def vjp(
        self, inputs: Inputs, action: Floats, output: str | None = None
    ) -> tuple[Floats, Callable[[Floats], Floats]]:
        """For the derivative of an actor's loss: a critic's outputs, and a function to call once, straight away.

        The function turns a gradient by those outputs into the gradient by the action.
        """
        outputs, chosen = self.forward(inputs, action, output, "action")
        return outputs, chosen.action_gradient

    def copy(self) -> Self:
        twin = type(self)(self.spec, self.model.threads, self._minibatch)
        twin.polyak_update(self, 1.0)
        return twin

    def polyak_update(self, source: Self, tau: float) -> None:
        own, theirs = self.model.weights.flat, source.model.weights.flat
        if not self._polyak or self._polyak[0] is not source:
            if own.shape != theirs.shape:
                raise ValueError("a target network must be a copy of its source")
            self._polyak = source, Polyak(self.model.threads, own, theirs)
        if tau == 1:
            own[:] = theirs
        else:
            self._polyak[1].update(tau)

    def describe_backend(self) -> str:
        threads = count_of(self.device.threads, "thread")
        phrase = f"Rollick's kernels, {simd.chosen_width()} vectors, {threads}"
        if self.device.precision == "bf16":
            return phrase + (", bf16" if bf16.is_native() else ", bf16 (emulated, and so slower than float32)")
        return phrase

    def close(self) -> None:
        self.model.threads.close()
