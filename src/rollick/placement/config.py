"""The `workers` section of the config. docs/workers.md and docs/cluster.md explain each key."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from rollick.base.config import NotNegative, Positive, Section, Whole

LAUNCHED_VARIABLE = "ROLLICK_LAUNCHED"
"""It is 1 for the command of `rollick launch`."""


def _kind(value: object) -> str | None:
    return "<word>" if value == "auto" else "<number>" if isinstance(value, int | float) else None


NumberOrAuto = Annotated[
    Annotated[Whole, Field(ge=0), Tag("<number>")] | Annotated[Literal["auto"], Tag("<word>")],
    Discriminator(_kind, custom_error_type="choice", custom_error_message="should be a number or auto"),
]


class WorkersConfig(Section):
    count: NumberOrAuto = 0
    """Workers that share `env.count`. 0 collects in the trainer's own process."""
    backend: Literal["process", "ray"] = "process"
    restarts: Annotated[Whole, Field(ge=0)] = 3
    timeout_seconds: Positive | None = 300.0
    address: str | None = None
    cpus: NotNegative | None = None
    gpus: NotNegative = 0.0
    wait_seconds: NotNegative = 60.0
    files: list[str] = Field(default_factory=list)

    @model_validator(mode="after")
    def _ray_is_asked_for(self) -> Self:
        if self.address and self.backend != "ray":
            raise ValueError("has an address, which only Ray uses. Set workers.backend=ray, or workers.address=null")
        return self
