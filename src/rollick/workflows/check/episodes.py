"""Finds problems in rewards, in how episodes end, and in durations."""

import math
from collections.abc import Iterator

from rollick.config.run import Config
from rollick.envs.env import Env
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.observations import ENOUGH_STEPS
from rollick.workflows.check.rollout import RolloutStatistics, plain_envs

_TINY_REWARD, _HUGE_REWARD = 1e-4, 1e6
_ENDLESS_STEPS = 5_000
_MIN_TIME_LIMIT = 10
_ENOUGH_EPISODES = 3
_ENOUGH_AT_THE_LIMIT = 0.3
_LOW_DISCOUNT = 0.1


def reward_problems(stats: RolloutStatistics, config: Config) -> Iterator[Finding]:
    if stats.steps < ENOUGH_STEPS:
        return
    least, most = stats.reward_range
    ends_differ = len({episode.length for episode in stats.episodes}) > 1
    can_be_ended = ends_differ and any(episode.terminal for episode in stats.episodes)
    # A constant reward is enough if the actions decide how long an episode lasts, as in CartPole.
    if least == most and not (most and can_be_ended):
        yield Finding(
            "warning",
            "constant_reward",
            f"The reward was {most:g} in all {stats.steps:,} steps, so random actions find nothing to learn from.",
            "If rewards are sparse, add a shaped reward or easier starts, or explore with algo.rnd=true.",
        )
    largest = max(abs(least), abs(most))
    reward = getattr(config.algo, "reward", None)
    scaled = largest * abs(getattr(reward, "factor", 1.0))
    is_normalised = getattr(reward, "scale", None) == "auto" or getattr(config.algo, "normalize_values", False)
    if scaled and not is_normalised and not _TINY_REWARD <= scaled <= _HUGE_REWARD:
        yield Finding(
            "warning",
            "reward_scale",
            f"The largest reward was {largest:.3g} in magnitude, which is too {'small' if scaled < 1 else 'large'} "
            "for the critic to learn well.",
            f"Bring rewards near 1, in the env or with algo.reward.scale={10.0 ** -round(math.log10(largest)):g}.",
        )


def _has_time_limit(env: Env, config: Config) -> bool:
    if config.env and (config.env.max_episode_steps or config.env.atari):
        return True
    plain = plain_envs(env)
    return bool(plain and getattr(plain.envs[0].spec, "max_episode_steps", None))


def ending_problems(stats: RolloutStatistics, env: Env, config: Config) -> Iterator[Finding]:
    if not stats.episodes:
        if not _has_time_limit(env, config):
            yield Finding(
                "warning" if stats.longest >= _ENDLESS_STEPS else "note",
                "endless",
                f"No episode ended within {stats.longest:,} steps. Until one does, a run has no score.",
                "If episodes may never end, set env.max_episode_steps.",
            )
        return
    longest = max(episode.length for episode in stats.episodes)
    at_limit = [episode.terminal for episode in stats.episodes if episode.length == longest]
    share = len(at_limit) / len(stats.episodes)
    is_limit = (share == 1 and longest > 1) or (share >= _ENOUGH_AT_THE_LIMIT and longest >= _MIN_TIME_LIMIT)
    if is_limit and len(at_limit) >= _ENOUGH_EPISODES and all(at_limit):
        yield Finding(
            "warning",
            "time_limit_terminates",
            f"{share:.0%} of episodes ended at step {longest:,} with terminated=True, which looks like a time limit. "
            "Values are not bootstrapped after a termination, so the critic would learn wrong targets there.",
            "For a time limit, return truncated=True and terminated=False. If the task really ends there, keep it, "
            "and put the remaining time in the observation.",
        )


def duration_problems(stats: RolloutStatistics, config: Config) -> Iterator[Finding]:
    least, most = stats.duration_range
    if stats.steps and (least, most) != (1, 1):
        discount = getattr(config.algo, "gamma", 1.0) ** most
        yield Finding(
            "warning" if discount < _LOW_DISCOUNT else "note",
            "durations",
            f'info["duration"] ranged from {least:g} to {most:g}. What follows a step is discounted by '
            f"gamma ** duration, which was as low as {discount:.3g}.",
            "If it is not the time that this one step took, set env.durations=false.",
        )
