"""ONNX Runtime, without its telemetry."""

import os
from collections.abc import Callable

from rollick.base.arrays import NamedArrays
from rollick.base.errors import RunError

_ONLY_FATAL_MESSAGES = 4


def forbid_telemetry() -> None:
    """Must come before anything imports ONNX Runtime, which would otherwise report to its makers."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def open_model(data: bytes) -> Callable[[NamedArrays], NamedArrays]:
    """A function from the model's inputs to its outputs, by name."""
    forbid_telemetry()
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # for a program that had imported it already
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, _ONLY_FATAL_MESSAGES
    try:
        session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no common class
        raise RunError(f"ONNX Runtime cannot load the exported policy, so no file was written: {error}") from None
    names = [output.name for output in session.get_outputs()]

    def run(inputs: NamedArrays) -> NamedArrays:
        try:
            return dict(zip(names, session.run(names, inputs), strict=True))
        except Exception as error:
            raise RunError(f"ONNX Runtime cannot run the exported policy, so no file was written: {error}") from None

    return run
