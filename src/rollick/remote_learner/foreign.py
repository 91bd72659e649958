"""Whose optimiser a run holds: Rollick's own, or that of another program's server."""

from typing import NamedTuple

from rollick.base.errors import warn

OWN_FORMAT = "rollick-1"
"""An optimiser in this format is a checkpoint's learner.safetensors."""


class Foreign(NamedTuple):
    """The optimiser of a server that is not Rollick's. It is kept and sent back, and never read."""

    format: str
    data: bytes


def warn_of_other_optimiser(kept: str, wanted: str) -> None:
    warn(
        f"This run's optimiser is in the format {kept}, and the learner now takes {wanted}. The weights are kept, and "
        "what the optimiser has gathered is not."
    )
