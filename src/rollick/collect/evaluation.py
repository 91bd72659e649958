"""Plays a fixed list of episodes.

Every episode on the list is played to its end, so parallel envs favour no short ones. Each has its own seed,
so the number of envs does not change the results.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick.base.errors import warn
from rollick.base.seeds import env_seeds
from rollick.collect.collector import Collector
from rollick.collect.episodes import Episode, Finished
from rollick.collect.transcript import Transcript
from rollick.envs.env import Env
from rollick.policies.policy import Policy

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


def play_episodes(
    env: Env,
    policy: Policy | Mapping[str, Policy],
    episodes: int,
    seed: int,
    *,
    deterministic: bool,
    on_step: Callable[[Step], None] | None,
    transcript: Transcript | None = None,
    seats: Callable[[int], Sequence[str]] | None = None,
) -> Iterator[Episode]:
    """Yields episodes 0 to `episodes - 1`, as they end. Of several policies, `seats(episode)` names each agent's."""
    policies = {"policy": policy} if isinstance(policy, Policy) else policy
    anywhere = [next(iter(policies))] * env.slots
    collector = Collector(env, policies, {}, seats=anywhere, deterministic=deterministic, keep_infos=True)
    seeds = env_seeds(seed, episodes + env.count, "evaluation")
    for first in range(0, episodes, env.count):
        if seats:
            collector.seating.seat([name for episode in range(first, first + env.count) for name in seats(episode)])
        watcher = _Watcher(collector, first, on_step) if on_step else None
        for finished in play_round(
            collector, seeds[first : first + env.count], episodes - first, watcher, transcript, first
        ):
            yield from finished.episodes((first + finished.env_index).tolist(), env.agents)


def play_round(
    collector: Collector,
    seeds: Sequence[int],
    count: int,
    watcher: "_Watcher | None" = None,
    transcript: Transcript | None = None,
    first_episode: int = 0,
    interrupted: Callable[[], bool] = bool,
) -> Iterator[Finished]:
    """One episode in each of the first `count` envs. Yields them as they end, and none when `interrupted`."""
    env = collector.env
    env.paused[:] = np.arange(env.count) >= count
    collector.reset(seeds)
    if transcript:
        transcript.begin_round(first_episode)
    playing, ticks = min(count, env.count), 0
    while playing:
        if interrupted():
            yield collector.scorekeeper.take_finished()
        ended = watcher.tick() if watcher else collector.tick()
        if transcript:
            transcript.after_tick(collector.action)
        if ended:
            finished = collector.scorekeeper.take_finished()
            env.paused[finished.env_index] = True
            playing -= ended
            if transcript and not playing:  # now, since the caller may stop at the round's last episode
                transcript.end_round()
            yield finished
        if (ticks := ticks + 1) == _LONG_EPISODE_STEPS:
            warn(f"An episode has lasted {ticks:,} steps. If it may never end, set env.max_episode_steps.")


class _Watcher:
    """Pairs each action with the timestep in which its slot is next due."""

    def __init__(self, collector: Collector, first_episode: int, on_step: Callable[[Step], None]) -> None:
        self._collector, self._first_episode, self._on_step = collector, first_episode, on_step
        self._waiting: dict[int, tuple[Any, Any]] = {}

    def tick(self) -> int:
        env, now = self._collector.env, self._collector.env.timestep

        def observed(slot: int) -> Any:
            return env.agent_spaces[slot % len(env.agents)].observations.decode(now.observation[slot], now.pixels[slot])

        seen = {
            slot: observed(slot) for slot in np.flatnonzero(self._collector.scorekeeper.active.any(axis=0)).tolist()
        }
        ended = self._collector.tick()
        for slot, observation in seen.items():
            actions = env.agent_spaces[slot % len(env.agents)].actions
            self._waiting[slot] = (
                observation,
                actions.decode_each(self._collector.action[slot, None, : actions.size])[0],
            )
        for slot in sorted(slot for slot in self._waiting if now.due[slot]):
            index, terminated = slot // len(env.agents), bool(now.terminal[slot])
            observation, action = self._waiting.pop(slot)
            reward, following = float(now.reward[slot]), observed(slot)
            truncated = bool(now.last[slot]) and not terminated
            episode = self._first_episode + index
            outcome = reward, following, terminated, truncated, dict(env.infos[index])
            self._on_step(Step(episode, index, observation, action, *outcome, env.agents[slot % len(env.agents)]))
        return ended
