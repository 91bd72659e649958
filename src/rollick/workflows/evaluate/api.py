"""`evaluate`: how good a policy is."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from typing import Annotated, Any

from pydantic import Field

from rollick.base.config import Count, Section, Whole, validate
from rollick.base.errors import InputError
from rollick.base.machine import check_memory
from rollick.collect.evaluation import Quota
from rollick.config.given import Overrides, with_env
from rollick.config.named_code import names_a_function
from rollick.envs.env import Env
from rollick.envs.make import Factory, has_compiled_version
from rollick.envs.rendering import drawing, for_rendering
from rollick.placement.ipc.job import EnvFacts
from rollick.policies.policy import Policy
from rollick.policies.simple import RANDOM, is_a_class
from rollick.runs import locate
from rollick.training.callbacks import Callback, CallbackList, notify
from rollick.training.interrupts import Interrupts
from rollick.workflows.evaluate.outputs import EvalOutputs, OutputOptions
from rollick.workflows.evaluate.players import Baseline, Players
from rollick.workflows.evaluate.results import EpisodeResults, Evaluation
from rollick.workflows.evaluate.runner import EvalRunner, EvalSpec, KeptSimulator, play_in_workers
from rollick.workflows.evaluate.subjects import Source, Subject, means_several, subjects_of
from rollick.workflows.evaluate.table import EpisodeTable

DEFAULT_EPISODES = 20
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
    quota = Quota(range(options.episodes or (sys.maxsize if options.steps else DEFAULT_EPISODES)), options.steps)
    given, factory = with_env(overrides, env)
    sources: Any = source if isinstance(source, list | tuple) else [source]
    returns_list = means_several(source, given)
    if returns_list:
        # All are opened before any is played, so that a mistake in the last one is reported at once.
        count = sum(1 for _ in subjects_of(sources, given, factory, policy, trust_code))
        if not count:
            raise InputError("There is nothing to evaluate: the list of runs is empty.")
        if count > 1 and (save is not None or video is not None):
            flag = "--video" if save is None else "--save"
            raise InputError(f"{flag} takes the episodes of one evaluation, but there are {count:,}. Run each alone.")
    opponent_name = None if opponent is None else os.fspath(opponent)
    spec = EvalSpec(quota, options.seed, options.policy_seed, stochastic, opponent_name)
    outputs = OutputOptions(save, video, render, trace, trajectories, quiet)
    results = []
    with Interrupts(), ExitStack() as at_exit:  # With Interrupts, SIGTERM closes the envs too.
        episode_table = None if table is None else EpisodeTable(table)
        if episode_table:
            at_exit.callback(episode_table.write)  # After a failure it still gets the finished evaluations.
        kept = at_exit.enter_context(closing(KeptSimulator()))
        for subject in subjects_of(sources, given, factory, policy, trust_code):
            callback_list = CallbackList(subject.settings.callbacks, callbacks, None)
            result, rows = _play(subject, spec, outputs, callback_list, kept, trust_code)
            results.append(result)
            if episode_table:
                episode_table.add(_table_labels(subject, policy, spec), rows)
            if _on_result:
                _on_result(result)
    return results if returns_list else results[0]


def _table_labels(subject: Subject, policy: object, spec: EvalSpec) -> dict[str, Any]:
    """The columns of `--table` that say which evaluation an episode belongs to."""
    origin = subject.origin
    labels: dict[str, Any] = {"run": subject.name, "checkpoint": origin and origin.steps}
    if subject.name and origin:
        labels["run"] = locate.without_selector(subject.name)
    if policy is not None or not origin:
        labels["policy"] = getattr(policy, "__name__", str(policy or RANDOM))
    labels["seed"] = spec.seed
    if spec.policy_seed is not None:
        labels["policy_seed"] = spec.policy_seed
    return labels | subject.overrides


def _has_stateful_player(policy: Policy | Baseline, opponent: str | None) -> bool:
    """Whether a baseline or the opponent is a class, whose instance can follow only one episode at a time."""
    players = {"--policy": None if isinstance(policy, Policy) else policy, "The opponent": opponent}
    return any(is_a_class(code, key) for key, code in players.items() if callable(code) or names_a_function(code))


def _play(
    subject: Subject,
    spec: EvalSpec,
    options: OutputOptions,
    callbacks: CallbackList,
    kept: KeptSimulator,
    trust_code: bool,
) -> tuple[Evaluation, list[dict[str, Any]]]:
    """Evaluates one subject. Returns the result, and its rows for `--table`."""
    policy, settings = subject.policy, subject.settings

    def make_players(env: Env | EnvFacts) -> Players:
        return Players(policy, env, spec.opponent, settings.replaced, trust_code, whole_run=subject.is_whole_run)

    with ExitStack() as resources:
        outputs = EvalOutputs(options, callbacks, spec.quota, resources)
        # With a limit on steps, parallel envs may play episodes that do not count, which no output must see.
        one_by_one = options.trace or outputs.wants_frames or bool(spec.quota.steps and outputs.wants_steps)
        one_by_one |= _has_stateful_player(policy, spec.opponent)
        env_count = 1 if one_by_one else min(settings.env.count, len(spec.quota.numbers))
        config = settings.env.model_copy(update={"count": env_count})
        if outputs.wants_frames:
            resources.enter_context(drawing(on_screen=options.render))
            if has_compiled_version(config, subject.factory):
                _log.info("A compiled env cannot render, so these episodes use env.backend=gymnasium.")
            config = for_rendering(config, subject.factory, needs_pictures=options.video is not None)
        spaces = policy.spaces.without_state() if isinstance(policy, Policy) else None
        runner = resources.enter_context(closing(EvalRunner(spec, config, subject.factory, spaces, one_by_one)))
        if settings.workers.count and not outputs.needs_local_env:
            players, episodes = play_in_workers(runner, settings.workers, make_players, resources)
            at_once = 1
        else:
            if settings.workers.count:
                _log.info("No workers are started, since the requested output needs every step in this process.")
            runner.open(kept)
            players = runner.players = make_players(runner.env)
            players.opening = runner.choose_opening()
            episodes = runner.play(spec.quota, **outputs.open(runner.env, players, config.id))
            at_once = runner.at_once
        results = EpisodeResults(players)
        for count, episode in enumerate(episodes, 1):
            if outputs.video:
                outputs.video.end_episode()
            outputs.display.add_episode(results.add(episode), episode.length)
            notify(callbacks.on_episode_end, episode)
            # Episodes that began together all finish, or the short ones would be favoured.
            if callbacks.stop_requested and count % at_once == 0:
                break
        if outputs.transcript:
            outputs.transcript.finish()
    steps = [steps for _, steps in sorted(outputs.trajectories.items())][:count] if options.trajectories else None
    checkpoint = str(subject.origin.path) if subject.origin else None
    labels = {"run": subject.name, "checkpoint": checkpoint, "overrides": subject.overrides}
    return results.summarize(metrics=callbacks.logged_means(), trajectories=steps, **labels), results.table_rows()
