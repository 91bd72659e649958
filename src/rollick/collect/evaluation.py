"""Plays a fixed list of episodes.

Every episode on the list is played to its end, so parallel envs favour no short ones. Each has its own seed,
so the number of envs does not change the results.
"""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rollick.base.arrays import Flags, Floats
from rollick.base.errors import warn
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collector
from rollick.collect.episodes import Episode, Finished
from rollick.collect.info_numbers import InfoStatistics
from rollick.collect.transcript import PolicyExtras, Transcript
from rollick.data.spaces import Inputs
from rollick.envs.env import Env
from rollick.envs.env_wrapper import innermost
from rollick.kernels.random import Streams
from rollick.policies.policy import Decision, Policy
from rollick.policies.simple import Noisy, Scripted

_LONG_EPISODE_STEPS = 100_000


@dataclass(frozen=True)
class Step:
    """One step of an evaluation episode. Observations are nested as their space is, without a mask."""

    episode: int
    env_index: int
    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    agent: str = "agent"
    value: float | None = None
    """The critic's estimate for `observation`, if the policy has one."""
    log_prob: float = 0.0
    probabilities: Floats | None = None
    """Of each discrete choice, if the policy has those."""


class Quota(NamedTuple):
    """The episodes with these numbers; or as many of them, in order, as it takes to have `steps`."""

    numbers: range
    steps: int | None = None

    def within(self, in_order: Iterable[Episode]) -> Iterator[Episode]:
        left = math.inf if self.steps is None else self.steps
        for episode in in_order:
            yield episode
            left -= max(episode.length, 1)
            if left <= 0:
                return


def play_episodes(
    env: Env,
    policies: Mapping[str, Policy],
    quota: Quota,
    seed: int,
    *,
    deterministic: bool,
    policy_seed: int | None = None,
    policy_names: Callable[[int], Sequence[str]] | None = None,
    on_step: Callable[[Step], None] | None = None,
    on_tick: Callable[[int], None] | None = None,
    transcript: Transcript | None = None,
    at_once: int | None = None,
    opening: int = 0,
) -> Iterator[Episode]:
    """Yields the episodes as they end. Of several policies, `policy_names(episode)` names each agent's.

    `on_tick` gets the first env's episode, after its reset and after each of its steps.
    Each agent's first moves are random: from none to `opening`, a number that is random too.
    """
    for player in policies.values():
        if isinstance(player, Scripted) and player.takes_env:
            player.env = innermost(env)
    if on_step or transcript:
        policies = {name: _PolicyWithExtras(policy) for name, policy in policies.items()}
    if opening:
        policies = {name: Noisy(one, 0.0, greedy=deterministic, opening=opening) for name, one in policies.items()}
    first_policy = [next(iter(policies))] * env.slots
    collector = Collector(env, policies, {}, policy_names=first_policy, deterministic=deterministic, keep_infos=True)
    at_once = at_once or env.count
    for first in quota.numbers[::at_once]:
        if policy_names:
            collector.assignment.assign([name for index in range(env.count) for name in policy_names(first + index)])
        watcher = _Watcher(collector, first, on_step, on_tick, transcript) if on_step or on_tick or transcript else None
        seeds = env_seeds(seed, env.count, "evaluation", first=first)
        count = min(quota.numbers.stop - first, at_once)
        draws = None if policy_seed is None else env_seeds(policy_seed, env.count, "evaluation", first=first)
        done: list[Episode] = []
        for finished in play_round(collector, seeds, count, watcher, policy_seeds=draws, reads_infos=True):
            ended = finished.episodes((first + finished.env_index).tolist(), env.agents)
            done += ended
            if len(done) < count:
                yield from ended if quota.steps is None else ()
                continue
            if quota.steps is not None:  # only now is it known which of them count
                done = ended = list(quota.within(sorted(done, key=lambda episode: episode.id)))
                quota = quota._replace(steps=quota.steps - sum(max(episode.length, 1) for episode in done))
            if transcript:  # now, since the caller may stop at the round's last episode
                transcript.end_round(len(done))
            yield from ended
        if quota.steps is not None and quota.steps <= 0:
            return


def _warn_of_length(steps: int) -> None:
    warn(f"An episode has lasted {steps:,} steps. If it may never end, set env.max_episode_steps.")


def play_round(
    collector: Collector,
    seeds: Sequence[int],
    count: int,
    watcher: "_Watcher | None" = None,
    *,
    policy_seeds: Sequence[int] | None = None,
    interrupted: Callable[[], bool] = bool,
    reads_infos: bool = False,
    if_long: Callable[[int], None] = _warn_of_length,
) -> Iterator[Finished]:
    """One episode in each of the first `count` envs. Yields them as they end, and none when `interrupted`."""
    env = collector.env
    env.paused[:] = np.arange(env.count) >= count
    collector.reset(seeds, policy_seeds)
    if watcher:
        watcher.begin()
    playing = min(count, env.count)
    ticks = 0
    infos = InfoStatistics(env)
    while playing:
        if interrupted():
            yield collector.episode_statistics.take_finished()
        with collector.seeded():  # for as many ticks as can be, and not while the caller's code runs
            while True:
                ended = watcher.tick() if watcher else collector.tick()
                if reads_infos:
                    infos.after_tick()
                ticks += 1
                if ticks == _LONG_EPISODE_STEPS:
                    if_long(ticks)
                if ended or interrupted():
                    break
        if ended:
            finished = collector.episode_statistics.take_finished()
            env.paused[finished.env_index] = True
            playing -= ended
            yield finished._replace(numbers=list(map(infos.of, finished.env_index.tolist())))


class _PolicyWithExtras(Policy):
    """Wraps a policy, so that its decisions also have values and probabilities in `extras`."""

    def __init__(self, inner: Policy) -> None:
        super().__init__(inner.spaces)
        self._inner = inner
        self.state_size, self.always_draws = inner.state_size, inner.always_draws
        self._gives_values = inner.has_critic and not inner.spaces.state_size

    def act(self, inputs: Inputs, first: Flags, state: Floats, active: Flags, streams: Streams | None) -> Decision:
        extras = {"value": self._inner.estimate_values(inputs, first, state)} if self._gives_values else {}
        if (probabilities := self._inner.probabilities(inputs, first, state)) is not None:
            extras["probabilities"] = probabilities
        return self._inner.act(inputs, first, state, active, streams)._replace(extras=extras)


def _extras_of(collector: Collector, acted: Flags) -> PolicyExtras:
    """`acted` [policy, slot] is who was active before the tick."""
    slots, choices = collector.env.timestep.mask.shape
    extras = PolicyExtras._make(np.full(shape, np.nan, np.float32) for shape in (slots, slots, (slots, choices)))
    for decision, rows in zip(collector.decisions, acted, strict=True):
        extras.log_prob[rows] = decision.log_prob[rows]
        if (value := decision.extras.get("value")) is not None:
            extras.value[rows] = value[rows]
        if (probabilities := decision.extras.get("probabilities")) is not None:
            extras.probabilities[rows, : probabilities.shape[1]] = probabilities[rows]
    return extras


@dataclass
class _Watcher:
    """Ticks for a round whose steps go to a callback, a window or a file."""

    collector: Collector
    first_episode: int
    on_step: Callable[[Step], None] | None
    on_tick: Callable[[int], None] | None
    transcript: Transcript | None
    _unanswered: dict[int, dict[str, Any]] = field(default_factory=dict)
    """By slot: the fields of a Step that are known when the agent acts."""

    def begin(self) -> None:
        if self.transcript:
            self.transcript.begin_round(self.first_episode)
        if self.on_tick:
            self.on_tick(self.first_episode)

    def _observed(self, slot: int) -> Any:
        env, now = self.collector.env, self.collector.env.timestep
        return env.agent_spaces[slot % len(env.agents)].observations.decode(now.observation[slot], now.pixels[slot])

    def tick(self) -> int:
        env = self.collector.env
        acting = self.collector.episode_statistics.active.copy()
        seen = {slot: self._observed(slot) for slot in np.flatnonzero(acting.any(axis=0)).tolist() if self.on_step}
        ended = self.collector.tick()
        extras = _extras_of(self.collector, acting)
        if self.transcript:
            self.transcript.after_tick(self.collector.action, extras)
        if self.on_step:
            self._report_steps(seen, extras, self.on_step)
        if self.on_tick and not env.paused[0] and env.timestep.due[: len(env.agents)].any():
            self.on_tick(self.first_episode)
        return ended

    def _report_steps(self, seen: dict[int, Any], extras: PolicyExtras, on_step: Callable[[Step], None]) -> None:
        """Each action goes with the timestep in which its slot is next due."""
        env, now = self.collector.env, self.collector.env.timestep
        for slot, observation in seen.items():
            actions = env.agent_spaces[slot % len(env.agents)].actions
            probabilities = extras.probabilities[slot, : actions.choices]
            self._unanswered[slot] = {
                "observation": observation,
                "action": actions.decode_each(self.collector.action[slot, None, : actions.size])[0],
                "log_prob": float(extras.log_prob[slot]),
                "value": None if math.isnan(extras.value[slot]) else float(extras.value[slot]),
                "probabilities": None if np.isnan(probabilities).all() else probabilities,
            }
        for slot in sorted(slot for slot in self._unanswered if now.due[slot]):
            index, agent = divmod(slot, len(env.agents))
            fields = self._unanswered.pop(slot)
            fields |= {"reward": float(now.reward[slot]), "next_observation": self._observed(slot)}
            fields |= {"terminated": bool(now.terminal[slot]), "truncated": bool(now.last[slot] > now.terminal[slot])}
            fields |= {"info": _copied(env.infos[index]), "agent": env.agents[agent]}
            on_step(Step(self.first_episode + index, index, **fields))


def _copied(info: dict[str, Any]) -> dict[str, Any]:
    """Envs often write each step's info into the same arrays and dicts."""
    copies = {key: copy.copy(value) for key, value in info.items() if isinstance(value, np.ndarray | list)}
    return {key: _copied(value) if type(value) is dict else copies.get(key, value) for key, value in info.items()}
