"""The `data` section of the config. docs/datasets.md explains it."""

from rollick.base.config import Count, Section


class DataConfig(Section):
    path: str | list[str]
    memory_mb: Count = 1024
    """The most that is held in memory. More data than this is learned from a part at a time."""
