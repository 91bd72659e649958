"""Words such as `no` and `None`, which YAML reads as text, in the settings that no type checks."""

from collections.abc import Collection, Mapping
from typing import Any

from rollick.base.config import Key, located_name
from rollick.base.errors import InputError
from rollick.base.yaml_text import JSON_NUMBERS, LOOKALIKES
from rollick.config.run import Config


def _reaches_users_code(key: Key) -> bool:
    """Under any `kwargs`, or outside Rollick's sections, as the settings of a sweep's function are."""
    parts = ".".join(key).split(".")
    if parts[:2] == ["tune", "points"] and len(parts) > 3:
        parts = parts[3:]
    return "kwargs" in parts[:-1] or parts[0] not in ("tune", *Config.model_fields)


def as_meant(value: Any, unquoted: Collection[Key], origins: Mapping[Key, str], key: Key = ()) -> Any:
    """A copy in which JSON's Infinity and NaN are numbers. The other words at `unquoted` could mean two things."""
    if isinstance(value, dict):
        return {name: as_meant(item, unquoted, origins, (*key, str(name))) for name, item in value.items()}
    if isinstance(value, list):
        return [as_meant(item, unquoted, origins, (*key, str(place))) for place, item in enumerate(value)]
    if key not in unquoted or not _reaches_users_code(key):
        return value
    if value in JSON_NUMBERS:
        return float(value)
    quoted = f'"{value}"' if origins else f"'\"{value}\"'"
    remedy = f"Write {LOOKALIKES[value]}, or for the text, {quoted}."
    raise InputError(f"{located_name(key, origins)} is {value}, which YAML reads as text. {remedy}")
