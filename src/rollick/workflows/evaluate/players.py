"""Which policy plays which agent in an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from rollick.algos.policy_mapping import DEFAULT, Frozen, frozen_policy
from rollick.base.errors import InputError
from rollick.config.run_trust import check_trust
from rollick.config.sources import ConfigSource
from rollick.config.stored_config import stored_settings
from rollick.envs.env import Env
from rollick.placement.ipc.job import EnvFacts
from rollick.policies.policy import Policy
from rollick.policies.simple import RANDOM, RandomPolicy, Scripted
from rollick.training.origin import Origin
from rollick.training.stored import open_frozen, stored_copy

OPPONENT = "<opponent>"
Baseline = str | Callable[..., Any]
"""A policy without weights: "random", a function, or the name of a function."""


class Players:
    """The policies of an evaluation. Called with an episode's number, it names the policy of each agent.

    Agents keep the policies that they had in the run, unless `replaced` gives one a frozen policy. With `whole_run`,
    all policies that the run trained are evaluated, and not only `policy`. Against an opponent they take turns, one
    episode each. A policy that has all the agents plays one of them in each episode.
    """

    opening = 0
    """Up to this many of each agent's first moves are random."""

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
        self.default_names: list[str] = []
        """Each agent's policy, when the opponent does not play that agent."""
        self.has_opponent = opponent is not None
        if self.has_opponent and len(env.agents) < 2:
            raise InputError("An opponent needs an env with two agents or more.")
        if isinstance(policy, Policy):
            evaluated = self._add_run(policy, env, replaced, trust_code, whole_run)
        elif replaced:
            raise InputError("A baseline plays every agent, so it takes no `policies`.")
        else:
            evaluated = self._add_baseline(policy, env)
        # A side is a list of the agents that are evaluated together in one episode.
        self._sides = [self._agents_of(*evaluated)]
        self._other_names = list(self.default_names)
        if opponent is not None:
            self._sides = [self._agents_of(name) for name in evaluated]
            if len(set(self.default_names)) == 1:
                self._sides = [[index] for index in range(len(env.agents))]
            frozen = open_frozen(opponent, "The opponent", trust_code)
            for index, (agent, spaces) in enumerate(zip(env.agents, env.agent_spaces, strict=True)):
                if any(index not in side for side in self._sides):
                    self._other_names[index] = name = f"{OPPONENT} {agent}"
                    self.policies[name] = frozen_policy(frozen, "The opponent", None, agent, spaces)
        for name, player in self.policies.items():
            if isinstance(player, Scripted) and " " in name:  # It is a baseline or an opponent, and has one agent.
                player.resets_each_episode = True

    def _agents_of(self, *names: str) -> list[int]:
        return [index for index, name in enumerate(self.default_names) if name in names]

    def _add_baseline(self, code: Baseline, env: Env | EnvFacts) -> list[str]:
        self.default_names = [f"{RANDOM if code == RANDOM else Scripted.kind} {agent}" for agent in env.agents]
        for name, spaces in zip(self.default_names, env.agent_spaces, strict=True):
            self.policies[name] = RandomPolicy(spaces) if code == RANDOM else Scripted(code, "--policy", spaces)
        return self.default_names

    def _add_run(
        self, policy: Policy, env: Env | EnvFacts, replaced: Mapping[str, str], trust_code: bool, whole_run: bool
    ) -> list[str]:
        """Loads the policies of the run that `policy` comes from. Returns the names of those that are evaluated."""
        origin = policy.origin
        main = origin.name if origin else DEFAULT
        self.policies[main] = policy
        self.default_names = [_policy_of(agent, origin) or main for agent in env.agents]
        trained = origin.checkpoint.trained_policies() if origin and origin.checkpoint and whole_run else [main]
        evaluated = [name for name in trained if name in self.default_names and name not in replaced]
        if invalid := [name for name in replaced if name == main or name not in self.default_names]:
            raise InputError(f"policies.{invalid[0]}: only the run's other policies can be replaced.")
        if not evaluated:
            raise InputError(f"The policy {main} has no agent in this env.")
        for agent, name, spaces in zip(env.agents, self.default_names, env.agent_spaces, strict=True):
            if name == main:
                policy.spaces.without_state().check_fits(spaces, "The policy")
            elif origin and name not in self.policies and (not self.has_opponent or name in evaluated):
                key = f"policies.{name}.frozen"
                if name in replaced:
                    frozen = open_frozen(replaced[name], key, trust_code)
                else:
                    frozen = _other_policy(name, origin, trust_code or origin.trusted)
                self.policies[name] = frozen_policy(frozen, key, name, agent, spaces)
        return evaluated

    @property
    def turns(self) -> int:
        """After this many episodes, the assignment of policies to agents repeats."""
        return len(self._sides)

    def evaluated_agents(self, episode: int) -> Sequence[int]:
        return self._sides[episode % self.turns]

    def __call__(self, episode: int) -> list[str]:
        side = self.evaluated_agents(episode)
        return [self.default_names[index] if index in side else name for index, name in enumerate(self._other_names)]


def _policy_of(agent: str, origin: Origin | None) -> str | None:
    """The agent's policy in the run, or None if the run had one policy. A new agent is matched by the patterns."""
    if not origin or len(origin.agents_by_policy) < 2:
        return None
    names = [name for name, agents in origin.agents_by_policy.items() if agent in agents]
    names += [name for name, patterns in origin.patterns.items() if any(fnmatchcase(agent, one) for one in patterns)]
    if names:
        return names[0]
    if DEFAULT in origin.agents_by_policy and origin.patterns:
        return DEFAULT
    raise InputError(f"The run had no agent {agent}, and none of its policies' patterns matches that name.")


def _other_policy(name: str, origin: Origin, trust_code: bool) -> Frozen:
    """Another policy of the run: from the live trainer, from the checkpoint, or from where the config names it."""
    if live := origin.live.get(name):
        return {name: live}
    saved = origin.checkpoint
    assert saved is not None
    if copy := stored_copy(saved, name, trust_code):
        return copy
    frozen = stored_settings(saved).get("policies", name, "frozen")
    named = ConfigSource({"policies": {name: {"frozen": frozen}}})
    check_trust(named, ConfigSource(), origin.run_id, saved.path, trust_code)
    return open_frozen(frozen, f"policies.{name}.frozen", trust_code)
