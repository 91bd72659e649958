"""The `learner` section of the config."""

from rollick.base.config import Section


class LearnerConfig(Section):
    url: str | None = None
