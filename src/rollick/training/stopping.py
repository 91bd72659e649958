"""When a run stops, and when it saves."""

from rollick.runs.metrics_log import Metrics
from rollick.training.config import CheckpointConfig, StopConfig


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


def checkpoint_is_due(every: CheckpointConfig, saved: Metrics, now: Metrics) -> bool:
    """Whether a period has passed since the metrics of the last checkpoint."""
    counts = (("steps", every.every_steps), ("iteration", every.every_iterations))
    if any(period and now[name] // period > saved[name] // period for name, period in counts):
        return True
    return every.every_seconds is not None and now["seconds"] - saved["seconds"] >= every.every_seconds
