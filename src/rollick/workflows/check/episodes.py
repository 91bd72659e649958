"""Faults in rewards, in how episodes end, and in durations."""

import math
from collections.abc import Iterator

from rollick.config.run import Config
from rollick.envs.env import Env
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.observations import ENOUGH_STEPS
from rollick.workflows.check.play import Seen, plain_envs

_TINY_REWARD, _HUGE_REWARD = 1e-4, 1e6
_ENDLESS_STEPS, _LEAST_TIME_LIMIT = 5_000, 10
_ENOUGH_EPISODES, _ENOUGH_AT_THE_LIMIT = 3, 0.3
_NO_FUTURE = 0.1


def reward_faults(seen: Seen, config: Config) -> Iterator[Finding]:
    if seen.steps < ENOUGH_STEPS:
        return
    least, most = seen.rewards
    ends_differ = len({episode.length for episode in seen.episodes}) > 1
    can_be_ended = ends_differ and any(episode.terminal for episode in seen.episodes)
    # A constant reward teaches well enough if play decides how long it is paid, as in CartPole.
    if least == most and not (most and can_be_ended):
        yield Finding(
            "warning",
            "constant_reward",
            f"The reward was {most:g} in all {seen.steps:,} steps, so random play finds nothing to learn from.",
            "If rewards are only rare, add a shaped reward or easier starts, or explore with algo.rnd=true.",
        )
    largest = max(abs(least), abs(most))
    scaled = largest * abs(getattr(getattr(config.algo, "reward", None), "factor", 1.0))
    if scaled and not _finds_the_scale(config) and not _TINY_REWARD <= scaled <= _HUGE_REWARD:
        harm = "is lost beside the critic's first guesses" if scaled < 1 else "drowns out all smaller ones"
        yield Finding(
            "warning",
            "reward_scale",
            f"The largest reward was {largest:.3g} in size, which {harm}.",
            f"Bring rewards near 1, in the env or with algo.reward.scale={10.0 ** -round(math.log10(largest)):g}.",
        )


def _finds_the_scale(config: Config) -> bool:
    """Whether the learner brings values near 1 by itself."""
    scale = getattr(getattr(config.algo, "reward", None), "scale", None)
    return scale == "auto" or getattr(config.algo, "normalize_values", False)


def has_time_limit(env: Env, config: Config) -> bool:
    spec = getattr(plain.envs[0], "spec", None) if (plain := plain_envs(env)) else None
    return bool(
        (config.env and (config.env.max_episode_steps or config.env.atari)) or (spec and spec.max_episode_steps)
    )


def ending_faults(seen: Seen, *, is_limited: bool) -> Iterator[Finding]:
    if not seen.episodes:
        if not is_limited:
            yield Finding(
                "warning" if seen.longest >= _ENDLESS_STEPS else "note",
                "endless",
                f"No episode ended within {seen.longest:,} steps. Until one does there is no score, and eval waits.",
                "If episodes may never end, set env.max_episode_steps.",
            )
        return
    longest = max(episode.length for episode in seen.episodes)
    at_limit = [episode.terminal for episode in seen.episodes if episode.length == longest]
    share = len(at_limit) / len(seen.episodes)
    is_limit = (share == 1 and longest > 1) or (share >= _ENOUGH_AT_THE_LIMIT and longest >= _LEAST_TIME_LIMIT)
    if is_limit and len(at_limit) >= _ENOUGH_EPISODES and all(at_limit):
        yield Finding(
            "warning",
            "time_limit_terminates",
            f"{share:.0%} of episodes ended at step {longest:,} with terminated=True, which looks like a time limit. "
            "The critic is then taught that nothing follows, at a moment that it may not foresee.",
            "For a time limit, return truncated=True and terminated=False. If the task really ends there, keep it, "
            "and let the observation show the time left.",
        )


def duration_faults(seen: Seen, config: Config) -> Iterator[Finding]:
    least, most = seen.durations
    if seen.steps and (least, most) != (1, 1):
        discount = getattr(config.algo, "gamma", 1.0) ** most
        yield Finding(
            "warning" if discount < _NO_FUTURE else "note",
            "durations",
            f'info["duration"] is in use, from {least:g} to {most:g}. A step is discounted by gamma to that power, '
            f"down to {discount:.3g}.",
            "If it is not the time that this one step took, set env.durations=false.",
        )
