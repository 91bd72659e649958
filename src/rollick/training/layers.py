"""Layers of settings (a preset, a file, overrides), and how a later one goes over an earlier one."""

import copy
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rollick.base import imports, yaml_text
from rollick.base.config import Key, Section, locate, origin_of
from rollick.base.errors import InputError, brief
from rollick.base.trust import NamedCode
from rollick.data.datasets.config import MINARI_PREFIX
from rollick.policies.config import BUILT_IN_ENCODERS, EncoderConfig
from rollick.policies.simple import RANDOM
from rollick.training import named_code, search_spaces
from rollick.training.search_spaces import is_space

_SECTIONS = ("env", "algo", "net", "workers", "learner", "stop", "eval", "checkpoint")
_SWITCHED = (("algo", "rnd"), ("env", "atari"), ("eval", "env", "atari"), ("selfplay",), ("turns",))
"""Sections that `true` turns on, leaving any settings that they have."""
_SWITCHED_TRACKERS = (("track", "mlflow"), ("track", "sacred"), ("track", "sacred", "mongo"))
_TRACKER_PATHS = (("track", "sacred", "folder"), ("track", "sacred", "mongo", "url_file"))
_TRACKER_PLACES = (("track", "mlflow", "url"), ("track", "sacred", "mongo", "url_from"), *_TRACKER_PATHS)
_ADDRESSES = (("workers", "address"), ("learner", "url"), ("storage",), *_TRACKER_PLACES)
_TEXT_KEYS = ("name", "init_from", "env.id", "data", "data.path", "storage", "workers.address", "learner.url")


@dataclass
class Layer:
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[Key, str] = field(default_factory=dict)

    def get(self, *key: str) -> Any:
        found: Any = self.values
        for part in key:
            found = found.get(part) if isinstance(found, dict) else None
        return found

    def under(self, later: "Layer") -> "Layer":
        """A new layer in which `later` wins."""
        return Layer(_merge(self.values, later.values, ()), self.origins | later.origins)

    def named_code(self) -> list[NamedCode]:
        return named_code.named_code(self.values)

    def needing_trust(self) -> list[NamedCode]:
        """The code that using these settings would import, and the addresses that it would contact."""
        addresses = [(".".join(key), self.get(*key)) for key in _ADDRESSES]
        return self.named_code() + [NamedCode(key, name, {}) for key, name in addresses if isinstance(name, str)]


def _is_free_form(key: Key) -> bool:
    """Whether `key` is in a section whose keys are the user's own, so that a dot in one is not a separator."""
    in_kwargs = any(part == "kwargs" and named_code.short_for(key[:depth]) == "id" for depth, part in enumerate(key))
    return in_kwargs or key[:2] == ("stop", "metric")


def _parts_of(name: str, section: Key, value: Any) -> list[str]:
    """A dotted name's keys. An observation's key may have dots of its own."""
    parts = name.split(".")
    is_whole = isinstance(value, dict | str) and not EncoderConfig.model_fields.keys() & parts[1:]
    return [name] if section == ("net", "encoders") and is_whole else parts


def _without_what_is_replaced(encoder: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """An encoder is named, or is a list of convolutions. A later choice takes the place of an earlier one."""
    replaced = ["id", "kwargs"] if later.get("conv") else ["kwargs"] if later.get("id") in BUILT_IN_ENCODERS else []
    replaced += ["conv"] if later.get("id", "auto") != "auto" else []
    return {name: value for name, value in encoder.items() if name not in replaced or not value}


def _merge(earlier: Any, later: Any, key: Key) -> Any:
    if not (isinstance(earlier, dict) and isinstance(later, dict)):
        return later
    if is_space(earlier, key) and not is_space(later, key) and later and not later.keys() & {"schedule"}:
        raise InputError(
            f"{'.'.join(key)} is a search space, so {'.'.join(key)}.{next(iter(later))} cannot be set beside it. "
            "Put it into each option."
        )
    if is_space(earlier, key) or is_space(later, key):
        return later or earlier
    if len(key) > 1 and named_code.short_for(key):
        earlier = _without_what_is_replaced(earlier, later)
    if (
        not _is_free_form(key)
        and "schedule" in earlier
        and later.get("schedule", earlier["schedule"]) != earlier["schedule"]
    ):
        return later  # another kind of schedule has other keys
    if not _is_free_form(key) and earlier.get("schedule") == "linear" and "fraction" in later:
        earlier = earlier | {"steps": None}  # or the length that was worked out before would still hold
    return earlier | {name: _merge(earlier.get(name), value, (*key, name)) for name, value in later.items()}


def from_file(path: Path) -> Layer:
    return from_document(yaml_text.read_file(path), str(path), path.parent)


def from_document(document: yaml_text.Document, source: str, folder: Path | None) -> Layer:
    if not isinstance(document.value, dict):
        found = "is empty" if document.value is None else f"holds {brief(document.value)}"
        raise InputError(f"{source} {found}; a config is a set of keys, such as `env: CartPole-v1`.")
    origins = {key: f"{source}, line {line}" for key, line in document.lines.items()}
    return _normalise(document.value, origins, folder)


def from_mapping(values: Mapping[str, Any] | Layer | None) -> Layer:
    """Overrides from Python: dotted keys, nested dicts, or both."""
    if isinstance(values, Layer):
        return values
    if not isinstance(values, Mapping | None):
        raise InputError(f'Overrides are a dict, such as {{"algo.lr": 1e-3}}, not {brief(values)}.')
    return _normalise(_plain(values or {}, (), itertools.count(1)), {}, None)


def with_values(settings: Layer, chosen: Mapping[str, Any]) -> Layer:
    """The settings with a value for each search space, by its dotted key."""
    return _normalise(copy.deepcopy(search_spaces.with_values(settings.values, chosen)), settings.origins, None)


def is_setting(argument: str) -> bool:
    """Whether a word on a command line is key=value rather than a path, which may hold "=" too."""
    is_path = any(map(os.path.exists, (argument, re.sub(r"[@:][\w.]+$", "", argument))))
    return bool(re.match(r"\w+(\.[^=]+)?=", argument)) and not is_path


def from_arguments(arguments: Iterable[str]) -> Layer:
    """Overrides from a command line, as key=value. A later one wins."""
    layer = Layer()
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{brief(argument)} is not a setting. Write it as key=value, such as algo.lr=1e-3.")
        key = key.strip()
        if not text.strip():  # often a shell variable that is not set
            raise InputError(f"{key}= has no value. To clear it, write {key}=null; for empty text, {key}='\"\"'.")
        is_text = key in _TEXT_KEYS or (re.fullmatch(r"policies\.[^.]+\.(agents|frozen)", key) and text[0] != "[")
        is_text = is_text or key == "track.mlflow.experiment" or tuple(key.split(".")) in _TRACKER_PLACES
        is_text = is_text and not re.match(rf"\{{\s*\"?({'|'.join(search_spaces.KINDS)})\"?\s*:", text)
        if is_text and text != "null" and text[0] not in ("'\"[{" if key.startswith("data") else "'\""):
            value = text  # a label or a path stays as it was typed, whatever YAML would make of it
        else:
            value = yaml_text.parse(text, f"The value of {key}", numbered=False).value
        if value is None and text.lstrip().startswith("#"):
            raise InputError(f"{key} is only a YAML comment. For text that starts with #, write {key}='\"#...\"'.")
        if value is None and key in _SECTIONS:
            raise InputError(f"{key} is a section, and cannot be null. Clear one key, as in stop.steps=null.")
        layer = layer.under(_normalise({key: value}, {}, None))
    return layer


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


def _normalise(values: dict[Any, Any], lines: dict[Key, str], folder: Path | None) -> Layer:
    """Expands dotted keys and short forms, and makes paths absolute."""
    layer = Layer()

    def place(key: Key, written: Key, value: Any) -> None:
        where = locate(written, lines)
        if len(key) > yaml_text.MAX_DEPTH:
            raise InputError(f"{where}{key[0]} is nested too deep: the limit is {yaml_text.MAX_DEPTH} levels.")
        if (value is None and len(key) == 1 and key[0] in _SECTIONS) or (
            value is True and key in _SWITCHED + _SWITCHED_TRACKERS
        ):
            value = {}
        if (short := named_code.short_for(key)) and _is_short(value, key):
            key = (*key, short)
        if key == ("data",) and _is_short(value, key):
            key = (*key, "path")
        section = layer.values
        for part in key[:-1]:
            section = section.setdefault(part, {}) if isinstance(section, dict) else section
        opens = isinstance(value, dict) and not _is_free_form(key) and not is_space(value, key)
        joins = isinstance(value, dict) and isinstance(section, dict) and isinstance(section.get(key[-1], {}), dict)
        if not isinstance(section, dict) or (key[-1] in section and not (joins and opens)):
            if not joins or section[key[-1]].keys() & value.keys():
                raise InputError(f"{where}{'.'.join(key)} is given twice. Keep one.")
            value = section[key[-1]] | value
        # An empty origin is recorded too, so that an override's fault is not put down to a file's line.
        origin = layer.origins[key] = origin_of(written, lines)
        for length in range(1, len(key)):
            layer.origins.setdefault(key[:length], origin)
        if opens:
            section.setdefault(key[-1], {})
            for name, item in value.items():
                place((*key, *_parts_of(str(name), key, item)), (*written, str(name)), item)
        else:
            section[key[-1]] = value
            for inner in _inner_keys(value):
                layer.origins[*key, *inner] = origin_of((*written, *inner), lines)

    for name, value in values.items():
        key = tuple(str(name).split("."))
        if key[:2] == ("stop", "metric") and len(key) > 3:
            key = (*key[:2], ".".join(key[2:]))
        place(key, (str(name),), value)
    _anchor_paths(layer.values, folder)
    if folder is not None:
        _anchor_options(layer.values, folder)
    return layer


def _anchor_options(values: dict[str, Any], folder: Path) -> None:
    """The paths among a search space's options, and in `tune.points`, are sought beside the file too."""
    if isinstance(points := Layer(values).get("tune", "points"), list):
        points[:] = [_normalise(one, {}, folder).values if isinstance(one, dict) else one for one in points]
    for space in search_spaces.dimensions({name: value for name, value in values.items() if name != "tune"}):
        for place, option in enumerate(space.values if isinstance(space.values, list) else ()):
            if not isinstance(option, int | float | None):
                found = search_spaces.with_values(copy.deepcopy(values), {space.name: copy.deepcopy(option)})
                _anchor_paths(found, folder)
                for part in space.key:
                    found = found[int(part)] if isinstance(found, list) else found.get(part, option)
                space.values[place] = found


def _is_short(value: Any, key: Key) -> bool:
    """Whether it is a bare name in place of a section, or a search space of those."""
    options = next(iter(value.values())) if is_space(value, key) else [value]
    return isinstance(options, list) and not any(isinstance(option, dict | None) for option in options)


def _inner_keys(value: Any) -> Iterator[Key]:
    for name, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (str(name),)
        yield from ((str(name), *inner) for inner in _inner_keys(item))


def _anchor_paths(values: dict[str, Any], folder: Path | None) -> None:
    def anchored(name: str) -> str:
        with suppress(OSError, ValueError, RuntimeError):  # a path that cannot exist is reported when it is opened
            return imports.with_absolute_path(name, folder)
        return name

    for *within, key in named_code.LISTS:
        section = Layer(values).get(*within)
        entries = section.get(key, []) if isinstance(section, dict) else []
        if not isinstance(entries, list) and not is_space(entries, (key,)):
            section[key] = [] if entries is None else [entries]
    named_code.rename_code(values, anchored)
    if isinstance(tune := values.get("tune"), dict) and imports.names_code(tune.get("function")):
        tune["function"] = anchored(tune["function"])
    if isinstance(workers := values.get("workers"), dict) and (files := workers.get("files")):
        workers["files"] = [_absolute(path, folder) for path in (files if isinstance(files, list) else [files])]
    for *within, key in _TRACKER_PATHS:
        if isinstance(section := Layer(values).get(*within), dict) and key in section:
            section[key] = _absolute(section[key], folder)
    if "init_from" in values:
        values["init_from"] = _absolute(values["init_from"], folder)
    for policy in policies.values() if isinstance(policies := values.get("policies"), dict) else ():
        if isinstance(policy, dict) and policy.get("frozen") not in (None, RANDOM):
            frozen = policy["frozen"]
            policy["frozen"] = frozen if named_code.names_a_function(frozen) else _absolute(frozen, folder)
    if isinstance(data := values.get("data"), dict) and (paths := data.get("path")):
        data["path"] = (
            [_absolute(path, folder) for path in paths] if isinstance(paths, list) else _absolute(paths, folder)
        )


def _absolute(source: Any, folder: Path | None) -> Any:
    if not isinstance(source, str) or not source or re.match(r"\w\w+://", source) or source.startswith(MINARI_PREFIX):
        return source
    beside_file = folder is not None and os.path.exists(folder / re.sub(r"@\w+$", "", source))  # noqa: PTH110
    path = folder / source if folder is not None and beside_file else os.path.expanduser(source)  # noqa: PTH111
    return os.path.abspath(path)  # noqa: PTH100
