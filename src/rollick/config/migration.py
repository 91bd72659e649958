"""Gives the config of a run in an earlier format the meaning that it had then."""

import copy
from typing import Any

from rollick.config.sources import ConfigSource
from rollick.runs.checkpoint import Checkpoint

# Keys that format 1 lacks, or whose default has changed, with the values that keep such a run as it was.
_AS_IN_FORMAT_1: dict[str, Any] = {"eval": {"allow_missing": True}}
_ENV_AS_IN_FORMAT_1 = {"legacy": True, "durations": True}
_DATA_AS_IN_FORMAT_1 = {"join_files": False, "round_observations": True}


def migrated(config: ConfigSource, saved: Checkpoint) -> ConfigSource:
    """`config` is that of the checkpoint `saved`, or of its run."""
    return config if saved.manifest["format"] > 1 else as_in_format_1(config)


def as_in_format_1(config: ConfigSource) -> ConfigSource:
    """`config` may be complete, as a run's is, or hold only what the user wrote, as a sweep's does."""
    earlier = ConfigSource(_AS_IN_FORMAT_1)
    if config.get("env"):
        earlier = earlier.under(ConfigSource({"env": _ENV_AS_IN_FORMAT_1}))
    elif config.get("eval", "env"):  # a run that learned from data names an env only to be evaluated in
        earlier = earlier.under(ConfigSource({"eval": {"env": _ENV_AS_IN_FORMAT_1}}))
    if config.get("data"):
        earlier = earlier.under(ConfigSource({"data": _DATA_AS_IN_FORMAT_1}))
    return ConfigSource(copy.deepcopy(earlier.values)).under(config)
