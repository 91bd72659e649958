"""The `workers` section of the config."""

from typing import Annotated, Literal

from pydantic import Discriminator, Field, Tag

from rollick.base.config import Section, Whole


def _kind(value: object) -> str | None:
    return "<word>" if value == "auto" else "<number>" if isinstance(value, int | float) else None


_NumberOrAuto = Annotated[
    Annotated[Whole, Field(ge=0), Tag("<number>")] | Annotated[Literal["auto"], Tag("<word>")],
    Discriminator(_kind, custom_error_type="choice", custom_error_message="should be a number or auto"),
]


class WorkersConfig(Section):
    count: _NumberOrAuto = 0
    """Processes that share `env.count`. 0 collects in the trainer's own; `auto` measures the env and chooses."""
    backend: Literal["process"] = "process"
