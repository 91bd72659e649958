"""The `workers` section of the config."""

from typing import Literal

from rollick.base.config import Section


class WorkersConfig(Section):
    count: Literal[0, "auto"] = 0
    """0 collects in the trainer's own process, which is also what `auto` chooses."""
    backend: Literal["process"] = "process"
