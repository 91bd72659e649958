"""A layer's first weights. They are drawn with NumPy, so that both backends and every device start alike."""

import math

import numpy as np

from rollick.base.arrays import Array

_UNTHREADED_VALUES = 64 * 64  # BLAS takes one thread for so few, which spares looking for its library


def gain_before(activation: str) -> float:
    return 1.0 if activation == "none" else math.sqrt(2)


def _factorise(matrix: Array) -> tuple[Array, Array]:
    """QR. It makes thousands of short calls, and where cores are shared, BLAS's threads wait for seconds in them."""
    if matrix.size <= _UNTHREADED_VALUES:
        return np.linalg.qr(matrix)
    import threadpoolctl

    with threadpoolctl.threadpool_limits(1, "blas"):
        return np.linalg.qr(matrix)


def initial_matrix(generator: np.random.Generator, kind: str, shape: tuple[int, ...], gain: float) -> Array:
    """[output, input], for a weight whose `shape` has its outputs first."""
    outputs = shape[0]
    inputs = math.prod(shape[1:])
    if kind == "orthogonal":  # Saxe et al. (2014)
        basis, triangle = _factorise(generator.standard_normal((max(inputs, outputs), min(inputs, outputs))))
        basis *= np.sign(np.diag(triangle)) * gain
        return basis if outputs >= inputs else basis.T
    if kind == "kaiming":  # He et al. (2015)
        return generator.normal(0.0, gain / math.sqrt(inputs), (outputs, inputs))
    if kind == "normc":
        directions = generator.standard_normal((outputs, inputs))
        directions *= min(gain, 1.0) / np.linalg.norm(directions, axis=1, keepdims=True)
        return directions
    # Glorot and Bengio (2010), or torch's default. Neither has a gain for the activation.
    limit = math.sqrt(6 / (inputs + outputs * math.prod(shape[2:])) if kind == "xavier" else 1 / inputs)
    return generator.uniform(-limit, limit, (outputs, inputs)) * min(gain, 1.0)
