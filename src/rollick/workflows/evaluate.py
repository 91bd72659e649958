"""`evaluate`: how good a policy is."""

import functools
import os
import statistics
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from rollick.base.config import Count, Section, Whole, validate
from rollick.base.errors import InputError, require_extra
from rollick.base.machine import check_memory
from rollick.collect.evaluation import play_episodes
from rollick.collect.statistics import interval_95
from rollick.collect.transcript import Transcript
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.make import Factory, make_env
from rollick.policies.policy import Policy
from rollick.training.callbacks import Callback, Hooks, notify
from rollick.training.changes import left_for
from rollick.training.config import CallbackEntry
from rollick.training.layers import Layer
from rollick.training.origin import Origin
from rollick.training.resolve import Overrides, check_trust, with_env
from rollick.workflows.load import load, split_overrides

_EPISODE_BYTES = 500


@dataclass(frozen=True)
class Evaluation:
    """Episodes are in the order of their seeds. Returns are the env's own rewards, unshaped."""

    returns: list[float] = field(repr=False)
    lengths: list[int] = field(repr=False)
    episodes: int
    reward_mean: float
    reward_std: float | None
    reward_ci95: tuple[float, float] | None
    """Student's 95% interval for the mean, as (low, high). With one episode there is none."""
    length_mean: float
    metrics: dict[str, float] = field(repr=False)
    """The mean of each metric that callbacks logged."""


class _Options(Section):
    episodes: Count
    seed: Annotated[Whole, Field(ge=0)]


class _Settings(Section):
    env: EnvConfig
    callbacks: list[CallbackEntry] = Field(default_factory=list)


def evaluate(
    policy: Policy | str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    env: str | Factory | None = None,
    episodes: int = 20,
    seed: int = 0,
    stochastic: bool = False,
    callbacks: Sequence[Callback] = (),
    save: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
) -> Evaluation:
    """Plays `episodes` episodes, with the most likely actions unless `stochastic`. The policy does not change.

    `policy` may be a run. The env is the one that it was trained on, changed by `env` and by the `env.` keys
    of `overrides`. With a run, `net.` keys name its network's code again, as for `load`. `save` names a new
    Parquet file for the transitions.
    """
    options = validate(_Options, {"episodes": episodes, "seed": seed}, {})
    given, factory = with_env(overrides, env)
    if not isinstance(policy, Policy):
        for_load, given = split_overrides(given)
        policy = load(policy, for_load, trust_code=trust_code)
    settings, factory = _settings(policy.origin, given, factory, trust_code)
    hooks, spaces = Hooks(settings.callbacks, callbacks, None), policy.spaces

    def approve(found: Spaces, _count: int, env_bytes: int) -> None:
        spaces.check_fits(found, "The policy")
        check_memory({"the envs of env.count": env_bytes, "the results of episodes": options.episodes * _EPISODE_BYTES})

    config = settings.env.model_copy(update={"count": min(settings.env.count, options.episodes)})
    on_step = functools.partial(notify, hooks.on_step) if hooks.on_step else None
    results: dict[int, tuple[float, int]] = {}
    with ExitStack() as stack:
        writer = None
        if save is not None:
            require_extra("pyarrow", "data", "Saving episodes")
            from rollick.data.datasets.writer import Writer

            writer = stack.enter_context(closing(Writer(save, spaces)))
        envs = stack.enter_context(closing(make_env(config, factory, approve)))
        transcript = stack.enter_context(closing(Transcript(envs, writer))) if writer else None
        played = play_episodes(
            envs,
            policy,
            options.episodes,
            options.seed,
            deterministic=not stochastic,
            on_step=on_step,
            transcript=transcript,
        )
        for episode in played:
            results[episode.id] = episode.reward, episode.length
            notify(hooks.on_episode_end, episode)
            # Episodes that began together all finish, or the short ones would be favoured.
            if hooks.stop_requested and len(results) % envs.count == 0:
                break
        if transcript:
            transcript.finish()
    returns, lengths = map(list, zip(*(results[number] for number in sorted(results)), strict=True))
    return Evaluation(
        returns=returns,
        lengths=lengths,
        episodes=len(returns),
        reward_mean=statistics.fmean(returns),
        reward_std=statistics.stdev(returns) if len(returns) > 1 else None,
        reward_ci95=interval_95(returns),
        length_mean=statistics.fmean(lengths),
        metrics=hooks.logged_means(),
    )


def _settings(
    origin: Origin | None, given: Layer, factory: Factory | None, trust_code: bool
) -> tuple[_Settings, Factory | None]:
    for key in given.values.keys() - _Settings.model_fields.keys():
        hint = " Use --seed (in Python, seed=)." if key == "seed" else ""
        raise InputError(f"{key} cannot be set in an evaluation, which takes env keys and callbacks.{hint}")
    if origin and not origin.env and not given.get("env", "id"):
        raise InputError("This run was trained from data, without an env. Name the one to evaluate it in with env=.")
    stored = left_for(Layer({"env": origin.env} if origin else {}), given)
    if origin and not origin.trusted:
        check_trust(stored, given, origin.run_id, origin.path, trust_code)
    if origin and not given.get("env", "id"):
        factory = origin.factory
    values: dict[str, Any] = stored.under(given).values
    if "env" not in values:
        raise InputError("This policy does not come from a run, so evaluate needs env=.")
    values["env"] = {**values["env"], "kwargs": values["env"].get("kwargs") or {}}
    return validate(_Settings, values, {}), factory
