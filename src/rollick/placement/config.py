"""The `workers` section of the config. docs/guides/workers.md and docs/guides/cluster.md explain each key."""

from typing import Literal, Self

from pydantic import Field, model_validator

from rollick.base.config import NotNegative, Positive, Section, Total, TotalOrAuto

_LEAST_CONNECTING_SECONDS = 30.0


class WorkersConfig(Section):
    count: TotalOrAuto = 0
    """Workers that share `env.count`. 0 collects in the trainer's own process."""
    backend: Literal["process", "ray"] = "process"
    restarts: Total = 3
    timeout_seconds: Positive | None = 300.0
    address: str | None = None
    cpus: NotNegative | None = None
    gpus: NotNegative = 0.0
    wait_seconds: NotNegative = 60.0
    files: list[str] = Field(default_factory=list)

    @property
    def connecting_seconds(self) -> float:
        """How long Ray's head has to answer. A short wait for room must not make a slow start fail."""
        return max(self.wait_seconds, _LEAST_CONNECTING_SECONDS)

    @model_validator(mode="after")
    def _ray_is_asked_for(self) -> Self:
        if self.address and self.backend != "ray":
            raise ValueError("has an address, which only Ray uses. Set workers.backend=ray, or workers.address=null")
        return self
