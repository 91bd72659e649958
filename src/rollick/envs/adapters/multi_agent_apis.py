"""Reads the three multi-agent APIs, PettingZoo's AEC and parallel and RLlib's, as one stream of turns.

They are recognised by duck typing, so neither PettingZoo nor RLlib is imported.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rollick.base.errors import InputError, brief
from rollick.envs.adapters.gym_results import as_flag, as_number
from rollick.envs.adapters.old_gym import ALL, convert_dict_step, resetter

_AGENT_LISTS = ("possible_agents", "_agent_ids", "agents")


class Turn(NamedTuple):
    """An agent is to act, or its episode is over. An observation of None leaves its last one."""

    agent: Any
    observation: Any
    reward: float  # since its last turn
    terminated: bool
    truncated: bool
    info: Any


class MultiAgentApi(ABC):
    """Reads one env. Its turns must be used as they come, since the env may reuse their arrays."""

    backend = "pettingzoo"

    def __init__(self, env: Any, name: str) -> None:
        self.env, self.name = env, name
        self.is_over = False
        self.pending_rewards: dict[Any, float] = {}
        """Rewards of agents that have had no turn since."""

    def agents(self) -> list[Any]:
        for attribute in _AGENT_LISTS:
            if listed := getattr(self.env, attribute, None):
                return sorted(listed, key=str) if isinstance(listed, set | frozenset) else list(listed)
        raise InputError(f"{self.name} must list every agent that can ever take part, in `possible_agents`.")

    def space_of(self, agent: Any, kind: str) -> Any:
        """`kind` is observation or action."""
        space = getattr(self.env, f"{kind}_space", None)
        if callable(space):
            return space(agent)
        for by_agent in (getattr(self.env, f"{kind}_spaces", None), getattr(space, "spaces", space)):
            if isinstance(by_agent, Mapping) and agent in by_agent:
                return by_agent[agent]
        getter = getattr(self.env, f"get_{kind}_space", None)
        return getter(agent) if space is None and callable(getter) else space

    def _turn(self, agent: Any, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Turn:
        who = f"{self.name}, agent {agent}"
        ends = as_flag(terminated, "terminated", who), as_flag(truncated, "truncated", who)
        return Turn(agent, observation, as_number(reward, "the reward", who), *ends, info)

    @abstractmethod
    def reset(self, seed: int) -> Iterator[Turn]: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        """With `is_last`, a time limit then truncates every agent that is left."""


class AECApi(MultiAgentApi):
    """PettingZoo's API for agents that take turns."""

    def reset(self, seed: int) -> Iterator[Turn]:
        self.env.reset(seed=seed)
        self.is_over = False
        return self._turns(is_last=False)

    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        self.env.step(actions[self.env.agent_selection])
        return self._turns(is_last=is_last)

    def _turns(self, *, is_last: bool) -> Iterator[Turn]:
        env = self.env
        ended = set()
        while env.agents:
            agent = env.agent_selection
            turn = self._turn(agent, *env.last())
            if not (turn.terminated or turn.truncated):
                break
            if agent in ended:
                raise InputError(f"{self.name}: step(None) must remove an agent that has ended, but {agent} stays.")
            ended.add(agent)
            yield turn
            env.step(None)
        if env.agents and not is_last:
            yield turn
            return
        self.is_over = True
        for agent in list(env.agents):
            reward = env._cumulative_rewards[agent]
            yield self._turn(agent, env.observe(agent), reward, env.terminations[agent], True, env.infos[agent])


class RLlibApi(MultiAgentApi):
    """The agents with an observation act next, any agent may get a reward, and "__all__" ends the episode."""

    backend = "rllib"

    def __init__(self, env: Any, name: str) -> None:
        super().__init__(env, name)
        self._reset = resetter(env)

    def reset(self, seed: int) -> Iterator[Turn]:
        result = self._reset(seed, None)
        observations, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        self.is_over = False
        self.pending_rewards = {}
        self._live: dict[Any, None] = {}  # an ordered set of the agents whose episodes are running
        return self._turns("reset", (observations, {}, {}, {}, infos), is_last=False)

    def step(self, actions: dict[Any, Any], *, is_last: bool) -> Iterator[Turn]:
        return self._turns("step", convert_dict_step(self.env.step(actions)), is_last=is_last)

    def _remaining(self) -> Any:
        """The agents that the env says are still there, or None if only its flags tell."""
        return None

    def _turns(self, method: str, result: Any, *, is_last: bool) -> Iterator[Turn]:
        has_five = isinstance(result, (tuple, list)) and len(result) == 5
        wrong = [part for part in result if not isinstance(part, Mapping)] if has_five else [result]
        if wrong:
            raise InputError(f"{self.name}: {method}() must return dicts by agent, but it gave {brief(wrong[0])}.")
        observations, rewards, terminations, truncations, infos = result
        pending, live = self.pending_rewards, self._live
        for agent, reward in rewards.items():
            pending[agent] = pending.get(agent, 0.0) + as_number(reward, "the reward", f"{self.name}, agent {agent}")
        remaining = self._remaining()
        all_terminated = bool(terminations.get(ALL))
        all_left = remaining is not None and not remaining
        self.is_over = all_terminated or bool(truncations.get(ALL)) or is_last or all_left
        for agent in live | dict.fromkeys(observations):
            truncated = truncations.get(agent, False)
            terminated = terminations.get(agent, False) or (all_terminated and not truncated)
            truncated = truncated or self.is_over or (remaining is not None and agent not in remaining)
            if (terminated or truncated) and agent in live:  # some envs go on reporting agents that have ended
                del live[agent]
            elif not (terminated or truncated) and agent in observations:
                live[agent] = None
            else:
                continue
            reward = pending.pop(agent, 0.0)
            yield self._turn(agent, observations.get(agent), reward, terminated, truncated, infos.get(agent, {}))
        if not self.is_over and not live.keys() & observations.keys():
            if live:
                raise InputError(f'{self.name}: no agent has an observation to act on, and "{ALL}" is not set.')
            self.is_over = True


class ParallelApi(RLlibApi):
    """PettingZoo's parallel API, in which `agents` says who acts next."""

    backend = "pettingzoo"

    def _remaining(self) -> Any:
        return self.env.agents or ()


def api_of(env: Any) -> type[MultiAgentApi] | None:
    """None for a single-agent env."""
    classes = {kind.__name__ for kind in type(env).__mro__}
    if hasattr(env, "num_envs"):
        return None
    if "AECEnv" in classes or all(callable(getattr(env, name, None)) for name in ("last", "observe")):
        return AECApi
    if "MultiAgentEnv" in classes:
        return RLlibApi
    if "ParallelEnv" in classes or callable(getattr(env, "action_space", None)):
        return ParallelApi
    # A single-agent env may list its bots too, so one with Gymnasium's base class must have `action_spaces`.
    spaces = getattr(env, "action_spaces", None)
    if "Env" not in classes:
        if any(getattr(env, name, None) for name in _AGENT_LISTS[:2]):
            return RLlibApi
        spaces = spaces or getattr(getattr(env, "action_space", None), "spaces", None)
    lists = (getattr(env, name, None) for name in _AGENT_LISTS)
    agents = next((each for each in lists if isinstance(each, list | tuple | set) and each), None)
    has_space_per_agent = agents and isinstance(spaces, Mapping) and set(map(str, spaces)) == set(map(str, agents))
    return RLlibApi if has_space_per_agent else None
