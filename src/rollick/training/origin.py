"""Where a policy came from, so that it can be evaluated without naming its env again."""

from pathlib import Path
from typing import Any, NamedTuple

from rollick.envs.make import Factory


class Origin(NamedTuple):
    env: dict[str, Any]
    """The stored `env` section. Nothing has been imported for it."""
    run_id: str
    path: Path
    trusted: bool
    factory: Factory | None = None
