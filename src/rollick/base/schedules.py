"""Values that change as training goes on. A plain number is a constant."""

import bisect
import itertools
import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PlainSerializer, Tag, model_validator

from rollick.base.config import Count, NotNegative, Positive, Section, Total

MAX_POINTS = 1000
RAMP_KINDS = ("linear", "cosine")
"""They have the same keys, so a change from one to the other keeps the values of those."""


class _Schedule(Section):
    schedule: str

    def model_post_init(self, _context: Any, /) -> None:
        # The kind counts as given, so that it stays when a Config is reduced to the keys that were set.
        self.model_fields_set.add("schedule")


class Ramp(_Schedule):
    """Moves from `start` to `end` over `steps`, and then stays. `steps` is fixed when the run starts."""

    start: NotNegative
    end: NotNegative = 0.0
    steps: Count | None = None
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """Without `steps`, it lasts for this much of the run."""
    from_step: Total = 0
    """The run's step at which it begins to move. A resume sets it for a schedule that it is given."""

    @property
    def last_step(self) -> int:
        assert self.steps is not None, "a resolved config gives every schedule its length"
        return self.from_step + self.steps

    @property
    def falls_to_zero(self) -> bool:
        return self.end == 0 and self.start > 0

    def value_at(self, steps: int) -> float:
        if steps <= self.from_step:
            return self.start
        return self._value_after(min((steps - self.from_step) / (self.last_step - self.from_step), 1.0))

    def rate_at(self, steps: int) -> float:
        if not self.falls_to_zero or steps <= self.from_step:
            return self.value_at(steps)
        elapsed = steps - self.from_step
        length = self.last_step - self.from_step
        while length <= elapsed:
            length *= 2
        return self._value_after(elapsed / length)

    def _value_after(self, progress: float) -> float:
        return self.start * self._ease(1.0 - progress) + self.end * self._ease(progress)

    def _ease(self, progress: float) -> float:
        """The weight of `end` after this share of the length."""
        return progress


class Linear(Ramp):
    schedule: Literal["linear"] = "linear"


class Cosine(Ramp):
    """Half a cosine wave, as in torch's CosineAnnealingLR."""

    schedule: Literal["cosine"] = "cosine"

    def _ease(self, progress: float) -> float:
        # This equals (1 - cos(pi * progress)) / 2, which would round to 0 just before the end.
        return math.sin(math.pi / 2 * progress) ** 2


def _check_pairs(points: object) -> object:
    pairs = points if isinstance(points, list | tuple) else ()
    if not pairs or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError("should be a list of [step, value] pairs, as in [[0, 3e-4], [1e6, 1e-4]]")
    if len(pairs) > MAX_POINTS:
        raise ValueError(f"should have at most {MAX_POINTS:,} points, not {len(pairs):,}")
    return points


def _check_order(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    for (earlier, _), (later, _) in itertools.pairwise(points):
        if later <= earlier:
            raise ValueError(f"should have steps that rise, and {later:,} follows {earlier:,}")
    return points


_Point = Annotated[tuple[Total, NotNegative], PlainSerializer(list)]  # a list, as it is when read from a file


class Piecewise(_Schedule):
    """Straight lines between points of [step, value]. It holds the first value before them, and the last after."""

    schedule: Literal["piecewise"] = "piecewise"
    points: Annotated[list[_Point], BeforeValidator(_check_pairs), AfterValidator(_check_order)]

    def moving_points(self) -> list[tuple[int, float]]:
        """The points, without those at the end that only repeat the value before them."""
        points = list(self.points)
        while len(points) > 1 and points[-2][1] == points[-1][1]:
            points.pop()
        return points

    @property
    def last_step(self) -> int:
        """The step from which the value stays."""
        return self.moving_points()[-1][0]

    @property
    def falls_to_zero(self) -> bool:
        return self.points[-1][1] == 0 and any(value for _, value in self.points)

    def value_at(self, steps: int) -> float:
        passed = bisect.bisect_right(self.points, (steps, math.inf))
        if passed == 0:
            return self.points[0][1]
        if passed == len(self.points):
            return self.points[-1][1]
        (from_step, start), (to_step, end) = self.points[passed - 1 : passed + 1]
        return start + (end - start) * (steps - from_step) / (to_step - from_step)

    def rate_at(self, steps: int) -> float:
        if not self.falls_to_zero or steps < self.last_step:
            return self.value_at(steps)
        (from_step, start), (to_step, _) = self.moving_points()[-2:]
        return Linear(start=start, from_step=from_step, steps=to_step - from_step).rate_at(steps)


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
_ByStep = (
    Annotated[Linear, Tag("<linear>")] | Annotated[Cosine, Tag("<cosine>")] | Annotated[Piecewise, Tag("<piecewise>")]
)
_Adaptive = Annotated[Adaptive, Tag("<adaptive>")]
Scheduled = Annotated[_Constant | _ByStep, _one_of("linear, cosine or piecewise")]
Rate = Annotated[_Constant | _ByStep | _Adaptive, _one_of("linear, cosine, piecewise or adaptive")]


def _at_most_one(setting: float | Ramp | Piecewise) -> float | Ramp | Piecewise:
    if isinstance(setting, Ramp):
        highest = max(setting.start, setting.end)
    elif isinstance(setting, Piecewise):
        highest = max(value for _, value in setting.points)
    else:
        highest = setting
    if highest > 1:
        raise ValueError("should lie between 0 and 1")
    return setting


Share = Annotated[Scheduled, AfterValidator(_at_most_one)]


def over(default: Linear) -> BeforeValidator:
    """For a key whose default is a schedule: a linear or cosine section changes only the keys that it gives."""

    def with_defaults(value: object) -> object:
        if isinstance(value, dict) and value.get("schedule", "linear") in RAMP_KINDS:
            return default.model_dump() | value
        return value

    return BeforeValidator(with_defaults)


def value_at(setting: float | Ramp | Piecewise, steps: int) -> float:
    return setting.value_at(steps) if isinstance(setting, (Ramp, Piecewise)) else setting


def rate_at(setting: float | Ramp | Piecewise, steps: int) -> float:
    """For a learning rate or a clip range, which stop all learning at 0.

    A run whose length is not known may outlast a schedule that falls to 0. That fall then doubles its length as needed.
    """
    return setting.rate_at(steps) if isinstance(setting, (Ramp, Piecewise)) else setting


def is_always_zero(setting: float | Ramp | Piecewise) -> bool:
    if isinstance(setting, Piecewise):
        return not any(value for _, value in setting.points)
    return not (setting.start or setting.end) if isinstance(setting, Ramp) else not setting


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
