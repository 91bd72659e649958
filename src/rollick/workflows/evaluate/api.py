"""`evaluate`: how good a policy is."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from rollick.base.config import Count, Section, Whole, validate
from rollick.base.errors import InputError
from rollick.base.machine import check_memory
from rollick.collect.evaluation import Quota
from rollick.config.given import Overrides, with_env
from rollick.config.named_code import names_a_function
from rollick.envs.env import Env
from rollick.envs.make import Factory, has_compiled_twin
from rollick.envs.rendering import drawing, for_rendering
from rollick.placement.ipc.job import EnvFacts
from rollick.policies.policy import Policy
from rollick.policies.simple import RANDOM, is_a_class
from rollick.runs import locate
from rollick.training.callbacks import Callback, CallbackList, notify
from rollick.training.interrupts import Interrupts
from rollick.workflows.evaluate.display import Display
from rollick.workflows.evaluate.outputs import EvalOutputs, Wishes
from rollick.workflows.evaluate.results import Evaluation, Scoresheet
from rollick.workflows.evaluate.runner import EvalRunner, EvalSpec, play_in_workers
from rollick.workflows.evaluate.seats import Baseline, Seats
from rollick.workflows.evaluate.subjects import Source, Subject, means_several, subjects_of
from rollick.workflows.evaluate.table import EpisodeTable

USUAL_EPISODES = 20
_EPISODE_BYTES = 500
_log = logging.getLogger("rollick")
_Path = str | os.PathLike[str]


class _Options(Section):
    episodes: Count | None
    steps: Count | None
    seed: Annotated[Whole, Field(ge=0)]
    policy_seed: Annotated[Whole, Field(ge=0)] | None


def evaluate(
    source: Source | Sequence[Source],
    /,
    overrides: Overrides = None,
    *,
    policy: str | Callable[..., Any] | None = None,
    opponent: _Path | None = None,
    env: str | Factory | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    policy_seed: int | None = None,
    stochastic: bool = False,
    callbacks: Sequence[Callback] = (),
    save: _Path | None = None,
    table: _Path | None = None,
    video: _Path | None = None,
    render: bool = False,
    trace: bool = False,
    trajectories: bool = False,
    trust_code: bool = False,
    quiet: bool = False,
    _on_result: Callable[[Evaluation], None] | None = None,
) -> Any:
    """Plays whole episodes, 20 by default, with the most likely actions unless `stochastic`. Returns an Evaluation.

    `source` is a policy or a run. The env is the one that it was trained on, changed by the run's `eval.env`, by `env`
    and by the `env.` keys of `overrides`. With an env as the source, `policy` is "random" or a function.

    A list of sources, RUN@all, or `{"grid": [...]}` among the overrides gives a list: an Evaluation for each
    checkpoint under each condition. The other options are the flags of `rollick eval`; see docs/guides/evaluation.md.
    """
    options = validate(_Options, {"episodes": episodes, "steps": steps, "seed": seed, "policy_seed": policy_seed}, {})
    check_memory({"the results of episodes": (options.episodes or 0) * _EPISODE_BYTES})
    quota = Quota(range(options.episodes or (sys.maxsize if options.steps else USUAL_EPISODES)), options.steps)
    given, factory = with_env(overrides, env)
    sources: Any = source if isinstance(source, list | tuple) else [source]
    # All are opened before any is played, so that a mistake in the last does not cost the wait for the first.
    count = (
        sum(1 for _ in subjects_of(sources, given, factory, policy, trust_code)) if means_several(source, given) else 1
    )
    if not count:
        raise InputError("There is nothing to evaluate: the list of runs is empty.")
    for flag in (flag for flag, path in (("--save", save), ("--video", video)) if path is not None and count > 1):
        raise InputError(f"{flag} takes the episodes of one evaluation, but there are {count:,}. Give each its own.")
    rival = None if opponent is None else os.fspath(opponent)
    how = _How(quota, options.seed, options.policy_seed, stochastic, rival, trust_code, quiet)
    results, wishes = [], Wishes(save, video, render, trace, trajectories)
    with Interrupts(), ExitStack() as at_the_end:  # with it, SIGTERM too closes the envs
        if sheet := None if table is None else EpisodeTable(table):
            at_the_end.callback(sheet.write)  # also after a failure, for the evaluations that were whole
        for subject in subjects_of(sources, given, factory, policy, trust_code):
            result, scores = _play(subject, how, wishes, CallbackList(subject.settings.callbacks, callbacks, None))
            results.append(result)
            if sheet:
                sheet.add(_labels_for(subject, policy, how), scores.rows())
            if _on_result:
                _on_result(result)
    return results if means_several(source, given) else results[0]


class _How(NamedTuple):
    quota: Quota
    seed: int
    policy_seed: int | None
    stochastic: bool
    opponent: str | None
    trust_code: bool
    quiet: bool


def _labels_for(subject: Subject, policy: object, how: _How) -> dict[str, Any]:
    origin = subject.origin
    labels = {"run": subject.name, "checkpoint": origin and origin.steps}
    if subject.name and origin:
        labels["run"] = locate.without_selector(subject.name)
    if policy is not None or not origin:
        labels["policy"] = getattr(policy, "__name__", str(policy or RANDOM))
    labels |= {"seed": how.seed} | ({} if how.policy_seed is None else {"policy_seed": how.policy_seed})
    return labels | subject.overrides


def _has_a_player_that_remembers(policy: Policy | Baseline, opponent: str | None) -> bool:
    players = {"--policy": policy.code if isinstance(policy, Baseline) else None, "The opponent": opponent}
    return any(is_a_class(code, key) for key, code in players.items() if callable(code) or names_a_function(code))


def _play(subject: Subject, how: _How, wishes: Wishes, hooks: CallbackList) -> tuple[Evaluation, Scoresheet]:
    policy, settings, config = subject.policy, subject.settings, subject.settings.env

    def seat(env: Env | EnvFacts) -> Seats:
        return Seats(policy, env, how.opponent, settings.replaced, how.trust_code, whole_run=subject.is_whole_run)

    with ExitStack() as resources:
        display = resources.enter_context(closing(Display(how.quota, quiet=how.quiet)))
        audience = EvalOutputs(wishes, hooks, display, resources)
        # With a limit on steps a round may play more episodes than count, which nobody must be shown.
        is_one_by_one = wishes.trace or wishes.pictures or bool(how.quota.steps and audience.wants_steps)
        is_one_by_one |= _has_a_player_that_remembers(policy, how.opponent)
        config = config.model_copy(update={"count": 1 if is_one_by_one else min(config.count, len(how.quota.numbers))})
        if wishes.pictures:
            resources.enter_context(drawing(on_screen=wishes.render))
            if has_compiled_twin(config, subject.factory):
                _log.info("The env's own code draws it, so these are the episodes of env.backend=gymnasium.")
            config = for_rendering(config, subject.factory, needs_pictures=wishes.video is not None)
        spaces = policy.spaces.without_state() if isinstance(policy, Policy) else None
        seeds = how.seed, how.policy_seed
        script = EvalSpec(config, subject.factory, spaces, how.quota, *seeds, how.stochastic, is_one_by_one)
        played: Iterator[Any]
        if settings.workers.count and not audience.is_present:
            (seats, played), at_once = play_in_workers(script, settings.workers, seat, resources), 1
        else:
            if settings.workers.count:
                _log.info("Each step is wanted in this process, so no workers are started.")
            (stage := resources.enter_context(closing(EvalRunner(script)))).open()
            seats, at_once = seat(stage.env), stage.at_once
            seats.opening = stage.opening_for(seats)
            played = stage.play(seats, how.quota, **audience.attend(stage.env, seats, config.id))
        scores = Scoresheet(seats)
        for count, episode in enumerate(played, 1):
            audience.end_episode()
            display.add_episode(scores.add(episode), episode.length)
            notify(hooks.on_episode_end, episode)
            # Episodes that began together all finish, or the short ones would be favoured.
            if hooks.stop_requested and count % at_once == 0:
                break
        audience.finish()
    paths = [own for _, own in sorted(audience.trajectories.items())][:count] if wishes.trajectories else None
    checkpoint = str(subject.origin.path) if subject.origin else None
    labels = {"run": subject.name, "checkpoint": checkpoint, "overrides": subject.overrides}
    return scores.sum_up(metrics=hooks.logged_means(), trajectories=paths, **labels), scores
