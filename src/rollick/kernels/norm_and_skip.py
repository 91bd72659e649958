"""Layer normalisation (Ba et al., 2016) and residual connections on a block of rows, forward and backward.

The last operation of each is a matmul of depth two, so that the matmul alone need know the activations.
"""

import math

import numpy as np

from rollick.base.arrays import Floats
from rollick.kernels import simd
from rollick.kernels.compiler import inner, reduction
from rollick.kernels.mlp_layout import ADD, NORM, NORM_EPSILON, Mlp, Step

# The scratch rows that follow a norm's standardised inputs.
_ONES, _INVERSE_STD, _MEAN, _MEAN_PRODUCT = range(4)


@inner
def forward(beyond_dense: bool | None, mlp: Mlp, step: Step, block: Floats, rows: int) -> None:
    """Runs a step that is not DENSE."""
    if beyond_dense is None:
        return
    width = block.shape[1]
    features = step.outputs
    if step.kind == NORM:
        _standardise(step, block, rows)
        for feature in range(features):  # gain * standardised + bias * 1
            left = (simd.address_of(mlp.parameters, step.offset + feature), 0, step.input_stride)
            right = (simd.address_of(block, (step.other + feature) * width), (features + _ONES - feature) * width)
            result = (simd.address_of(block, (step.target + feature) * width), width, step.activation)
            simd.matmul(mlp.matmul, (1, rows, 2) + left + right + result)  # noqa: RUF005
    elif step.kind == ADD:
        block[step.source + features, 0] = 1.0
        one = simd.address_of(block, (step.source + features) * width)
        for feature in range(features):  # 1 * skipped + 1 * inputs
            right = (simd.address_of(block, (step.other + feature) * width), (step.source - step.other) * width)
            result = (simd.address_of(block, (step.target + feature) * width), width, step.activation)
            simd.matmul(mlp.matmul, (1, rows, 2, one, 0, 0) + right + result)  # noqa: RUF005


@inner
def _standardise(step: Step, block: Floats, rows: int) -> None:
    features = step.outputs
    inputs = block[step.source :]
    standardised = block[step.other :]
    scratch = standardised[features:]
    mean = scratch[_MEAN]
    inverse_std = scratch[_INVERSE_STD]
    for row in range(rows):
        scratch[_ONES, row] = 1.0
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
        for row in range(rows):
            standardised[feature, row] *= inverse_std[row]


@inner
def backward(beyond_dense: bool | None, mlp: Mlp, step: Step, block: Floats, rows: int) -> None:
    """Passes the gradient back through a step that is not DENSE.

    A NORM leaves each row's share of its gains' gradient at `other`. That of its biases is at `target`.
    """
    if beyond_dense is None:
        return
    if step.kind == NORM:
        _norm_backward(mlp.parameters[step.offset :], step, block, rows)
        return
    is_add = step.kind == ADD
    of_sum = block[step.target if is_add else step.other :]
    of_inputs = block[step.source :]
    for feature in range(step.outputs):
        for row in range(rows):
            of_inputs[feature, row] = of_sum[feature, row] + (np.float32(0) if is_add else of_inputs[feature, row])


@inner
def _norm_backward(gains: Floats, step: Step, block: Floats, rows: int) -> None:
    """With x the standardised inputs and g their gradient, that of the inputs is (g - mean(g) - x mean(g x)) / std."""
    features = step.outputs
    of_outputs = block[step.target :]
    of_inputs = block[step.source :]
    standardised = block[step.other :]
    scratch = standardised[features:]
    mean = scratch[_MEAN]
    mean_product = scratch[_MEAN_PRODUCT]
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
            of_inputs[feature, row] = centred * scratch[_INVERSE_STD, row]
            standardised[feature, row] *= of_outputs[feature, row]


@inner
def store_norm_gradients(
    beyond_dense: bool | None, step: Step, block: Floats, rows: int, gradients: Floats, accumulate: bool
) -> None:
    """After `backward` of a NORM, sums the rows' shares."""
    if beyond_dense is None:
        return
    for line in range(2):
        shares = block[step.target if line else step.other :]
        totals = gradients[step.offset + line * step.input_stride :]
        for feature in range(step.outputs):
            totals[feature] = total(shares[feature], rows) + (totals[feature] if accumulate else 0.0)


@reduction
def total(values: Floats, count: int) -> float:
    result = np.float32(0)
    for row in range(count):
        result += values[row]
    return float(result)
