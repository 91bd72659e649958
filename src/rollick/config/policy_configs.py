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


def _listed(value: object) -> object:
    """Some envs number their agents."""
    return value and [str(own) if type(own) is int else own for own in (value if isinstance(value, list) else [value])]


PolicyName = Annotated[str, Field(pattern=f"^{NAME_PATTERN}$")]


class PolicyConfig(Section):
    """`algo` and `net` hold only what differs from the run's own sections."""

    agents: Annotated[list[str] | None, BeforeValidator(lambda value: _listed("0" if value == 0 else value))] = None
    algo: Annotated[dict[str, Any], BeforeValidator(lambda own: {"name": own} if isinstance(own, str) else own)] = {}  # noqa: RUF012
    net: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    frozen: Annotated[
        str | None, BeforeValidator(lambda own: os.fspath(own) if isinstance(own, os.PathLike) else own)
    ] = None


class TurnsConfig(Section):
    iterations: Count = 10
    order: Annotated[list[str], Field(min_length=1)] | None = None


def sections_for(config: ConfigSource, name: str) -> ConfigSource:
    """A policy's `algo` and `net`. Another algorithm takes nothing from the run's `algo`."""
    shared = {key: config.get(key) or {} for key in ("algo", "net")}
    own = {key: config.get("policies", name, key) or {} for key in shared}
    if own["algo"].get("name", shared["algo"].get("name")) != shared["algo"].get("name"):
        shared["algo"] = {}
    return ConfigSource(shared).under(ConfigSource(own))


def recipe_for(config: ConfigSource, name: str) -> Recipe:
    sections, prefix = sections_for(config, name), ("policies", name)
    algorithm = find_algorithm(sections.get("algo", "name"))
    if algorithm.is_offline:
        raise InputError(f"policies.{name}.algo is {sections.get('algo', 'name')}, which does not learn by playing.")
    algo = validate(algorithm.Config, sections.get("algo"), config.origins, (*prefix, "algo"))
    return Recipe(type(algorithm), algo, validate(NetConfig, sections.get("net"), config.origins, (*prefix, "net")))
