"""The `env` section of the config."""

from typing import Annotated, Any, Literal

from pydantic import Field

from rollick.base.config import Count, Section


class EnvConfig(Section):
    id: Annotated[str, Field(min_length=1)]
    """A Gymnasium id (module:Id-v0 too), a registered name, pkg.module:factory or path/file.py:factory."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    count: Count = 16
    max_episode_steps: Count | None = None
    """A time limit, in place of the one that the id is registered with."""
    backend: Literal["auto", "compiled", "gymnasium"] = "auto"
    action_mask: bool = True
    """Whether a Gymnasium env's action masks are obeyed."""
    durations: bool = True
    """Whether a Gymnasium env's info["duration"] changes the discount."""
