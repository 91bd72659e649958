"""Finds problems in an env's spaces, and in the statistics of a random rollout."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces as gym

from rollick.base.errors import count_of
from rollick.config.run import Config
from rollick.data.nesting import part_at
from rollick.data.observations import Part
from rollick.data.spaces import Spaces
from rollick.envs.adapters.old_gym import convert_reset
from rollick.envs.env import Env
from rollick.workflows.check.findings import Finding
from rollick.workflows.check.rollout import RolloutStatistics, plain_envs

_ENOUGH_STEPS = 200
_MIN_IMAGE_SIDE, _MAX_CHANNELS = 16, 4
_HUGE_ACTION = 1e3
_MAX_LISTED = 8
_TINY_REWARD, _HUGE_REWARD = 1e-4, 1e6
_ENDLESS_STEPS = 5_000
_MIN_TIME_LIMIT = 10
_ENOUGH_EPISODES = 3
_ENOUGH_AT_THE_LIMIT = 0.3
_LOW_DISCOUNT = 0.1


def rollout_problems(env: Env, stats: RolloutStatistics, config: Config) -> Iterator[Finding]:
    has_enough_steps = stats.steps >= _ENOUGH_STEPS
    if not has_enough_steps:
        message = f"Time ran out after {count_of(stats.steps, 'step')}, too few to judge rewards and observations."
        yield Finding("note", "few_steps", message, "Allow more time with --seconds.")
    yield from _observation_problems(env.spaces, stats)
    if has_enough_steps:
        yield from _reward_problems(stats, config)
    yield from _ending_problems(stats, env, config)
    yield from _duration_problems(stats, config)


def wrong_dtypes(wrapped: Env) -> Iterator[Finding]:
    """A timestep has lost the dtypes, so this calls an env directly. It must have been reset, and is unusable after."""
    env = plain_envs(wrapped)
    if env is None:
        return
    actions = env.spaces.actions
    legal = np.array([[*actions.first_allowed(env.timestep.mask)[0], *actions.range().centre]], np.float32)
    after_step = _dtypes(env.spaces, env.envs[0].step(actions.decode_each(legal)[0])[0])
    after_reset = _dtypes(env.spaces, convert_reset(env.envs[0].reset(seed=1), env.spaces.observation)[0])
    for part, *dtypes in zip(env.spaces.observations.parts, after_step, after_reset, strict=True):
        others = sorted({dtype for dtype in dtypes if dtype} - {str(part.space.dtype)})
        if others and isinstance(part.space, gym.Box):
            yield Finding(
                "note" if part.space.dtype.kind == "f" else "warning",
                "observation_dtype",
                f"The {part.label} is {' and '.join(others)}, but its space says {part.space.dtype}.",
                f"Convert it with .astype(np.{part.space.dtype}). Rollick does that itself, but other tools may not.",
            )


def _dtypes(spaces: Spaces, observation: Any) -> list[str | None]:
    values = (part_at(observation, part.path) for part in spaces.observations.parts)
    return [str(value.dtype) if isinstance(value, np.ndarray) else None for value in values]


def _observation_problems(spaces: Spaces, stats: RolloutStatistics) -> Iterator[Finding]:
    never_changes = all(np.array_equal(low, high) for low, high in (stats.value_range, stats.pixel_range))
    if never_changes and stats.steps >= _ENOUGH_STEPS:
        yield Finding(
            "warning",
            "constant_observation",
            f"The observation never changed in {stats.steps:,} steps, so a policy cannot tell states apart.",
            "Unless this is a bandit, compute the observation from the current state in step and reset.",
        )
    for part in spaces.observations.parts:
        if isinstance(part.space, gym.Box):
            low, high = part.columns(stats.value_range, stats.pixel_range)
            yield from _outside_bounds(part, low, high)
            yield from _image_problems(part, high)
            if not never_changes and stats.steps >= _ENOUGH_STEPS:
                yield from _constant_values(part, low == high, stats.steps)


def _outside_bounds(part: Part, low: Any, high: Any) -> Iterator[Finding]:
    with np.errstate(over="ignore"):  # the bounds are rounded to float32, as the values were
        least, most = (np.ravel(bound).astype(np.float32) for bound in (part.space.low, part.space.high))
    outside = np.flatnonzero((low < least) | (high > most))
    if len(outside):
        index = outside[0]
        value = low[index] if low[index] < least[index] else high[index]
        yield Finding(
            "warning",
            "outside_space",
            f"The {part.label} had {count_of(len(outside), 'value')} outside its space: the one at index {index} was "
            f"{value:g}, and its bounds are {least[index]:g} to {most[index]:g}.",
            "Correct the value, or widen the space. Rollick does not clip observations to their bounds.",
        )


def _image_problems(part: Part, high: Any) -> Iterator[Finding]:
    space = part.space
    sides = sorted(space.shape)
    has_channels = len(sides) in (3, 4) and sides[-2] >= _MIN_IMAGE_SIDE and sides[-3] <= _MAX_CHANNELS
    is_grey = len(space.shape) == 2 and min(space.shape) >= _MIN_IMAGE_SIDE and space.high.max() == 255
    if part.is_image and high.max() <= 1:
        yield Finding(
            "warning",
            "image_range",
            f"The {part.label} is an image from 0 to 255, but no pixel was above {high.max()}, so it is all black.",
            "If it was made from values between 0 and 1, multiply by 255 before converting to uint8.",
        )
    elif not part.is_image and (is_grey or has_channels):
        yield Finding(
            "warning",
            "image_type",
            f"The {part.label} has the shape of an image, but is {space.dtype} up to {space.high.max():g}. It is "
            "stored as float32, in four times the memory, and gets no CNN by default.",
            "Return bytes, in Box(0, 255, shape, np.uint8). For a grid of other values, net.encoder can name a CNN.",
        )


def _constant_values(part: Part, constant: Any, steps: int) -> Iterator[Finding]:
    """An image or a grid has a background, so it counts only as a whole."""
    if constant.all() or (constant.any() and len(part.space.shape) < 2):
        indices = np.flatnonzero(constant).tolist()
        listed = ", ".join(map(str, indices[:_MAX_LISTED])) + (", ..." if indices[_MAX_LISTED:] else "")
        where = "" if constant.all() else f" at index {listed}"
        yield Finding(
            "note",
            "constant_values",
            f"The {part.label} never changed{where} in {steps:,} steps.",
            "Update it or leave it out, unless a better policy would make it change.",
        )


def action_problems(spaces: Spaces) -> Iterator[Finding]:
    limits = spaces.actions.range()
    if unbounded := int((~limits.bounded).sum()):
        yield Finding(
            "warning",
            "action_bounds",
            f"The action space has {count_of(unbounded, 'value')} without two bounds, low and high. Exploration then "
            "starts with a standard deviation of about 1, whatever scale the env needs.",
            "Give the Box finite bounds around the useful actions. Rollick scales the policy's output to them.",
        )
    if (limits.radius > _HUGE_ACTION).any():
        yield Finding(
            "warning",
            "action_bounds",
            f"An action's bounds are {2 * limits.radius.max():g} apart, and exploration starts over that whole range.",
            "If useful actions are much smaller, narrow the Box to them.",
        )


def _reward_problems(stats: RolloutStatistics, config: Config) -> Iterator[Finding]:
    least, most = stats.reward_range.tolist()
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


def _ending_problems(stats: RolloutStatistics, env: Env, config: Config) -> Iterator[Finding]:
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


def _duration_problems(stats: RolloutStatistics, config: Config) -> Iterator[Finding]:
    least, most = stats.duration_range.tolist()
    if stats.steps and (least, most) != (1, 1):
        discount = getattr(config.algo, "gamma", 1.0) ** most
        yield Finding(
            "warning" if discount < _LOW_DISCOUNT else "note",
            "durations",
            f'info["duration"] ranged from {least:g} to {most:g}. What follows a step is discounted by '
            f"gamma ** duration, which was as low as {discount:.3g}.",
            "If it is not the time that this one step took, set env.durations=false.",
        )
