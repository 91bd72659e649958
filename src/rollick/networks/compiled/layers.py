"""Each layer of `networks/layers.py` on the kernels. It takes a list of values, which stand side by side."""

from collections.abc import Sequence

import numpy as np

from rollick.base.arrays import round_up
from rollick.kernels import activations, convolution, norm
from rollick.kernels.activations import ACTIVATIONS
from rollick.kernels.matmul import emit_transpose
from rollick.kernels.program import Operand, Slot
from rollick.kernels.routines import Routine, vector_routine
from rollick.kernels.simd import MAX_LANES
from rollick.networks.compiled.dense import product
from rollick.networks.compiled.recurrent import Memory
from rollick.networks.compiled.tape import Tape, Value
from rollick.networks.layers import CNN, RNN, Activation, Conv2d, Layer, LayerNorm, Linear, MaxPool, Residual, Shape

SUPPORTED = (Linear, Activation, LayerNorm, Residual, RNN, CNN, Conv2d, MaxPool)
_WEIGHTS_A_CONVOLUTION_TASK = 128  # for each filter. Every task transposes the same gradient.


def add_layers(tape: Tape, memory: Memory, layers: Sequence[Layer], values: list[Value], shape: Shape) -> list[Value]:
    remaining = list(layers)
    while remaining:
        layer = remaining.pop(0)
        match layer:
            case Linear():
                result = product(tape, tape.weights.matrices[layer.name][0], [values], _fused_activation(remaining))
            case Conv2d():
                result = _convolve(tape, layer, _joined(tape, values), shape, _fused_activation(remaining))
            case Activation():
                result = _activate(tape, layer.kind, _joined(tape, values))
            case LayerNorm():
                result = _normalise(tape, layer, _joined(tape, values))
            case MaxPool():
                result = _max_pool(tape, _joined(tape, values), shape, layer.output_shape(shape))
            case RNN():
                result = memory.add_layer(layer, values)
            case CNN():
                inner, picture_shape = layer.contents(shape)
                [result] = add_layers(tape, memory, inner, values, picture_shape)
            case Residual():
                skipped = _joined(tape, values)
                [inner_result] = add_layers(tape, memory, layer.layers, [skipped], shape)
                result = _sum(tape, skipped, inner_result)
            case _:
                raise TypeError(f"the kernels cannot build {layer!r}")
        values = [result]
        shape = layer.output_shape(shape)
    return values


def _fused_activation(remaining: list[Layer]) -> str:
    """Takes the next layer, if it is an activation that a matmul can apply."""
    following = remaining[0] if remaining else None
    if not isinstance(following, Activation) or ACTIVATIONS[following.kind].keeps_inputs:
        return "none"
    del remaining[0]
    return following.kind


def _joined(tape: Tape, values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    starts = np.cumsum([0, *(value.size for value in values)]).tolist()
    result = tape.result_of(values, starts.pop())
    for value, start in zip(values, starts, strict=True):
        tape.copy(tape.forward, value.size, value.place, tape.part(result.place, start))

    def backward(gradient: Operand) -> None:
        for value, start in zip(values, starts, strict=True):
            tape.add_gradient(value, tape.part(gradient, start))

    tape.on_the_way_back(result, backward)
    return result


def _activate(tape: Tape, kind: str, source: Value) -> Value:
    keeps_inputs = ACTIVATIONS[kind].keeps_inputs
    result = tape.result_of([source], source.size, "none" if keeps_inputs else kind)
    tape.elementwise(tape.forward, activations.forward(kind), source.size, source.place, source.place, result.place)

    def backward(gradient: Operand) -> None:
        if keeps_inputs:
            given, gradient = gradient, tape.allocate(source.size)
            tape.elementwise(tape.backward, activations.backward(kind), source.size, given, source.place, gradient)
        tape.add_gradient(source, gradient)

    tape.on_the_way_back(result, backward)
    return result


def _sum(tape: Tape, one: Value, other: Value) -> Value:
    result = tape.result_of([one, other], one.size)
    tape.elementwise(tape.forward, vector_routine(activations.emit_add), one.size, one.place, other.place, result.place)

    def backward(gradient: Operand) -> None:
        tape.add_gradient(one, gradient)
        tape.add_gradient(other, gradient)

    tape.on_the_way_back(result, backward)
    return result


def _normalise(tape: Tape, layer: LayerNorm, source: Value) -> Value:
    [matrix] = tape.weights.matrices[layer.name]
    weights = tape.weights_at(matrix)
    kept = tape.allocate(source.size + norm.EXTRA_FEATURES)
    result = tape.result_of([source], source.size, learns=True)
    sizes = Slot.ROWS, source.size, tape.stride
    tape.forward.add(Routine(norm.forward), *sizes, weights, matrix.line_stride, source.place, kept, result.place)

    def backward(gradient: Operand) -> None:
        if tape.trains:
            target = Operand(Slot.GRADIENTS).plus(matrix.offset), matrix.line_stride
            program = tape.weight_program(matrix.offset)
            program.add(Routine(norm.weight_gradient), *sizes, *target, gradient, kept, Slot.ACCUMULATE)
        if source.needs_gradient:
            share = tape.allocate(source.size)
            tape.backward.add(Routine(norm.input_gradient), *sizes, weights, gradient, kept, share)
            tape.add_gradient(source, share)

    tape.on_the_way_back(result, backward)
    return result


def _geometry(tape: Tape, shape: Shape, result: Shape, window: tuple[int, int, int]) -> convolution.Geometry:
    channels, height, width = shape
    filters, result_height, result_width = result
    return convolution.Geometry(height, width, channels, *window, result_height, result_width, filters, tape.stride)


def _convolve(tape: Tape, layer: Conv2d, source: Value, shape: Shape, activation: str) -> Value:
    [matrix] = tape.weights.matrices[layer.name]
    weights = tape.weights_at(matrix)
    result_shape = layer.output_shape(shape)
    geometry = _geometry(tape, shape, result_shape, (layer.kernel, layer.stride, layer.padding))
    fixed = geometry._replace(line_stride=matrix.line_stride), tape.matmul_for(matrix)
    result = tape.result_of([source], int(np.prod(result_shape)), activation, learns=True)
    finish = 0 if activation == "none" else activations.forward(activation)
    spans = tape.scratch(6 * (layer.kernel**2 + 1))
    tape.forward.add(
        Routine(convolution.forward, *fixed), Slot.ROWS, weights, source.place, result.place, finish, spans
    )

    def backward(gradient: Operand) -> None:
        if tape.trains:
            function = Routine(convolution.weight_gradient, *fixed, vector_routine(emit_transpose))
            scratch = tape.scratch(round_up(tape.block_rows, MAX_LANES) * matrix.line_stride)
            operands = Slot.ROWS, Operand(Slot.GRADIENTS).plus(matrix.offset), source.place, gradient, Slot.ACCUMULATE
            tasks = 1 if tape.gradients == "weights" else min(matrix.lines // _WEIGHTS_A_CONVOLUTION_TASK, layer.kernel)
            for lines in np.array_split(np.arange(layer.kernel + 1), max(tasks, 1)):
                tape.weight_program(matrix.offset).add(function, *operands, int(lines[0]), int(lines[-1]) + 1, scratch)
        if source.needs_gradient:
            function = Routine(convolution.input_gradient, *fixed)
            tape.backward.add(function, Slot.ROWS, weights, gradient, *tape.destination(source), spans)

    tape.on_the_way_back(result, backward)
    return result


def _max_pool(tape: Tape, source: Value, shape: Shape, result_shape: Shape) -> Value:
    geometry = _geometry(tape, shape, result_shape, (3, 2, 1))
    result = tape.result_of([source], int(np.prod(result_shape)))
    choices = tape.allocate(result.size)
    tape.forward.add(Routine(convolution.max_pool, geometry), source.place, result.place, choices)

    def backward(gradient: Operand) -> None:
        share = tape.allocate(source.size)
        tape.backward.add(Routine(convolution.max_pool_gradient, geometry), gradient, choices, share)
        tape.add_gradient(source, share)

    tape.on_the_way_back(result, backward)
    return result
