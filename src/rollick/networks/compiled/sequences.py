"""Runs a `RecurrentSpec` along replayed sequences on the kernels. Their count and length differ from batch to batch."""

import numpy as np

from rollick.base.arrays import Floats, Integers
from rollick.data.histories import History
from rollick.data.spaces import Inputs
from rollick.kernels.program import Slot
from rollick.networks.compiled.passes import Backprop, Inference, Model, Pass, checked_inputs
from rollick.networks.recurrent_spec import RecurrentSpec

_BLOCK_SEQUENCES = 16  # whatever a pass has room for, so that the order of its sums does not depend on earlier batches


class _BackpropOfRows(Backprop):
    """The loss sees only `rows` of its results. The others are padding, whose gradient is zero."""

    rows: Integers
    steps: int
    """The most that it has room for."""

    def weight_gradient(self, result_gradient: Floats, gradients: Floats) -> None:
        padded = np.zeros((self._awaited or 0, self.width), np.float32)
        padded[self.rows] = result_gradient
        super().weight_gradient(padded, gradients)


class SequencePasses:
    def __init__(self, model: Model, spec: RecurrentSpec) -> None:
        self._model = model
        self._spec = spec
        self._inferences: dict[tuple[bool, type], Inference] = {}
        self._backprops: dict[tuple[str | None, type], _BackpropOfRows] = {}

    def burn_in(self, steps: Inputs, lengths: Integers, state: Floats) -> Floats:
        state = state[:, self._spec.state_columns]
        if not len(steps.observation):
            return state
        states = np.empty((len(steps.observation), state.shape[1]), np.float32)
        chosen = self._inference(steps, gives_state=True)
        chosen.point(Slot.NEXT_STATE, states)
        self._run(chosen, steps, state)
        final_rows = (lengths - 1) * len(state) + np.arange(len(state))
        return np.where(lengths[:, None] > 0, states[final_rows], state)

    def features(self, history: History) -> Floats:
        """The recurrent layer's result for each row."""
        state = self.burn_in(history.burn_in, history.burn_in_lengths, history.state)
        return self._run(self._inference(history.steps, gives_state=False), history.steps, state)[history.rows]

    def forward(self, history: History, action: Floats | None, output: str | None) -> tuple[Floats, Backprop]:
        """The whole network, for the weights' gradients. No step may be among the rows twice."""
        state = self.burn_in(history.burn_in, history.burn_in_lengths, history.state)
        padded_action = None
        if action is not None:
            padded_action = np.zeros((len(history.steps.observation), action.shape[1]), np.float32)
            padded_action[history.rows] = action
        chosen = self._backprop(output, history.steps, len(state))
        chosen.rows = history.rows
        return self._run(chosen, history.steps, state, padded_action)[history.rows], chosen

    def _run(self, chosen: Pass, steps: Inputs, state: Floats, action: Floats | None = None) -> Floats:
        steps = checked_inputs(self._spec, steps)
        length = len(steps.observation) // len(state)
        chosen.set_steps(length)
        chosen.point_to_sequences(np.zeros((length, len(state)), bool), state[None], len(steps.observation))
        return chosen.results_for(steps, action, len(state))

    def _inference(self, steps: Inputs, *, gives_state: bool) -> Inference:
        pixel_type = _pixel_type(steps)
        if (gives_state, pixel_type) not in self._inferences:
            outputs = [] if gives_state else [self._spec.memory.name]
            self._inferences[gives_state, pixel_type] = Inference(
                self._model, outputs, _BLOCK_SEQUENCES, gives_state=gives_state, pixel_type=pixel_type
            )
        return self._inferences[gives_state, pixel_type]

    def _backprop(self, output: str | None, steps: Inputs, sequences: int) -> _BackpropOfRows:
        """It grows when a batch needs more room."""
        key = output, _pixel_type(steps)
        length = len(steps.observation) // sequences
        chosen = self._backprops.get(key)
        if chosen and sequences <= chosen.capacity and length <= chosen.steps:
            return chosen
        if chosen:
            sequences = max(sequences, chosen.capacity)
            length = max(length, chosen.steps)
        names = self._spec.output_names(output)
        chosen = _BackpropOfRows(self._model, names, sequences, "weights apart", key[1], length, _BLOCK_SEQUENCES)
        chosen.steps = length
        self._backprops[key] = chosen
        return chosen


def _pixel_type(inputs: Inputs) -> type:
    return np.uint8 if inputs.pixels.dtype == np.uint8 else np.float32
