"""The base of every config section, and validation errors that name the key, the file and the line."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

import pydantic
from pydantic import BeforeValidator, Field

from rollick.base.errors import InputError, brief, did_you_mean

Key = tuple[str, ...]
Origins = Mapping[Key, str]
"""Where each key was set, such as "cartpole.yaml, line 4"."""

_MOST_ERRORS_SHOWN = 8


class Section(pydantic.BaseModel):
    """A typed part of the config. Unknown keys are errors, and a section does not change once made."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


SectionType = TypeVar("SectionType", bound=Section)


def _refuse_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Number = Annotated[float, BeforeValidator(_refuse_flag)]
Whole = Annotated[int, Field(lt=2**63), BeforeValidator(_refuse_flag)]
Count = Annotated[int, Field(ge=1, lt=2**63), BeforeValidator(_refuse_flag)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_refuse_flag)]
NotNegative = Annotated[float, Field(ge=0), BeforeValidator(_refuse_flag)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_refuse_flag)]


def locate(key: Key, origins: Origins) -> str:
    """The start of a message about `key`: where it, or the nearest section around it, was set."""
    for length in range(len(key), 0, -1):
        if key[:length] in origins:
            return f"{origins[key[:length]]}: "
    return ""


def validate(section: type[SectionType], values: object, origins: Origins, prefix: Key = ()) -> SectionType:
    """Builds a section, or raises an InputError with a line per fault."""
    try:
        return section.model_validate(values)
    except pydantic.ValidationError as failure:
        errors = failure.errors()[:_MOST_ERRORS_SHOWN]
        raise InputError("\n".join(_explain(section, error, origins, prefix) for error in errors)) from None


def _explain(section: type[Section], error: Any, origins: Origins, prefix: Key) -> str:
    # Names in angle brackets are the tags of unions, not keys.
    key = (*prefix, *(str(part) for part in error["loc"] if not str(part).startswith("<")))
    name = ".".join(key)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        known = [".".join(path) for path in _keys(section, prefix)]
        siblings = {path.rpartition(".")[2]: path for path in known if path.split(".")[:-1] == list(key[:-1])}
        elsewhere = [path for path in known if path.rpartition(".")[2] == key[-1]]
        hint = f" Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(key[-1], siblings)
        if not hint and (near := did_you_mean(key[-1], [path.rpartition(".")[2] for path in known])):
            word = near.split()[-1].rstrip("?")
            hint = f" Did you mean {next(path for path in known if path.rpartition('.')[2] == word)}?"
        problem = f"unknown key {name[:100]}.{hint or ' The keys here are ' + ', '.join(siblings) + '.'}"
    elif error["type"] == "missing":
        problem = f"{name} is required."
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"{name} is {brief(error['input'])}, but it should be a section with keys of its own."
    else:
        rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if isinstance(error["input"], dict) and error["type"] == "value_error":
            problem = f"{name}: {rule}."
        else:
            problem = f"{name} is {brief(error['input'])}, but it {rule.split(', unable to parse')[0]}."
    return locate(key, origins) + problem


def _sections_in(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Section):
        return [annotation]
    return [section for part in get_args(annotation) for section in _sections_in(part)]


def _keys(section: type[Section], prefix: Key) -> list[Key]:
    """Every key that may stand in a section, at any depth, outer ones first."""
    keys = [(*prefix, name) for name in section.model_fields]
    for name, field in section.model_fields.items():
        for inner in _sections_in(field.annotation):
            keys += _keys(inner, (*prefix, name))
    return keys
