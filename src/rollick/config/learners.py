"""The `learners` section, and the count that torchrun implies. docs/guides/learners.md explains it."""

import os

from rollick.base.config import Count, Section
from rollick.base.errors import InputError, brief
from rollick.config.sources import ConfigSource


class LearnersConfig(Section):
    count: Count = 1


def torchrun_size() -> int:
    """How many learners torchrun has started, or 0 without it."""
    return int(os.environ.get("WORLD_SIZE", "1")) if "TORCHELASTIC_RUN_ID" in os.environ else 0


def is_torchrun_follower() -> bool:
    return torchrun_size() > 1 and os.environ["RANK"] != "0"


def with_torchrun_count(given: ConfigSource) -> ConfigSource:
    """For overrides, which go over the count of a file or a run."""
    if not (size := torchrun_size()):
        return given
    if (count := given.get("learners", "count")) not in (None, size):
        raise InputError(f"learners.count is {brief(count)}, but torchrun has started {size}. Leave the key out.")
    return ConfigSource({"learners": {"count": size}}).under(given)
