"""Reads a file, a dict or a command line into a ConfigSource, with dotted keys and short forms expanded."""

import copy
import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base import passwords, yaml_text
from rollick.base.config import Key, Section, locate, located_name, origin_of
from rollick.base.errors import InputError, brief
from rollick.config import named_code, search_spaces
from rollick.config.anchoring import TRACKER_PLACES, anchor_options, anchor_paths
from rollick.config.run import Config
from rollick.config.search_spaces import is_space
from rollick.config.sources import ConfigSource, is_free_form
from rollick.networks.config import EncoderConfig
from rollick.runs import checkpoint, sweep_record
from rollick.runs.locate import CHECKPOINTS, RECORD, SWEEP_RECORD

_SECTIONS = ("env", "algo", "net", "workers", "learner", "stop", "eval", "checkpoint")
_SWITCHED = (("algo", "rnd"), ("env", "atari"), ("eval", "env", "atari"), ("selfplay",), ("turns",))
"""Sections that `true` turns on, leaving any settings that they have."""
_SWITCHED_TRACKERS = (("track", "mlflow"), ("track", "sacred"), ("track", "sacred", "mongo"), ("track", "wandb"))
_TEXT_KEYS = {"name", "init_from", "env.id", "data", "data.path", "storage", "workers.address", "learner.url"}
_TEXT_KEYS |= {"track.mlflow.experiment", *map(".".join, TRACKER_PLACES)}


def from_file(path: Path, document: yaml_text.Document | None = None) -> ConfigSource:
    """`document` is the file's, if that has been parsed already."""
    document = document or yaml_text.read_file(path)
    words_are_text = bool(document.unquoted) and _is_stored_in_format_1(path)
    return from_document(document, str(path), path.parent, words_are_text=words_are_text)


def _is_stored_in_format_1(path: Path) -> bool:
    """Any record beside it may tell, since run.json takes on the present format as soon as it is written."""
    if path.name not in (checkpoint.CONFIG, sweep_record.SETTINGS):
        return False
    for pattern in (checkpoint.MANIFEST, RECORD, SWEEP_RECORD, f"{CHECKPOINTS}/*/{checkpoint.MANIFEST}"):
        for record in path.parent.glob(pattern):
            with suppress(ValueError, LookupError, TypeError, RecursionError):
                data = checkpoint.read_sized(record.parent, record.name, 0, sweep_record.MAX_BYTES)
                if json.loads(data)["format"] == 1:
                    return True
    return False


def from_document(
    document: yaml_text.Document, source: str, folder: Path | None, *, words_are_text: bool = False
) -> ConfigSource:
    """`words_are_text` is for format 1, which stored the texts None and NaN without quotes."""
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else f"holds {brief(document.value)}"
        raise InputError(f"{source} {found}; a config is a set of keys, such as `env: CartPole-v1`.")
    origins = {key: f"{source}, line {line}" for key, line in document.lines.items()}
    values = document.value if words_are_text else _as_meant(document.value, document.unquoted, origins)
    return _normalise(values, origins, folder)


def from_mapping(values: Mapping[str, Any] | ConfigSource | None) -> ConfigSource:
    """Overrides from Python: dotted keys, nested dicts, or both."""
    if isinstance(values, ConfigSource):
        return values
    if not isinstance(values, Mapping | None):
        raise InputError(f'Overrides are a dict, such as {{"algo.lr": 1e-3}}, not {brief(values)}.')
    return _normalise(_plain(values or {}, (), itertools.count(1)), {}, None)


def with_values(settings: ConfigSource, chosen: Mapping[str, Any]) -> ConfigSource:
    """The settings with a value for each search space, by its dotted key."""
    return _normalise(copy.deepcopy(search_spaces.with_values(settings.values, chosen)), settings.origins, None)


def is_setting(argument: str) -> bool:
    """Whether a word on a command line is key=value rather than a path, which may hold "=" too."""
    is_path = any(map(os.path.exists, (argument, re.sub(r"[@:][\w.]+$", "", argument))))
    return bool(re.match(r"\w+(\.[^=]+)?=", argument)) and not is_path


def from_arguments(arguments: Iterable[str]) -> ConfigSource:
    """Overrides from a command line, as key=value. A later one wins."""
    settings = ConfigSource()
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{brief(argument)} is not a setting. Write it as key=value, such as algo.lr=1e-3.")
        key = key.strip()
        if not text.strip():  # often a shell variable that is not set
            raise InputError(f"{key}= has no value. To clear it, write {key}=null; for empty text, {key}='\"\"'.")
        if _stays_as_typed(key, text):
            value = text
        else:
            document = yaml_text.parse(text, f"The value of {key}", numbered=False)
            value = _as_meant(document.value, {(key, *inner) for inner in document.unquoted}, {}, (key,))
        if value is None and text.lstrip().startswith("#"):
            raise InputError(f"{key} is only a YAML comment. For text that starts with #, write {key}='\"#...\"'.")
        if value is None and key in _SECTIONS:
            raise InputError(f"{key} is a section, and cannot be null. Clear one key, as in stop.steps=null.")
        settings = settings.under(_normalise({key: value}, {}, None))
    return settings


def _stays_as_typed(key: str, text: str) -> bool:
    """A label, a path or a password does, whatever YAML would make of it."""
    is_search = re.match(rf"\{{\s*\"?({'|'.join(search_spaces.KINDS)})\"?\s*:", text)
    if is_search or text == "null" or text[0] in ("'\"[{" if key.startswith("data") else "'\""):
        return False
    is_name = re.fullmatch(r"policies\.[^.]+\.(agents|frozen)", key) and text[0] != "["
    is_password = passwords.is_secret_key((key,)) and not re.match(r"\s*([\[{]|[-+.~\w]*\s*$)", text)
    return bool(is_name or is_password) or key in _TEXT_KEYS


def _reaches_users_code(key: Key) -> bool:
    """Under any `kwargs`, or outside Rollick's sections, as the settings of a sweep's function are."""
    parts = ".".join(key).split(".")
    if parts[:2] == ["tune", "points"] and len(parts) > 3:
        parts = parts[3:]
    return "kwargs" in parts[:-1] or parts[0] not in ("tune", *Config.model_fields)


def _as_meant(value: Any, unquoted: Collection[Key], origins: Mapping[Key, str], key: Key = ()) -> Any:
    """A copy in which JSON's Infinity and NaN are numbers. Words such as `no` are refused where no type checks them."""
    if isinstance(value, dict):
        return {name: _as_meant(item, unquoted, origins, (*key, str(name))) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_meant(item, unquoted, origins, (*key, str(place))) for place, item in enumerate(value)]
    if key not in unquoted or not _reaches_users_code(key):
        return value
    if value in yaml_text.JSON_NUMBERS:
        return float(value)
    quoted = f'"{value}"' if origins else f"'\"{value}\"'"
    remedy = f"Write {yaml_text.LOOKALIKES[value]}, or for the text, {quoted}."
    raise InputError(f"{located_name(key, origins)} is {value}, which YAML reads as text. {remedy}")


def _plain(value: Any, key: Key, counter: Iterator[int]) -> Any:
    """A copy made of the types that a config file can hold, within the limits of one."""
    if next(counter) > yaml_text.MAX_VALUES:
        raise InputError(f"{'.'.join(key[:3])} holds too much data: the limit is {yaml_text.MAX_VALUES:,} values.")
    if len(key) > yaml_text.MAX_DEPTH:
        raise InputError(f"{key[0]} is nested too deep: the limit is {yaml_text.MAX_DEPTH} levels.")
    if isinstance(value, Section):
        value = value.model_dump()
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(name, str | int | float) for name in value):
        return {_plain(name, key, counter): _plain(item, (*key, str(name)), counter) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, (*key, str(index)), counter) for index, item in enumerate(value)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    hint = "Pass objects in `callbacks=`" if key[:1] == ("callbacks",) else "Build other objects in an env factory"
    if key[:1] and key[0].split(".")[0] == "net":
        hint = "Name a module as file.py:Class, or with rollick.extend.register_network"
    raise InputError(
        f"{'.'.join(key) or 'A key'} is {brief(value)}, but a config holds only numbers, text, lists and dicts, "
        f"so that it can be stored. {hint}."
    )


def _normalise(values: dict[Any, Any], lines: dict[Key, str], folder: Path | None) -> ConfigSource:
    """Expands dotted keys and short forms, and makes paths absolute."""
    passwords.remember(values)
    settings = ConfigSource()

    def place(key: Key, written: Key, value: Any) -> None:
        """`written` is the key as the file spells it, by which its line is found."""
        where = locate(written, lines)
        if len(key) > yaml_text.MAX_DEPTH:
            raise InputError(f"{where}{key[0]} is nested too deep: the limit is {yaml_text.MAX_DEPTH} levels.")
        is_empty_section = value is None and len(key) == 1 and key[0] in _SECTIONS
        if is_empty_section or (value is True and key in _SWITCHED + _SWITCHED_TRACKERS):
            value = {}
        short = "path" if key == ("data",) else named_code.short_for(key)
        if short and _is_short(value, key):
            key = (*key, short)
        section = settings.values
        for part in key[:-1]:
            section = section.setdefault(part, {}) if isinstance(section, dict) else section
        opens = isinstance(value, dict) and not is_free_form(key) and not is_space(value, key)
        joins = isinstance(value, dict) and isinstance(section, dict) and isinstance(section.get(key[-1], {}), dict)
        if not isinstance(section, dict) or (key[-1] in section and not (joins and opens)):
            if not joins or section[key[-1]].keys() & value.keys():
                raise InputError(f"{where}{'.'.join(key)} is given twice. Keep one.")
            value = section[key[-1]] | value
        # An empty origin is recorded too, so that an override's fault is not put down to a file's line.
        origin = settings.origins[key] = origin_of(written, lines)
        for length in range(1, len(key)):
            settings.origins.setdefault(key[:length], origin)
        if opens:
            section.setdefault(key[-1], {})
            for name, item in value.items():
                place((*key, *_parts_of(str(name), key, item)), (*written, str(name)), item)
        else:
            section[key[-1]] = value
            for inner in _inner_keys(value):
                settings.origins[*key, *inner] = origin_of((*written, *inner), lines)

    for name, value in values.items():
        key = tuple(str(name).split("."))
        if key[:2] == ("stop", "metric") and len(key) > 3:
            key = (*key[:2], ".".join(key[2:]))
        place(key, (str(name),), value)
    anchor_paths(settings.values, folder)
    if folder is not None:
        if isinstance(points := settings.get("tune", "points"), list):  # their paths are looked for beside the file too
            points[:] = [_normalise(one, {}, folder).values if isinstance(one, dict) else one for one in points]
        anchor_options(settings.values, folder)
    return settings


def _parts_of(name: str, section: Key, value: Any) -> list[str]:
    """A dotted name's keys. An observation's key may have dots of its own."""
    parts = name.split(".")
    is_whole = isinstance(value, dict | str) and not EncoderConfig.model_fields.keys() & parts[1:]
    return [name] if section == ("net", "encoders") and is_whole else parts


def _is_short(value: Any, key: Key) -> bool:
    """Whether it is a bare name in place of a section, or a search space of those."""
    options = next(iter(value.values())) if is_space(value, key) else [value]
    return isinstance(options, list) and not any(isinstance(option, dict | None) for option in options)


def _inner_keys(value: Any) -> Iterator[Key]:
    for name, item in search_spaces.children(value):
        yield (name,)
        yield from ((name, *inner) for inner in _inner_keys(item))
