"""What a run shows: a header, live or plain progress, and a closing summary."""

import math
from typing import Any, Self

from rollick.base.errors import brief, count_of
from rollick.base.machine import usable_cores
from rollick.collect.episodes import RECENT_EPISODES
from rollick.config.presets import ANY_ENV
from rollick.config.run import StopConfig
from rollick.config.stored_config import config_text
from rollick.envs.make import is_unnamed
from rollick.runs import metrics_log
from rollick.runs.metrics_log import Metrics
from rollick.training.selfplay.league import League
from rollick.training.stopping import warm_ups
from rollick.training.trainer import Trainer
from rollick.workflows.console import duration, is_notebook, is_terminal, number, say, short_path, sparkline
from rollick.workflows.run import Run

_LIVE_EVERY_SECONDS = 0.1
_SLOW_ROLLOUT_SECONDS = 1.0
_MAX_PLAIN_GAP_SECONDS = 30.0
_LABEL_WIDTH = 8
_CURVE_WIDTH = _NUMBERS_WIDTH = 32
_MIN_CURVE_WIDTH = 6
_LIMITS = {"steps": "steps", "iterations": "iteration", "seconds": "seconds"}  # The metric for each key of `stop`.
_SUGGEST_WORKERS_SECONDS = 20.0
_SUGGEST_WORKERS_SHARE = 0.6
_NO_EFFECT_ON_LEARNING = ("stop", "checkpoint", "name", "storage", "eval", "learner", "track")
_MAX_LISTED = 8
_STOPPED = {"interrupt": "Interrupted", "callback": "Stopped by a callback", "gate": "Stopped"}
_RESUMED = {
    "exact": "it continues as if it had never stopped",
    "replayed": "the running episodes were replayed; state that outlives an episode may differ",
    "fresh": "new episodes start, and all learning state is kept",
}


class Curve:
    """A sparkline of a long series. It keeps fewer and fewer of the values, so that it takes little memory."""

    def __init__(self) -> None:
        self._points: list[float] = []
        self._stride = 1
        self._count = 0

    def add(self, value: float | None) -> None:
        if value is None:
            return
        if self._count % self._stride == 0:
            self._points.append(value)
            if len(self._points) > 16 * _CURVE_WIDTH:
                self._points = self._points[::2]
                self._stride *= 2
        self._count += 1
        self._points[-1] = value  # The curve always ends at the latest value.

    def drawn(self, width: int) -> str:
        points = self._points
        if len(points) > width:
            points = [points[index * (len(points) - 1) // (width - 1)] for index in range(width)]
        return sparkline(points)


class Progress:
    """Shows a run's progress: as a live table on a terminal, and otherwise as a plain line now and then."""

    def __init__(self, trainer: Trainer, *, quiet: bool, verbose: bool) -> None:
        self._trainer = trainer
        self._quiet = quiet
        self._verbose = verbose
        self._start = self._latest = self._shown = trainer.metrics
        self._curve = Curve()
        self._live: Any = None
        self._collecting_seconds = 0.0
        self._evaluation = ""
        self._label, self._metric = _main_metric(trainer)
        self.next_seconds = math.inf if quiet or verbose else trainer.metrics["seconds"] + _SLOW_ROLLOUT_SECONDS
        """When a rollout that is still under way should be shown, by the run's clock."""

    def __enter__(self) -> Self:
        if self._quiet:
            return self
        for label, text in _header(self._trainer).items():
            say(f"{label:<{_LABEL_WIDTH}} {text}")
        if self._verbose:
            say("\n" + config_text(self._trainer.config))
        elif (is_terminal() or is_notebook()) and not self._trainer.stopped_by:
            from rollick.workflows.live import LiveDisplay, NotebookDisplay

            for metrics in metrics_log.read_history(self._trainer.path):
                self._curve.add(metrics.get(self._metric))
            with self._trainer.trackers.uncaptured():
                self._live = NotebookDisplay() if is_notebook() else LiveDisplay()
            self._draw()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._draw()
            with self._trainer.trackers.uncaptured():
                self._live.close()

    def note_evaluation(self, metrics: Metrics) -> None:
        name = metrics_log.as_evaluated(self._trainer.config.eval.metric)
        if name in metrics:
            self._evaluation = f"{name} {number(metrics[name])} at step {metrics['steps']:,}"

    def update(self, metrics: Metrics) -> None:
        if self._quiet:
            return
        self.note_evaluation(metrics)
        if metrics["iteration"] > self._latest["iteration"]:
            self._collecting_seconds += metrics["time/collect"]
        self._latest = metrics
        if self._verbose:
            say("  ".join(f"{name} {_metric_text(value)}" for name, value in metrics.items()))
            return
        self._curve.add(metrics.get(self._metric))
        self._show(metrics)

    def update_within_rollout(self, steps: int, seconds: float) -> None:
        self._latest = self._latest | {"steps": steps, "seconds": seconds}
        self._show(self._latest)

    def _show(self, metrics: Metrics) -> None:
        self.next_seconds = metrics["seconds"] + _SLOW_ROLLOUT_SECONDS
        # Plain lines become rarer as the run goes on.
        gap = _LIVE_EVERY_SECONDS if self._live else min(max(self._gained("seconds") / 5, 1.0), _MAX_PLAIN_GAP_SECONDS)
        if self._shown is not self._start and metrics["seconds"] - self._shown["seconds"] < gap:
            return
        self._shown = metrics
        if self._live:
            self._draw()
        else:
            reward = f"{self._label} {number(metrics.get(self._metric))}"
            parts = [
                f"step {metrics['steps']:,}",
                reward,
                self._success(),
                self._speed(),
                self._time_left(),
                self._evaluation,
            ]
            say("  ".join(filter(None, parts)))

    def _success(self) -> str:
        return f"success {self._latest['success_rate']:.0%}" if "success_rate" in self._latest else ""

    def _gained(self, metric: str) -> float:
        """How much a counter has grown since this process began to train."""
        return float(self._latest[metric] - self._start[metric])

    def _speed(self) -> str:
        seconds = self._gained("seconds")
        return f"{self._gained('steps') / seconds:,.0f} steps/s" if seconds > 0 else ""

    def _limits(self) -> dict[str, float]:
        """The limits on steps, iterations and seconds that are set, by their metric."""
        return {metric: limit for key, metric in _LIMITS.items() if (limit := getattr(self._trainer.config.stop, key))}

    def _time_left(self) -> str:
        estimates = [
            self._gained("seconds") * (limit - self._latest[metric]) / self._gained(metric)
            for metric, limit in self._limits().items()
            if self._gained(metric) > 0
        ]
        left = min(estimates, default=0.0)
        return f"{duration(left)} left" if left >= 0.05 else ""

    def _draw(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        metrics = self._latest
        steps = Text.assemble((f"{metrics['steps']:,}", "bold"), f"  {self._speed()}")
        episodes = "" if self._trainer.parts.is_offline else f"  {count_of(metrics['episodes'], 'episode')}"
        reward = Text.assemble((number(metrics.get(self._metric)), "bold"), (episodes, "dim"))
        times = Text(f"{duration(metrics['seconds'])} so far  {self._time_left()}".rstrip())
        # A narrow window shrinks or drops the bar and the curve, and keeps the numbers.
        width = min(self._live.columns - _LABEL_WIDTH - _NUMBERS_WIDTH - 2, _CURVE_WIDTH)
        rows: dict[str, list[Any]] = {"steps": [steps], self._label: [reward], "time": [times]}
        if width >= _MIN_CURVE_WIDTH:
            done = max((metrics[metric] / limit for metric, limit in self._limits().items()), default=None)
            rows["steps"].insert(0, "" if done is None else ProgressBar(1.0, min(done, 1.0), width))
            rows[self._label].insert(0, Text(self._curve.drawn(width).ljust(width), "cyan"))
            rows["time"].insert(0, "")
        if self._success():
            rows["success"] = [*rows["time"][:-1], Text(self._success().partition(" ")[2])]
        if self._evaluation:
            rows["eval"] = [*rows["time"][:-1], Text(self._evaluation.partition(" ")[2])]
        self._live.show([[label.ljust(_LABEL_WIDTH), *cells] for label, cells in rows.items()])

    def conclude(self, run: Run) -> None:
        """Prints the closing summary, and the commands to type next."""
        if self._quiet:
            return
        metrics = run.metrics
        reached = "Already reached" if metrics["steps"] == self._start["steps"] else "Reached"
        reason = _STOPPED.get(run.stopped_by, f"{reached} stop.{run.stopped_by}")
        speed = f" ({self._speed()})" if self._speed() else ""
        say(f"\n{reason} after {count_of(metrics['steps'], 'step')} and {duration(metrics['seconds'])}{speed}.")
        if league := self._trainer.parts.learners.league:
            _conclude_self_play(league, run)
            return
        if episodes := self._trainer.scores.episodes:
            recent = count_of(min(episodes, RECENT_EPISODES), "episode")
            say(f"Mean reward over the last {recent}: {number(metrics['reward_mean'])}")
        if self._evaluation:
            say(f"Latest evaluation: {self._evaluation}")
        self._suggest_workers()
        say(_location(run))
        if run.config.env and is_unnamed(run.config.env.id):
            say("  evaluate it:  rollick.evaluate(run), and in another process add env=your_factory")
        elif self._evaluation:
            say(f"  evaluate it:  rollick eval {short_path(run.path)}@best")
        else:
            say(f"  evaluate it:  rollick eval {short_path(run.path)}{'' if run.config.env else ' env=ENV'}")
        shortest = 1000 if self._trainer.parts.is_offline else 100_000
        longer = max(shortest, 2 * max([metrics["steps"], *warm_ups(run.config).values()]))
        say(f"  resume it:    {resume_hint(self._trainer, None if run.stopped_by == 'interrupt' else longer)}")

    def _suggest_workers(self) -> None:
        env = self._trainer.parts.env
        is_in_python = env.backend in ("gymnasium", "pettingzoo", "rllib")
        workers_could_help = is_in_python and env.count > 1 and self._trainer.config.workers.count == 0
        workers_could_help &= not self._trainer._followers
        seconds = self._gained("seconds")
        was_slow = seconds >= _SUGGEST_WORKERS_SECONDS and self._collecting_seconds > _SUGGEST_WORKERS_SHARE * seconds
        if workers_could_help and was_slow and (cores := usable_cores()) > 1:
            share = min(self._collecting_seconds / seconds, 1.0)
            say(f"Collecting took {share:.0%} of the time, in one process. workers.count=auto can use {cores} cores.")


def _main_metric(trainer: Trainer) -> tuple[str, str]:
    """The label and the name of the metric that shows how training is going."""
    if trainer.parts.learners.league:  # A policy that plays itself wins as often as it loses.
        return "elo", "selfplay/elo"
    if trainer.parts.is_offline:  # Offline training plays no episodes.
        return "loss", "learn/critic_loss" if trainer.config.algo.name == "iql" else "learn/loss"
    return "reward", "reward_mean"


def _conclude_self_play(league: League, run: Run) -> None:
    if run.stopped_by == "gate":
        say(f"Self-play ended the run: {league.ended_because}.")
    ratings = [rating for rating in league.facts()["ratings"] if rating["elo"] is not None]
    say("champion        steps     Elo  95% interval (random play is 0 Elo)" if ratings else "No champion yet.")
    for rating in ratings[-_MAX_LISTED:]:
        say("{champion:>8} {steps:>12,} {elo:>7,.0f}  {low:,.0f} to {high:,.0f}".format(**rating))
    say(_location(run))
    reference = short_path(run.path) + ("@champion" if league.latest_champion else "")
    say(f"  evaluate it:  rollick eval {reference} --opponent random")
    say(f"  play it:      rollick play {reference}")


def resume_hint(trainer: Trainer, stop_steps: int | None = None) -> str:
    """The command that resumes the run, or the Python call if the run needs objects that it could not store."""
    objects = ["env=your_factory"] if trainer.config.env and is_unnamed(trainer.config.env.id) else []
    if trainer._callbacks.objects:
        objects.append("callbacks=your_callbacks")
    if not objects:
        return f"rollick resume {short_path(trainer.path)}{f' stop.steps={stop_steps}' if stop_steps else ''}"
    overrides = [repr({"stop.steps": stop_steps})] if stop_steps else []
    return f"rollick.resume({', '.join([repr(str(trainer.path)), *overrides, *objects])})"


def _location(run: Run) -> str:
    return f"The run is in {short_path(run.path)}" + (f", and at {run.uri}" if run.uri else "")


def _metric_text(value: Any) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) else number(value)


def _header(trainer: Trainer) -> dict[str, str]:
    """The first lines of a run, by their labels."""
    config = trainer.config
    env = trainer.parts.env
    preset = trainer.folder.record.get("preset")
    lines = {}
    if config.env:
        stacked = f", {config.env.frame_stack} frames stacked" if config.env.frame_stack > 1 else ""
        use = "only for its spaces" if trainer.parts.is_offline else f"{count_of(env.count, 'env')} ({env.backend})"
        lines["env"] = f"{config.env.id}, {use}{stacked}"
    preset = "any env" if preset == ANY_ENV else preset
    lines |= {
        "spaces": f"{env.spaces}{', with an action mask' if env.spaces.observations.has_mask else ''}",
        "algo": f"{config.algo.name}, {f'with the preset for {preset}' if preset else 'no preset'}, seed {config.seed}",
        **trainer.parts.describe(),
        "learners": trainer._followers.describe() if trainer._followers else "",
        "stop": _stop_text(config.stop),
        "run": short_path(trainer.path),
        "storage": trainer.uri or "",
        "track": trainer.trackers.describe(),
    }
    if not all(map(env.spaces.fits, env.agent_spaces)):
        lines["spaces"] = f"{env.agents[0]} has {lines['spaces']}; other agents differ"
    if trainer.resume:
        lines |= _resume_lines(trainer, trainer.resume)
    return {label: text for label, text in lines.items() if text}


def _resume_lines(trainer: Trainer, resumed: str) -> dict[str, str]:
    changes = [change for change in trainer.changes if change.key[0] not in _NO_EFFECT_ON_LEARNING]
    outcome = _RESUMED[resumed]
    if changes and trainer.parts.is_offline:
        outcome = "learning continues, under the changed settings"
    elif changes and resumed == "exact":
        outcome = "the running episodes continue, under the changed settings"
    elif resumed == "exact" and trainer.parts.placement.count and trainer.parts.is_asynchronous:
        outcome = "the running episodes continue; the order in which workers finish may differ"
    elif trainer.metrics["episodes"] and not trainer.scores.episodes:
        outcome += "; scores on the earlier env no longer count"
    if trainer.config.callbacks and trainer._callbacks.can_log:  # Their state is not saved, and may affect training.
        outcome += ", except that the callbacks start anew"
    listed = [f"{change.name} from {_value(change.before)} to {_value(change.after)}" for change in changes]
    changed = ", ".join(listed[:_MAX_LISTED]) + (", ..." if len(listed) > _MAX_LISTED else "")
    return {"resume": f"{resumed}, from step {trainer.metrics['steps']:,}: {outcome}", "changed": changed}


def _value(value: object) -> str:
    return "null" if value is None else brief(value)


def _stop_text(stop: StopConfig) -> str:
    limits = [f"{getattr(stop, key):,.12g} {key}" for key in _LIMITS if getattr(stop, key) is not None]
    targets = {"reward_mean": stop.reward, **(stop.metric or {})}
    limits += [f"{name} {value:g}" for name, value in targets.items() if value is not None]
    return f"at {' or '.join(limits)}" if limits else "when interrupted"
