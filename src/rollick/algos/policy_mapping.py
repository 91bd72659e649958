"""Gives each agent its policy. The driver and every worker work this out alike, from the env's agents."""

import fnmatch
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rollick.algos.learner import Algorithm, Setup
from rollick.base import imports
from rollick.base.errors import InputError, brief, did_you_mean
from rollick.base.seeds import derive_seed
from rollick.collect.assignment import Match
from rollick.collect.collector import Collector
from rollick.collect.evaluator import EvalPlan, Evaluator
from rollick.data.segment import SegmentShape
from rollick.data.spaces import Spaces
from rollick.envs.env import Env
from rollick.networks.config import NetConfig
from rollick.policies.policy import Policy
from rollick.policies.preprocessing import with_preprocessor
from rollick.policies.simple import RANDOM, Noisy, RandomPolicy, Scripted

DEFAULT = "default"
NAME_PATTERN = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}"
"""A policy's name goes into the names of files and metrics."""


class Recipe(NamedTuple):
    """How a policy is trained."""

    algorithm: type[Algorithm]
    algo: Any
    net: NetConfig


class Played(NamedTuple):
    """A stored policy, and the agents that it played in its run."""

    policy: Policy
    agents: Sequence[str]


Frozen = str | Mapping[str, Played]
""""random", the name of a function, or a run's policies."""


class Entry(NamedTuple):
    """What the config says of one policy."""

    patterns: Sequence[str]
    recipe: Recipe
    frozen: Frozen | None = None


class OpponentPool(NamedTuple):
    """What collectors must know of self-play."""

    size: int
    noise: float
    chances: Sequence[float]


class PolicySpec(NamedTuple):
    agents: list[int]
    spaces: Spaces
    recipe: Recipe
    frozen: Frozen | None
    seed: int


class PolicyMapping(NamedTuple):
    default: Recipe
    entries: Mapping[str, Entry]
    mapping: str | None
    pool: OpponentPool | None
    seed: int

    @property
    def recipes(self) -> list[Recipe]:
        return [self.default, *(entry.recipe for entry in self.entries.values())]

    @property
    def needs_state(self) -> bool:
        recipes = [self.default, *(entry.recipe for entry in self.entries.values() if entry.frozen is None)]
        return any(recipe.net.central_critic for recipe in recipes)

    def specs(self, agents: Sequence[str], spaces: Sequence[Spaces]) -> dict[str, PolicySpec]:
        names = [self._name_for(agent) for agent in agents]
        _name_the_rest(names, agents, spaces, self.entries.keys())
        if unused := [name for name in self.entries if name not in names]:
            name = unused[0]
            hint = did_you_mean(next(iter(self.entries[name].patterns), name), agents)
            raise InputError(f"policies.{name} gets no agent. The env's agents are {_listed(agents)}.{hint}")
        specs = {name: self._spec_of(name, names, agents, spaces) for name in dict.fromkeys(map(str, names))}
        trained = [agent for spec in specs.values() if spec.frozen is None for agent in spec.agents]
        if not trained:
            raise InputError("Every policy is frozen, so there is nothing to train.")
        if self.pool and len(trained) < 2:
            raise InputError(
                f"selfplay needs two agents or more that are not frozen, but there is only {agents[trained[0]]}."
            )
        return specs

    def _name_for(self, agent: str) -> str | None:
        if self.mapping:
            function = imports.import_object(self.mapping, "policy_mapping")
            imports.check_arguments(function, self.mapping, "An agent's name alone", agent, kwargs={})
            name = function(agent)
            if name is not None and not (isinstance(name, str) and re.fullmatch(NAME_PATTERN, name)):
                raise InputError(
                    f"policy_mapping gave {brief(name)} for {agent}. A policy's name has letters, digits, _ and -."
                )
            if name:
                return name
        found = [
            name
            for name, entry in self.entries.items()
            if any(agent == pattern or fnmatch.fnmatchcase(agent, pattern) for pattern in entry.patterns)
        ]
        if len(found) > 1:
            raise InputError(f"The agent {agent} fits both policies.{found[0]} and policies.{found[1]}.")
        return found[0] if found else None

    def _spec_of(self, name: str, names: list[Any], agents: Sequence[str], spaces: Sequence[Spaces]) -> PolicySpec:
        places = [place for place, policy in enumerate(names) if policy == name]
        entry = self.entries.get(name, Entry((), self.default))
        shared = spaces[places[0]]
        for place in places:
            if not shared.fits(spaces[place]):
                raise InputError(
                    f"The policy {name} cannot play both {agents[places[0]]}, with {shared}, and {agents[place]}, with "
                    f"{spaces[place]}. Give each its own policy."
                )
        if entry.frozen is not None or not entry.recipe.net.central_critic:
            shared = shared.without_state()
        elif not shared.state_size:
            raise InputError("net.central_critic needs an env of several agents that has a method state().")
        seed = self.seed if name == DEFAULT else derive_seed(self.seed, "policy", name) >> 1
        return PolicySpec(places, shared, entry.recipe, entry.frozen, seed)


def _listed(agents: Sequence[str]) -> str:
    return ", ".join(agents[:12]) + (", ..." if agents[12:] else "")


def _name_the_rest(names: list[str | None], agents: Sequence[str], spaces: Sequence[Spaces], taken: Any) -> None:
    """Agents with equal spaces share a policy. Several such groups are named after their agents."""
    groups: dict[int, list[int]] = {}  # by their first agents
    for place, given in enumerate(names):
        if given is None:
            first = next((first for first in groups if spaces[first].fits(spaces[place])), place)
            groups.setdefault(first, []).append(place)
    for group in groups.values():
        stem = DEFAULT if len(groups) == 1 else os.path.commonprefix([agents[place] for place in group])  # noqa: RUF071
        stem = name = re.sub(r"[^A-Za-z0-9_-]", "_", stem.rstrip("0123456789").strip("_- "))[:50] or "policy"
        number = 1
        while name in names or (name in taken and name != DEFAULT):
            number += 1
            name = f"{stem}_{number}"
        for place in group:
            names[place] = name


def acting_policy(spec: PolicySpec, columns: int, threads: int) -> Policy:
    """A policy that is trained elsewhere, and is only to act. With no threads, torch's are left as they are."""
    algorithm, algo, net = spec.recipe

    def make(spaces: Spaces) -> Policy:
        return algorithm().make_policy(Setup(algo, net, spaces, columns, spec.seed, threads))

    return with_preprocessor(net.preprocessor, spec.spaces, make)


def pick_policy(agents_by_policy: Mapping[str, Sequence[str]], name: str | None, agent: str) -> str | None:
    """Of a run's policies: the one of that name, or else the agent's, or else the only one."""
    if name in agents_by_policy:
        return name
    found = (policy for policy, agents in agents_by_policy.items() if agent in agents or len(agents_by_policy) == 1)
    return next(found, None)


def frozen_policy(frozen: Frozen, key: str, name: str | None, agent: str, spaces: Spaces) -> Policy:
    if isinstance(frozen, str):
        return RandomPolicy(spaces) if frozen == RANDOM else Scripted(frozen, key, spaces)
    found = pick_policy({policy: played.agents for policy, played in frozen.items()}, name, agent)
    if found is None:
        raise InputError(f"{key}: none of that run's policies ({', '.join(frozen)}) played {agent}.")
    policy = frozen[found].policy
    policy.spaces.without_state().check_fits(spaces.without_state(), f"{key}: for {agent}, the policy")
    return policy


def snapshot_name(name: str, place: int | str) -> str:
    return f"{name}@{place}"


class PolicyMap(NamedTuple):
    """What a collector is built from."""

    policies: dict[str, Policy]
    names: list[str]
    """Of each agent's policy."""
    match: Match | None

    def collector(self, env: Env, record: Mapping[str, SegmentShape], *, keep_infos: bool = False) -> Collector:
        names = self.names * env.count
        return Collector(env, self.policies, record, policy_names=names, match=self.match, keep_infos=keep_infos)

    def evaluator(self, plan: EvalPlan, count: int, agents: Sequence[str]) -> Evaluator:
        """Every agent has its own policy there, in self-play too."""
        policies = {name: policy for name, policy in self.policies.items() if name in self.names}
        return Evaluator(plan, count, policies, dict(zip(agents, self.names, strict=True)))


def build_policy_map(
    specs: Mapping[str, PolicySpec],
    agents: Sequence[str],
    pool: OpponentPool | None,
    trained: Callable[[str], Policy],
    threads: int,
) -> PolicyMap:
    """In self-play the opponents are the trained policies themselves, random ones, and each place of the pool."""
    policies = {}
    names = [""] * len(agents)
    for name, spec in specs.items():
        if spec.frozen is None:
            policies[name] = trained(name)
        else:
            key = f"policies.{name}.frozen"
            policies[name] = frozen_policy(spec.frozen, key, name, agents[spec.agents[0]], spec.spaces)
        for place in spec.agents:
            names[place] = name
    if not pool:
        return PolicyMap(policies, names, None)
    learning = {name: spec for name, spec in specs.items() if spec.frozen is None}
    for name, spec in learning.items():
        policies[snapshot_name(name, RANDOM)] = RandomPolicy(spec.spaces.without_state())
        for place in range(pool.size):
            policies[snapshot_name(name, place)] = Noisy(acting_policy(spec, 1, threads), pool.noise)
    opponents = [names]
    for snapshot in (RANDOM, *range(pool.size)):
        opponents.append([snapshot_name(name, snapshot) if name in learning else name for name in names])
    rotating = [place for place, name in enumerate(names) if name in learning]
    return PolicyMap(policies, names, Match(rotating, opponents, pool.chances))
