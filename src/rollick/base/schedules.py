"""Values that change as training goes on. A plain number is a constant."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from rollick.base.config import Count, NotNegative, Positive, Section, Total


class _Schedule(Section):
    def model_post_init(self, _context: Any, /) -> None:
        # The kind counts as given, so that it stays when a Config is reduced to the keys that were set.
        self.model_fields_set.add("schedule")


class Linear(_Schedule):
    """Moves from `start` to `end` over `steps`, and then stays. `steps` is fixed when the run starts."""

    schedule: Literal["linear"] = "linear"
    start: NotNegative
    end: NotNegative = 0.0
    steps: Count | None = None
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """Without `steps`, it lasts for this much of the run."""
    from_step: Total = 0
    """The run's step at which it begins to move. A resume sets it for a schedule that it is given."""


class Adaptive(_Schedule):
    """Keeps the KL divergence of each update near `kl`, by changing the value within `min` and `max`."""

    schedule: Literal["adaptive"] = "adaptive"
    start: Positive
    kl: Positive = 0.01
    min: Positive = 1e-6
    max: Positive = 1e-2
    per: Literal["update", "epoch"] = "update"
    """With `epoch`, the divergence is that of each epoch alone, and the value changes after each."""

    @model_validator(mode="after")
    def _start_is_within_bounds(self) -> Self:
        if not self.min <= self.start <= self.max:
            raise ValueError(f"start ({self.start}) should lie between min ({self.min}) and max ({self.max})")
        return self


def _kind(value: Any) -> str:
    if isinstance(value, dict):
        return f"<{value.get('schedule')}>"
    return f"<{getattr(value, 'schedule', 'number')}>"


def _one_of(kinds: str) -> Discriminator:
    message = f"should be a number, or a section whose key `schedule` is {kinds}"
    return Discriminator(_kind, custom_error_type="schedule", custom_error_message=message)


_Constant = Annotated[NotNegative, Tag("<number>")]
_Linear = Annotated[Linear, Tag("<linear>")]
Scheduled = Annotated[_Constant | _Linear, _one_of("linear")]
Rate = Annotated[_Constant | _Linear | Annotated[Adaptive, Tag("<adaptive>")], _one_of("linear or adaptive")]


def _at_most_one(setting: float | Linear) -> float | Linear:
    if (max(setting.start, setting.end) if isinstance(setting, Linear) else setting) > 1:
        raise ValueError("should lie between 0 and 1")
    return setting


Share = Annotated[Scheduled, AfterValidator(_at_most_one)]


def over(default: Linear) -> BeforeValidator:
    """For a key whose default is a schedule: a section changes only the keys that it gives."""
    return BeforeValidator(lambda value: default.model_dump() | value if isinstance(value, dict) else value)


def value_at(setting: float | Linear, steps: int) -> float:
    if not isinstance(setting, Linear):
        return setting
    assert setting.steps is not None, "a resolved config gives every schedule its length"
    done = min(max(steps - setting.from_step, 0) / setting.steps, 1.0)
    return setting.start * (1.0 - done) + setting.end * done


def rate_at(setting: float | Linear, steps: int) -> float:
    """For a learning rate or a clip range, which stop all learning at 0.

    A run whose length is not known may outlast a schedule that falls to 0. That then doubles its length as needed.
    """
    if not isinstance(setting, Linear) or setting.end > 0:
        return value_at(setting, steps)
    assert setting.steps is not None, "a resolved config gives every schedule its length"
    elapsed = max(steps - setting.from_step, 0)
    length = setting.steps
    while length <= elapsed:
        length *= 2
    return setting.start * (1.0 - elapsed / length)


class Controlled:
    """A value that feedback moves away from its configured `start`."""

    def __init__(self, start: float) -> None:
        self.start = self.value = start

    def state_dict(self) -> dict[str, float]:
        return {"start": self.start, "value": self.value}

    def load_state_dict(self, state: dict[str, float]) -> None:
        """Takes the saved value, unless the config now gives another start: an override must hold."""
        if state["start"] == self.start:
            self.value = state["value"]
