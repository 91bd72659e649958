"""Encodes arrays for the page."""

import base64

import numpy as np

from rollick.base.arrays import Array


def pack(values: Array) -> str:
    """Little-endian float32 in Base64, which the page decodes only when it draws them."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.asarray(values).astype("<f4").tobytes()).decode()
