"""Evaluates a loss with its hand-written derivative, and now and then holds that to a finite difference."""

from typing import Any

import numpy as np

from rollick.base.arrays import Doubles, Floats
from rollick.base.errors import InputError, brief
from rollick.networks.updater import Loss, Metrics

_CHECKED_STEPS = (0, 30, 300, 3000)  # at first the outputs are near zero, where a missing factor may be 1
_NUDGES = (1e-2, 1e-3)
_TOLERANCE = 0.1
_ROUNDING = 1e-6  # relative, since a network inside the loss works in float32


def evaluate(loss: Loss, outputs: tuple[Floats, ...], given: dict[str, Any], steps: int) -> tuple[Any, Metrics]:
    """The gradient and the metrics, after so many `steps` of the updater."""
    assert loss.derivative is not None
    try:
        metrics = loss.function(*outputs, **given)
    except (TypeError, AttributeError) as error:
        error.add_note("A loss that has a derivative gets NumPy's arrays on the kernels, so it cannot call torch.")
        raise
    gradient = loss.derivative(*outputs, **given)
    # The tests hold Rollick's own to autograd.
    if steps in _CHECKED_STEPS and not getattr(loss.derivative, "__module__", "").startswith("rollick."):
        _check(loss, outputs, given, gradient if len(outputs) == 1 else gradient[0], metrics)
    return gradient, metrics


def _check(loss: Loss, outputs: tuple[Floats, ...], given: dict[str, Any], gradient: Floats, metrics: Any) -> None:
    function, derivative = (getattr(each, "__name__", brief(each)) for each in (loss.function, loss.derivative))
    if not isinstance(metrics, dict) or np.shape(metrics.get("loss", ())) != ():
        raise InputError(f'{function} returned {brief(metrics)}. It must return a dict whose "loss" is one number.')
    if np.shape(gradient) != outputs[0].shape:
        raise InputError(f"{derivative} has the shape {np.shape(gradient)}, but the outputs have {outputs[0].shape}.")

    def loss_at(change: Doubles) -> float:
        return float(loss.function(outputs[0] + change, *outputs[1:], **given)["loss"])

    random_signs = np.random.default_rng(0).choice([-1.0, 1.0], gradient.shape)
    for direction in (np.sign(gradient, dtype=np.float64), random_signs):
        expected = float((gradient * direction).sum())
        allowed = _TOLERANCE * max(abs(expected), float(np.linalg.norm(gradient)))
        slopes = {nudge: (loss_at(nudge * direction) - loss_at(-nudge * direction)) / (2 * nudge) for nudge in _NUDGES}
        rounding = _ROUNDING * abs(float(metrics["loss"]))
        if all(abs(slope - expected) > allowed + rounding / nudge for nudge, slope in slopes.items()):
            raise InputError(
                f"{derivative} is not the derivative of {function}. Along one direction it gives the slope "
                f"{expected:.4g}, but the loss changes by {slopes[_NUDGES[-1]]:.4g}. If they differ on purpose, "
                "return both from one function, and pass that as Loss(function, fused=...)."
            )
