"""Gives the config of a run in an earlier format the meaning that it had then."""

from typing import Any

from rollick.config.sources import ConfigSource
from rollick.runs.checkpoint import Checkpoint


def migrated(config: ConfigSource, saved: Checkpoint) -> ConfigSource:
    """`config` is that of the checkpoint `saved`, or of its run."""
    return config if saved.manifest["format"] > 1 else as_in_format_1(config)


def as_in_format_1(config: ConfigSource) -> ConfigSource:
    """Adds the keys that format 1 lacks, or whose default has changed, with the values that keep a run as it was.

    `config` may be complete, as a run's is, or hold only what the user wrote, as a sweep's does.
    """
    earlier: dict[str, Any] = {"eval": {"allow_missing": True}}
    env = {"legacy": True, "durations": True}
    if config.get("env"):
        earlier["env"] = env
    elif config.get("eval", "env"):  # a run that learned from data names an env only to be evaluated in
        earlier["eval"]["env"] = env
    if config.get("data"):
        earlier["data"] = {"join_files": False, "round_observations": True}
    return ConfigSource(earlier).under(config)
