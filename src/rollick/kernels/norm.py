"""Layer normalisation (Ba et al., 2016) on a block of rows.

The weights are a line of gains and a line of biases. `kept` holds the standardised inputs, and three more features.
"""

import math

import numpy as np

from rollick.base.arrays import Floats
from rollick.kernels.compiler import reduction
from rollick.kernels.routines import array_at, vectorised_routine

NORM_EPSILON = 1e-5
EXTRA_FEATURES = 3
_INVERSE_STD, _MEAN, _MEAN_PRODUCT = -3, -2, -1


@vectorised_routine
def forward(
    rows: int, features: int, stride: int, weights: int, line: int, source: int, kept: int, target: int
) -> None:
    gains = array_at(weights, np.float32, (features,))
    biases = array_at(weights + 4 * line, np.float32, (features,))
    inputs = array_at(source, np.float32, (features, stride))
    outputs = array_at(target, np.float32, (features, stride))
    standardised = array_at(kept, np.float32, (features + EXTRA_FEATURES, stride))
    mean = standardised[_MEAN]
    inverse_std = standardised[_INVERSE_STD]
    for row in range(rows):
        mean[row] = 0.0
        inverse_std[row] = 0.0
    for feature in range(features):
        for row in range(rows):
            mean[row] += inputs[feature, row]
    for feature in range(features):
        for row in range(rows):
            centred = inputs[feature, row] - mean[row] / np.float32(features)
            standardised[feature, row] = centred
            inverse_std[row] += centred * centred
    for row in range(rows):
        inverse_std[row] = 1.0 / math.sqrt(inverse_std[row] / features + NORM_EPSILON)
    for feature in range(features):
        gain, bias = gains[feature], biases[feature]
        for row in range(rows):
            standardised[feature, row] *= inverse_std[row]
            outputs[feature, row] = gain * standardised[feature, row] + bias


@vectorised_routine
def input_gradient(rows: int, features: int, stride: int, weights: int, given: int, kept: int, target: int) -> None:
    """With x the standardised inputs and g their gradient, that of the inputs is (g - mean(g) - x mean(g x)) / std."""
    gains = array_at(weights, np.float32, (features,))
    of_outputs = array_at(given, np.float32, (features, stride))
    of_inputs = array_at(target, np.float32, (features, stride))
    standardised = array_at(kept, np.float32, (features + EXTRA_FEATURES, stride))
    mean = standardised[_MEAN]
    mean_product = standardised[_MEAN_PRODUCT]
    inverse_std = standardised[_INVERSE_STD]
    for row in range(rows):
        mean[row] = 0.0
        mean_product[row] = 0.0
    for feature in range(features):
        share = gains[feature] / np.float32(features)
        for row in range(rows):
            mean[row] += share * of_outputs[feature, row]
            mean_product[row] += share * of_outputs[feature, row] * standardised[feature, row]
    for feature in range(features):
        gain = gains[feature]
        for row in range(rows):
            centred = gain * of_outputs[feature, row] - mean[row] - standardised[feature, row] * mean_product[row]
            of_inputs[feature, row] = centred * inverse_std[row]


@vectorised_routine
def weight_gradient(
    rows: int, features: int, stride: int, gradients: int, line: int, given: int, kept: int, accumulate: int
) -> None:
    of_gains = array_at(gradients, np.float32, (features,))
    of_biases = array_at(gradients + 4 * line, np.float32, (features,))
    of_outputs = array_at(given, np.float32, (features, stride))
    standardised = array_at(kept, np.float32, (features, stride))
    for feature in range(features):
        of_gain, of_bias = _sums(of_outputs[feature], standardised[feature], rows)
        of_gains[feature] = of_gain + (of_gains[feature] if accumulate else np.float32(0))
        of_biases[feature] = of_bias + (of_biases[feature] if accumulate else np.float32(0))


@reduction
def _sums(values: Floats, factors: Floats, count: int) -> tuple[np.float32, np.float32]:
    """With the factors, and without."""
    weighted = plain = np.float32(0)
    for row in range(count):
        weighted += values[row] * factors[row]
        plain += values[row]
    return weighted, plain
