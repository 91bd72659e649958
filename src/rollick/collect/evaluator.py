"""Plays the episodes of a run's periodic evaluation, on envs of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollick.base.errors import InputError
from rollick.base.machine import check_memory
from rollick.base.seeds import derive_seed, env_seeds
from rollick.collect.collector import Collector
from rollick.collect.episodes import Finished, concatenated
from rollick.collect.evaluation import play_round
from rollick.envs.config import EnvConfig
from rollick.envs.env import Env
from rollick.envs.make import Factory, make_env
from rollick.policies.policy import Policy


class EvalPlan(NamedTuple):
    """Episode number n is the one that `rollick eval` plays as its nth, with this seed."""

    env: EnvConfig
    factory: Factory | None
    episodes: int
    seed: int
    stochastic: bool

    def envs_in_each(self, workers: int) -> int:
        return -(-min(self.env.count, self.episodes) // workers)


class Evaluator:
    """`by_agent` names each agent's policy. Its `count` envs are made when they are first needed."""

    borrowed: Env | None = None
    """The env that is trained on, if it plays in that. Its owner must start new episodes after each evaluation."""

    def __init__(self, plan: EvalPlan, count: int, policies: Mapping[str, Policy], by_agent: dict[str, str]) -> None:
        self.plan, self._count, self._policies, self._by_agent = plan, count, policies, by_agent
        self._collector: Collector | None = None
        self._playing: Iterator[Finished] = iter(())
        self._finished: list[Finished] = []

    def _make_collector(self) -> Collector:
        plan, agents = self.plan, list(self._by_agent)
        config = plan.env.model_copy(update={"count": self._count})

        def approve(_spaces: object, _slots: int, env_bytes: int) -> None:
            check_memory({"the envs of eval.env.count": env_bytes})

        env = self.borrowed or make_env(config, plan.factory, approve, seed=derive_seed(plan.seed, "evaluation"))
        try:
            if len(env.agents) != len(agents) or (len(agents) > 1 and list(env.agents) != agents):
                raise InputError(f"eval.env must have the agents that the run trains with: {', '.join(agents)}.")
            for name, spaces in zip(self._by_agent.values(), env.agent_spaces, strict=True):
                self._policies[name].spaces.without_state().check_fits(spaces, "For eval.env, the policy")
            by_slot = list(self._by_agent.values()) * env.count
            return Collector(env, self._policies, {}, policy_names=by_slot, deterministic=not plan.stochastic)
        except BaseException:
            env.close()
            raise

    def begin(self, episodes: Sequence[int], interrupted: Callable[[], bool]) -> None:
        """Gives up any that it was playing."""
        self._collector = self._collector or self._make_collector()
        self._playing = self._play(self._collector, episodes, interrupted)
        self._finished = []

    def _play(self, collector: Collector, episodes: Sequence[int], stop: Callable[[], bool]) -> Iterator[Finished]:
        count = collector.env.count
        seeds = env_seeds(self.plan.seed, self.plan.episodes, "evaluation")
        for first in range(0, len(episodes), count):
            numbers = np.array(episodes[first : first + count], np.int64)
            round_seeds = [seeds[number] for number in np.resize(numbers, count).tolist()]
            how: dict[str, Any] = {"interrupted": stop, "reads_infos": True, "if_long": self._refuse_if_endless}
            for finished in play_round(collector, round_seeds, len(numbers), **how):
                yield finished._replace(env_index=numbers[finished.env_index])

    def _refuse_if_endless(self, steps: int) -> None:
        """A policy that takes its likeliest actions can go in circles, and training would wait for ever."""
        if self.plan.env.max_episode_steps is None:
            raise InputError(
                f"An evaluation's episode has lasted {steps:,} steps, and may never end. Give it a time limit with "
                "eval.env.max_episode_steps."
            )

    def advance(self) -> Finished | None:
        """The episodes, with their numbers as `env_index`. None if it was interrupted; it can then go on."""
        try:
            for finished in self._playing:
                if not len(finished.length):
                    return None
                self._finished.append(finished)
        finally:
            if self.borrowed:
                self.borrowed.paused[:] = False
        return concatenated(self._finished, "env_index")

    def close(self) -> None:
        collector, self._collector = self._collector, None
        if collector and not self.borrowed:
            collector.env.close()
