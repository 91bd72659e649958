"""Who plays which agent in an evaluation."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rollick.algos.policy_mapping import DEFAULT, Frozen, frozen_policy
from rollick.base.errors import InputError
from rollick.config.run_trust import check_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import stored_layer
from rollick.envs.env import Env
from rollick.placement.ipc.job import EnvFacts
from rollick.policies.policy import Policy
from rollick.policies.simple import RANDOM, RandomPolicy, Scripted
from rollick.training.origin import Origin
from rollick.training.stored import open_frozen, own_copy

OPPONENT = "<opponent>"


class Baseline(NamedTuple):
    code: str | Callable[..., Any]
    """"random", a function, or its name."""


class Seats:
    """The agents of the policy's run keep their policies, unless `replaced` gives one another `frozen`.

    With `whole_run`, every policy that the run trained is evaluated, rather than this one alone. Against an
    opponent they take turns, each with all its agents; a policy that has every agent takes one at a time.
    """

    opening = 0
    """The most first moves of each agent that are random."""

    def __init__(
        self,
        policy: Policy | Baseline,
        env: Env | EnvFacts,
        opponent: str | None,
        replaced: Mapping[str, str],
        trust_code: bool,
        *,
        whole_run: bool,
    ) -> None:
        self.policies: dict[str, Policy] = {}
        self._origin: Origin | None = policy.origin if isinstance(policy, Policy) else None
        self.has_opponent = opponent is not None
        if self.has_opponent and len(env.agents) < 2:
            raise InputError("An opponent needs an env with two agents or more.")
        if isinstance(policy, Policy):
            evaluated = self._seat_a_run(policy, env, replaced, trust_code, whole_run)
        elif replaced:
            raise InputError("A baseline plays every agent, so it takes no `policies`.")
        else:
            evaluated = self._seat_a_baseline(policy.code, env)
        self._sides = [[place for place, name in enumerate(self.home) if name in evaluated]]
        self._others = list(self.home)
        if opponent is not None:
            self._sides = [[place for place, own in enumerate(self.home) if own == name] for name in evaluated]
            self._sides = [[place] for place in self._sides[0]] if len(set(self.home)) == 1 else self._sides
            frozen = open_frozen(opponent, "The opponent", trust_code)
            for place, (agent, spaces) in enumerate(zip(env.agents, env.agent_spaces, strict=True)):
                if any(place not in side for side in self._sides):
                    self._others[place] = f"{OPPONENT} {agent}"
                    self.policies[self._others[place]] = frozen_policy(frozen, "The opponent", None, agent, spaces)
        for name, player in self.policies.items():
            if isinstance(player, Scripted) and " " in name:  # a baseline or an opponent, which has one agent
                player.starts_anew = True

    def _seat_a_baseline(self, code: str | Callable[..., Any], env: Env | EnvFacts) -> list[str]:
        self.home = [f"{RANDOM if code == RANDOM else Scripted.kind} {agent}" for agent in env.agents]
        for name, spaces in zip(self.home, env.agent_spaces, strict=True):
            self.policies[name] = RandomPolicy(spaces) if code == RANDOM else Scripted(code, "--policy", spaces)
        return self.home

    def _seat_a_run(
        self, policy: Policy, env: Env | EnvFacts, replaced: Mapping[str, str], trust_code: bool, whole_run: bool
    ) -> list[str]:
        """Returns the policies that are evaluated."""
        origin = self._origin
        own_name, self._trust_code = origin.name if origin else DEFAULT, trust_code or bool(origin and origin.trusted)
        self.policies[own_name], self.home = policy, [self._policy_of(agent) or own_name for agent in env.agents]
        trained = origin.company.trained_policies() if origin and origin.company and whole_run else [own_name]
        evaluated = [name for name in trained if name in self.home and name not in replaced]
        for name in replaced.keys() - (set(self.home) - {own_name}):
            raise InputError(
                f"policies.{name}: only a policy of the run that is not the evaluated one can be replaced."
            )
        if not evaluated:
            raise InputError(f"The policy {own_name} has no agent in this env.")
        for agent, name, spaces in zip(env.agents, self.home, env.agent_spaces, strict=True):
            if name == own_name:
                policy.spaces.without_state().check_fits(spaces, "The policy")
            elif name not in self.policies and (not self.has_opponent or name in evaluated):
                key = f"policies.{name}.frozen"
                frozen = open_frozen(replaced[name], key, trust_code) if name in replaced else self._companion(name)
                self.policies[name] = frozen_policy(frozen, key, name, agent, spaces)
        return evaluated

    def _policy_of(self, agent: str) -> str | None:
        """None if the run had one policy. An agent that it did not have goes by the run's patterns."""
        origin = self._origin
        if not origin or len(origin.seats) < 2:
            return None
        found = [name for name, agents in origin.seats.items() if agent in agents] or [
            name for name, own in origin.patterns.items() if any(fnmatch.fnmatchcase(agent, pattern) for pattern in own)
        ]
        found += [DEFAULT] if DEFAULT in origin.seats and origin.patterns else []
        if not found:
            raise InputError(f"The run had no agent {agent}, and none of its policies' patterns fits that name.")
        return found[0]

    def _companion(self, name: str) -> Frozen:
        assert self._origin is not None
        if live := self._origin.live.get(name):
            return {name: live}
        saved, run_id = self._origin.company, self._origin.run_id
        assert saved is not None
        if copy := own_copy(saved, name, self._trust_code):
            return copy
        frozen = stored_layer(saved).get("policies", name, "frozen")
        check_trust(
            ConfigSource({"policies": {name: {"frozen": frozen}}}), ConfigSource(), run_id, saved.path, self._trust_code
        )
        return open_frozen(frozen, f"policies.{name}.frozen", self._trust_code)

    @property
    def turns(self) -> int:
        """After so many episodes the seating repeats."""
        return len(self._sides)

    def own_agents(self, episode: int) -> Sequence[int]:
        return self._sides[episode % self.turns]

    def names(self, episode: int) -> list[str]:
        """Each agent's policy, as the results call it."""
        return [name.partition(" ")[0] for name in self(episode)]

    def __call__(self, episode: int) -> list[str]:
        own = self.own_agents(episode)
        return [self.home[place] if place in own else other for place, other in enumerate(self._others)]
