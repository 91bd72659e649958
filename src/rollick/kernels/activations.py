"""Each activation and its derivative, as elementwise routines on three matrices: a source, a kept one, and a result.

The matmul can apply any of them to its product.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from rollick.kernels.routines import Routine, vector_routine
from rollick.kernels.simd import Emitter, Vector

_SELU_SCALE = 1.0507009873554805
_SELU_DEPTH = _SELU_SCALE * 1.6732632423543772
_LEAK = 0.01
_FAR = 10.0  # `exp` never reaches zero, which a factor of an unbounded input must
# Abramowitz and Stegun, 26.2.17. The error is below 1e-7.
_TAIL_SCALE = 0.2316419
_TAIL_SERIES = (0.0, 0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429)


class Formulas(NamedTuple):
    forward: Callable[[Vector], Vector]
    backward: Callable[[Vector, Vector], Vector]
    """Takes the gradient by the outputs, and the outputs themselves."""
    keeps_inputs: bool = False
    """Whether `backward` takes the inputs instead, which costs memory and time."""


def _normal_density(x: Vector) -> Vector:
    return (abs(x) - _FAR).if_positive(0, (-0.5 * x * x).exp() * (1 / math.sqrt(math.tau)))


def _normal_probability(x: Vector) -> Vector:
    tail = _normal_density(x) * (1 / (1 + _TAIL_SCALE * abs(x))).polynomial(_TAIL_SERIES)
    return x.if_positive(1 - tail, tail)


def _logistic(x: Vector) -> Vector:
    """Unlike `Vector.sigmoid`, it keeps its precision far below zero, where `x` multiplies it."""
    return (-5 * _FAR - x).if_positive(0, 1 / (1 + (0 - x).exp()))


ACTIVATIONS = {
    "none": Formulas(lambda x: x, lambda g, y: g),
    "tanh": Formulas(Vector.tanh, lambda g, y: g * (1 - y * y)),
    "relu": Formulas(lambda x: x.at_least(0.0), lambda g, y: y.if_positive(g, 0)),
    "elu": Formulas(lambda x: x.if_positive(x, x.exp() - 1), lambda g, y: y.if_positive(g, g * (y + 1))),
    "selu": Formulas(
        lambda x: x.if_positive(_SELU_SCALE * x, _SELU_DEPTH * (x.exp() - 1)),
        lambda g, y: g * y.if_positive(_SELU_SCALE, y + _SELU_DEPTH),
    ),
    "leaky_relu": Formulas(lambda x: x.if_positive(x, _LEAK * x), lambda g, y: y.if_positive(g, _LEAK * g)),
    "sigmoid": Formulas(_logistic, lambda g, y: g * y * (1 - y)),
    "softplus": Formulas(
        lambda x: x.at_least(0.0) + (1 + (0 - abs(x)).exp()).log(), lambda g, y: g - g * (0 - y).exp()
    ),
    "swish": Formulas(
        lambda x: x * _logistic(x), lambda g, x: g * _logistic(x) * (1 + x * (1 - _logistic(x))), keeps_inputs=True
    ),
    "gelu": Formulas(
        lambda x: x * _normal_probability(x),
        lambda g, x: g * (_normal_probability(x) + x * _normal_density(x)),
        keeps_inputs=True,
    ),
}


def emit_forward(emit: Emitter, name: str) -> None:
    emit.elementwise(lambda source, _kept, _result: ACTIVATIONS[name].forward(source), 3)


def emit_backward(emit: Emitter, name: str) -> None:
    emit.elementwise(lambda source, kept, _result: ACTIVATIONS[name].backward(source, kept), 3)


def emit_add(emit: Emitter) -> None:
    emit.elementwise(lambda source, kept, _result: source + kept, 3)


def forward(name: str) -> Routine:
    return vector_routine(emit_forward, name)


def backward(name: str) -> Routine:
    return vector_routine(emit_backward, name)
