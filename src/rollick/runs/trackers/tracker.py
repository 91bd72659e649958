"""What a tracker is told about a run, and what it must do."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rollick.runs.record import resumes_in


class Line(NamedTuple):
    """Metrics of one iteration."""

    steps: int
    time: float
    """Seconds since 1970."""
    values: dict[str, float]


class Outcome(NamedTuple):
    status: str
    """As in run.json: finished, closed, interrupted or failed."""
    stopped_by: str | None = None
    error: str | None = None
    trace: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.status, self.error or self.stopped_by]))


@dataclass
class RunInfo:
    """What the tracker process knows of the run."""

    path: str
    record: dict[str, Any]
    """What run.json held at the start."""
    config: dict[str, Any]
    kept_steps: int
    """Lines of metrics.jsonl up to this step were there at the start. A resume has dropped any later ones."""
    clock_zero: float
    """The time at which a run that had never paused would have started."""
    mongo_url: str | None = field(repr=False)
    started_at: float = 0.0
    """When this process began the run, or resumed it."""
    output: str = ""
    """The console's output so far."""

    @property
    def resumes(self) -> list[Any]:
        return resumes_in(self.record)

    def steps_kept_since(self, resumes: int) -> int:
        """The step up to which the log is still what it was after so many resumes. A tracker may have missed some."""
        later = (entry.get("steps") for entry in self.resumes[resumes:] if isinstance(entry, dict))
        return min([self.kept_steps, *(steps for steps in later if isinstance(steps, int))])


class Refused(Exception):
    """The tracker answered, and will not take what it was sent. Sending the same again is of no use."""


class Tracker:
    """Any method may fail, and is then called again with the same arguments. That must record nothing twice."""

    is_downsampled = True
    period_seconds = 5.0
    """The time between batches."""

    def __init__(self, info: RunInfo) -> None:
        self.info = info
        self.known_steps = -1
        """Set by `open`: the tracker already has the lines up to this step."""

    def open(self) -> str:
        """Starts or finds the run. Returns where it is, for a person."""
        raise NotImplementedError

    def write_config(self) -> None:
        """For a tracker that does not take the config in `open`."""

    def write(self, lines: list[Line]) -> None:
        raise NotImplementedError

    def heartbeat(self) -> None:
        """Called once in each period, after any new lines."""

    def end(self, outcome: Outcome) -> None:
        raise NotImplementedError
