"""The format of a run's optimizer state: Rollick's own, or that of another program's server."""

from typing import NamedTuple

from rollick.base.errors import warn

OWN_FORMAT = "rollick-1"
"""An optimizer state in this format is a checkpoint's learner.safetensors."""


class ServerOptimizerState(NamedTuple):
    """The optimizer state of a server that is not Rollick's. The run stores it and sends it back, unread."""

    format: str
    data: bytes


def warn_of_other_optimizer(kept: str, wanted: str) -> None:
    warn(
        f"This run's optimizer is in the format {kept}, and the learner now takes {wanted}. The weights are kept, but "
        "the optimizer's state does not carry over."
    )
