"""What a foreign key's value may be. Each kind returns the value as it is meant, or raises a ValueError."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

Value = TypeVar("Value")
Kind = Callable[[Any], Value]

# Well inside a float's range, so that no product or quotient of a few values overflows.
_LARGEST, _SMALLEST = 1e18, 1e-30


def is_null(value: Any) -> bool:
    return value is None or value == "None"


def optional(kind: Kind[Value]) -> Kind[Value | None]:
    return lambda value: None if is_null(value) else kind(value)


def number(value: Any) -> float:
    """These tools' YAML takes 5e-4 for text, so they accept numbers in quotes too."""
    if isinstance(value, str):
        with suppress(ValueError):
            value = float(value)
    if type(value) not in (int, float):
        raise ValueError("should be a number")
    if not (value == 0 or _SMALLEST <= abs(value) <= _LARGEST):
        raise ValueError(f"should be 0, or from {_SMALLEST:g} to {_LARGEST:g} in size")
    return value  # type: ignore[no-any-return]


def _within(holds: Callable[[float], bool], rule: str) -> Kind[float]:
    def kind(value: Any) -> float:
        if not holds(found := number(value)):
            raise ValueError(f"should be {rule}")
        return found

    return kind


positive = _within(lambda value: value > 0, "above 0")
weight = _within(lambda value: value >= 0, "0 or more")
fraction = _within(lambda value: 0 <= value <= 1, "from 0 to 1")
share = _within(lambda value: 0 < value <= 1, "above 0 and at most 1")


def whole(value: Any) -> int:
    if (found := weight(value)) != int(found):
        raise ValueError("should be a whole number")
    return int(found)


def count(value: Any) -> int:
    return whole(positive(value))


def count_or_unset(value: Any) -> int | None:
    return None if is_null(value) or value in (-1, "-1", "auto") else count(value)


def seed(value: Any) -> int | None:
    return None if is_null(value) or value in (-1, "-1") else whole(value)


def flag(value: Any) -> bool:
    if value not in (True, False):
        raise ValueError("should be true or false")
    return bool(value)


def text(value: Any) -> str:
    if type(value) not in (str, int, float) or value == "":
        raise ValueError("should be text")
    return str(value)


def widths(value: Any) -> list[int]:
    if isinstance(value, list):
        with suppress(ValueError):
            return [count(width) for width in value]
    raise ValueError("should be a list of widths, as in [64, 64]")


def section(value: Any) -> dict[str, Any]:
    if not is_null(value) and not (isinstance(value, dict) and all(isinstance(name, str) for name in value)):
        raise ValueError("should be a section with keys of its own")
    return dict(value) if isinstance(value, dict) else {}


def one_of(meanings: Mapping[Any, Value]) -> Kind[Value]:
    def kind(value: Any) -> Value:
        word = "None" if value is None else value
        if isinstance(word, dict | list) or word not in meanings:
            raise ValueError(f"can carry over only as {' or '.join(map(str, meanings))}")
        return meanings[word]

    return kind


def words(*allowed: str) -> Kind[str]:
    return one_of({word: word for word in allowed})
