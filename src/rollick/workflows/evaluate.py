"""`evaluate`: how good a policy is."""

import dataclasses
import functools
import os
import statistics
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rollick.base.config import Count, Section, Whole, validate
from rollick.base.errors import InputError, require_extra, warn
from rollick.base.machine import check_memory
from rollick.collect.episodes import Episode
from rollick.collect.evaluation import play_episodes
from rollick.collect.statistics import interval_95
from rollick.collect.transcript import Transcript
from rollick.data.spaces import Spaces
from rollick.envs.config import EnvConfig
from rollick.envs.make import Factory, make_env
from rollick.policies.policy import Policy
from rollick.runs import locate
from rollick.training.callbacks import Callback, Hooks, notify
from rollick.training.changes import left_for
from rollick.training.config import CallbackEntry
from rollick.training.layers import Layer
from rollick.training.origin import Origin
from rollick.training.policy_configs import PolicyConfig
from rollick.training.resolve import Overrides, check_trust, with_env
from rollick.training.stored import rebuild
from rollick.workflows.load import split_overrides
from rollick.workflows.seats import Seats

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
    reward_by_policy: dict[str, float] = field(repr=False)
    """The mean return of an agent, for each policy that played."""
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None
    """Against an opponent: by the mean return of the policy's agents, beside the highest of the other agents'."""


class _Options(Section):
    episodes: Count
    seed: Annotated[Whole, Field(ge=0)]


class _Settings(Section):
    env: EnvConfig
    callbacks: list[CallbackEntry] = Field(default_factory=list)
    policies: dict[str, PolicyConfig] = Field(default_factory=dict)

    @property
    def replaced(self) -> dict[str, str]:
        if any(own.model_fields_set != {"frozen"} or own.frozen is None for own in self.policies.values()):
            raise InputError("Of `policies`, an evaluation takes only policies.NAME.frozen.")
        return {name: str(own.frozen) for name, own in self.policies.items()}


def evaluate(
    source: Policy | str | os.PathLike[str],
    overrides: Overrides = None,
    *,
    policy: str | None = None,
    opponent: str | os.PathLike[str] | None = None,
    env: str | Factory | None = None,
    episodes: int = 20,
    seed: int = 0,
    stochastic: bool = False,
    callbacks: Sequence[Callback] = (),
    save: str | os.PathLike[str] | None = None,
    trust_code: bool = False,
    _whole_run: bool = False,
) -> Evaluation:
    """Plays `episodes` episodes, with the most likely actions unless `stochastic`. The policy does not change.

    `source` is a policy or a run. The env is the one that it was trained on, changed by `env` and by the `env.` keys
    of `overrides`. With a run, `net.` keys name its network's code again, as for `load`. `save` names a new
    Parquet file for the transitions.

    Of a run with several policies, `policy` names the one whose rewards count. `opponent` is "random", a run or
    file.py:function, and plays every agent but the one that the policy takes in turn.
    """
    options = validate(_Options, {"episodes": episodes, "seed": seed}, {})
    given, factory = with_env(overrides, env)
    whole_run = _whole_run or (policy is None and not isinstance(source, Policy))
    if not isinstance(source, Policy):
        source, given = load_for_evaluation(source, given, policy, trust_code)
    settings, factory = settings_for(source.origin, given, factory, trust_code)
    hooks, spaces = Hooks(settings.callbacks, callbacks, None), source.spaces.without_state()
    config = settings.env.model_copy(update={"count": min(settings.env.count, options.episodes)})

    def approve(found: Spaces, slots: int, env_bytes: int) -> None:
        if slots == config.count:
            spaces.check_fits(found, "The policy")
        check_memory({"the envs of env.count": env_bytes, "the results of episodes": options.episodes * _EPISODE_BYTES})

    on_step = functools.partial(notify, hooks.on_step) if hooks.on_step else None
    results: dict[int, Episode] = {}
    with ExitStack() as stack:
        writer = None
        if save is not None:
            require_extra("pyarrow", "data", "Saving episodes")
            from rollick.data.datasets.writer import Writer

            writer = stack.enter_context(closing(Writer(save, spaces)))
        envs = stack.enter_context(closing(make_env(config, factory, approve)))
        seats = Seats(
            source,
            envs,
            None if opponent is None else os.fspath(opponent),
            settings.replaced,
            trust_code,
            whole_run=whole_run,
        )
        if writer and not all(
            spaces.fits(envs.agent_spaces[at]) for number in range(len(envs.agents)) for at in seats.own_agents(number)
        ):
            raise InputError("A dataset has one pair of spaces, but these agents differ. Name one with --policy.")
        transcript = stack.enter_context(closing(Transcript(envs, writer, seats.own_agents))) if writer else None
        how: dict[str, Any] = {"deterministic": not stochastic, "on_step": on_step, "transcript": transcript}
        for episode in play_episodes(envs, seats.policies, options.episodes, options.seed, seats=seats, **how):
            results[episode.id] = dataclasses.replace(episode, info={})
            notify(hooks.on_episode_end, episode)
            # Episodes that began together all finish, or the short ones would be favoured.
            if hooks.stop_requested and len(results) % envs.count == 0:
                break
        if transcript:
            transcript.finish()
    return _summarise(
        [results[number] for number in sorted(results)], seats, hooks.logged_means(), opponent is not None, stochastic
    )


def _summarise(
    episodes: list[Episode], seats: Seats, metrics: dict[str, float], has_opponent: bool, stochastic: bool
) -> Evaluation:
    returns, by_policy, signs = [], defaultdict(list), []
    for episode in episodes:
        own, by_agent = seats.own_agents(episode.id), list(episode.returns.values())
        returns.append(sum(by_agent[place] for place in own))
        for name, reward in zip(seats(episode.id), by_agent, strict=True):
            by_policy[name.partition(" ")[0]].append(reward)
        if has_opponent:
            signs.append(np.sign(returns[-1] / len(own) - max(np.delete(by_agent, own))))
    lengths = [episode.length for episode in episodes]
    varies = stochastic or any(policy.always_draws for policy in seats.policies.values())
    if (
        has_opponent
        and not varies
        and len(episodes) >= 10
        and len(set(zip(returns, lengths, strict=True))) <= len(seats.home)
    ):
        warn("The games seem to repeat, as they do if neither side draws its actions. --stochastic varies them.")
    wins, draws, losses = (signs.count(sign) if has_opponent else None for sign in (1, 0, -1))
    return Evaluation(
        returns=returns,
        lengths=lengths,
        episodes=len(returns),
        reward_mean=statistics.fmean(returns),
        reward_std=statistics.stdev(returns) if len(returns) > 1 else None,
        reward_ci95=interval_95(returns),
        length_mean=statistics.fmean(lengths),
        metrics=metrics,
        reward_by_policy={name: statistics.fmean(rewards) for name, rewards in by_policy.items()},
        wins=wins,
        draws=draws,
        losses=losses,
    )


def load_for_evaluation(
    run: str | os.PathLike[str], given: Layer, name: str | None, trust_code: bool
) -> tuple[Policy, Layer]:
    """The named policy, or else the first that was trained; and the settings that are not for its network."""
    saved, (for_load, rest) = locate.open_checkpoint(locate.parse_reference(run)), split_overrides(given)
    return rebuild(saved, name or next(iter(saved.trained_policies()), None), for_load, trust_code), rest


def settings_for(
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
