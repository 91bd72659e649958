"""Gives the config of a run in an earlier format the meaning that it had then."""

from typing import Any

from rollick.runs.checkpoint import Checkpoint
from rollick.training.layers import Layer

# Keys that format 1 lacks and whose default would change such a run, with the values that keep it as it was.
_AS_IN_FORMAT_1: dict[str, Any] = {}


def migrated(config: Layer, saved: Checkpoint) -> Layer:
    """`config` is that of the checkpoint `saved`, or of its run."""
    if saved.manifest["format"] > 1:
        return config
    return Layer(_AS_IN_FORMAT_1).under(config)
