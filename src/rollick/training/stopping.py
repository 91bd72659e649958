"""When a run stops, and when it saves."""

from rollick.base.errors import did_you_mean, warn
from rollick.base.schedules import Linear
from rollick.runs.metrics_log import Metrics
from rollick.training.config import CheckpointConfig, Config, StopConfig

_ITERATIONS_TO_LOG = 10


def limits_reached(stop: StopConfig, metrics: Metrics, *, settled: bool) -> list[str]:
    """The keys of `stop` that these metrics meet. `settled` says that the mean reward rests on enough episodes."""

    def reaches(name: str, limit: float | None) -> bool:
        value = metrics.get(name)
        return limit is not None and value is not None and value >= limit

    met = {
        "reward": settled and reaches("reward_mean", stop.reward),
        "metric": any(reaches(name, limit) for name, limit in (stop.metric or {}).items()),
        "steps": reaches("steps", stop.steps),
        "iterations": reaches("iteration", stop.iterations),
        "seconds": reaches("seconds", stop.seconds),
    }
    return [key for key, reached in met.items() if reached]


def warn_if_nothing_is_learned(config: Config, steps: int) -> None:
    """Between `steps` and the run's end, or in a part of that."""
    rate, last = getattr(config.algo, "lr", None), config.stop.steps or 0
    if isinstance(rate, Linear) and rate.end == 0 and rate.steps and (steps >= rate.steps or last > rate.steps):
        warn(f"algo.lr falls to 0 at step {rate.steps:,}, and nothing is learned after that. Set a new algo.lr.")
    if isinstance(warmup := getattr(config.algo, "warmup", 0), int) and 0 < last <= warmup:
        warn(f"stop.steps is within the {warmup:,} steps of algo.warmup, so nothing will be learned.")


class AwaitedMetrics:
    """Warns once of the names in `stop.metric` that the run does not log."""

    def __init__(self, config: Config, at_start: Metrics) -> None:
        self._names, self._seen = set(config.stop.metric or ()), set[str]()
        self._iteration = at_start["iteration"] + _ITERATIONS_TO_LOG
        self._evaluates = bool(config.eval.every_steps)

    def see(self, metrics: Metrics) -> None:
        if not self._names:
            return
        self._seen.update(metrics)
        if metrics["iteration"] >= self._iteration and (not self._evaluates or "time/eval" in self._seen):
            for name in sorted(self._names - self._seen):
                warn(f"stop.metric waits for {name}, which has not been logged yet.{did_you_mean(name, self._seen)}")
            self._names.clear()


def checkpoint_is_due(every: CheckpointConfig, saved: Metrics, now: Metrics) -> bool:
    """Whether a period has passed since the metrics of the last checkpoint."""
    counts = (("steps", every.every_steps), ("iteration", every.every_iterations))
    if any(period and now[name] // period > saved[name] // period for name, period in counts):
        return True
    return every.every_seconds is not None and now["seconds"] - saved["seconds"] >= every.every_seconds
