"""The three ways in which envs of several agents are written, each as a stream of turns.

They are known by their shape alone, so neither PettingZoo nor RLlib is imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rollick.base.errors import InputError, brief
from rollick.envs.adapters import gym_results, older

ALL = "__all__"
_LISTS_OF_AGENTS = ("possible_agents", "_agent_ids", "agents")


class Turn(NamedTuple):
    """An agent is to act, or its episode is over. An observation of None leaves its last one."""

    agent: Any
    observation: Any
    reward: float  # since its last turn
    terminated: bool
    truncated: bool
    info: Any


class Game(ABC):
    """Its turns must be used as they come, since the env may reuse their arrays."""

    backend = "pettingzoo"

    def __init__(self, env: Any, name: str) -> None:
        self.env, self.name, self.is_over = env, name, False
        self.unpaid: dict[Any, float] = {}
        """Rewards of agents that have had no turn since."""

    def agents(self) -> list[Any]:
        for attribute in _LISTS_OF_AGENTS:
            if listed := getattr(self.env, attribute, None):
                return sorted(listed, key=str) if isinstance(listed, set | frozenset) else list(listed)
        raise InputError(f"{self.name} must list every agent that can ever take part, in `possible_agents`.")

    def space_of(self, agent: Any, kind: str) -> Any:
        """`kind` is observation or action."""
        one, by_agent = getattr(self.env, f"{kind}_space", None), None
        if callable(one):
            return older.newer_space(one(agent))
        for candidate in (getattr(self.env, f"{kind}_spaces", None), getattr(one, "spaces", one)):
            by_agent = by_agent or (candidate if isinstance(candidate, Mapping) and agent in candidate else None)
        if one is None and not by_agent and callable(getter := getattr(self.env, f"get_{kind}_space", None)):
            one = getter(agent)
        return older.newer_space(by_agent[agent] if by_agent else one)

    def _turn(self, agent: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Turn:
        who = f"{self.name}, agent {agent}"
        ends = gym_results.as_flag(terminated, "terminated", who), gym_results.as_flag(truncated, "truncated", who)
        return Turn(agent, observation, gym_results.as_number(reward, "the reward", who), *ends, info)

    @abstractmethod
    def reset(self, seed: int) -> Iterator[Turn]: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        """With `is_last`, a time limit then cuts off every agent that is left."""


class TakingTurns(Game):
    """PettingZoo's AEC interface."""

    def reset(self, seed: int) -> Iterator[Turn]:
        self.env.reset(seed=seed)
        self.is_over = False
        return self._turns(is_last=False)

    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        self.env.step(actions[self.env.agent_selection])
        return self._turns(is_last=is_last)

    def _turns(self, *, is_last: bool) -> Iterator[Turn]:
        env, ended = self.env, set()
        while env.agents:
            turn = self._turn(env.agent_selection, *env.last())
            if not (turn.terminated or turn.truncated):
                break
            if turn.agent in ended:
                raise InputError(
                    f"{self.name}: step(None) must remove an agent that has ended, but {turn.agent} stays."
                )
            ended.add(turn.agent)
            yield turn
            env.step(None)
        if env.agents and not is_last:
            yield turn
            return
        self.is_over = True
        for agent in list(env.agents):
            yield self._turn(
                agent,
                env.observe(agent),
                env._cumulative_rewards[agent],
                env.terminations[agent],
                True,
                env.infos[agent],
            )


class ByDicts(Game):
    """RLlib's protocol: those with an observation act next, anyone may be paid, and "__all__" ends the episode."""

    backend = "rllib"

    def reset(self, seed: int) -> Iterator[Turn]:
        result = older.resetter(self.env)(seed, None)
        observations, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        self.is_over, self.unpaid, self._playing = False, {}, dict[Any, None]()
        return self._turns(self._dicts("reset", observations, {}, {}, {}, infos), is_last=False)

    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        result = self.env.step(actions)
        if isinstance(result, tuple | list) and len(result) == 4:
            observations, rewards, done, _, infos = self._dicts("step", *result[:3], {}, result[3])
            cut = {
                agent: True for agent, info in infos.items() if isinstance(info, Mapping) and info.get(older.TRUNCATED)
            }
            cut = {agent: True for agent in cut if done.get(agent) or done.get(ALL)}
            cut |= {ALL: True} if cut and done.get(ALL) else {}
            result = observations, rewards, {agent: done[agent] for agent in done.keys() - cut.keys()}, cut, infos
        return self._turns(
            self._dicts("step", *(result if isinstance(result, tuple | list) else [result])), is_last=is_last
        )

    def _dicts(self, method: str, *results: Any) -> tuple[Any, ...]:
        if wrong := [own for own in results if not isinstance(own, Mapping)] or [results] * (len(results) != 5):
            raise InputError(f"{self.name}: {method}() must return dicts by agent, but it gave {brief(wrong[0])}.")
        return results

    def _has_left(self, agent: Any) -> bool:
        """Whether it is gone without a flag that says so."""
        return False

    def _has_ended(self) -> bool:
        return False

    def _turns(self, results: tuple[Any, ...], *, is_last: bool) -> Iterator[Turn]:
        observations, rewards, terminated, truncated, infos = results
        for agent, reward in rewards.items():
            number = gym_results.as_number(reward, "the reward", f"{self.name}, agent {agent}")
            self.unpaid[agent] = self.unpaid.get(agent, 0.0) + number
        is_end, is_cut = bool(terminated.get(ALL)), bool(truncated.get(ALL))
        self.is_over = is_end or is_cut or is_last or self._has_ended()
        for agent in [*self._playing | dict.fromkeys(observations)]:
            own_end, own_cut = terminated.get(agent, False), truncated.get(agent, False)
            ends = own_end or (is_end and not own_cut), own_cut or self.is_over or self._has_left(agent)
            if any(ends) and agent not in self._playing:
                continue  # some envs go on reporting agents that have ended
            if any(ends) or agent in observations:
                self._playing.pop(agent) if any(ends) else self._playing.setdefault(agent)
                yield self._turn(
                    agent, observations.get(agent), self.unpaid.pop(agent, 0.0), *ends, infos.get(agent, {})
                )
        if not self.is_over and not self._playing.keys() & observations.keys():
            if self._playing:
                raise InputError(f'{self.name}: no agent has an observation to act on, and "{ALL}" is not set.')
            self.is_over = True


class AllAtOnce(ByDicts):
    """PettingZoo's parallel interface, in which `agents` says who acts next."""

    backend = "pettingzoo"

    def _has_left(self, agent: Any) -> bool:
        return agent not in self.env.agents

    def _has_ended(self) -> bool:
        return not self.env.agents


def kind_of(env: Any) -> type[Game] | None:
    """None for an env of one agent."""
    classes = {kind.__name__ for kind in type(env).__mro__}
    if not older.is_env_like(env) or hasattr(env, "num_envs"):
        return None
    if "AECEnv" in classes or all(callable(getattr(env, name, None)) for name in ("last", "observe")):
        return TakingTurns
    if "MultiAgentEnv" in classes:
        return ByDicts
    if "ParallelEnv" in classes or callable(getattr(env, "action_space", None)):
        return AllAtOnce
    # An env of one agent may list its bots too, so with Gymnasium's base class it must have `action_spaces`.
    listed = [
        own for name in _LISTS_OF_AGENTS if isinstance(own := getattr(env, name, None), list | tuple | set) and own
    ]
    spaces = getattr(env, "action_spaces", None) or getattr(getattr(env, "action_space", None), "spaces", None)
    is_by_agent = bool(listed) and isinstance(spaces, Mapping) and set(map(str, spaces)) == set(map(str, listed[0]))
    is_declared = "Env" not in classes and any(getattr(env, name, None) for name in _LISTS_OF_AGENTS[:2])
    has_own_actions = bool(getattr(env, "action_spaces", None)) or "Env" not in classes
    return ByDicts if is_declared or (is_by_agent and has_own_actions) else None
