"""What a run shows: its first lines, live or plain progress, and its last lines."""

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
from rollick.workflows.console import duration, is_terminal, number, say, short_path, sparkline
from rollick.workflows.run import Run

_LIVE_EVERY_SECONDS = 0.1
_PLAIN_EVERY_SECONDS = (1.0, 30.0)  # at first, and at most: the gap grows with the run
_LABEL_WIDTH, _CURVE_WIDTH, _NUMBERS_WIDTH = 8, 32, 32
_NARROWEST_CURVE = 6
_LIMITS = {"steps": "steps", "iterations": "iteration", "seconds": "seconds"}
_WORTH_WORKERS_SECONDS, _WORTH_WORKERS_SHARE = 20.0, 0.6
_LEAVE_THE_COURSE_ALONE = ("stop", "checkpoint", "name", "storage", "eval", "learner", "track")
_MOST_CHANGES_SHOWN = _MOST_RATINGS_SHOWN = 8
_RESUMED = {
    "exact": "it continues as if it had never stopped",
    "replayed": "the running episodes were replayed; state that outlives an episode may differ",
    "fresh": "new episodes start, and all learning state is kept",
}


class Curve:
    """A long series, thinned as it grows so that it takes little memory."""

    def __init__(self) -> None:
        self._points: list[float] = []
        self._latest: list[float] = []
        self._stride, self._seen = 1, 0

    def add(self, value: float | None) -> None:
        if value is None:
            return
        if self._seen % self._stride == 0:
            self._points.append(value)
            if len(self._points) > 16 * _CURVE_WIDTH:
                self._points, self._stride = self._points[::2], 2 * self._stride
        self._seen, self._latest = self._seen + 1, [value]

    def drawn(self, width: int) -> str:
        points = self._points[:-1] + self._latest
        if len(points) > width:
            points = [points[index * (len(points) - 1) // (width - 1)] for index in range(width)]
        return sparkline(points)


class Progress:
    def __init__(self, trainer: Trainer, *, quiet: bool, verbose: bool) -> None:
        self._trainer, self._quiet, self._verbose = trainer, quiet, verbose
        self._start = self._latest = self._shown = trainer.metrics
        self._curve = Curve()
        self._live: Any = None
        self._collecting_seconds, self._evaluated = 0.0, ""
        self._label, self._metric = "reward", "reward_mean"
        if trainer.parts.learners.league:  # against itself it wins as often as it loses
            self._label, self._metric = "elo", "selfplay/elo"
        elif trainer.parts.is_offline:  # it plays no episodes
            self._label, self._metric = (
                "loss",
                "learn/critic_loss" if trainer.config.algo.name == "iql" else "learn/loss",
            )

    def __enter__(self) -> Self:
        if self._quiet:
            return self
        for label, text in _first_lines(self._trainer).items():
            say(f"{label:<{_LABEL_WIDTH}} {text}")
        if self._verbose:
            say("\n" + config_text(self._trainer.config))
        elif is_terminal() and not self._trainer.stopped_by:
            from rollick.workflows.live import LiveDisplay

            for metrics in metrics_log.read_history(self._trainer.path):
                self._curve.add(metrics.get(self._metric))
            with self._trainer.trackers.uncaptured():
                self._live = LiveDisplay()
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
            self._evaluated = f"{name} {number(metrics[name])} at step {metrics['steps']:,}"

    def update(self, metrics: Metrics) -> None:
        if self._quiet:
            return
        self.note_evaluation(metrics)
        if metrics["iteration"] > self._latest["iteration"]:
            self._collecting_seconds += metrics["time/collect"]
        self._latest = metrics
        waited, running = (metrics["seconds"] - earlier["seconds"] for earlier in (self._shown, self._start))
        first = self._shown is self._start
        if self._verbose:
            say("  ".join(f"{name} {_shown(value)}" for name, value in metrics.items()))
        elif self._live:
            self._curve.add(metrics.get(self._metric))
            if first or waited >= _LIVE_EVERY_SECONDS:
                self._shown = metrics
                self._draw()
        elif first or waited >= min(max(running / 5, _PLAIN_EVERY_SECONDS[0]), _PLAIN_EVERY_SECONDS[1]):
            self._shown = metrics
            reward = f"{self._label} {number(metrics.get(self._metric))}"
            parts = [f"step {metrics['steps']:,}", reward, self._speed(), self._time_left(), self._evaluated]
            say("  ".join(filter(None, parts)))

    def _speed(self) -> str:
        steps, seconds = (self._latest[name] - self._start[name] for name in ("steps", "seconds"))
        return f"{steps / seconds:,.0f} steps/s" if seconds > 0 else ""

    def _limits(self) -> list[tuple[float, float, float]]:
        """For each limit that can be foreseen: where this process began, where it is, and the limit."""
        limits = {name: getattr(self._trainer.config.stop, key) for key, name in _LIMITS.items()}
        return [(self._start[name], self._latest[name], limit) for name, limit in limits.items() if limit]

    def _time_left(self) -> str:
        elapsed = self._latest["seconds"] - self._start["seconds"]
        guesses = [elapsed * (limit - now) / (now - start) for start, now, limit in self._limits() if now > start]
        left = min(guesses, default=math.inf)
        return f"{duration(left)} left" if 0.05 <= left < math.inf else ""

    def _draw(self) -> None:
        from rich.progress_bar import ProgressBar
        from rich.text import Text

        metrics = self._latest
        steps = Text.assemble((f"{metrics['steps']:,}", "bold"), f"  {self._speed()}")
        episodes = "" if self._trainer.parts.is_offline else f"  {count_of(metrics['episodes'], 'episode')}"
        reward = Text.assemble((number(metrics.get(self._metric)), "bold"), (episodes, "dim"))
        times = Text("  ".join(filter(None, [f"{duration(metrics['seconds'])} so far", self._time_left()])))
        # In a narrow window the bar and the curve give way, and the numbers stay.
        width = min(self._live.columns - _LABEL_WIDTH - _NUMBERS_WIDTH - 2, _CURVE_WIDTH)
        rows: dict[str, list[Any]] = {"steps": [steps], self._label: [reward], "time": [times]}
        if width >= _NARROWEST_CURVE:
            done = max((now / limit for _, now, limit in self._limits()), default=None)
            rows["steps"].insert(0, "" if done is None else ProgressBar(1.0, min(done, 1.0), width))
            rows[self._label].insert(0, Text(self._curve.drawn(width).ljust(width), "cyan"))
            rows["time"].insert(0, "")
        if self._evaluated:
            rows["eval"] = [*rows["time"][:-1], Text(self._evaluated.partition(" ")[2])]
        self._live.show([[label.ljust(_LABEL_WIDTH), *cells] for label, cells in rows.items()])

    def conclude(self, run: Run) -> None:
        if self._quiet:
            return
        metrics, place = run.metrics, short_path(run.path)
        reason = {"interrupt": "Interrupted", "callback": "Stopped by a callback", "gate": "Stopped"}.get(
            run.stopped_by
        )
        reason = (
            reason
            or f"{'Already reached' if metrics['steps'] == self._start['steps'] else 'Reached'} stop.{run.stopped_by}"
        )
        speed = f" ({self._speed()})" if self._speed() else ""
        say(f"\n{reason} after {count_of(metrics['steps'], 'step')} and {duration(metrics['seconds'])}{speed}.")
        if league := self._trainer.parts.learners.league:
            self._conclude_league(league, run, place)
            return
        if episodes := self._trainer.scores.episodes:
            recent = count_of(min(episodes, RECENT_EPISODES), "episode")
            say(f"Mean reward over the last {recent}: {number(metrics['reward_mean'])}")
        if self._evaluated:
            say(f"Latest evaluation: {self._evaluated}")
        self._suggest_workers()
        say(_whereabouts(run))
        least = 1000 if self._trainer.parts.is_offline else 100_000
        least = max([least, *(2 * steps for steps in warm_ups(run.config).values())])
        steps = None if run.stopped_by == "interrupt" else max(2 * metrics["steps"], least)
        if run.config.env and is_unnamed(run.config.env.id):
            say("  evaluate it:  rollick.evaluate(run, env=your_factory)")
        else:
            ending = "@best" if self._evaluated else "" if run.config.env else " env=ENV"
            say(f"  evaluate it:  rollick eval {place}{ending}")
        say(f"  train on:     {resume_hint(self._trainer, steps)}")

    def _conclude_league(self, league: League, run: Run, place: str) -> None:
        if run.stopped_by == "gate":
            say(f"The gate ended the run: {league.ended_because}.")
        rows = [row for row in league.facts()["ratings"] if row["elo"] is not None][-_MOST_RATINGS_SHOWN:]
        say(
            "champion        steps     Elo  95% interval (the random player has 0)" if rows else "Nothing was promoted."
        )
        for row in rows:
            say("{champion:>8} {steps:>12,} {elo:>7,.0f}  {low:,.0f} to {high:,.0f}".format(**row))
        say(_whereabouts(run))
        place += "@champion" if league.latest_champion else ""
        say(f"  evaluate it:  rollick eval {place} --opponent random")
        say(f"  play it:      rollick play {place}")

    def _suggest_workers(self) -> None:
        env, seconds = self._trainer.parts.env, self._latest["seconds"] - self._start["seconds"]
        can_spread = (
            self._trainer.config.workers.count == 0
            and env.backend in ("gymnasium", "pettingzoo", "rllib")
            and env.count > 1
        )
        was_slow = seconds >= _WORTH_WORKERS_SECONDS and self._collecting_seconds > _WORTH_WORKERS_SHARE * seconds
        if can_spread and was_slow and (cores := usable_cores()) > 1:
            share = min(self._collecting_seconds / seconds, 1.0)
            say(f"Collecting took {share:.0%} of the time, in one process. workers.count=auto can use {cores} cores.")


def resume_hint(trainer: Trainer, stop_steps: int | None = None) -> str:
    """A command, or a call in Python if the run needs objects that it could not store."""
    objects = ["env=your_factory"] if trainer.config.env and is_unnamed(trainer.config.env.id) else []
    objects += ["callbacks=your_callbacks"] if trainer._hooks.objects else []
    if not objects:
        return f"rollick resume {short_path(trainer.path)}{f' stop.steps={stop_steps}' if stop_steps else ''}"
    overrides = [repr({"stop.steps": stop_steps})] if stop_steps else []
    return f"rollick.resume({', '.join([repr(str(trainer.path)), *overrides, *objects])})"


def _whereabouts(run: Run) -> str:
    mirrored = f", and at {run.uri}" if run.uri else ""
    return f"The run is in {short_path(run.path)}{mirrored}"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:,}" if isinstance(value, int) else number(value)


def _first_lines(trainer: Trainer) -> dict[str, str]:
    config, env = trainer.config, trainer.parts.env
    preset = trainer.folder.record.get("preset")
    lines = {}
    if config.env:
        stacked = f", {config.env.frame_stack} frames stacked" if config.env.frame_stack > 1 else ""
        use = "only for its spaces" if trainer.parts.is_offline else f"{env.count:,} at once ({env.backend})"
        lines["env"] = f"{config.env.id}, {use}{stacked}"
    preset = "any env" if preset == ANY_ENV else preset
    lines |= {
        "spaces": f"{env.spaces}{', with an action mask' if env.spaces.observations.has_mask else ''}",
        "algo": f"{config.algo.name}, {f'with the preset for {preset}' if preset else 'no preset'}, seed {config.seed}",
        **trainer.parts.describe(),
        "stop": _stop_text(config.stop),
        "run": short_path(trainer.path),
        **({"storage": trainer.uri} if trainer.uri else {}),
        **({"track": tracked} if (tracked := trainer.trackers.describe()) else {}),
    }
    if not all(map(env.spaces.fits, env.agent_spaces)):
        lines["spaces"] = f"{env.agents[0]} has {lines['spaces']}; other agents differ"
    if trainer.resume:
        lines |= _resume_lines(trainer, trainer.resume)
    return lines


def _resume_lines(trainer: Trainer, resumed: str) -> dict[str, str]:
    changes = [change for change in trainer.changes if change.key[0] not in _LEAVE_THE_COURSE_ALONE]
    outcome = _RESUMED[resumed]
    if changes and trainer.parts.is_offline:
        outcome = "learning continues, under the changed settings"
    elif changes and resumed == "exact":
        outcome = "the running episodes continue, under the changed settings"
    elif resumed == "exact" and trainer.parts.placement.count and trainer.parts.is_asynchronous:
        outcome = "the running episodes continue; the order in which workers finish may differ"
    elif trainer.metrics["episodes"] and not trainer.scores.episodes:
        outcome += "; scores on the earlier env no longer count"
    if trainer.config.callbacks and trainer._hooks.can_log:  # what they remember may change the course
        outcome += ", except that the callbacks start anew"
    lines = {"resume": f"{resumed}, from step {trainer.metrics['steps']:,}: {outcome}"}
    if changes:
        shown = [f"{change.name} from {_value(change.before)} to {_value(change.after)}" for change in changes]
        lines["changed"] = ", ".join(shown[:_MOST_CHANGES_SHOWN]) + (", ..." if shown[_MOST_CHANGES_SHOWN:] else "")
    return lines


def _value(value: object) -> str:
    return "null" if value is None else brief(value)


def _stop_text(stop: StopConfig) -> str:
    limits = [f"{getattr(stop, key):,.12g} {key}" for key in _LIMITS if getattr(stop, key) is not None]
    targets = {"reward_mean": stop.reward, **(stop.metric or {})}
    limits += [f"{name} {value:g}" for name, value in targets.items() if value is not None]
    return f"at {' or '.join(limits)}" if limits else "when interrupted"
