"""Compares settings: what a resume changed, and whether an env is still the same one."""

import filecmp
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from rollick.base import imports
from rollick.base.config import Key
from rollick.base.errors import warn
from rollick.config.named_code import named_code, without_code_names
from rollick.config.presets import same_family
from rollick.config.sources import ConfigSource
from rollick.envs.make import is_unnamed

_NOT_THE_TASK = ("id", "count", "backend", "threads", "round_observations")
"""Every other key of the env section is taken to change what is learned. Ids are compared apart."""
_BELONG_TO_AN_ID = ("kwargs", "wrappers", "max_episode_steps")
_NAMELESS = ("lambda", "partial")


class Change(NamedTuple):
    key: Key
    before: Any
    after: Any

    @property
    def name(self) -> str:
        return ".".join(self.key)


def differences(before: Any, after: Any, key: Key = ()) -> Iterator[Change]:
    """The innermost keys whose values differ. One that is missing counts as None."""
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            inner = (*key, str(name))
            if name in before and name in after:
                yield from differences(before[name], after[name], inner)
            else:
                yield Change(inner, before.get(name), after.get(name))
    elif before != after:
        yield Change(key, before, after)


def same_code(before: str, after: str) -> bool:
    """Whether two ids name one thing, which may have moved since. Nothing is imported to find out."""
    if before == after:
        return True
    old_place, old_name = _split(before)
    new_place, new_name = _split(after)
    if is_unnamed(before) and old_name in _NAMELESS:  # such a run asks for its env, and must take the user's word
        return imports.names_code(after) or is_unnamed(after)
    if old_name != new_name:
        return False
    if not old_place or not new_place or (old_place.endswith(".py") and not os.path.isfile(old_place)):  # noqa: PTH113
        return True
    if old_place.endswith(".py") and new_place.endswith(".py"):  # many files call their factory `make_env`
        with suppress(OSError):
            return filecmp.cmp(old_place, new_place, shallow=False)
    return _module_name(old_place) == _module_name(new_place)


def _split(name: str) -> tuple[str, str]:
    place, _, attribute = name.rpartition(":")
    return place, attribute.partition(">")[2] if is_unnamed(attribute) else attribute


def _module_name(place: str) -> str:
    return re.split(r"[./\\]", place.removesuffix(".py"))[-1]


def same_task(before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Whether episodes and scores under one complete env section belong to the other too."""
    old, new = ({"env": {key: env[key] for key in env if key not in _NOT_THE_TASK}} for env in (before, after))
    if not same_code(str(before.get("id")), after["id"]) or without_code_names(old) != without_code_names(new):
        return False
    return all(same_code(one.name, other.name) for one, other in zip(named_code(old), named_code(new), strict=True))


def left_for(stored: ConfigSource, given: ConfigSource) -> ConfigSource:
    """A run's settings, without those that belong to its env if `given` names another."""
    before, after = stored.get("env", "id"), given.get("env", "id")
    if not isinstance(before, str) or not isinstance(after, str) or same_code(before, after):
        return stored
    env = stored.values["env"]
    its_keys = [key for key in _BELONG_TO_AN_ID if key != "wrappers" or not same_family(before, after)]
    if dropped := [f"env.{key}" for key in its_keys if env.get(key) and key not in given.values["env"]]:
        warn(f"{after} is another env than the run's, so it does not get the run's {' and '.join(dropped)}.")
    kept = {key: value for key, value in env.items() if key not in its_keys}
    if kept.get("backend") in ("compiled", "pettingzoo"):
        kept["backend"] = "auto"
    return ConfigSource(stored.values | {"env": kept}, stored.origins)
