"""The base of every config section, and validation errors that name the key, the file and the line."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args

import pydantic
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from rollick.base.errors import InputError, brief, nearest
from rollick.base.foreign_names import advice_on, key_meant_by

Key = tuple[str, ...]
Origins = Mapping[Key, str]
"""Where each key was set, such as "cartpole.yaml, line 4"."""

_MOST_ERRORS_SHOWN = 8
_UNKNOWN_KEY = ("extra_forbidden", "invalid_key")
_RULES = {
    **dict.fromkeys(("model_type", "dict_type"), "should be a section with keys of its own"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "should be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "should be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "should be true or false"),
    "int_parsing_size": f"should be less than {2**63}",
    "list_type": "should be a list, as in [a, b]",
    "string_type": "should be text",
    "string_unicode": "should be valid Unicode text",
}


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
Total = Annotated[Whole, Field(ge=0)]
DEVICE_PATTERN = r"auto|cpu|cuda(:[0-9]{1,3})?"


def _word_or_number(word: str) -> Discriminator:
    def kind(value: object) -> str | None:
        if isinstance(value, int | float):
            return "<number>"
        return "<word>" if value == word else None

    return Discriminator(kind, custom_error_type="choice", custom_error_message=f"should be a number or {word}")


def _flag_or_word(value: object) -> str:
    return "<word>" if value == "auto" else "<flag>"


def as_label(value: object) -> object:
    """Lets a number stand for its text."""
    return str(value) if type(value) in (int, float) else value


def _check_device(name: str) -> str:
    if not re.fullmatch(DEVICE_PATTERN, name):
        raise ValueError("should be auto, cpu, cuda, or a GPU by number as in cuda:1")
    return name


_Auto = Annotated[Literal["auto"], Tag("<word>")]
_Count = Annotated[Count, Tag("<number>")]
TotalOrAuto = Annotated[Annotated[Total, Tag("<number>")] | _Auto, _word_or_number("auto")]
CountOrAuto = Annotated[_Count | _Auto, _word_or_number("auto")]
NumberOrAuto = Annotated[Annotated[Number, Tag("<number>")] | _Auto, _word_or_number("auto")]
PositiveOrAuto = Annotated[Annotated[Positive, Tag("<number>")] | _Auto, _word_or_number("auto")]
FlagOrAuto = Annotated[Annotated[bool, Tag("<flag>")] | _Auto, Discriminator(_flag_or_word)]
CountOrAll = Annotated[_Count | Annotated[Literal["all"], Tag("<word>")], _word_or_number("all")]
Device = Annotated[str, AfterValidator(_check_device)]
Label = Annotated[str, BeforeValidator(as_label)]


class CodeConfig(Section):
    """A class or function of the user's own, and its arguments."""

    id: str
    kwargs: dict[str, Any] = Field(default_factory=dict)


def by_id(value: object) -> object:
    """Lets a bare name stand for a section with that `id`."""
    return {"id": value} if isinstance(value, str) else value


def by_flag(value: object) -> object:
    """Lets `true` stand for an optional section with its defaults, and `false` for none."""
    if value is True:
        return {}
    return None if value is False else value


def origin_of(key: Key, origins: Origins) -> str:
    """Where `key`, or the nearest section around it, was set; empty if that was not in a file."""
    return next((origins[key[:length]] for length in range(len(key), 0, -1) if key[:length] in origins), "")


def locate(key: Key, origins: Origins) -> str:
    """The start of a message about `key`."""
    origin = origin_of(key, origins)
    return origin and f"{origin}: "


def located_name(key: Key, origins: Origins) -> str:
    """As in `cartpole.yaml, line 4: algo.lr`."""
    return locate(key, origins) + ".".join(key)


def validate(
    section: type[SectionType], values: object, origins: Origins, prefix: Key = (), others: Sequence[Key] = ()
) -> SectionType:
    """Builds a section, or raises an InputError with a line per fault. `others` are more keys to suggest."""
    try:
        return section.model_validate(values)
    except pydantic.ValidationError as failure:
        raise refusal(section, failure, origins, prefix, others) from None


def refusal(
    section: type[Section],
    failure: pydantic.ValidationError,
    origins: Origins,
    prefix: Key = (),
    others: Sequence[Key] = (),
) -> InputError:
    for fault in failure.errors():
        if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):  # a validator's complete message
            return cause
    # A misspelt key comes first, since it is also the reason why the right one is missing.
    errors = sorted(failure.errors(), key=lambda error: error["type"] not in _UNKNOWN_KEY)
    lines = []
    for error in errors[:_MOST_ERRORS_SHOWN]:
        # Names in angle brackets are the tags of unions, not keys.
        key = (*prefix, *(str(part) for part in error["loc"] if not re.fullmatch(r"<\w+>|\[key]", str(part))))
        name = ".".join(key)[:100]
        if error["type"] in _UNKNOWN_KEY:
            problem = f"unknown key {name}.{_suggest(key, error['loc'], section, prefix, others)}"
        else:
            problem = _explain(name, error)
        lines.append(locate(key, origins) + problem)
    return InputError("\n".join(lines))


def _explain(name: str, error: Any) -> str:
    value, kind = error["input"], error["type"]
    if kind == "missing":
        return f"{name} is required."
    if error["loc"][-1:] == ("[key]",):
        return f"the key {name} should be text. Put it in quotes."
    rule = _RULES.get(kind) or re.sub(r"^Value error, |^Input |^\w+ (?=should)|, unable to .*", "", error["msg"])
    if isinstance(value, dict) and kind == "value_error":
        return f"{name}: {rule}."
    hint = ""
    if isinstance(value, str) and value.lower() == "none":
        hint = " To clear a limit, write null."
    elif isinstance(value, str) and kind in ("int_parsing", "float_parsing") and re.search(r"\d", value):
        hint = " Numbers are written as in 0.5, 3e-4 and 1_000_000."
    elif isinstance(value, dict) and any(":" in str(key) for key in value):
        hint = " YAML needs a space after each colon."
    return f"{name} is {'null' if value is None else brief(value)}, but it {rule}.{hint}"


def _suggest(key: Key, place: tuple[int | str, ...], section: type[Section], prefix: Key, others: Sequence[Key]) -> str:
    """The same name in another section; another library's name; a near name in this section; or one anywhere."""
    word = key[-1]
    parent = tuple(part for part in key[:-1] if not part.isdigit())
    sections = _sections(section, prefix)
    kinds = [kind for path, kind in sections if path == parent]
    # Of several kinds of section under one key, such as schedules, pydantic's `place` has the tag of the given one.
    given = [kind for kind in kinds if f"<{kind.__name__.lower()}>" in place] or kinds
    siblings = list(dict.fromkeys(name for kind in given for name in kind.model_fields if name != word))
    if given is not kinds and any(word in kind.model_fields for kind in kinds):
        return f" It belongs to another kind of schedule. The keys here are {', '.join(siblings)}."
    everywhere = dict.fromkeys([*keys_of(section, prefix), *others])
    known = [path for path in everywhere if path[:-1] != parent]

    def places(name: str | None) -> list[str]:
        paths = [path for path in known if path[-1] == name]
        return [".".join(path) for path in paths if len(path) == min(map(len, paths))]

    near = nearest(word, siblings)
    if meant := key_meant_by(word, [".".join(path) for path in everywhere]):
        own_name = meant.rpartition(".")[2]
        near = own_name if own_name in siblings and parent[:1] == tuple(meant.split(".")[:1]) else meant
    elif advice := advice_on(word):
        return f" {advice}"
    guesses = places(word) or ([near] if near else places(nearest(word, [path[-1] for path in known], 0.75)))
    return f" Did you mean {' or '.join(guesses)}?" if guesses else f" The keys here are {', '.join(siblings)}."


def _sections_in(annotation: Any) -> list[type[Section]]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Section):
        return [annotation]
    return [section for part in get_args(annotation) for section in _sections_in(part)]


def _sections(section: type[Section], prefix: Key) -> list[tuple[Key, type[Section]]]:
    """The section and all that may stand in it, each with its key."""
    sections = [(prefix, section)]
    for name, field in section.model_fields.items():
        for inner in _sections_in(field.annotation):
            sections += _sections(inner, (*prefix, name))
    return sections


def keys_of(section: type[Section], prefix: Key = ()) -> list[Key]:
    """Every key that may stand in a section, at any depth."""
    return [(*path, name) for path, kind in _sections(section, prefix) for name in kind.model_fields]
