"""The `policies` and `turns` sections of the config. docs/guides/agents.md explains them."""

import os
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from rollick.algos.policy_mapping import NAME_PATTERN, Recipe
from rollick.algos.registry import find_algorithm
from rollick.base.config import Count, Section, validate
from rollick.base.errors import InputError
from rollick.config.sources import ConfigSource
from rollick.networks.config import NetConfig


def _as_agent_names(value: object) -> object:
    """Lets one name stand for a list. Some envs number their agents."""
    if not value and value != 0:
        return value
    return [str(name) if type(name) is int else name for name in (value if isinstance(value, list) else [value])]


PolicyName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]
_ByName = BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)
_PathAsText = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)


class PolicyConfig(Section):
    """`algo` and `net` hold only what differs from the run's own sections."""

    agents: Annotated[list[str] | None, BeforeValidator(_as_agent_names)] = None
    algo: Annotated[dict[str, Any], _ByName] = {}  # noqa: RUF012 (pydantic copies defaults)
    net: dict[str, Any] = {}  # noqa: RUF012
    frozen: Annotated[str | None, _PathAsText] = None


class TurnsConfig(Section):
    iterations: Count = 10
    order: Annotated[list[str], Field(min_length=1)] | None = None


def sections_for(config: ConfigSource, name: str) -> ConfigSource:
    """A policy's `algo` and `net`. Another algorithm takes nothing from the run's `algo`."""
    shared = {key: config.get(key) or {} for key in ("algo", "net")}
    changes = {key: config.get("policies", name, key) or {} for key in shared}
    if changes["algo"].get("name", shared["algo"].get("name")) != shared["algo"].get("name"):
        shared["algo"] = {}
    return ConfigSource(shared).updated(changes)


def recipe_for(config: ConfigSource, name: str) -> Recipe:
    sections = sections_for(config, name)
    prefix = ("policies", name)
    algorithm = find_algorithm(sections.get("algo", "name"))
    if algorithm.is_offline:
        raise InputError(f"policies.{name}.algo is {sections.get('algo', 'name')}, which does not learn by playing.")
    algo = validate(algorithm.Config, sections.get("algo"), config.origins, (*prefix, "algo"))
    return Recipe(type(algorithm), algo, validate(NetConfig, sections.get("net"), config.origins, (*prefix, "net")))


def trained_recipes(config: dict[str, Any]) -> dict[str, Recipe]:
    """Of the policies that a complete config names, without the frozen ones."""
    trained = [name for name, policy in config["policies"].items() if policy["frozen"] is None]
    return {name: recipe_for(ConfigSource(config), name) for name in trained}
