"""Sources of settings (a preset, a file, overrides), and how a later one is merged over an earlier one."""

from dataclasses import dataclass, field
from typing import Any

from rollick.base.config import Key
from rollick.base.errors import InputError
from rollick.base.schedules import RAMP_KINDS
from rollick.base.trust import NamedCode
from rollick.config import named_code
from rollick.config.search_spaces import is_space, is_written_as_space
from rollick.networks.config import BUILT_IN_ENCODERS


@dataclass
class ConfigSource:
    """Nested settings that have not been validated, and the file and line that each came from."""

    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)

    def get(self, *key: str) -> Any:
        value: Any = self.values
        for part in key:
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def section(self, *key: str) -> dict[str, Any]:
        """An empty one if there is none at `key`."""
        value = self.get(*key)
        return value if isinstance(value, dict) else {}

    def under(self, later: "ConfigSource") -> "ConfigSource":
        """The two merged, where `later` wins."""
        return ConfigSource(_merge(self.values, later.values, ()), self.origins | later.origins)

    def updated(self, values: dict[str, Any]) -> "ConfigSource":
        return self.under(ConfigSource(values))

    def named_code(self) -> list[NamedCode]:
        """With the environment variables that it would read, which need the same trust."""
        return [*named_code.named_code(self.values), *named_code.named_variables(self.values)]


def is_free_form(key: Key) -> bool:
    """Whether `key` is in a section whose keys are the user's own, so that a dot in one is not a separator."""
    in_kwargs = any(part == "kwargs" and named_code.short_for(key[:depth]) == "id" for depth, part in enumerate(key))
    return in_kwargs or key[:2] == ("stop", "metric")


def _without_what_is_replaced(encoder: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """An encoder is named, or is a list of convolutions. A later choice takes the place of an earlier one."""
    is_replaced = {
        "id": later.get("conv"),
        "kwargs": later.get("conv") or later.get("id") in BUILT_IN_ENCODERS,
        "conv": later.get("id", "auto") != "auto",
    }
    return {name: value for name, value in encoder.items() if not (value and is_replaced.get(name))}


def _is_ramp(kind: Any) -> bool:
    """Whether a `schedule` key is linear or cosine, or a search space of those."""
    options = next(iter(kind.values())) if is_written_as_space(kind) else [kind]
    return isinstance(options, list) and all(option in RAMP_KINDS for option in options)


def _merge(earlier: Any, later: Any, key: Key) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    if is_space(earlier, key) and not is_space(later, key) and later and "schedule" not in later:
        raise InputError(
            f"{'.'.join(key)} is a search space, so {'.'.join(key)}.{next(iter(later))} cannot be set beside it. "
            "Put it into each option."
        )
    if is_space(earlier, key) or is_space(later, key):
        return later or earlier
    if len(key) > 1 and named_code.short_for(key):
        earlier = _without_what_is_replaced(earlier, later)
    if "schedule" in earlier and not is_free_form(key):
        kind = later.get("schedule", earlier["schedule"])
        are_ramps = _is_ramp(earlier["schedule"]) and _is_ramp(kind)
        if kind != earlier["schedule"] and not are_ramps:
            return later  # another kind of schedule has other keys
        if are_ramps and "fraction" in later:
            earlier = earlier | {"steps": None}  # or the length that was worked out before would still hold
    return earlier | {name: _merge(earlier.get(name), value, (*key, name)) for name, value in later.items()}
